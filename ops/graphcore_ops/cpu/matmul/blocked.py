"""Products made of blocks that stay in cache. BLAS would spend much of its time there on copying and set-up."""

import functools
import math
from typing import Any

from graphcore_ops.cpu.matmul.thin import is_thin, multiply_thin
from graphcore_ops.cpu.native import simd
from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import (
    Vector,
    aligned,
    fma,
    lanes,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
    store,
    store_first,
    zero,
)
from graphcore_ops.cpu.native.threads import call, even_ranges, run_tasks, task_count
from graphcore_ops.cpu.native.tiles import multiply, prefetch, transpose
from graphcore_ops.ir.primitive import Array, ArrayModule

# Rows go through this many at a time, so that they stay in cache from one panel of columns to the next.
_BLOCK = 48
# A panel is as many vectors wide as `multiply` keeps in registers. A chunk of panels has about this many bytes.
_PANEL, _CHUNK_BYTES, _WIDEST_CHUNK = 4 if simd.REGISTERS == 32 else 2, 1 << 18, 256
# A right factor is copied into panels if it is larger than this, and so many rows read it.
_FIRST_LEVEL_BYTES, _ROWS_WORTH_PACKING = 1 << 14, 18
# How many of its rows are asked for in advance, since the processor does not foresee long strides.
_AHEAD = 12
# Up to this many multiply-adds need no blocking. That kernel also compiles in a fraction of the time.
_TINY = 8192


def _as_stored(xp: ArrayModule, x: Array) -> tuple[Array, bool]:
    """The matrices one below the other, and whether each is stored transposed."""
    is_transposed = not x.flags.carray and x.mT.flags.carray
    stored = x.mT if is_transposed else xp.ascontiguousarray(x)
    return stored if stored.ndim == 2 else stored.reshape(-1, stored.shape[-1]), is_transposed


@functools.lru_cache(1024)
def _blocking(rows: int, columns: int, depth: int, itemsize: int, y_transposed: bool) -> Any:
    """Whether the right factor is packed, the number of its chunks, and the shape of a task's scratch."""
    pays = depth * columns * itemsize > _FIRST_LEVEL_BYTES and rows >= _ROWS_WORTH_PACKING
    packs = pays or y_transposed or columns * itemsize % simd.VECTOR_BYTES > 0
    panel = _PANEL * simd.VECTOR_BYTES // itemsize
    panels = -(-columns // panel)
    chunks = -(-panels // max(1, min(_WIDEST_CHUNK, _CHUNK_BYTES // (depth * itemsize)) // panel))
    return packs, chunks, (_BLOCK + 1 + packs * (depth + 1), -(-panels // chunks) * panel)


def multiply_small(
    xp: ArrayModule, x: Array, y: Array, out: Array, bias: Any = None, low: float = -math.inf, high: float = math.inf
) -> None:
    """Each factor has one matrix for each of the result's, or for each run of them. None may be empty.

    A `bias` is a row or a column. With one, the result is also held between `low` and `high`.
    """
    (rows, columns), depth, dtype = out.shape[-2:], x.shape[-1], out.dtype
    if columns == 1 < rows and bias is None and not x.flags.carray:  # as a row, the result fills the vectors
        return multiply_small(xp, y.mT, x.mT, out.reshape(*out.shape[:-2], 1, rows))
    flat = out if out.ndim == 2 else out.reshape(-1, columns)
    (x, x_transposed), bias = _as_stored(xp, x), flat[:0] if bias is None else xp.ascontiguousarray(bias)
    if out.ndim == 2 and out.size * depth <= _TINY:
        call(_multiply_tiny, x, x_transposed, xp.ascontiguousarray(y), out, bias, low, high)
        return None
    (y, y_transposed), count = _as_stored(xp, y), len(flat) // rows
    if (y_transposed or columns == 1) and not x_transposed and is_thin(rows, columns, depth * dtype.itemsize):
        return multiply_thin(x, y.reshape(-1, depth), flat, rows, bias, low, high)
    packs, chunks, scratch = _blocking(rows, columns, depth, dtype.itemsize, y_transposed)
    operands = (x, x_transposed, y, y_transposed, flat, rows, depth, bias, low, high, packs, chunks)
    tasks = task_count(len(flat) * ((columns + 4) * depth + 16 * (columns + depth)), max(rows, count * chunks))
    if tasks == 1:
        spans = [(0, count * chunks, 0, rows)]
    elif count % tasks == 0 or count * chunks >= 8 * tasks or rows < tasks:
        spans = [(*span, 0, rows) for span in even_ranges(count * chunks, tasks)]
    else:
        spans = [(0, count * chunks, *span) for span in even_ranges(rows, tasks)]
    run_tasks(_multiply, [(*operands, xp.empty(scratch, dtype), *span) for span in spans])
    return None


@inline
def _finished(total: Vector, bias: Array, row: int, column: int, count: int, low: float, high: float) -> Vector:
    """The epilogue for the results from this row and column on, of which `count` are wanted."""
    if bias.shape[1] > 1 and len(bias):
        total += load_first(pointer(bias) + column, count, total)
    elif len(bias):
        total += pointer(bias)[min(row, len(bias) - 1)]
    return minimum(high, maximum(low, total))


@kernel
def _multiply_tiny(x: Array, x_transposed: bool, y: Array, out: Array, bias: Array, low: float, high: float) -> None:
    (rows, columns), depth, blank = out.shape, len(y), zero(pointer(out))
    a_row, a_column = (1, rows) if x_transposed else (depth, 1)
    for i in range(rows):
        for j in range(0, columns, lanes(pointer(out))):
            total, count = blank, columns - j
            for k in range(depth):
                right = load_first(pointer(y) + (k * columns + j), count, blank)
                total = fma(pointer(x)[i * a_row + k * a_column], right, total)
            store_first(pointer(out) + (i * columns + j), count, _finished(total, bias, i, j, count, low, high))


@inline
def _over(count: int, divisor: int) -> int:
    """The divisor is mostly 1, and dividing would take as long as a tiny product."""
    return count if divisor <= 1 else count // divisor


@kernel
def _multiply(
    x: Array,
    x_transposed: bool,
    y: Array,
    y_transposed: bool,
    out: Array,
    rows: int,
    depth: int,
    bias: Array,
    low: float,
    high: float,
    packs: bool,
    chunks: int,
    scratch: Array,
    first: int,
    last: int,
    top: int,
    bottom: int,
) -> None:
    """Compute these rows of the chunks of columns from `first` to `last`, which count on through the matrices."""
    columns, pitch, count = out.shape[1], scratch.shape[1], len(out) // rows
    x_run, y_run = count * rows * depth // x.size, count * depth * columns // y.size
    a_row, a_column = (1, rows) if x_transposed else (depth, 1)
    sums, packed = aligned(scratch), -1
    copies, blank, panel = sums + _BLOCK * pitch, zero(sums), _PANEL * lanes(sums)
    panels, blocks = (columns + panel - 1) // panel, (bottom - top + _BLOCK - 1) // _BLOCK
    for unit in range(first, last):
        matrix = _over(unit, chunks)
        chunk, x_matrix, y_matrix = unit - matrix * chunks, _over(matrix, x_run), _over(matrix, y_run)
        left = _over(panels * chunk, chunks) * panel
        length = min(_over(panels * (chunk + 1), chunks) * panel, columns) - left
        source = pointer(y) + (y_matrix * depth * columns + left * (depth if y_transposed else 1))
        if packs and packed != y_matrix * chunks + chunk:
            packed = y_matrix * chunks + chunk
            # The spare row keeps panels off each other's cache sets. A transposed one needs only its padding cleared.
            for k in range(depth):
                for j in range(length - length % panel if y_transposed else 0, length, panel):
                    for i in range(0, panel, lanes(sums)):
                        at, wanted = source + (k * columns + j + i), 0 if y_transposed else length - j - i
                        prefetch(at + _AHEAD * columns)
                        store(copies + (j * (depth + 1) + k * panel + i), load_first(at, wanted, blank))
            for j in range(0, length if y_transposed else 0, panel):
                transpose(copies + j * (depth + 1), panel, source + j * depth, depth, min(panel, length - j), depth)
        is_direct = not len(bias) and length % lanes(sums) == 0
        for block in range(blocks):
            row = top + _over((bottom - top) * block, blocks)
            height = top + _over((bottom - top) * (block + 1), blocks) - row
            a = pointer(x) + (x_matrix * rows * depth + row * a_row)
            target = pointer(out) + ((matrix * rows + row) * columns + left)
            c, c_row = (target, columns) if is_direct else (sums, pitch)
            b, b_row, step = (copies, panel, panel) if packs else (source, columns, length)
            for j in range(0, length, step):
                multiply(
                    c + j, c_row, a, a_row, a_column, b + j * (depth + 1), b_row, height, min(step, length - j), depth
                )
            for i in range(0 if is_direct else height):
                for j in range(0, length, lanes(sums)):
                    # The last vector overlaps the one before, which spares a masked store.
                    start = max(0, min(j, length - lanes(sums)))
                    total = _finished(load(sums + (i * pitch + start)), bias, row + i, left + start, length, low, high)
                    store_first(target + (i * columns + start), length, total)
