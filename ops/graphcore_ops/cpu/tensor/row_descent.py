"""One pass over a sparse gradient."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor.rows import check_indices


def add_to_rows(
    xp: ArrayModule, table: Array, ids: Array, rows: Array, factor: Array, ticket: Array, *, out: Array | None = None
) -> Any:
    if out is not table:
        table, ticket = xp.copy(table), ticket.copy()
    ids, rows, dense = map(xp.ascontiguousarray, (ids, rows, table))
    xp.launch(_add, dense.ravel(), ids, rows.ravel(), math.prod(table.shape[1:]), xp.ascontiguousarray(factor), ticket)
    if dense is not table:
        table[...] = dense
    return table


@kernel
def _add(table: Array, ids: Array, rows: Array, width: int, factors: Array, ticket: Array) -> None:
    factor = factors[0]
    for i in range(len(ids) * ticket[0]):
        target, source = pointer(table) + np.int64(pointer(ids)[i]) * width, pointer(rows) + i * width
        for j in range(width):
            target[j] += factor * source[j]
    ticket[0] = 0


def ticket_for(xp: ArrayModule, ids: Array, height: int) -> Any:
    if xp.launch(_check, xp.ascontiguousarray(ids), height, ticket := xp.empty((1,), INDEX)):
        check_indices(ids, height)
    return ticket


@kernel
def _check(ids: Array, height: int, ticket: Array) -> bool:
    ticket[0], is_wrong = 1, False
    for i in range(len(ids)):
        is_wrong |= not 0 <= pointer(ids)[i] < height
    return is_wrong
