"""Copying, summing and comparing the rows of sequences, each in one pass."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.rows import add_up
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.segments import GAP

# Moving one element takes about as long as this many multiply-adds.
_WORK_PER_ELEMENT = 32

_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_ZEROS = {size: np.zeros(1, dtype) for size, dtype in _BITS.items()}


def as_bits(x: Array) -> Array:
    """A copy cares only for the size of an element, so one compiled kernel serves all dtypes of that size."""
    return x.ravel().view(_BITS[x.itemsize])


def copy_rows(xp: ArrayModule, x: Array, sources: Array, *, fill: Array | None = None) -> Any:
    row, count = x.shape[1:], sources.size
    result, width = xp.empty(sources.shape + row, x.dtype), math.prod(row)
    filler = _ZEROS[x.itemsize] if fill is None or not width else as_bits(fill.copy())
    table, sources = as_bits(xp.ascontiguousarray(x)), xp.ascontiguousarray(sources).ravel()
    operands = (table, x.shape[0], width, sources, filler, as_bits(result))
    xp.launch(_copy, *operands, Span(count), tasks=task_count(_WORK_PER_ELEMENT * result.size, count))
    return result


@kernel
def _copy(
    table: Array, height: int, width: int, sources: Array, filler: Array, result: Array, start: int, stop: int
) -> None:
    x, y, rows, number = pointer(table), pointer(result), pointer(sources), filler[0]
    if width == 1:
        for i in range(start, stop):
            y[i] = x[rows[i]] if 0 <= rows[i] < height else number
        return
    for i in range(start, stop):
        target, real = y + i * width, 0 <= rows[i] < height
        if real or len(filler) == width:
            source = x + rows[i] * width if real else pointer(filler)
            for j in range(width):
                target[j] = source[j]
        else:
            for j in range(width):
                target[j] = number


def sum_rows(xp: ArrayModule, x: Array, targets: Array, height: int) -> Any:
    if x.dtype == np.float16:  # which Numba lacks, and whose own sums would stop growing at 2,048
        return sum_rows(xp, x.astype(np.float32), targets, height).astype(x.dtype)
    if x.shape[: targets.ndim] != targets.shape:
        raise OperandError(f"there are {list(targets.shape)} indices for rows of shape {list(x.shape)}")
    row = x.shape[targets.ndim :]
    totals, width = xp.empty((height, *row), x.dtype), math.prod(row)
    if totals.size:
        add_up(xp, x, targets, totals, height, width, width, has_gaps=True)
    return totals


def merge_rows(xp: ArrayModule, parts: tuple[Array, ...], targets: tuple[Array, ...]) -> Any:
    row = parts[0].shape[1:]
    merged = xp.empty((sum(part.shape[0] for part in parts), *row), parts[0].dtype)
    for part, rows in zip(parts, targets, strict=True):
        if part.shape[1:] != row:
            raise OperandError(f"cannot join rows of shapes {list(row)} and {list(part.shape[1:])}")
        xp.launch(
            _place, as_bits(xp.ascontiguousarray(part)), xp.ascontiguousarray(rows), as_bits(merged), math.prod(row)
        )
    return merged


@kernel
def _place(part: Array, targets: Array, merged: Array, width: int) -> None:
    for i, row in enumerate(targets):
        target, source = pointer(merged) + row * width, pointer(part) + i * width
        for j in range(width):
            target[j] = source[j]


def segment_argmax(xp: ArrayModule, x: Array, offsets: Array) -> Any:
    x = xp.ascontiguousarray(x.astype(np.float32) if x.dtype == np.float16 else x)
    winners = xp.empty((offsets.shape[0] - 1, x.shape[1]), INDEX)
    xp.launch(_find_winners, x, xp.ascontiguousarray(offsets), xp.empty(x.shape[1:], x.dtype), winners)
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
