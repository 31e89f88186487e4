"""Writes a computation out as straight-line Python: one function for the run, and one for each loop's body.

Only identifiers made up here and literals of numbers reach the source. Every other object, users' names
above all, is passed in through the functions' globals.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import Node, Size, Symbol, Value, symbols_in
from graphcore_ops.ir.primitive import Primitive, made_by
from graphcore_ops.ir.sizes import dimension, is_derived_size
from graphcore_ops.primitives.control.loops import Body
from graphcore_ops.primitives.elementwise.fused import fused
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_runtime.computation import Computation, LoDValue
from graphcore_runtime.execute.guards import StateGuard, fixed_state
from graphcore_runtime.execute.tables import can_compile, compile_region
from graphcore_runtime.passes.bodies import open_body
from graphcore_runtime.passes.hoisting import Hoisted, cached_results
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.schedule.forks import Fork
from graphcore_runtime.schedule.regions import Region, run_region
from graphcore_runtime.schedule.steps import Delivery, Schedule, Step, is_small, schedule
from graphcore_runtime.state.buffers import SMALLEST_POOLED_BYTES
from graphcore_runtime.state.tensor import LoDTensor

_DELIVERY_CALLS = {"as is": "{}", "made dense": "dense({})", "copied": "copy({})", "items copied": "{}.copy()"}

# A line of source, and the node that it computes.
Line = tuple[str, Node | None]


def _indented(lines: Sequence[Line]) -> list[Line]:
    return [("    " + text, node) for text, node in lines]


def _may_be_negative(dim: Any) -> bool:
    return isinstance(dim, Size) and dim.node.primitive.name in ("add_sizes", "subtract_sizes", "divide_sizes")


def _described(node: Node) -> str:
    terms = node.args[0].terms if node.primitive is fused else ()
    inside = f"({', '.join(term.primitive.name for term in terms)})" * bool(terms)
    return f"{node.primitive.name}{inside} -> {node.outputs[0]}"


class PlanSource:
    """The text of `run(feed, state)` and its globals.

    The function returns None if its inputs do not have the layouts it was compiled for. Otherwise it
    returns the fetches, the new state, and the in-place updates that are still to be applied: first those that run
    Python, then those that do not.
    """

    forms_regions = True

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
            "small": np.empty,
            "array": np.array,
        }
        is_compiled = self.forms_regions and place.backend.table_builder
        self._can_compile = functools.partial(can_compile, place, {}) if is_compiled else None
        self.tables: list[Any] = []
        self.lines: list[Line] = []
        self._names: dict[object, str] = {}
        guards: list[str] = []
        for name, given in computation.feeds:
            guards.append(f"t = feed[{self._global(name, 'name')}]")
            guards += self._input(given, "t.contents if type(t) is LoDTensor else (t, ())")
        steps = schedule(computation, self._can_compile)
        held = {x for step in steps.steps if step.node.primitive is cached_results for x in step.node.inputs}
        if fixed := fixed_state(computation, steps.updates, held):
            guards += self._guard(fixed, steps)
        for name, given in computation.reads:
            if name not in fixed:
                guards += self._input(given, f"state[{self._global(name, 'name')}].contents")
        body = [
            *[(text, None) for text in guards],
            *[("commit = []", None)] * bool(steps.compiled),
            *self._steps(steps),
        ]
        self._function("run(feed, state)", body, self._results(computation, steps))

    def _guard(self, fixed: dict[str, Value], steps: Schedule) -> list[str]:
        """The lines that check this state as one. The steps that only ask for hoisted results move into that check."""
        values, known, arguments = tuple(fixed.values()), set(fixed.values()), "state"
        asking = [s.node for s in steps.steps if s.node.primitive is cached_results and known.issuperset(s.node.inputs)]
        if asking:
            name, moved = self._global(None, "derived"), set(asking)
            header, arguments = f"{name}({', '.join(['state', *map(self._format, values)])})", f"state, {name}"
            steps.steps[:] = [step for step in steps.steps if step.node not in moved]
            read = {*steps.kept, *[x for step in steps.steps for x in (*step.node.inputs, *step.releases)]}
            values = (*filter(read.__contains__, values), *[x for node in asking for x in node.outputs])
            self._function(header, [(self._step(Step(node)), node) for node in asking], self._format(values))
        check = self._global(StateGuard(fixed).arrays, "checked")
        return [f"if not (t := {check}({arguments})): return None", f"{self._format(values)} = t"]

    def _function(self, header: str, body: list[Line], results: str) -> None:
        self.lines += [(f"def {header}:", None), *_indented([*body, (f"return {results}", None)])]

    def _steps(self, steps: Schedule) -> list[Line]:
        """Most Sizes only describe a result, and need no line unless a buffer is made from them."""
        read, needed = set(steps.kept), list[Step]()
        for step in reversed(steps.steps):
            node = step.node
            if node.primitive is run_region or node.outputs[0] in read or not is_derived_size(node.outputs[0]):
                makes_buffers = step.pooled or node.primitive is run_region
                read.update(node.inputs if makes_buffers else symbols_in((*node.args, *node.attrs.values())))
                needed.append(step)
        return [line for step in reversed(needed) for line in self._lines(step)]

    def _lines(self, step: Step) -> list[Line]:
        lines = self._region(*step.node.args) if step.node.primitive is run_region else [(self._step(step), step.node)]
        return lines + [("del " + ", ".join(map(self._format, step.releases)), None)] * bool(step.releases)

    def _region(self, region: Region, operands: tuple[Value, ...], sizes: tuple[Size, ...]) -> list[Line]:
        """Comments list its steps."""
        forked = {node for part in region.parts if isinstance(part, Fork) for node in part.nodes}
        notes = dict.fromkeys(forked, ", side by side") | dict.fromkeys(region.updates, ", at the commit")
        lines: list[Line] = [(f"# table: {_described(node)}{notes.get(node, '')}", node) for node in region.nodes]
        for x in region.results:
            # A size may come out negative, as when a window is larger than its image. The kernel says so best.
            dims = [(f"max({self._format(n)}, 0)" if _may_be_negative(n) else self._format(n)) + "," for n in x.shape]
            arguments = f"(({' '.join(dims)}), {self._format(x.dtype)})"
            lines.append((f"{self._format(x)} = {self._allocator(x)}{arguments}", x.node))
        arrays = [*map(self._format, (*operands, *region.results))]
        arrays += [f"array({self._format((sizes, INDEX))[1:]}"] * bool(sizes)
        table = self._global(compile_region(region, self._place, self.tables), "table")
        return [*lines, (f"{table}(({', '.join(arrays)},){', commit' * bool(region.updates)})", None)]

    def _allocator(self, x: Value) -> str:
        """Asking the pool for a small array would only take longer."""
        if not (sizes := symbols_in(x.shape)):
            return "small" if is_small(x) else "empty"
        most = SMALLEST_POOLED_BYTES // (
            x.dtype.itemsize * math.prod(dim or 1 for dim in x.shape if isinstance(dim, int))
        )
        return f"(small if {' * '.join(map(self._format, sizes))} < {most} else empty)"

    def _body(self, body: Body) -> str:
        return self._subroutine(open_body(body, self._place.backend), "body")

    def _subroutine(self, computation: Computation, stem: str) -> str:
        computation, name = self._optimise(computation), self._global(None, stem)
        header = f"{name}({', '.join(map(self._format, computation.parameters))})"
        self._function(
            header,
            self._steps(schedule(computation, self._can_compile)),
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
        wrong.append(f"({array}.dtype is not {self._format(dtype)} and {array}.dtype != {self._format(dtype)})")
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
                updates += [] if node in steps.compiled else [self._update(node)]
            else:
                writes.append(f"({self._global(name, 'name')}, {contents(result, delivery)})")
        lists = [f"[{', '.join(part)}]" for part in (fetches, writes, updates)]
        return ", ".join([*lists, "commit" if steps.compiled else "()"])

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
            if item.code_key not in self._names:
                self._names[item.code_key] = self._subroutine(item.computation, "hoisted")
            function = self._names[item.code_key]
            return f"partial({self._global(item.cache.results, 'cached')}, {function}, state.gate)"
        if isinstance(item, tuple):
            return f"({', '.join(map(self._format, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, np.dtype):
            self.globals[f"{item.name}_"] = item
            return f"{item.name}_"
        if item is None or type(item) in (bool, int) or (type(item) is float and math.isfinite(item)):
            return repr(item)
        return self._global(item, "argument")
