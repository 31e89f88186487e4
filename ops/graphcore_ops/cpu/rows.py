"""Accumulating rows by index, which NumPy does slowly."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.errors import require
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX, check_indices

_GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)


def _as_indices(xp: ArrayModule, ids: Array) -> Any:
    return xp.ascontiguousarray(ids.astype(INDEX, copy=False))


def spread_rows(xp: ArrayModule, rows: Array, ids: Array, height: int, *, sparse: bool = False) -> Any:
    require(len(ids) == len(rows), f"there are {len(ids)} indices for {len(rows)} rows")
    check_indices(ids, height)
    table, width = xp.zeros((height, *rows.shape[1:]), rows.dtype), math.prod(rows.shape[1:])
    if rows.dtype == np.float16:  # which Numba lacks
        np.add.at(table, ids, rows)
    else:
        _add_rows(
            table.reshape(height, width), _as_indices(xp, ids), xp.ascontiguousarray(rows).reshape(len(rows), width)
        )
    return table


@kernel
def _add_rows(table: Array, ids: Array, rows: Array) -> None:
    for i in range(len(ids)):
        target, source = table[ids[i]], rows[i]
        for j in range(len(source)):
            target[j] += source[j]


def distinct(xp: ArrayModule, ids: Array) -> tuple[Array, Array]:
    bits = (2 * len(ids)).bit_length() + 1
    values, positions = xp.empty(ids.shape, INDEX), xp.empty(ids.shape, INDEX)
    count = _number_ids(_as_indices(xp, ids), xp.zeros((1 << bits,), INDEX), bits, values, positions)
    return values[:count], positions


@kernel
def _number_ids(ids: Array, slots: Array, bits: int, values: Array, positions: Array) -> int:
    """Number the ids in order of first appearance. `slots` is an open hash table of number + 1."""
    count = 0
    for i in range(len(ids)):
        slot = np.int64((np.uint64(ids[i]) * _GOLDEN_RATIO_BITS) >> np.uint64(64 - bits))
        while slots[slot] and values[slots[slot] - 1] != ids[i]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            values[count] = ids[i]
            count += 1
            slots[slot] = count
        positions[i] = slots[slot] - 1
    return count
