"""Non-maximum suppression, in two steps: ranking candidates, and dropping those that overlap better ones.

Both work on groups, such as each class of each image, which are runs of rows between `offsets`. They give the
rows that remain, and the groups' offsets in those. A negative `limit` means none.
"""

from typing import Any

from graphcore_ops.ir.dtypes import INDEX, is_single_or_double
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import smaller, to_size
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.tensor.creation import constant
from graphcore_ops.primitives.tensor.shaping import narrow


def require_single_or_double(x: Value) -> None:
    require(is_single_or_double(x.dtype), f"expected float32 or float64, not {x.dtype}")


def _chosen_rows(x: Value, offsets: Value, *_: Any, **__: Any) -> tuple[TensorType, TensorType]:
    require_single_or_double(x)
    return TensorType((None,), INDEX), offsets.type


def _padded_rows(x: Value, offsets: Value, room: Dim, *_: Any, **__: Any) -> tuple[TensorType, TensorType]:
    return TensorType((room,), INDEX), offsets.type


def _room(x: Value, offsets: Value, limit: int | Value) -> Dim:
    """The most rows that can remain."""
    return x.shape[0] if isinstance(limit, Value) or limit < 0 else smaller(x.shape[0], sequence_count(offsets) * limit)


def _unpadded(rows: Value, offsets: Value) -> tuple[Value, Value]:
    return narrow(rows, 0, 0, to_size(offsets, -1)), offsets


@primitive(infer=_chosen_rows, several=True, composite=True)
def best_in_groups(
    scores: Value, offsets: Value, *, above: float = -float("inf"), limit: int | Value = -1
) -> tuple[Value, Value]:
    """Each group's `limit` best scores that exceed `above`, best first. Of equal ones, the earlier comes first.

    The limit may be a vector, with one for each group.
    """
    limits = limit if isinstance(limit, Value) else constant([limit], INDEX)
    return _unpadded(*rank_groups(scores, offsets, _room(scores, offsets, limit), limits, above))


@primitive(infer=_chosen_rows, several=True, composite=True)
def unstable_best_in_groups(
    scores: Value, offsets: Value, *, algorithm: str, above: float = -float("inf"), limit: int = -1
) -> tuple[Value, Value]:
    """`best_in_groups`, with ties in any order. On a CPU, that is the one that this algorithm of Paddle's gives:

    "heap" keeps the best in a heap; "partition" may leave them unsorted, unless they are all that there are.
    """
    rows, bounds = best_in_groups(scores, offsets, above=above, limit=limit)
    return rows, bounds


@primitive(infer=_padded_rows, several=True, host=True, abstract=True)
def rank_groups(xp: ArrayModule, scores: Array, offsets: Array, room: int, limits: Array, above: float) -> None:
    """`best_in_groups`, padded to `room` rows, since a call table must know its results' sizes beforehand."""


@primitive(infer=_chosen_rows, several=True, composite=True)
def suppress_overlaps(
    boxes: Value, offsets: Value, *, threshold: float, eta: float = 1.0, normalized: bool = True, limit: int = -1
) -> tuple[Value, Value]:
    """Going down each group's `[rows, 4]` boxes, up to `limit` that overlap no box kept so far by over `threshold`.

    While the threshold is above a half, each box that is kept multiplies it by `eta`, if that is below 1.
    Rows of more than 4 numbers are polygons: the x and y of each corner in turn.
    """
    return _unpadded(*thin_groups(boxes, offsets, _room(boxes, offsets, limit), limit, threshold, eta, normalized))


@primitive(infer=_padded_rows, several=True, host=True, abstract=True)
def thin_groups(
    xp: ArrayModule, boxes: Array, offsets: Array, room: int, limit: int, threshold: float, eta: float, normalized: bool
) -> None:
    """`suppress_overlaps`, padded to `room` rows."""


def _one_for_each_box(boxes: Value, *_: Any, **__: Any) -> TensorType:
    require_single_or_double(boxes)
    return TensorType(boxes.shape[:1], boxes.dtype)


@primitive(infer=_one_for_each_box, host=True, abstract=True)
def score_decay(xp: ArrayModule, boxes: Array, offsets: Array, *, sigma: float | None, normalized: bool) -> None:
    """Matrix NMS: the factor by which each of a group's ranked boxes loses for overlapping better ones.

    It is the least `f(overlap) / f(the better box's own worst overlap)`, and at most 1. `f(x)` is `1 - x`, or with
    a `sigma`, `exp(-sigma * x * x)`.
    """


@primitive(infer=lambda boxes, *_, **__: (boxes.type, _one_for_each_box(boxes)), several=True, host=True, abstract=True)
def merge_neighbours(
    xp: ArrayModule, boxes: Array, scores: Array, offsets: Array, *, threshold: float, normalized: bool
) -> None:
    """Boxes and scores, after each box has been averaged into the one before it if they overlap by over `threshold`.

    The scores weigh the average, and add up. A box that was merged away scores minus infinity.
    """


def _table_or_mark(table: Value, offsets: Value) -> tuple[TensorType, TensorType]:
    return TensorType((None, None), table.dtype), TensorType((None,), INDEX)


@primitive(infer=_table_or_mark, several=True, host=True)
def marked_if_empty(xp: ArrayModule, table: Array, offsets: Array) -> tuple[Array, Array]:
    """The table and its offsets or, if it has no rows, what Fluid gives then: `[[-1]]`, as one sequence."""
    return (table.copy(), offsets.copy()) if len(table) else (xp.full((1, 1), -1, table.dtype), xp.arange(2))
