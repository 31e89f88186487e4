"""Copying, summing and comparing the rows of sequences, each in one pass."""

import math
from typing import Any

import numpy as np

from graphcore_ops import segments
from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.errors import OperandError
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX
from graphcore_ops.segments import GAP

# Moving one element takes about as long as this many multiply-adds.
_WORK_PER_ELEMENT = 32

# A copy cares only for the size of an element, so one compiled kernel serves all dtypes of that size.
_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_ZERO = {size: np.zeros(1, bits) for size, bits in _BITS.items()}


def copy_rows(xp: ArrayModule, x: Array, sources: Array, *, fill: Array | None = None) -> Any:
    row, bits = x.shape[1:], _BITS[x.itemsize]
    result, count, width = xp.empty(sources.shape + row, x.dtype), sources.size, math.prod(row)
    filler = _ZERO[x.itemsize] if fill is None else fill.flatten().view(bits)
    table = xp.ascontiguousarray(x).reshape(len(x), width).view(bits)
    operands = (table, xp.ascontiguousarray(sources).ravel(), filler, result.reshape(count, width).view(bits))
    if (tasks := task_count(_WORK_PER_ELEMENT * result.size, count)) == 1:
        _copy(*operands, 0, count)
    else:
        run_tasks(_copy, [(*operands, *span) for span in even_ranges(count, tasks)])
    return result


@kernel
def _copy(table: Array, sources: Array, filler: Array, result: Array, start: int, stop: int) -> None:
    height, width = table.shape
    if width == 1:
        for i in range(start, stop):
            result[i, 0] = table[sources[i], 0] if 0 <= sources[i] < height else filler[0]
        return
    for i in range(start, stop):
        target, real = result[i], 0 <= sources[i] < height
        if real or len(filler) == width:
            source = table[sources[i]] if real else filler
            for j in range(width):
                target[j] = source[j]
        else:
            number = filler[0]
            for j in range(width):
                target[j] = number


def sum_rows(xp: ArrayModule, x: Array, targets: Array, height: int) -> Any:
    if x.dtype == np.float16:  # which Numba lacks
        return segments.sum_rows.function(xp, x, targets, height)
    if x.shape[: targets.ndim] != targets.shape:
        raise OperandError(f"there are {list(targets.shape)} indices for rows of shape {list(x.shape)}")
    row = x.shape[targets.ndim :]
    totals, width = xp.zeros((height, *row), x.dtype), math.prod(row)
    rows = xp.ascontiguousarray(x).reshape(targets.size, width)
    _sum(rows, xp.ascontiguousarray(targets).ravel(), totals.reshape(height, width))
    return totals


@kernel
def _sum(rows: Array, targets: Array, totals: Array) -> None:
    height, width = totals.shape
    if width == 1:
        for i in range(len(targets)):
            if 0 <= targets[i] < height:
                totals[targets[i], 0] += rows[i, 0]
        return
    for i in range(len(targets)):
        if 0 <= targets[i] < height:
            total, row = totals[targets[i]], rows[i]
            for j in range(width):
                total[j] += row[j]


def segment_argmax(xp: ArrayModule, x: Array, offsets: Array) -> Any:
    x = xp.ascontiguousarray(x.astype(np.float32) if x.dtype == np.float16 else x)
    winners = xp.empty((len(offsets) - 1, x.shape[1]), INDEX)
    _find_winners(x, xp.ascontiguousarray(offsets), np.empty(x.shape[1], x.dtype), winners)
    return winners


@kernel
def _find_winners(x: Array, offsets: Array, top: Array, winners: Array) -> None:
    width = len(top)
    for sequence in range(len(winners)):
        start, stop, winner = offsets[sequence], offsets[sequence + 1], winners[sequence]
        for j in range(width):
            top[j], winner[j] = -np.inf, start * width + j if start < stop else GAP
        for i in range(start, stop):
            row = x[i]
            for j in range(width):
                number, best, index = row[j], top[j], winner[j]
                wins = (not number <= best) & (best == best)  # a NaN wins, and is never beaten
                top[j], winner[j] = number if wins else best, i * width + j if wins else index
