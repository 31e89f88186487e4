"""`graphcore run`. It imports neither NumPy nor Fluid, since scripts set environment variables before they do."""

import os
import runpy
import sys
from types import TracebackType

from graphcore.alias import alias_paddle
from graphcore.porting import legacy

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def prepare() -> None:
    """Give this process, and the Pythons that it starts, what a Fluid script expects."""
    alias_paddle()
    if _STARTUP not in (inherited := os.environ.get("PYTHONPATH", "")).split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, inherited]))
    legacy.restore_aliases()
    report = sys.excepthook

    def report_with_advice(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if (advice := legacy.advice(error)) and advice not in getattr(error, "__notes__", ()):
            error.add_note(advice)
        report(kind, error, traceback)

    sys.excepthook = report_with_advice


def run(target: str, arguments: list[str], is_module: bool) -> None:
    """The program sees what it would under `python script.py` or `python -m module`."""
    prepare()
    sys.argv = [target, *arguments]
    home = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    sys.path[: 0 if sys.flags.safe_path else 1] = [home]
    if is_module:
        # What `python -m` itself calls. Unlike `run_module`, it gives a missing module one line and no traceback.
        sys.modules["__main__"] = type(sys)("__main__")
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    else:
        runpy.run_path(target, run_name="__main__")
