"""Writes a computation out as straight-line Python: one function for the run, and one for each loop's body.

Only identifiers made up here and literals of numbers reach the source. Every other object, users' names
above all, is passed in through the functions' globals.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore_ops.creation import literal
from graphcore_ops.graph import Node, Size, Symbol, symbols_in
from graphcore_ops.loops import Body
from graphcore_ops.primitive import Primitive, made_by
from graphcore_ops.sizes import dimension
from graphcore_runtime.bodies import open_body
from graphcore_runtime.computation import Computation, LoDValue
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.schedule import Handover, Schedule, Step, schedule
from graphcore_runtime.tensor import LoDTensor

_HANDOVER_CALLS = {"as is": "{}", "made dense": "dense({})", "copied": "copy({})"}

# A line of source, and the node that it computes.
Line = tuple[str, Node | None]


class Source:
    """The text of `run(feed, state)` and its globals.

    The function returns None if its inputs do not have the layouts it was compiled for. Otherwise it
    returns the fetches, the new state, and the in-place updates that are still to be applied.
    """

    def __init__(self, computation: Computation, place: Place, optimise: Callable[[Computation], Computation]) -> None:
        """`computation` is ready to run. The bodies of its loops are yet to go through `optimise`."""
        self._place, self._optimise, xp = place, optimise, place.xp
        self.globals: dict[str, Any] = {
            "empty": xp.empty,
            "copy": xp.copy,
            "dense": xp.ascontiguousarray,
            "partial": functools.partial,
            "ndarray": np.ndarray,
            "device_array": xp.ndarray,
            "LoDTensor": LoDTensor,
        }
        self.lines: list[Line] = []
        self._names: dict[object, str] = {}
        guards: list[str] = []
        for name, given in computation.feeds:
            guards.append(f"t = feed[{self._global(name, 'name')}]")
            guards += self._input(given, "t.contents if type(t) is LoDTensor else (t, ())")
        for name, given in computation.reads:
            guards += self._input(given, f"state[{self._global(name, 'name')}].contents")
        steps = schedule(computation)
        self._function("run(feed, state)", guards, steps, lambda: self._results(computation, steps))

    def _function(self, header: str, guards: list[str], steps: Schedule, results: Callable[[], str]) -> None:
        body: list[Line] = [(text, None) for text in guards]
        for step in steps.steps:
            body.append((self._step(step), step.node))
            if step.releases:
                body.append(("del " + ", ".join(map(self._format, step.releases)), None))
        body.append((f"return {results()}", None))
        self.lines += [(f"def {header}:", None), *[("    " + text, node) for text, node in body]]

    def _body(self, body: Body) -> str:
        computation = self._optimise(open_body(body, self._place.device))
        name = self._global(None, "body")
        header = f"{name}({', '.join(map(self._format, computation.parameters))})"
        self._function(header, [], schedule(computation), lambda: self._format(computation.results))
        return name

    def _input(self, given: LoDValue, contents: str) -> list[str]:
        node = given.value.node
        array, (shape, dtype) = self._format(given.value), node.args
        if node.attrs["on_device"]:
            wrong = [f"type({array}) is not device_array", f"{array}.device.id != {self._place.device_id}"]
        else:
            wrong = [f"type({array}) is not ndarray"]
        wrong.append(f"{array}.dtype != {self._format(dtype)}")
        if None in shape:
            wrong.append(f"{array}.ndim != {len(shape)}")
            wrong += [f"{array}.shape[{axis}] != {dim}" for axis, dim in enumerate(shape) if dim is not None]
        else:
            wrong.append(f"{array}.shape != {self._format(shape)}")
        wrong.append(f"len(lod) != {len(given.lod)} or lod[-1].item(-1) != len({array})" if given.lod else "lod")
        unpacking = [f"{self._format(given.lod)} = lod"] if given.lod else []
        return [f"{array}, lod = {contents}", f"if {' or '.join(wrong)}: return None", *unpacking]

    def _step(self, step: Step) -> str:
        node, arguments = step.node, self._arguments(step.node)
        if step.overwrites is not None:
            arguments.append(f"out={self._format(step.overwrites)}")
        elif step.pooled:
            arguments.append(f"out=empty{self._format(node.outputs[0].type)}")
        results = self._format(node.outputs if node.primitive.several else node.outputs[0])
        if node.primitive is dimension:
            return f"{results} = {arguments[0]}.shape[{arguments[1]}]"
        return f"{results} = {self._kernel(node.primitive)}({', '.join(arguments)})"

    def _results(self, computation: Computation, steps: Schedule) -> str:
        def contents(result: LoDValue, handover: Handover) -> str:
            return f"({_HANDOVER_CALLS[handover].format(self._format(result.value))}, {self._format(result.lod)})"

        handovers = iter(steps.handovers)
        fetches = [contents(result, next(handovers)) for result in computation.fetches]
        writes, updates = [], []
        for (name, result), handover in zip(computation.writes, handovers, strict=True):
            if node := steps.updates.get(name):
                updates.append(self._update(node))
            else:
                writes.append(f"({self._global(name, 'name')}, {contents(result, handover)})")
        return ", ".join(f"[{', '.join(part)}]" for part in (fetches, writes, updates))

    def _update(self, node: Node) -> str:
        call = [self._kernel(node.primitive), *self._arguments(node), f"out={self._format(node.args[0])}"]
        return f"partial({', '.join(call)})"

    def _arguments(self, node: Node) -> list[str]:
        changed = {
            name: attr
            for name, attr in node.attrs.items()
            if symbols_in([attr]) or name not in node.primitive.defaults or attr is not node.primitive.defaults[name]
        }
        return [*map(self._format, node.args), *(f"{name}={self._format(attr)}" for name, attr in changed.items())]

    def _kernel(self, primitive: Primitive[Any]) -> str:
        if primitive not in self._names:
            place = CPUPlace() if primitive.traits.get("host") else self._place
            kernel = primitive.kernel(place.device, place.xp)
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
                    place = self._place if item.node.attrs["on_device"] else CPUPlace()
                    self._names[item] = self._global(place.adopt(item.node.args[0]), "constant")
                else:
                    self._names[item] = f"{'n' if isinstance(item, Size) else 'v'}{len(self._names)}"
            return self._names[item]
        if isinstance(item, Body):
            return self._body(item)
        if isinstance(item, tuple):
            return f"({', '.join(map(self._format, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, np.dtype):
            self.globals[f"{item.name}_"] = item
            return f"{item.name}_"
        if item is None or type(item) in (bool, int) or (type(item) is float and math.isfinite(item)):
            return repr(item)
        return self._global(item, "argument")
