"""Accumulating rows by index, which NumPy does slowly."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.arrays import is_one
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import rows as portable
from graphcore_ops.primitives.tensor.rows import check_indices

_GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)
_WORK_PER_ELEMENT = 20


def as_indices(xp: ArrayModule, ids: Array) -> Any:
    return xp.ascontiguousarray(ids.astype(INDEX, copy=False))


def add_up(
    xp: ArrayModule,
    x: Array,
    ids: Array,
    table: Array,
    height: int,
    width: int,
    pitch: int,
    base: Array | None = None,
    has_gaps: bool = False,
) -> bool:
    """Fill `table` with `base` or zeros, plus the slices of `x`. False if one was skipped, its id being out of range.

    Each block of the table has `height` places, `pitch` apart and `width` long. With `has_gaps`, skipping is no fault.
    """
    blocks, flat = table.size // ((height - 1) * pitch + width), table.ravel()
    start = np.empty(0, flat.dtype) if base is None else xp.ascontiguousarray(base).ravel()
    operands = xp.ascontiguousarray(x).ravel(), xp.ascontiguousarray(ids).ravel(), start, flat, height, width, pitch
    # The threads share out the table, so each sum is taken in one order.
    grain = height if is_one(pitch) else 1
    units = blocks * height // grain
    tasks = task_count(_WORK_PER_ELEMENT * (x.size + table.size), units)
    return not xp.launch(_add_rows, *operands, grain, has_gaps, Span(units), tasks=tasks)


def can_add_up(x: Array, ids: Array, axis: int) -> bool:
    if ids.shape[0] != x.shape[axis]:
        raise OperandError(f"there are {len(ids)} indices for {x.shape[axis]} rows")
    return bool(x.size) and x.dtype.char not in "e?"  # Numba lacks float16, and sees a bool as a byte


def spread_slices(xp: ArrayModule, x: Array, ids: Array, axis: int, height: int) -> Any:
    if not (can_add_up(x, ids, axis) and height):
        return portable.spread_slices.function(xp, x, ids, axis, height)
    after = x.shape[axis + 1 :]
    table, width = xp.empty((*x.shape[:axis], height, *after), x.dtype), math.prod(after)
    if not add_up(xp, x, ids, table, height, width, width):
        check_indices(ids, height)
    return table


def spread_rows(xp: ArrayModule, rows: Array, ids: Array, height: int, *, sparse: bool = False) -> Any:
    return spread_slices(xp, rows, ids, 0, height)


@kernel
def _add_rows(
    x: Array,
    ids: Array,
    base: Array,
    table: Array,
    height: int,
    width: int,
    pitch: int,
    grain: int,
    has_gaps: bool,
    start: int,
    stop: int,
) -> bool:
    count, size, first, last, has_skipped = len(ids), (height - 1) * pitch + width, start * grain, stop * grain, False
    for block in range(first // height, (last + height - 1) // height):
        source, target = pointer(x) + block * count * width, pointer(table) + block * size
        low, high = max(first - block * height, 0), min(last - block * height, height)
        if len(base):
            for j in range(low * pitch, (high - 1) * pitch + width):
                target[j] = pointer(base)[block * size + j]
        else:
            for j in range(low * pitch, (high - 1) * pitch + width):
                target[j] = 0
        for i in range(count):
            row = np.int64(pointer(ids)[i])
            if not low <= row < high:
                has_skipped |= not 0 <= row < height
            elif width == 1:
                target[row] += source[i]
            else:
                for j in range(width):
                    target[row * pitch + j] += source[i * width + j]
    return has_skipped and not has_gaps


def distinct(xp: ArrayModule, ids: Array) -> tuple[Array, Array]:
    bits = (2 * len(ids)).bit_length() + 1
    values, positions = xp.empty(ids.shape, INDEX), xp.empty(ids.shape, INDEX)
    count = _number_ids(as_indices(xp, ids), xp.zeros((1 << bits,), INDEX), bits, values, positions)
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
