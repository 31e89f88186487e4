"""Primitives that regroup a batch: by length, by time step, or by a mask.

A rank table has a row for each sequence, longest first, that holds its number and its length. In that
order, the sequences still running at any step are the first few. The members of a sequence are rows
or, under a nested LoD, shorter sequences; `picks` are the numbers of such members.
"""

import functools
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype, same_type, size_primitive
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.sequence.row_indices import runs

VECTOR = TensorType((None,), INDEX)


@primitive(infer=lambda offsets: TensorType((sequence_count(offsets), 2), INDEX), host=True)
def rank_table(xp: ArrayModule, offsets: Array) -> Any:
    table, negated = np.empty((len(offsets) - 1, 2), INDEX), offsets[:-1] - offsets[1:]
    table[:, 0] = order = negated.argsort(kind="stable")
    table[:, 1] = -negated[order]
    return table


@functools.partial(size_primitive, host=True)
def longest(xp: ArrayModule, table: Array) -> int:
    return int(table[0, 1]) if len(table) else 0


def _running(table: Array, steps: Any) -> Any:
    return len(table) - table[::-1, 1].searchsorted(steps, "right")


@functools.partial(size_primitive, host=True)
def still_running(xp: ArrayModule, table: Array, step: int) -> int:
    return int(_running(table, step))


def _resized(x: Value, count: Dim) -> TensorType:
    return TensorType((count, *x.shape[1:]), x.dtype)


@primitive(infer=_resized, view=True)
def first_rows(xp: ArrayModule, x: Array, count: int) -> Array:
    if count > len(x):
        raise OperandError(f"{count} rows are needed for the running sequences, but there are only {len(x)}")
    return x[:count]


@primitive(infer=_resized, view=True)
def with_zero_rows(xp: ArrayModule, x: Array, count: int) -> Any:
    """`x`, and then zeros up to `count` rows."""
    if count == len(x):
        return x
    longer = xp.empty((count, *x.shape[1:]), x.dtype)
    longer[: len(x)] = x
    longer[len(x) :].fill(0)
    return longer


first_rows.gradient(x=lambda g, y, x, count: with_zero_rows(g, x.shape[0]))
with_zero_rows.gradient(x=lambda g, y, x, count: first_rows(g, x.shape[0]))


@primitive(infer=lambda table, offsets: (VECTOR, VECTOR), several=True, host=True)
def by_step(xp: ArrayModule, table: Array, offsets: Array) -> tuple[Array, Array]:
    """The picks of all first members, then of all second ones and so on, and where each step starts among them."""
    steps = np.arange(longest.function(xp, table))
    running = _running(table, steps)
    ranks, edges = runs(np.zeros(len(steps), INDEX), running)
    return offsets[table[:, 0]][ranks] + steps.repeat(running), edges


def _undoing(picks: Array) -> Array:
    inverse = np.empty(len(picks), INDEX)
    inverse[picks] = np.arange(len(picks))
    return inverse


@primitive(infer=lambda picks, expected, edges: VECTOR, host=True)
def by_sequence(xp: ArrayModule, picks: Array, expected: Array, edges: Array) -> Array:
    """The picks that undo the two results of `by_step`, for steps that start at `edges`."""
    if edges[: len(expected)].tolist() != expected.tolist():
        found, wanted = (np.array2string(np.diff(each), separator=", ", threshold=16) for each in (edges, expected))
        raise OperandError(f"the steps give {found} rows, but {wanted} sequences are running")
    return _undoing(picks)


def _masked(mask: Value) -> tuple[TensorType, ...]:
    require_dtype("b", mask)
    return VECTOR, VECTOR, TensorType(mask.shape, INDEX)


@primitive(infer=_masked, several=True, host=True)
def by_mask(xp: ArrayModule, mask: Array) -> tuple[Array, Array, Array]:
    """Where a vector is true, where it is false, and the picks that put those two back in order."""
    yes, no = mask.nonzero()[0], (~mask).nonzero()[0]
    return yes, no, _undoing(np.concatenate((yes, no)))


@primitive(infer=same_type, view=True, host=True)
def picking_from(xp: ArrayModule, picks: Array, found: int, needed: int) -> Array:
    """`picks`, once it is sure that there is as much to pick from as they were made for."""
    if found != needed:
        raise OperandError(f"expected {needed} rows or sequences, not {found}")
    return picks


@primitive(infer=lambda offsets, picks: (VECTOR, TensorType((picks.shape[0] + 1,), INDEX)), several=True, host=True)
def members(xp: ArrayModule, offsets: Array, picks: Array) -> tuple[Array, Array]:
    """The picks of the members of the picked sequences, and their offsets."""
    return runs(offsets[picks], offsets[picks + 1] - offsets[picks])


@primitive(infer=lambda offsets, edges: (VECTOR, edges.type, edges.type), several=True, host=True)
def cut_offsets(xp: ArrayModule, offsets: Array, edges: Array) -> tuple[Array, Array, Array]:
    """For sequences cut into batches at `edges`: each batch's own offsets, end to end, and where each one's start.

    The third result is where the cuts fall among the sequences' members.
    """
    sizes, inner = np.diff(edges) + 1, offsets[edges]
    positions, starts = runs(edges[:-1], sizes)
    return offsets[positions] - inner[:-1].repeat(sizes), starts, inner


@primitive(infer=lambda pieces, starts: (VECTOR, starts.type), several=True, host=True)
def join_offsets(xp: ArrayModule, pieces: Array, starts: Array) -> tuple[Array, Array]:
    """The `offsets` and `edges` for which `cut_offsets` gives these."""
    lengths = np.delete(np.diff(pieces, prepend=0), starts[:-1])
    return np.concatenate(([0], lengths.cumsum())), starts - np.arange(len(starts))
