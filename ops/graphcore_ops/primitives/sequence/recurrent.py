"""Running a step along packed sequences: one primitive for every gated recurrence, and for its gradient.

The sequences advance together, longest first, so a time step is one batch of those still going.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore_ops.ir.graph import Node, Symbol, TensorType, Value, substitute
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.sequence.cell_graph import Cell, CellGraph, differentiate, trace
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.tensor.creation import literal
from graphcore_ops.primitives.tensor.shaping import expect_shape


def longest_first(offsets: Array) -> Array:
    return (offsets[:-1] - offsets[1:]).argsort(kind="stable")


def _by_time(offsets: Array, order: Array, reverse: bool) -> tuple[Array, list[int]]:
    """The rows in the order in which they are visited, and how many of them each time step takes."""
    lengths = np.diff(offsets)[order]
    sizes = len(lengths) - np.bincount(lengths, minlength=1).cumsum()[:-1]
    times = np.arange(len(sizes)).repeat(sizes)
    sequences = order[np.arange(len(times)) - (sizes.cumsum() - sizes)[times]]
    return offsets[sequences + 1] - 1 - times if reverse else offsets[sequences] + times, sizes.tolist()


def _recorded(step: CellGraph, offsets: Value, inputs: Sequence[Value], *_: Any, **__: Any) -> list[TensorType]:
    heights = [inputs[0].shape[0]] * len(step.values) + [sequence_count(offsets)] * len(step.states)
    pairs = zip(heights, (*step.values, *step.states), strict=True)
    return [TensorType((height, value.shape[1]), value.dtype) for height, value in pairs]


@primitive(
    infer=_recorded,
    several=True,
    skips_unused=True,
    sequential=True,
    steered_by=("offsets",),
)
def recur(
    xp: ArrayModule,
    step: CellGraph,
    offsets: Array,
    inputs: tuple[Array, ...],
    initial: tuple[Array | None, ...],
    shared: tuple[Array, ...],
    *,
    reverse: bool = False,
    unused: tuple[int, ...] = (),
) -> list[Any]:
    """Each of the step's values at every row, then each sequence's final states.

    An initial state of None is zero. The operands' shapes are taken on trust: `run_cell` checks them.
    """
    order, dtype = longest_first(offsets), inputs[0].dtype
    visited, sizes = _by_time(offsets, order, reverse)
    order, visited = xp.asarray(order), xp.asarray(visited)
    inputs = tuple(each[visited] for each in inputs)
    states = [
        xp.zeros((len(order), state.shape[1]), dtype) if given is None else given[order]
        for state, given in zip(step.states, initial, strict=True)
    ]
    kept = [value for position, value in enumerate(step.values) if position not in unused]
    records = {value: xp.empty((len(visited), value.shape[1]), dtype) for value in kept}
    nodes = step.nodes([*kept, *step.updated])
    known: dict[Symbol, Any] = dict(zip(step.shared, shared, strict=True))
    known |= {node.outputs[0]: xp.asarray(*node.args) for node in nodes if node.primitive is literal}
    calls = [(node, node.primitive.portable_kernel(xp)) for node in nodes if node.primitive is not literal]

    start = 0
    for size in sizes:
        now, start = slice(start, start + size), start + size
        known[step.rows] = size  # type: ignore[index]
        known.update(zip(step.inputs, [each[now] for each in inputs], strict=True))
        known.update(zip(step.states, [each[:size].copy() for each in states], strict=True))
        for node, kernel in calls:
            _apply(node, kernel, known)
        for value, record in records.items():
            record[now] = known[value]
        for state, value in zip(states, step.updated, strict=True):
            state[:size] = known[value]

    put_back = functools.partial(_put_back, xp)
    by_row = [put_back(records.pop(value), visited) if value in records else None for value in step.values]
    return by_row + [put_back(state, order) for state in states]


def _panels(w: Value, width: int) -> TensorType:
    return TensorType(((w.shape[1] + width - 1) // width, w.shape[0] + 1, width), w.dtype)


@primitive(infer=_panels, abstract=True)
def pack_matrix(xp: ArrayModule, w: Array, width: int) -> None:
    """A matrix in panels of so many columns. A device that has this kernel takes them in its place in `recur`."""


def _put_back(xp: ArrayModule, rows: Array, places: Array) -> Any:
    result = xp.empty(rows.shape, rows.dtype)
    result[places] = rows
    return result


def _apply(node: Node, function: Any, known: dict[Symbol, Any]) -> None:
    results = function(*substitute(node.args, known), **node.attrs)
    known.update(zip(node.outputs, results if node.primitive.several else [results], strict=True))


def _on_all_rows(value: Value, known: dict[Symbol, Any]) -> Any:
    """What a part of a step gives when it is applied, outside the loop, to the `known` operands."""
    if value not in known:
        for operand in value.node.inputs:
            if isinstance(operand, Value):
                _on_all_rows(operand, known)
        _apply(value.node, value.node.primitive, known)
    return known[value]


@recur.joint_gradient
def _recur_gradient(
    g: Sequence[Value | None],
    results: Sequence[Value],
    step: CellGraph,
    offsets: Value,
    inputs: Sequence[Value],
    initial: Sequence[Value | None],
    shared: Sequence[Value],
    *,
    reverse: bool,
    unused: tuple[int, ...],
) -> tuple[Any, ...]:
    g = [None if part is None else expect_shape(part, result.shape) for part, result in zip(g, results, strict=True)]
    incoming = {value: part for value, part in zip(step.values, g, strict=False) if part is not None}
    back, seeds, gradients = differentiate(step, tuple(incoming))
    known: dict[Any, Any] = {seeds[value]: part for value, part in incoming.items()}
    known.update(zip((*step.inputs, *step.shared, *step.values), (*inputs, *shared, *results), strict=False))
    rows, weights = (tuple(_on_all_rows(each, known) for each in read) for read in (back.inputs, back.shared))
    found = recur(back, offsets, rows, tuple(g[len(step.values) :]), weights, reverse=not reverse)
    known.update(zip(back.values, found, strict=False))
    d_inputs, d_shared = (
        tuple(_on_all_rows(gradients[each], known) if each in gradients else None for each in sources)
        for sources in (step.inputs, step.shared)
    )
    return None, None, d_inputs, found[len(back.values) :], d_shared


def run_cell(
    cell: Cell,
    x: Value,
    offsets: Value,
    initial: Sequence[Value | None],
    shared: Sequence[Value],
    *,
    state_widths: tuple[int, ...],
    reverse: bool = False,
) -> tuple[list[Value], tuple[Value, ...]]:
    """Each state after every row of `x`, and after each sequence. The last state is as wide as a gate.

    `cell` must be hashable, since its trace and its compiled code are shared. The widths of `x` and the
    shapes of `shared` must be known, and `offsets` must end at the number of rows.
    """
    step = trace(cell, x.dtype, state_widths[-1], x.shape[1], state_widths, tuple(each.shape for each in shared))
    starts = tuple(
        None if state is None else expect_shape(state, (sequence_count(offsets), width))
        for state, width in zip(initial, state_widths, strict=True)
    )
    results = recur(step, offsets, (x,), starts, tuple(shared), reverse=reverse)
    return [results[step.values.index(state)] for state in step.updated], results[len(step.values) :]
