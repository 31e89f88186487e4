"""Products made of blocks that stay in cache. BLAS would spend much of its time there on copying and set-up."""

import functools
import math
from typing import Any

from graphcore_ops.cpu import simd
from graphcore_ops.cpu.jit import inline, kernel
from graphcore_ops.cpu.product import multiply, prefetch, transpose
from graphcore_ops.cpu.simd import (
    Pointer,
    Vector,
    aligned,
    all_sum,
    first_lane,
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
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.primitive import Array, ArrayModule

# Rows go through this many at a time, so that they stay in cache from one panel of columns to the next.
_BLOCK = 48
# A panel is as many vectors wide as `multiply` keeps in registers. A chunk of panels has about this many bytes.
_PANEL, _CHUNK_BYTES, _WIDEST_CHUNK = 4 if simd.REGISTERS == 32 else 2, 1 << 18, 256
# A right factor is copied into panels if it is larger than this, and so many rows read it.
_FIRST_LEVEL_BYTES, _ROWS_WORTH_PACKING = 1 << 14, 18
# How many of its rows are asked for in advance, since the processor does not foresee long strides.
_AHEAD = 12
_IN_PLACE, _PACKED, _BY_DOTS = range(3)


def _as_stored(xp: ArrayModule, x: Array) -> tuple[Array, bool]:
    """The matrices one below the other, and whether each is stored transposed."""
    is_transposed = not x.flags.carray and x.mT.flags.carray
    stored = x.mT if is_transposed else xp.ascontiguousarray(x)
    return stored if stored.ndim == 2 else stored.reshape(-1, stored.shape[-1]), is_transposed


@functools.lru_cache(1024)
def _blocking(rows: int, columns: int, depth: int, itemsize: int, x_transposed: bool, y_transposed: bool) -> Any:
    """How the right factor is read, the number of its chunks, and the shape of a task's scratch."""
    pays = depth * columns * itemsize > _FIRST_LEVEL_BYTES and rows >= _ROWS_WORTH_PACKING
    method = _PACKED if pays or y_transposed or columns * itemsize % simd.VECTOR_BYTES else _IN_PLACE
    # Adding up the lanes of each result must cost less than transposing would.
    is_thin = min(rows, columns) <= min(16, depth * itemsize // simd.VECTOR_BYTES) and not x_transposed
    method = _BY_DOTS if is_thin and (y_transposed or columns == 1) else method
    panel = _PANEL * simd.VECTOR_BYTES // itemsize
    panels = -(-columns // panel)
    chunks = -(-panels // max(1, min(_WIDEST_CHUNK, _CHUNK_BYTES // (depth * itemsize)) // panel))
    return method, chunks, (_BLOCK + 1 + (method == _PACKED) * (depth + 1), -(-panels // chunks) * panel)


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
    operands, count = (*_as_stored(xp, x), *_as_stored(xp, y), flat, rows, depth), len(flat) // rows
    method, chunks, scratch = _blocking(rows, columns, depth, dtype.itemsize, operands[1], operands[3])
    ending = (flat[:0] if bias is None else xp.ascontiguousarray(bias), low, high, method, chunks)
    tasks = task_count(len(flat) * ((columns + 4) * depth + 16 * (columns + depth)), max(rows, count * chunks))
    if tasks == 1:
        run_tasks(_multiply, [(*operands, *ending, xp.empty(scratch, dtype), 0, count * chunks, 0, rows)])
        return
    if count % tasks == 0 or count * chunks >= 8 * tasks or rows < tasks:
        spans = [(*span, 0, rows) for span in even_ranges(count * chunks, tasks)]
    else:
        spans = [(0, count * chunks, *span) for span in even_ranges(rows, tasks)]
    run_tasks(_multiply, [(*operands, *ending, xp.empty(scratch, dtype), *span) for span in spans])


@inline
def _finish(
    target: Pointer, sums: Pointer, count: int, bias: Pointer, by_column: bool, end: tuple[Vector, ...]
) -> None:
    """One row. The last vector overlaps the one before, which spares a masked store."""
    shift, low, high = end
    for j in range(0, count, lanes(sums)):
        at = max(0, min(j, count - lanes(sums)))
        total = load(sums + at) + (load_first(bias + at, count, shift) if by_column else shift)
        store_first(target + at, count, minimum(high, maximum(low, total)))


@inline
def _dots(c: Pointer, c_row: int, a: Pointer, b: Pointer, rows: int, columns: int, depth: int) -> None:
    """c = a @ b.T, for results too thin to repay transposing b. At the edges a tile repeats a row or column."""
    blank, whole, c_column = zero(c), depth - depth % lanes(c), 1
    if rows <= 2:
        a, b, rows, columns, c_row, c_column = b, a, columns, rows, c_column, c_row
    for j in range(0, columns, 2):
        j1 = min(j + 1, columns - 1)
        b0, b1 = b + j * depth, b + j1 * depth
        for i in range(0, rows, 4):
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            left = (a + i * depth, a + i1 * depth, a + i2 * depth, a + i3 * depth)
            one = other = (blank, blank, blank, blank)
            for k in range(0, whole, lanes(c)):
                parts = (load(left[0] + k), load(left[1] + k), load(left[2] + k), load(left[3] + k))
                one, other = _added(one, parts, load(b0 + k)), _added(other, parts, load(b1 + k))
            totals = (_totals(one), _totals(other))
            for place, row in enumerate((i, i1, i2, i3)):
                first, second = totals[0][place], totals[1][place]
                for k in range(whole, depth):
                    first += left[place][k] * b0[k]
                    second += left[place][k] * b1[k]
                c[row * c_row + j * c_column], c[row * c_row + j1 * c_column] = first, second


@inline
def _added(s: tuple[Vector, ...], x: tuple[Vector, ...], y: Vector) -> tuple[Vector, ...]:
    return fma(x[0], y, s[0]), fma(x[1], y, s[1]), fma(x[2], y, s[2]), fma(x[3], y, s[3])


@inline
def _totals(s: tuple[Vector, ...]) -> tuple[Any, ...]:
    return first_lane(all_sum(s[0])), first_lane(all_sum(s[1])), first_lane(all_sum(s[2])), first_lane(all_sum(s[3]))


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
    method: int,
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
        if method == _PACKED and packed != y_matrix * chunks + chunk:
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
        is_direct = not len(bias) and (method == _BY_DOTS or length % lanes(sums) == 0)
        for block in range(blocks):
            row = top + _over((bottom - top) * block, blocks)
            height = top + _over((bottom - top) * (block + 1), blocks) - row
            a = pointer(x) + (x_matrix * rows * depth + row * a_row)
            target = pointer(out) + ((matrix * rows + row) * columns + left)
            c, c_row = (target, columns) if is_direct else (sums, pitch)
            b, b_row, step = (copies, panel, panel) if method == _PACKED else (source, columns, length)
            if method == _BY_DOTS:
                _dots(c, c_row, a, source, height, length, depth)
            for j in range(0, 0 if method == _BY_DOTS else length, step):
                multiply(
                    c + j, c_row, a, a_row, a_column, b + j * (depth + 1), b_row, height, min(step, length - j), depth
                )
            for i in range(0 if is_direct else height):
                shift = blank + pointer(bias)[min(row + i, len(bias) - 1)] if len(bias) else blank
                end = (shift, blank + low, blank + high)
                by_column = len(bias) == 1 and bias.shape[1] > 1
                _finish(target + i * columns, sums + i * pitch, length, pointer(bias) + left, by_column, end)
