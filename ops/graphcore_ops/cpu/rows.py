"""Accumulating rows by index, which NumPy does slowly."""

import math
from typing import Any

import numpy as np

from graphcore_ops import rows as portable
from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.simd import pointer
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.errors import OperandError
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX, check_indices

_GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)
_WORK_PER_ELEMENT = 20


def _as_indices(xp: ArrayModule, ids: Array) -> Any:
    return xp.ascontiguousarray(ids.astype(INDEX, copy=False))


def spread_slices(xp: ArrayModule, x: Array, ids: Array, axis: int, height: int) -> Any:
    if len(ids) != x.shape[axis]:
        raise OperandError(f"there are {len(ids)} indices for {x.shape[axis]} rows")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if x.dtype.char in "e?" or not x.size:  # Numba lacks float16, and sees a bool as a byte
        return portable.spread_slices.function(xp, x, ids, axis, height)
    table, blocks = xp.empty((*before, height, *after), x.dtype), math.prod(before)
    operands = xp.ascontiguousarray(x).ravel(), xp.ascontiguousarray(ids), table.ravel(), height, math.prod(after)
    # The threads share out the table's rows, so each sum is taken in one order.
    tasks = task_count(_WORK_PER_ELEMENT * (x.size + table.size), blocks * height if operands[-1] > 1 else blocks)
    spans = [(0, blocks * height)] if tasks == 1 else even_ranges(blocks * height, tasks)
    if not height or not all(run_tasks(_add_rows, [operands + span for span in spans])):
        check_indices(ids, height)
    return table


def spread_rows(xp: ArrayModule, rows: Array, ids: Array, height: int, *, sparse: bool = False) -> Any:
    return spread_slices(xp, rows, ids, 0, height)


@kernel
def _add_rows(x: Array, ids: Array, table: Array, height: int, width: int, first: int, last: int) -> bool:
    """False if an index is out of range."""
    count = len(ids)
    for block in range(first // height, (last + height - 1) // height):
        source, target = pointer(x) + block * count * width, pointer(table) + block * height * width
        low, high = max(first - block * height, 0), min(last - block * height, height)
        for j in range(low * width, high * width):
            target[j] = 0
        for i in range(count):
            row = np.int64(pointer(ids)[i])
            if not low <= row < high:
                if not 0 <= row < height:
                    return False
            elif width == 1:
                target[row] += source[i]
            else:
                for j in range(width):
                    target[row * width + j] += source[i * width + j]
    return True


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
