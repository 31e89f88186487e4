"""One time step of a recurrence, as a small graph, and the step that runs it backwards.

A step's values are matrices with a row for each sequence that is still going. It may use elementwise
primitives, products with shared matrices, `split_gates` and `join_gates`. Its derivative uses no
others, so that is a step too.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphcore_ops.ir.autodiff import backpropagate, is_differentiable
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.graph import Builder, Dim, Node, Symbol, TensorType, Value, ancestors
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, primitive
from graphcore_ops.primitives.tensor.creation import placeholder, zeros_like
from graphcore_ops.primitives.tensor.shaping import concatenate, split, sum_to


def _gate_types(x: Value, count: int) -> list[TensorType]:
    return [TensorType((x.shape[0], x.shape[1] // count), x.dtype)] * count


@primitive(infer=_gate_types, several=True, view=True)
def split_gates(xp: ArrayModule, x: Array, count: int) -> list[Array]:
    """`count` equal blocks of columns. Unlike that of slices, their gradient needs no padding with zeros."""
    width = x.shape[1] // count
    return [x[:, gate * width : (gate + 1) * width] for gate in range(count)]


@primitive(infer=lambda gates: TensorType((gates[0].shape[0], len(gates) * gates[0].shape[1]), gates[0].dtype))
def join_gates(xp: ArrayModule, gates: tuple[Array, ...], *, out: Array | None = None) -> Any:
    return xp.concatenate(gates, 1, out=out)


# Outside a step they are ordinary moves, which a call table can make.
join_gates.rewrite(lambda gates: concatenate(gates, 1))
split_gates.rewrite(lambda x, count: split(x, 1, [x.shape[1] // count] * count))
join_gates.joint_gradient(lambda g, y, gates: (split_gates(g, len(gates)),))


@split_gates.joint_gradient
def _split_gradient(g: Sequence[Value | None], gates: Sequence[Value], x: Value, count: int) -> tuple[Value]:
    return (join_gates(tuple(zeros_like(gates[0]) if part is None else part for part in g)),)


@dataclasses.dataclass(frozen=True, eq=False)
class CellGraph:
    rows: Dim
    # The width of one gate. Values that are split or joined are a multiple of it.
    gate_width: int
    # What it reads: a row of each input, the states, and single rows and matrices that all steps share.
    inputs: tuple[Value, ...]
    states: tuple[Value, ...]
    shared: tuple[Value, ...]
    updated: tuple[Value, ...]
    # All that a recurrence can record for each row: the states, and whatever is computed from them.
    values: tuple[Value, ...]
    # Where a backend keeps its code for this step, which is then freed with it.
    compiled: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    def nodes(self, wanted: Iterable[Value], known: Iterable[Value] = ()) -> list[Node]:
        """What must be run to get `wanted`."""
        return ancestors(wanted, {*self.inputs, *self.states, *self.shared, *known}, _is_tensor)

    def has_rows(self, value: Value) -> bool:
        return value.shape[:1] == (self.rows,)

    def recording(self, outputs: Iterable[Value]) -> "CellGraph":
        computed = [value for node in self.nodes([*outputs, *self.updated]) for value in node.outputs]
        recorded = [value for value in computed if self.has_rows(value) and is_differentiable(value)]
        return dataclasses.replace(self, values=(*self.states, *recorded))


def _is_tensor(symbol: Symbol) -> bool:
    return isinstance(symbol, Value)


class _Tracer(Builder):
    """Leaves out the sums that undo no broadcasting, since no pass will see inside a step."""

    def apply(self, primitive: Primitive[Any], args: tuple[Any, ...], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        return args[:1] if primitive is sum_to and args[0].shape == args[1] else super().apply(primitive, args, attrs)


# (input, states, shared) to the next states.
Cell = Callable[[Value, Sequence[Value], Sequence[Value]], Sequence[Value]]


@functools.lru_cache(maxsize=16)
def trace(
    cell: Cell, dtype: DType, gate_width: int, width: int, state_widths: tuple[int, ...], shapes: tuple[Any, ...]
) -> CellGraph:
    """The step of `cell`, for an input of `width` columns and shared operands of these `shapes`."""
    with _Tracer().active():
        x = placeholder((None, width), dtype)
        states = tuple(placeholder((x.shape[0], each), dtype) for each in state_widths)
        shared = tuple(placeholder(shape, dtype) for shape in shapes)
        return CellGraph(x.shape[0], gate_width, (x,), states, shared, tuple(cell(x, states, shared)), ()).recording(())


class Derivative(NamedTuple):
    """`step` goes through time the other way, and its states are the gradients of the forward states."""

    step: CellGraph
    # The inputs that stand for the gradients of the forward step's values.
    seeds: dict[Value, Value]
    # The gradients of the forward inputs and shared operands. The latter are sums over the rows, so they
    # are left out of the step, and computed once from the rows of all time steps.
    gradients: dict[Value, Value]


@functools.lru_cache(maxsize=16)
def differentiate(forward: CellGraph, seeded: tuple[Value, ...]) -> Derivative:
    """The derivative of a step, when gradients reach its `seeded` values."""
    with _Tracer().active():
        seeds = {value: placeholder(*value.type) for value in seeded}
        carried = tuple(placeholder(*state.type) for state in forward.states)
        sources = (*forward.inputs, *forward.shared)
        found = backpropagate([*seeds.items(), *zip(forward.updated, carried, strict=True)], sources + forward.states)
        updated = tuple(found[state] if state in found else zeros_like(state) for state in forward.states)
    gradients = {source: found[source] for source in sources if source in found}
    given = {*forward.inputs, *forward.values, *seeds.values()}

    def summed_rows(value: Value) -> list[Value]:
        if forward.has_rows(value):
            return [] if value in given else [value]
        operands = [] if value in forward.shared else value.node.inputs
        return [each for operand in operands if isinstance(operand, Value) for each in summed_rows(operand)]

    outputs = [each for gradient in gradients.values() for each in summed_rows(gradient)]
    nodes = ancestors([*outputs, *updated], given, lambda each: isinstance(each, Value) and forward.has_rows(each))
    read = dict.fromkeys(each for node in nodes for each in node.inputs if isinstance(each, Value))
    inputs = tuple(value for value in read | dict.fromkeys(updated) if value in given)
    shared = tuple(value for value in read if value.ndim and not forward.has_rows(value))
    step = CellGraph(forward.rows, forward.gate_width, inputs, carried, shared, updated, ())
    return Derivative(step.recording(outputs), seeds, gradients)
