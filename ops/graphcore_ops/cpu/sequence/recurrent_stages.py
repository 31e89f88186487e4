"""Compiles a step into stages: the fused elementwise work that comes before each of its matrix products.

The code is one function `(stage, arrays, scratch, rows, count, onward)`. For each of `count` sequences, a stage
reads and writes that sequence's row of `scratch`, and row `rows[i]` of the arrays whose addresses `arrays`
lists. The next time step's row is `onward` from there.

Stages are written straight in LLVM's language, so Numba compiles only the one loop that calls them.
"""

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from graphcore_ops.cpu.elementwise.lanes import Lanes, apply
from graphcore_ops.cpu.native.emitting import I64, emit_prefetch, for_range
from graphcore_ops.cpu.native.machine_code import ENTRY, Generated
from graphcore_ops.cpu.native.simd import filled, limits, padded
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.ir.graph import Node, Value, substitute
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.sequence.cell_graph import CellGraph, join_gates, split_gates
from graphcore_ops.primitives.tensor.creation import known_number

# An activation is a long chain of dependent instructions, so this many vectors go through side by side.
_INTERLEAVED = 4
_CACHE_LINE = 64


class Home(NamedTuple):
    """Where a value lives: in one of the arrays, or else in the scratch rows from `column` on."""

    array: int | None
    stride: int = 0
    column: int = 0


class _Stage(NamedTuple):
    sources: dict[Value, Home]
    # None stands for zeros.
    stores: list[tuple[Value | None, Home, int]]


class CompiledCell:
    """The arrays are the inputs, the shared rows, the initial states that are given, then the results.

    `columns` has, for each product, where its left operand and its result are in the scratch. A stage comes before each
    product and after the last. One more starts the states, and another hands them over.
    """

    def __init__(self, step: CellGraph, given: tuple[bool, ...], unused: tuple[int, ...]) -> None:
        self._step, self.dtype = step, step.states[0].dtype
        self._arrays, self.scratch_width = itertools.count(), 0
        wanted = [value for position, value in enumerate(step.values) if position not in unused]
        self._nodes = step.nodes([*wanted, *step.updated])
        products = [node for node in self._nodes if node.primitive is matmul]
        self.matrices = [step.shared.index(node.args[1]) for node in products]
        self.shared_rows = [position for position in range(len(step.shared)) if self._is_row(step.shared[position])]
        self.kept = [position for position in range(len(step.values + step.states)) if position not in unused]

        self._homes = {value: self._array(value) for value in step.inputs}
        self._homes |= {step.shared[position]: Home(next(self._arrays)) for position in self.shared_rows}
        initial = {state: self._array(state) for state in itertools.compress(step.states, given)}
        self._homes |= {state: self._scratch(state) for state in step.states}
        self._records = {value: self._array(value) for value in wanted}
        states = [(state, self._homes[state], _width(state)) for state in step.states]
        finals = [state for position, state in enumerate(step.states, len(step.values)) if position not in unused]

        stages = [
            _Stage(initial, [(state if state in initial else None, home, width) for state, home, width in states])
        ]
        stages += [self._before(node) for node in products]
        updates = [(new, home, width) for new, (_, home, width) in zip(step.updated, states, strict=True)]
        stages.append(_Stage(self._homes, [*updates, *self._take_records(wanted)]))
        stages.append(_Stage(self._homes, [(state, self._array(state), _width(state)) for state in finals]))

        # An odd number of cache lines, so that the rows fall in different sets of the cache.
        line = _CACHE_LINE // self.dtype.itemsize
        self.scratch_width = (-(-self.scratch_width // line) | 1) * line
        self.columns = [[self._homes[value].column for value in (node.args[0], *node.outputs)] for node in products]
        self.stages = Generated(
            __name__, repr((_described(step), given, unused)), functools.partial(self._emit_all, stages)
        )

    def _is_row(self, shared: Value) -> bool:
        return any(shared in node.inputs and node.primitive is not matmul for node in self._nodes)

    def _array(self, value: Value) -> Home:
        return Home(next(self._arrays), _width(value))

    def _scratch(self, value: Value) -> Home:
        column = self.scratch_width
        self.scratch_width += padded(_width(value), self.dtype)
        return Home(None, column=column)

    def _take_records(self, values: Sequence[Value]) -> list[tuple[Value | None, Home, int]]:
        return [(value, self._records.pop(value), _width(value)) for value in values if value in self._records]

    def _before(self, product: Node) -> _Stage:
        """Compute the product's left operand, and keep whatever later stages need of that work."""
        left, sources = product.args[0], dict(self._homes)
        own = [node for node in self._step.nodes([left], sources) if node.outputs[0].dtype == self.dtype]
        computed = [value for node in own for value in node.outputs if self._step.has_rows(value)]
        self._nodes = [node for node in self._nodes if node not in own]
        later = {*self._step.updated, *(value for node in self._nodes for value in node.inputs)}
        saved = [value for value in computed if value in later]
        if left in sources and sources[left].array is not None:
            saved.append(left)
        self._homes |= {value: self._scratch(value) for value in (*saved, *product.outputs)}
        stores = [(value, self._homes[value], _width(value)) for value in saved]
        return _Stage(sources, [*stores, *self._take_records(computed)])

    def _emit_all(self, stages: list[_Stage], module: ir.Module) -> None:
        number = ir.FloatType() if self.dtype.itemsize == 4 else ir.DoubleType()
        parameters = [I64, number.as_pointer().as_pointer(), number.as_pointer(), I64.as_pointer(), I64, I64]
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), ENTRY)
        start, *blocks = (function.append_basic_block() for _ in range(len(stages) + 1))
        choice = ir.IRBuilder(start).switch(function.args[0], blocks[0])
        for index, (block, stage) in enumerate(zip(blocks, stages, strict=True)):
            choice.add_case(I64(index), block)
            self._emit(ir.IRBuilder(block), number, stage)

    def _emit(self, builder: Any, number: Any, stage: _Stage) -> None:
        _, arrays, scratch, rows, count, onward = builder.function.args
        gate, chunk = self._step.gate_width, _INTERLEAVED * VECTOR_BYTES // self.dtype.itemsize
        # One loop covers the same columns of every gate. A projection, of another width, gets its own.
        loops: dict[int, list[tuple[Value | None, Home, int]]] = {}
        for value, home, width in stage.stores:
            span = width if width % gate else gate
            loops.setdefault(span, []).extend((value, home, offset) for offset in range(0, width, span))

        with for_range(builder, 0, count) as slot:
            row = builder.load(builder.gep(rows, [slot]))
            starts = {}
            for home in dict.fromkeys([*stage.sources.values(), *(home for _, home, _ in stage.stores)]):
                if home.array is None:
                    base, index, stride = builder.gep(scratch, [I64(home.column)]), slot, self.scratch_width
                else:
                    base, index, stride = builder.load(builder.gep(arrays, [I64(home.array)])), row, home.stride
                starts[home] = builder.gep(base, [builder.mul(index, I64(stride))])
            for span, stores in loops.items():
                columns = functools.partial(_Columns, builder, stage.sources, starts, onward)
                if whole := span - span % chunk:
                    with for_range(builder, 0, I64(whole), chunk) as first:
                        columns(first, ir.VectorType(number, chunk)).store(stores)
                if span > whole:
                    columns(I64(whole), ir.VectorType(number, span - whole)).store(stores)
        builder.ret_void()


def _described(step: CellGraph) -> object:
    """All that the code depends on, with a number for each value."""
    groups, nodes = (
        (step.inputs, step.states, step.shared, step.updated, step.values),
        step.nodes(step.values + step.updated),
    )
    values = dict.fromkeys([*step.inputs, *step.states, *step.shared, *[x for node in nodes for x in node.outputs]])
    numbers: Any = collections.defaultdict(lambda: "rows", {value: f"v{number}" for number, value in enumerate(values)})
    computed = [
        (node.primitive.name, node.primitive.traits.get("scalar"), substitute(node.args, numbers)) for node in nodes
    ]
    return step.gate_width, [(repr(x), known_number(x)) for x in values], substitute(groups, numbers), computed


def _width(value: Value) -> int:
    width = value.shape[1]
    assert isinstance(width, int)
    return width


class _Columns:
    """Emits the work on a few columns, from `first` on, of each gate of one row."""

    def __init__(
        self, builder: Any, sources: dict[Value, Home], starts: dict[Home, Any], onward: Any, first: Any, vector: Any
    ) -> None:
        self._onward = onward
        self._builder, self._sources, self._starts, self._first, self._vector = builder, sources, starts, first, vector
        self._emitted: dict[tuple[Any, int], Lanes] = {}

    def store(self, stores: list[tuple[Value | None, Home, int]]) -> None:
        """Everything is read before anything is written, so states can be updated in place."""
        results = [self._get(0 if value is None else value, offset) for value, _, offset in stores]
        for result, (_, home, offset) in zip(results, stores, strict=True):
            self._builder.store(result.vector, self._address(home, offset), align=4)

    def _address(self, home: Home, offset: int) -> Any:
        at = self._builder.gep(self._starts[home], [self._builder.add(self._first, I64(offset))])
        if home.stride:
            self._prefetch(self._builder.gep(at, [self._builder.mul(self._onward, I64(home.stride))]))
        return self._builder.bitcast(at, self._vector.as_pointer())

    def _prefetch(self, at: Any) -> None:
        """Ask for the next time step's row. The processor cannot follow so many short streams by itself."""
        bits = limits(self._vector).bits
        for element in range(0, self._vector.count, 8 * _CACHE_LINE // bits):
            emit_prefetch(self._builder, self._builder.gep(at, [I64(element)]), level=2)

    def _get(self, value: Any, offset: int) -> Lanes:
        if (value, offset) not in self._emitted:
            self._emitted[value, offset] = self._compute(value, offset)
        return self._emitted[value, offset]

    def _compute(self, value: Any, offset: int) -> Lanes:
        builder = self._builder
        if value in self._sources:
            return Lanes(builder, builder.load(self._address(self._sources[value], offset), align=4))
        if (number := known_number(value)) is not None:
            return Lanes(builder, filled(self._vector, float(number)))
        node = value.node
        if node.primitive is split_gates:
            return self._get(node.args[0], node.outputs.index(value) * _width(value) + offset)
        if node.primitive is join_gates:
            gate, offset = divmod(offset, _width(node.args[0][0]))
            return self._get(node.args[0][gate], offset)
        return apply(node.primitive, [self._get(operand, offset) for operand in node.args])
