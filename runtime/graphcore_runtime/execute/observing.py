"""Plans that report the time and memory taken by each origin's nodes. Ordinary plans hold none of this code."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphcore_ops.ir.graph import Node, Size
from graphcore_runtime.computation import Computation
from graphcore_runtime.execute.codegen import Line, PlanSource
from graphcore_runtime.places import Place, to_host
from graphcore_runtime.schedule.steps import Schedule, Step


class Span(NamedTuple):
    """Consecutive steps with one origin. Times are in nanoseconds."""

    origin: Any
    # It goes on with work that an earlier span of the same pass began.
    resumes: bool
    thread: int
    start: int
    duration: int
    new_bytes: int


Observer: TypeAlias = Callable[[Span], None]


def _size(results: Any) -> int:
    return sum(map(_size, results)) if isinstance(results, tuple | list) else getattr(results, "nbytes", 0)


def _clock(place: Place) -> Callable[[], int]:
    """Copying from a device waits for the kernels that were launched before."""
    probe = place.adopt(np.zeros(1))

    def now() -> int:
        to_host(probe)
        return time.perf_counter_ns()

    return now


class ObservedSource(PlanSource):
    """The same source, with a clock read around each origin's steps."""

    forms_regions = False

    def __init__(
        self, computation: Computation, place: Place, optimise: Callable[[Computation], Computation], observer: Observer
    ) -> None:
        self._observer, self._now = observer, _clock(place)
        self._opens: set[Node] = set()
        self._closes: dict[Node, bool] = {}
        self._enclosing: list[object] = [None]
        super().__init__(computation, place, optimise)

    def _steps(self, steps: Schedule) -> list[Line]:
        self.globals.update(now=self._now, report=self._report, size=_size)
        seen = set()
        working = [step.node for step in steps.steps if not isinstance(step.node.outputs[0], Size)]
        for origin, group in itertools.groupby(working, lambda node: node.origin):
            if origin not in self._enclosing:  # a loop's span already covers its own steps in the body
                nodes = list(group)
                self._opens.add(nodes[0])
                self._closes[nodes[-1]] = origin in seen
                seen.add(origin)
        return [("made = 0", None), *super()._steps(steps)]

    def _step(self, step: Step) -> str:
        node = step.node
        self._enclosing.append(node.origin)
        statements = [super()._step(step)]
        self._enclosing.pop()
        if node in self._opens:
            statements.insert(0, "made, start = 0, now()")
        if step.overwrites is None and not node.primitive.traits.keys() & {"view", "container"}:
            statements.append(f"made += size({self._format(node.outputs)})")
        if node in self._closes:
            statements.append(f"report({self._global(node.origin, 'origin')}, {self._closes[node]}, start, made)")
        return "; ".join(statements)

    def _update(self, node: Node) -> str:
        def timed(update: Callable[[], object]) -> None:
            start = self._now()
            update()
            self._report(node.origin, resumes, start, 0)

        resumes = any(each.origin is node.origin for each in self._opens)
        return f"partial({self._global(timed, 'timed')}, {super()._update(node)})"

    def _report(self, origin: object, resumes: bool, start: int, new_bytes: int) -> None:
        self._observer(Span(origin, resumes, threading.get_native_id(), start, self._now() - start, new_bytes))
