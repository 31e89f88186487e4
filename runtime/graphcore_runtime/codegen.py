"""Writes a schedule out as one straight-line Python function.

Only identifiers made up here and literals of numbers reach the source. Every other object, users' names
above all, is passed in through the function's globals.
"""

import functools
import math
import re
from typing import Any

import numpy as np

from graphcore_ops.creation import literal
from graphcore_ops.graph import Node, Size, Symbol, symbols_in
from graphcore_ops.primitive import Primitive, made_by
from graphcore_runtime.computation import Computation, LoDValue
from graphcore_runtime.places import Place
from graphcore_runtime.schedule import Handover, Schedule, Step
from graphcore_runtime.tensor import NOTHING, LoDTensor

_HANDOVER_CALLS = {"as is": "{}", "made dense": "dense({})", "copied": "copy({})"}


class Source:
    """The text of `run(feed, state)`, its globals, and the node behind each line.

    The function returns None if its inputs do not have the layouts it was compiled for. Otherwise it
    returns the fetches, the new state, and the in-place updates that are still to be applied.
    """

    def __init__(self, computation: Computation, schedule: Schedule, place: Place) -> None:
        self._place, xp = place, place.xp
        self.globals: dict[str, Any] = {
            "empty": xp.empty,
            "copy": xp.copy,
            "dense": xp.ascontiguousarray,
            "partial": functools.partial,
            "ndarray": xp.ndarray,
            "LoDTensor": LoDTensor,
            "NOTHING": NOTHING,
        }
        self.lines = ["def run(feed, state):"]
        self.nodes_by_line: dict[int, Node] = {}
        self._names: dict[object, str] = {}
        for name, given in computation.feeds:
            self._line(f"t = feed[{self._global(name, 'name')}]")
            self._input(given, "(t, ()) if type(t) is ndarray else t.contents if type(t) is LoDTensor else NOTHING")
        for name, given in computation.reads:
            self._input(given, f"state[{self._global(name, 'name')}].contents")
        for step in schedule.steps:
            self._step(step)
        self._results(computation, schedule)

    def _line(self, text: str) -> None:
        self.lines.append("    " + text)

    def _input(self, given: LoDValue, contents: str) -> None:
        array, (shape, dtype) = self._format(given.value), given.value.node.args
        self._line(f"{array}, lod = {contents}")
        wrong = [f"{array}.dtype != {self._format(dtype)}"]
        if None in shape:
            wrong.append(f"{array}.ndim != {len(shape)}")
            wrong += [f"{array}.shape[{axis}] != {dim}" for axis, dim in enumerate(shape) if dim is not None]
        else:
            wrong.append(f"{array}.shape != {self._format(shape)}")
        wrong.append(f"len(lod) != {len(given.lod)} or lod[-1].item(-1) != len({array})" if given.lod else "lod")
        self._line(f"if {' or '.join(wrong)}: return None")
        if given.lod:
            self._line(f"{self._format(given.lod)} = lod")

    def _step(self, step: Step) -> None:
        node, arguments = step.node, self._arguments(step.node)
        if step.overwrites is not None:
            arguments.append(f"out={self._format(step.overwrites)}")
        elif step.pooled:
            arguments.append(f"out=empty{self._format(node.outputs[0].type)}")
        results = self._format(node.outputs if node.primitive.several else node.outputs[0])
        self._line(f"{results} = {self._kernel(node.primitive)}({', '.join(arguments)})")
        self.nodes_by_line[len(self.lines)] = node
        if step.releases:
            self._line("del " + ", ".join(map(self._format, step.releases)))

    def _results(self, computation: Computation, schedule: Schedule) -> None:
        def contents(result: LoDValue, handover: Handover) -> str:
            return f"({_HANDOVER_CALLS[handover].format(self._format(result.value))}, {self._format(result.lod)})"

        handovers = iter(schedule.handovers)
        fetches = [contents(result, next(handovers)) for result in computation.fetches]
        writes, updates = [], []
        for (name, result), handover in zip(computation.writes, handovers, strict=True):
            if node := schedule.updates.get(name):
                call = [self._kernel(node.primitive), *self._arguments(node), f"out={self._format(node.args[0])}"]
                updates.append(f"partial({', '.join(call)})")
            else:
                writes.append(f"({self._global(name, 'name')}, {contents(result, handover)})")
        self._line("return " + ", ".join(f"[{', '.join(part)}]" for part in (fetches, writes, updates)))

    def _arguments(self, node: Node) -> list[str]:
        changed = {
            name: attr
            for name, attr in node.attrs.items()
            if symbols_in([attr]) or name not in node.primitive.defaults or attr is not node.primitive.defaults[name]
        }
        return [*map(self._format, node.args), *(f"{name}={self._format(attr)}" for name, attr in changed.items())]

    def _kernel(self, primitive: Primitive[Any]) -> str:
        if primitive not in self._names:
            kernel = primitive.kernel(self._place.device, self._place.xp)
            self._names[primitive] = self._global(kernel, re.sub(r"[^a-zA-Z0-9_]", "_", primitive.name))
        return self._names[primitive]

    def _global(self, item: object, stem: str) -> str:
        name = f"{stem}_{len(self.globals)}"
        self.globals[name] = item
        return name

    def _format(self, item: Any) -> str:
        if isinstance(item, Symbol):
            if item not in self._names:
                if made_by(item, literal):
                    self._names[item] = self._global(self._place.xp.asarray(item.node.args[0]), "constant")
                else:
                    self._names[item] = f"{'n' if isinstance(item, Size) else 'v'}{len(self._names)}"
            return self._names[item]
        if isinstance(item, tuple):
            return f"({', '.join(map(self._format, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, np.dtype):
            self.globals[f"{item.name}_"] = item
            return f"{item.name}_"
        if item is None or type(item) in (bool, int) or (type(item) is float and math.isfinite(item)):
            return repr(item)
        return self._global(item, "argument")
