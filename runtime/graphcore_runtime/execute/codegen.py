"""Writes a computation out as straight-line Python: one function for the run, and one for each loop's body.

Only identifiers made up here and literals of numbers reach the source. Every other object, users' names
above all, is passed in through the functions' globals.
"""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore_ops.cpu.backend import fused_in_place, threads
from graphcore_ops.ir.graph import Node, Size, Symbol, Value, symbols_in
from graphcore_ops.ir.primitive import Primitive, made_by
from graphcore_ops.ir.sizes import dimension, is_derived_size, static_size
from graphcore_ops.primitives.control.loops import Body
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_runtime.computation import Computation, LoDValue
from graphcore_runtime.execute.guards import StateGuard, fixed_state
from graphcore_runtime.execute.replay import Replays
from graphcore_runtime.passes.bodies import open_body
from graphcore_runtime.passes.hoisting import Hoisted
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.schedule.forks import Fork, with_forks
from graphcore_runtime.schedule.regions import Segment, find_segments, is_replayable, is_worth_replaying, segment_of
from graphcore_runtime.schedule.steps import Delivery, Schedule, Step, schedule
from graphcore_runtime.state.tensor import LoDTensor

_DELIVERY_CALLS = {"as is": "{}", "made dense": "dense({})", "copied": "copy({})", "items copied": "{}.copy()"}

# A line of source, and the node that it computes.
Line = tuple[str, Node | None]
# Updates of this many elements are worth waking other threads for.
_SHARED_UPDATE = 100_000


def _indented(lines: Sequence[Line]) -> list[Line]:
    return [("    " + text, node) for text, node in lines]


class PlanSource:
    """The text of `run(feed, state)` and its globals.

    The function returns None if its inputs do not have the layouts it was compiled for. Otherwise it
    returns the fetches, the new state, and the in-place updates that are still to be applied.
    """

    may_replay = True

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
            "Once": threads.Once,
            "together": threads.together,
        }
        self._replays = self.may_replay and place.backend.compiles_regions
        self.lines: list[Line] = []
        self._names: dict[object, str] = {}
        guards: list[str] = []
        for name, given in computation.feeds:
            guards.append(f"t = feed[{self._global(name, 'name')}]")
            guards += self._input(given, "t.contents if type(t) is LoDTensor else (t, ())")
        steps = schedule(computation, place.backend, self._replays)
        if fixed := fixed_state(computation, steps.updates):
            guards.append(f"if not (t := {self._global(StateGuard(fixed).arrays, 'checked')}(state)): return None")
            guards.append(f"{self._format(tuple(fixed.values()))} = t")
        for name, given in computation.reads:
            if name not in fixed:
                guards += self._input(given, f"state[{self._global(name, 'name')}].contents")
        body = [*[(text, None) for text in guards], *self._steps(steps), *self._overwrites(steps)]
        self._function("run(feed, state)", body, self._results(computation, steps))

    def _function(self, header: str, body: list[Line], results: str) -> None:
        self.lines += [(f"def {header}:", None), *_indented([*body, (f"return {results}", None)])]

    def _steps(self, steps: Schedule) -> list[Line]:
        """Most Sizes only describe a result, and need no line unless a buffer or a replay is chosen by them."""
        read, needed = set(steps.kept), list[Step | Segment]()
        forked = {node for fork in steps.forks for node in fork.nodes}
        for part in reversed(find_segments(steps) if self._replays else steps.steps):
            if isinstance(part, Segment):
                read.update(symbol for step in part.steps for symbol in step.node.inputs)
                needed.append(part)
            elif part.node.outputs[0] in read or not is_derived_size(part.node.outputs[0]):
                node = part.node
                read.update(
                    node.inputs if part.pooled or node in forked else symbols_in((*node.args, *node.attrs.values()))
                )
                needed.append(part)

        def plainly(some: list[Any]) -> list[Line]:
            by_node = {step.node: step for step in some}
            return [
                line
                for part in with_forks(list(by_node), steps.forks)
                for line in (self._fork(part, by_node, read) if isinstance(part, Fork) else self._lines(by_node[part]))
            ]

        lines: list[Line] = []
        for first, parts in itertools.groupby(reversed(needed), lambda part: isinstance(part, Segment) and part):
            lines += self._segment(first, plainly(first.steps)) if isinstance(first, Segment) else plainly(list(parts))
        return lines

    def _fork(self, fork: Fork, steps: dict[Node, Step], read: set[Symbol]) -> list[Line]:
        """Each branch becomes a function."""
        calls, outputs, outer = [], [], list[Value]()
        for branch in fork:
            made = {output for node in branch for output in node.outputs}
            inputs = tuple(dict.fromkeys(x for node in branch for x in node.inputs if x not in made))
            outputs.append(tuple(x for x in branch[-1].outputs if x in read))
            outer += [x for node in branch for x in steps[node].releases if x not in made]
            name, arguments = self._global(None, "branch"), ", ".join(map(self._format, inputs))
            own = [dataclasses.replace(steps[n], releases=[x for x in steps[n].releases if x in made]) for n in branch]
            self._function(
                f"{name}({arguments})", [line for step in own for line in self._lines(step)], self._format(outputs[-1])
            )
            calls.append(f"({name}, {arguments})")
        work = " * ".join(map(self._format, fork.work()))
        return [(f"{self._format(tuple(outputs))} = together({work}, {', '.join(calls)})", None), *self._release(outer)]

    def _lines(self, step: Step) -> list[Line]:
        return [(self._step(step), step.node), *self._release(step.releases)]

    def _release(self, values: Sequence[Value]) -> list[Line]:
        return [("del " + ", ".join(map(self._format, values)), None)] if values else []

    def _replay_test(self, replays: Replays, segment: Segment) -> Line:
        sizes = {dim: f"{self._format(x)}.shape[{axis}]" for x in segment.operands for axis, dim in enumerate(x.shape)}
        key = "".join(f"{sizes.get(size) or self._format(size)}, " for size in segment.sizes).rstrip()
        replay = f"{self._global(replays, 'replays')}[({key})]"
        return f"if (t := {replay}) and (t := t{self._format(segment.operands)}):", None

    def _segment(self, segment: Segment, stepped: list[Line]) -> list[Line]:
        replayed: list[Line] = [(f"{self._format(segment.results)} = t", None)]
        replayed += [(self._step(view), view.node) for view in segment.views]
        replayed += self._release([x for step in segment.steps for x in step.releases if x in segment.operands])
        return [
            self._replay_test(Replays(segment), segment),
            *_indented(replayed),
            ("else:", None),
            *_indented(stepped),
        ]

    def _overwrites(self, steps: Schedule) -> list[Line]:
        """Lines that gather the tasks which will write over old state."""
        if not steps.overwritten:
            return []
        prepare = self._global(functools.partial(fused_in_place, self._place.xp), "fused_in_place")
        lines: dict[Node, Line] = {
            node: (f"tasks += {prepare}({', '.join([self._format(targets), *self._arguments(node)])})", node)
            for node, targets in steps.overwritten.items()
        }
        small = {node: targets for node, targets in steps.overwritten.items() if self._replays and is_replayable(node)}
        segment = segment_of([Step(node) for node in small], ())
        if not is_worth_replaying(segment.steps):
            return [("tasks = []", None), *lines.values()]
        segment = segment._replace(operands=tuple(dict.fromkeys(itertools.chain(segment.operands, *small.values()))))
        stepped = [("tasks = []", None), *[lines.pop(node) for node in small]]
        test = self._replay_test(Replays(segment, small), segment)
        return [test, ("    tasks = t", None), ("else:", None), *_indented(stepped), *lines.values()]

    def _body(self, body: Body) -> str:
        return self._subroutine(open_body(body, self._place.backend), "body")

    def _subroutine(self, computation: Computation, stem: str) -> str:
        computation, name = self._optimise(computation), self._global(None, stem)
        header = f"{name}({', '.join(map(self._format, computation.parameters))})"
        self._function(
            header,
            self._steps(schedule(computation, self._place.backend, self._replays)),
            self._format(computation.results),
        )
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
        def contents(result: LoDValue, delivery: Delivery) -> str:
            return f"({_DELIVERY_CALLS[delivery].format(self._format(result.value))}, {self._format(result.lod)})"

        deliveries = iter(steps.deliveries)
        fetches = [contents(result, next(deliveries)) for result in computation.fetches]
        writes, updates = [], []
        for (name, result), delivery in zip(computation.writes, deliveries, strict=True):
            if node := steps.updates.get(name):
                updates += [] if node in steps.overwritten else [self._update(node)]
            else:
                writes.append(f"({self._global(name, 'name')}, {contents(result, delivery)})")
        if steps.overwritten:
            size = sum(static_size(x.shape) or 0 for targets in steps.overwritten.values() for x in targets)
            updates.append(f"partial(Once(tasks).finish, {size >= _SHARED_UPDATE})")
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
            kernel = place.kernel(primitive)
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
        if isinstance(item, Hoisted):
            function = self._subroutine(item.computation, "hoisted")
            return f"partial({self._global(item.cache.results, 'cached')}, {function}, state.gate)"
        if isinstance(item, tuple):
            return f"({', '.join(map(self._format, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, np.dtype):
            self.globals[f"{item.name}_"] = item
            return f"{item.name}_"
        if item is None or type(item) in (bool, int) or (type(item) is float and math.isfinite(item)):
            return repr(item)
        return self._global(item, "argument")
