"""Products made of blocks that stay in cache.

The result's columns are cut into chunks, and the depth into slabs. One slab of a chunk of the right factor stays in the
second-level cache, copied into panels as wide as a tile, while the left factor's rows go past it a block at a time.
"""

from typing import Any

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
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
from graphcore_ops.cpu.native.target import REGISTERS, VECTOR_BYTES
from graphcore_ops.cpu.native.tiles import multiply, prefetch, transpose
from graphcore_ops.cpu.tables.arguments import TASK, Each
from graphcore_ops.cpu.tables.integers import Integer, larger, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

# The most rows in a block, columns in a chunk and depth in a slab.
_BLOCK, _CHUNK, _SLAB = 48, 256, 256
# A panel is as many vectors wide as `multiply` keeps in registers.
_PANEL = 4 if REGISTERS == 32 else 2
# A right factor is read in place if it fits the first-level cache, or fits the second and few rows read it.
_FIRST_LEVEL_BYTES, _SECOND_LEVEL_BYTES, _ROWS_WORTH_PACKING = 1 << 14, 1 << 19, 18
# So few rows would leave a tile waiting for its own sums. They take the right factor row by row.
_FEW_ROWS = 2
# How many rows are asked for in advance, since the processor does not foresee long strides.
_AHEAD = 12


def multiply_in_blocks(
    xp: ArrayModule,
    x: Array,
    x_transposed: bool,
    y: Array,
    y_transposed: bool,
    out: Array,
    epilogue: Any,
    wanted: Integer,
) -> None:
    """If `wanted` is 1. Each array is [matrices, rows, columns], and a factor's matrix may serve a run of results."""
    (count, rows, columns), depth = out.shape, x.shape[1 if x_transposed else 2]
    panel = _PANEL * VECTOR_BYTES // out.itemsize
    panels, slab = (columns + (panel - 1)) // panel, smaller(depth, _SLAB)
    work = count * (rows * ((columns + 4) * depth + 16 * (columns + depth)) + 8 * columns * depth)
    tasks = task_count(work, larger(rows // 6, count * panels))
    pitch = smaller(panels * panel, _CHUNK)
    scratch = xp.empty((tasks, (_BLOCK + slab + 2) * pitch + x_transposed * _BLOCK * slab), out.dtype)
    operands = x, x_transposed, y, y_transposed, out, depth, *epilogue
    xp.launch(_multiply, *operands, Each(scratch), pitch, TASK, tasks, tasks=tasks * wanted)


@inline
def _over(count: int, divisor: int) -> int:
    """The divisor is mostly 1, and dividing would take as long as a tiny product."""
    return count if divisor <= 1 else count // divisor


@inline
def _pack(panels: Pointer, source: Pointer, pitch: int, is_transposed: bool, length: int, depth: int) -> None:
    """The spare row keeps panels off each other's cache sets. A transposed one needs only its padding cleared."""
    panel = _PANEL * lanes(source)
    for k in range(depth):
        for j in range(length - length % panel if is_transposed else 0, length, panel):
            for i in range(0, panel, lanes(source)):
                at, wanted = source + (k * pitch + j + i), 0 if is_transposed else length - j - i
                prefetch(at + _AHEAD * pitch)
                store(panels + (j * (depth + 1) + k * panel + i), load_first(at, wanted, zero(source)))
    for j in range(0, length if is_transposed else 0, panel):
        transpose(panels + j * (depth + 1), panel, source + j * pitch, pitch, min(panel, length - j), depth)


@inline
def _multiply_row(sums: Pointer, a: Pointer, a_column: int, b: Pointer, b_row: int, length: int, depth: int) -> None:
    blank = zero(a)
    for j in range(0, length, lanes(a)):
        store(sums + j, blank)
    for k in range(0, depth - 3, 4):
        p, q, r, s = a[k * a_column], a[(k + 1) * a_column], a[(k + 2) * a_column], a[(k + 3) * a_column]
        for j in range(0, length, lanes(a)):
            at, left = b + (k * b_row + j), length - j
            total = fma(q, load_first(at + b_row, left, blank), fma(p, load_first(at, left, blank), load(sums + j)))
            total = fma(r, load_first(at + 2 * b_row, left, blank), total)
            store(sums + j, fma(s, load_first(at + 3 * b_row, left, blank), total))
    for k in range(depth - depth % 4, depth):
        for j in range(0, length, lanes(a)):
            store(sums + j, fma(a[k * a_column], load_first(b + (k * b_row + j), length - j, blank), load(sums + j)))


@kernel
def _multiply(
    x: Array,
    x_transposed: bool,
    y: Array,
    y_transposed: bool,
    out: Array,
    depth: int,
    bias: Array,
    row_step: int,
    column_step: int,
    low: float,
    high: float,
    scratch: Array,
    pitch: int,
    task: int,
    tasks: int,
) -> None:
    (count, rows, columns), sums = out.shape, aligned(scratch)
    copies, blank, step = sums + _BLOCK * pitch, zero(sums), lanes(sums)
    left_copy, panel, y_bytes = copies + (min(depth, _SLAB) + 1) * pitch, _PANEL * step, depth * columns * y.itemsize
    by_rows = rows <= _FEW_ROWS and not y_transposed
    is_far = y_bytes > (_FIRST_LEVEL_BYTES if rows >= _ROWS_WORTH_PACKING else _SECOND_LEVEL_BYTES)
    packs = not by_rows and (is_far or y_transposed or columns % step != 0)
    packs_left = x_transposed and rows * depth * x.itemsize > _FIRST_LEVEL_BYTES and rows > _BLOCK

    # Tasks share out the chunks, which count on through the matrices, or else the rows.
    panels, chunks, slabs = (
        (columns + panel - 1) // panel,
        (columns + _CHUNK - 1) // _CHUNK,
        (depth + _SLAB - 1) // _SLAB,
    )
    first, last, top, bottom = 0, count * chunks, 0, rows
    if tasks > 1:
        if last % tasks and last < 8 * tasks and (rows > columns or panels < chunks + tasks - 1) and rows >= tasks:
            top, bottom = rows * task // tasks, rows * (task + 1) // tasks
        else:
            chunks = chunks if last % tasks == 0 or last >= 8 * tasks else min(panels, chunks + -chunks % tasks)
            first, last = count * chunks * task // tasks, count * chunks * (task + 1) // tasks
    x_run, y_run, blocks = _over(count, len(x)), _over(count, len(y)), (bottom - top + _BLOCK - 1) // _BLOCK
    packed = -1
    for unit in range(first * slabs, last * slabs):
        piece = _over(unit, slabs)
        matrix = _over(piece, chunks)
        slab, chunk, y_matrix = unit - piece * slabs, piece - matrix * chunks, _over(matrix, y_run)
        left, start = _over(panels * chunk, chunks) * panel, _over(depth * slab, slabs)
        length = min(_over(panels * (chunk + 1), chunks) * panel, columns) - left
        thickness = _over(depth * (slab + 1), slabs) - start
        b = pointer(y) + (
            y_matrix * depth * columns + (left * depth + start if y_transposed else start * columns + left)
        )
        if packs and packed != (y_matrix * chunks + chunk) * slabs + slab:
            packed = (y_matrix * chunks + chunk) * slabs + slab
            _pack(copies, b, y.shape[2], y_transposed, length, thickness)
        finishes = row_step >= 0 and slab == slabs - 1
        is_direct = not (slab or finishes or by_rows or length % step)
        for block in range(blocks):
            row = top + _over((bottom - top) * block, blocks)
            height = top + _over((bottom - top) * (block + 1), blocks) - row
            a_row, a_column = (1, rows) if x_transposed else (depth, 1)
            a = pointer(x) + (_over(matrix, x_run) * rows * depth + row * a_row + start * a_column)
            if packs_left:
                for k in range(thickness):
                    for i in range(0, height, step):
                        prefetch(a + ((k + _AHEAD) * rows + i))
                        store(left_copy + (k * _BLOCK + i), load_first(a + (k * rows + i), height - i, blank))
                a, a_column = left_copy, _BLOCK
            target = pointer(out) + ((matrix * rows + row) * columns + left)
            c, c_row = (target, columns) if is_direct else (sums, pitch)
            source, b_row, stride = (copies, panel, panel) if packs else (b, columns, length)
            for i in range(height if by_rows else 0):
                _multiply_row(sums + i * pitch, a + i * a_row, a_column, b, columns, length, thickness)
            for j in range(0, 0 if by_rows else length, stride):
                width = min(stride, length - j)
                multiply(
                    c + j, c_row, a, a_row, a_column, source + j * (thickness + 1), b_row, height, width, thickness
                )
            for i in range(0 if is_direct else height):
                for j in range(0, length, step):
                    # In the first slab the last vector overlaps the one before, which spares a masked store.
                    at = j if slab else max(0, min(j, length - step))
                    total = load(sums + (i * pitch + at))
                    if slab:
                        total += load_first(target + (i * columns + at), length - at, blank)
                    if finishes:
                        shift = pointer(bias) + ((row + i) * row_step + (left + at) * column_step)
                        total += load_first(shift, length - at, blank) if column_step else blank + shift[0]
                        total = minimum(high, maximum(low, total))
                    store_first(target + (i * columns + at), length - at, total)
