"""Primitives that find positions. Reading the elements there is left to `take_rows`, which has the gradient.

Ties go to the earlier element, and NaN counts as larger than any number.
"""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import product, require_dtype
from graphcore_ops.primitives.tensor.creation import arange
from graphcore_ops.primitives.tensor.reduction import reduced_type
from graphcore_ops.primitives.tensor.rows import check_indices, take_rows
from graphcore_ops.primitives.tensor.shaping import flatten, reshape


def _one_position(x: Value, axis: int, largest: bool) -> TensorType:
    return TensorType(reduced_type(x, (axis,)).shape, INDEX)


@primitive(infer=_one_position)
def extreme_position(xp: ArrayModule, x: Array, axis: int, *, largest: bool = True) -> Any:
    """Where along `axis` the largest or the smallest element is. A NaN wins both."""
    require(x.shape[axis], "an empty axis has no largest or smallest element")
    return (xp.argmax if largest else xp.argmin)(x, axis, keepdims=True).astype(INDEX, copy=False)


def require_enough(count: Dim, width: Dim) -> None:
    if isinstance(count, int):
        require(count >= 0 and not (isinstance(width, int) and count > width), f"cannot pick {count} of {width}")


def _leading_positions(x: Value, count: Dim, **_: Any) -> TensorType:
    """Only a run checks the count, since this may be in a branch that short rows do not take."""
    return TensorType((*x.shape[:-1], count), INDEX)


@primitive(infer=_leading_positions)
def sorted_positions(xp: ArrayModule, x: Array, count: int, *, descending: bool = False) -> Any:
    """The positions of the `count` elements that come first when the last axis is sorted."""
    require_enough(count, x.shape[-1])
    if not descending:
        return xp.argsort(x, -1, kind="stable")[..., :count].astype(INDEX, "C", copy=False)
    # Reversing twice keeps ties in order. Negating would misplace NaN and the smallest integer.
    order = xp.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1]
    return x.shape[-1] - 1 - order[..., :count].astype(INDEX, copy=False)


@sorted_positions.rewrite
def _only_the_largest(x: Value, count: Dim, descending: bool) -> Value | None:
    return extreme_position(x, -1) if descending and count == 1 else None


@primitive(infer=_leading_positions, composite=True)
def unstable_positions(x: Value, count: Dim, *, descending: bool, algorithm: str) -> Value:
    """`sorted_positions`, with ties in any order. On a CPU, that is the one that this algorithm of Paddle's gives:

    "sort" sorts all; "heap" keeps the first in a heap; "select" partitions, and then sorts the first part;
    and "partition" may leave that part unsorted.
    """
    return sorted_positions(x, count, descending=descending)


def take_positions(x: Value, positions: Value) -> Value:
    """For each row along the last axis of `x`, its elements at that row's `positions`."""
    starts = arange(product(x.shape[:-1]), INDEX) * x.shape[-1]
    ids = positions + reshape(starts, (*x.shape[:-1], 1))
    return reshape(take_rows(flatten(x), flatten(ids)), positions.shape)


@primitive(infer=lambda x: TensorType((None, x.ndim), INDEX), host=True)
def true_coordinates(xp: ArrayModule, x: Array) -> Any:
    """One row of coordinates for each element that is not zero, in row-major order."""
    rest = xp.flatnonzero(x)  # several times as fast as `argwhere`
    coordinates = xp.empty((len(rest), x.ndim), INDEX)
    for axis in reversed(range(x.ndim)):
        coordinates[:, axis] = rest - x.shape[axis] * (rest := rest // x.shape[axis]) if axis else rest
    return coordinates


def _appearances(x: Value) -> tuple[TensorType, TensorType]:
    require(x.ndim == 1, f"expected a vector, not {x}")
    return TensorType((None,), INDEX), TensorType(x.shape, INDEX)


@primitive(infer=_appearances, several=True, host=True)
def first_appearances(xp: ArrayModule, x: Array) -> tuple[Array, Array]:
    """Where each different element first appears, in that order, and which of them each element is."""
    _, firsts, groups = xp.unique(x, return_index=True, return_inverse=True)
    order = firsts.argsort()
    return firsts[order].astype(INDEX), order.argsort()[groups].astype(INDEX)


def _one_writer_a_row(ids: Value, height: Dim) -> TensorType:
    require_dtype("iu", ids)
    return TensorType((height,), INDEX)


@primitive(infer=_one_writer_a_row, host=True)
def last_mentions(xp: ArrayModule, ids: Array, height: int) -> Any:
    """For each number below `height`, its last position in `ids`, or -1."""
    check_indices(ids, height)
    positions = xp.full(height, -1, INDEX)
    xp.maximum.at(positions, ids, xp.arange(len(ids)))
    return positions


@primitive(infer=lambda draws: TensorType(draws.shape, INDEX), host=True, abstract=True)
def shuffled_positions(xp: ArrayModule, draws: Array) -> None:
    """The order that Fisher and Yates's shuffle makes of a vector of uniform numbers."""


@primitive(infer=lambda scores: TensorType(scores.shape, np.dtype(bool)), host=True)
def greedy_matching(xp: ArrayModule, scores: Array) -> Any:
    """Marks in each matrix the largest element, then the largest in no marked row or column, and so on."""
    count, height, width = scores.shape
    left, marks, each = xp.nan_to_num(scores), xp.zeros(scores.shape, np.dtype(bool)), xp.arange(count)
    for _ in range(min(height, width) if count else 0):
        rows, columns = xp.divmod(left.reshape(count, -1).argmax(1), width)
        marks[each, rows, columns] = True
        left[each, rows] = left[each, :, columns] = -np.inf
    return marks
