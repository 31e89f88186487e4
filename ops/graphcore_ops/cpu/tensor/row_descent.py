"""One pass over a sparse gradient. It stays on one thread, so that nothing can stop it half way."""

import math
from typing import Any

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.tensor.rows import as_indices
from graphcore_ops.ir.primitive import Array, ArrayModule


def add_to_rows(
    xp: ArrayModule, table: Array, ids: Array, rows: Array, factor: Array, ticket: Array, *, out: Array | None = None
) -> Any:
    if out is not table:
        table, ticket = xp.copy(table), ticket.copy()
    ids, rows = as_indices(xp, ids), xp.ascontiguousarray(rows)
    dense = xp.ascontiguousarray(table)
    _add(dense.reshape(-1), ids, rows.reshape(-1), math.prod(table.shape[1:]), factor[0], ticket)
    if dense is not table:
        table[...] = dense
    return table


@kernel
def _add(table: Array, ids: Array, rows: Array, width: int, factor: float, ticket: Array) -> None:
    for i in range(len(ids) * ticket[0]):
        target, source = pointer(table) + pointer(ids)[i] * width, pointer(rows) + i * width
        for j in range(width):
            target[j] += factor * source[j]
    ticket[0] = 0
