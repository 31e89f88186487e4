"""Choosing rows and sorting them into groups. Each gives the rows, and the groups' offsets in those."""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive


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
