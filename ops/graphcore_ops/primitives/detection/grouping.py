"""Choosing rows and sorting them into groups. A result's rows come with the groups' offsets in those."""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive


@primitive(infer=lambda x, rows: TensorType((*rows.shape, *x.shape[1:]), x.dtype), host=True)
def rows_at(xp: ArrayModule, x: Array, rows: Array) -> Any:
    """`x[rows]`, for bookkeeping between host primitives: it stays on the host, and has no gradient."""
    return x.take(rows, 0)


def _some_rows(x: Value, offsets: Value) -> tuple[TensorType, TensorType]:
    return TensorType((None,), INDEX), offsets.type


@primitive(infer=_some_rows, several=True, host=True)
def rows_where(xp: ArrayModule, condition: Array, offsets: Array) -> tuple[Array, Array]:
    rows = condition.nonzero()[0]
    return rows, rows.searchsorted(offsets)


def _all_rows(groups: Value, count: Dim) -> tuple[TensorType, TensorType]:
    return TensorType(groups.shape, INDEX), TensorType((count + 1,), INDEX)


@primitive(infer=_all_rows, several=True, host=True)
def sort_into_groups(xp: ArrayModule, groups: Array, count: int) -> tuple[Any, Any]:
    """All rows, given the number below `count` of each one's group. Within a group they keep their order."""
    rows = (groups.astype(np.uint16) if count <= 2**16 else groups).argsort(kind="stable")  # which is a radix sort
    return rows, groups[rows].searchsorted(np.arange(count + 1))


def _parts(x: Value, levels: Value, offsets: Value, *, count: int) -> tuple[TensorType, ...]:
    return TensorType(levels.shape, INT32), *(
        TensorType((None, *x.shape[1:]), x.dtype),
        offsets.type,
    ) * count


@primitive(infer=_parts, several=True, host=True)
def split_by_level(xp: ArrayModule, x: Array, levels: Array, offsets: Array, *, count: int) -> tuple[Array, ...]:
    """Where each row of `x` is once the levels are joined, and then for each level its rows and their offsets."""
    order, places = levels.astype(np.uint8).argsort(kind="stable"), np.empty(len(x), np.int32)
    places[order] = np.arange(len(x))
    results: list[Array] = [places]
    start = 0
    for stop in np.bincount(levels, minlength=count).cumsum().tolist():
        rows, start = order[start:stop], stop
        results += x.take(rows, 0), rows.searchsorted(offsets)
    return tuple(results)
