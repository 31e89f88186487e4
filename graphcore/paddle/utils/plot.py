"""Training curves, drawn with Matplotlib, as `paddle.utils.plot`."""

import importlib
import os
import sys
from typing import Any

from graphcore.errors import fail, suggestion


class Ploter:
    """One curve for each title. With `DISABLE_PLOT=True` in the environment, it draws nothing."""

    def __init__(self, *args: str) -> None:
        self._curves: dict[str, list[tuple[Any, Any]]] = {title: [] for title in args}
        self._disabled = os.environ.get("DISABLE_PLOT") == "True"

    def append(self, title: str, step: Any, value: Any) -> None:
        """Add a point to a curve."""
        if title not in self._curves:
            raise fail(f"the Ploter has no curve {title!r}{suggestion(title, self._curves)}")
        self._curves[title].append((step, value))

    def plot(self, path: str | None = None) -> None:
        """Save the curves as an image, or without a path, show them in place of the notebook cell's output."""
        if self._disabled or (path is None and "IPython" not in sys.modules):
            return
        pyplot = importlib.import_module("matplotlib.pyplot")
        figure, axes = pyplot.subplots()
        try:
            for title, points in self._curves.items():
                if points:
                    axes.plot(*zip(*points, strict=True), label=title)
                    axes.legend(loc="upper left")
            if path is None:
                display = importlib.import_module("IPython.display")
                display.clear_output(wait=True)
                display.display(figure)
            else:
                figure.savefig(path)
        finally:
            pyplot.close(figure)

    def reset(self) -> None:
        """Forget all points."""
        for points in self._curves.values():
            points.clear()
