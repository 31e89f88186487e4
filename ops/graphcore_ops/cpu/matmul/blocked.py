"""Products made of blocks that stay in cache.

The result's columns are cut into chunks, and the depth into slabs. One slab of a chunk of the right factor stays in the
second-level cache, copied into panels as wide as a tile, while the left factor's rows go past it a block at a time.
"""

from graphcore_ops.cpu.elementwise.lanes import Lanes, fma
from graphcore_ops.cpu.matmul.epilogue import Bias, within
from graphcore_ops.cpu.matmul.packing import AHEAD, Factor, pack
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, unravel
from graphcore_ops.cpu.native.simd import padded
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.native.tiles import TILE, multiply_matrices
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.integers import Integer, larger, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

# The most rows in a block, columns in a chunk and depth in a slab.
_BLOCK, _CHUNK, _SLAB = 48, 256, 256
# A panel is as many vectors wide as `multiply` keeps in registers.
_PANEL = TILE[1]
# A right factor is read in place if it fits the first-level cache, or fits the second and few rows read it.
_FIRST_LEVEL_BYTES, _SECOND_LEVEL_BYTES, _ROWS_WORTH_PACKING = 1 << 14, 1 << 19, 18
# So few rows would leave a tile waiting for its own sums. They take the right factor row by row.
_FEW_ROWS = 2
# Their chunks are longer, so that the right factor streams from memory.
_LONG_CHUNK = 4096


def multiply_in_blocks(
    xp: ArrayModule,
    x: Array,
    x_transposed: bool,
    y: Array,
    y_transposed: bool,
    out: Array,
    bias: Bias,
    wanted: Integer,
) -> None:
    """If `wanted` is 1. Each array is [matrices, rows, columns], and a factor's matrix may serve a run of results."""
    (count, rows, columns), depth = out.shape, x.shape[1 if x_transposed else 2]
    panel = _PANEL * VECTOR_BYTES // out.itemsize
    panels, slab = (columns + (panel - 1)) // panel, smaller(depth, _SLAB)
    work = count * (rows * ((columns + 4) * depth + 16 * (columns + depth)) + 8 * columns * depth)
    tasks = task_count(work, larger(rows // 6, count * panels))
    pitch = smaller(panels * panel, _CHUNK)
    length = padded((_BLOCK + slab + 1) * pitch + x_transposed * _BLOCK * slab, out.dtype)
    operands = Factor(x, int(x_transposed)), Factor(y, int(y_transposed)), out, depth, bias
    kernel = _multiply(lanes=VECTOR_BYTES // out.itemsize)
    xp.launch(kernel, *operands, Each(xp.empty((tasks, length), out.dtype)), pitch, tasks=tasks * wanted)


def _multiply_row(
    code: Code, sums: Pointer, a: Pointer, a_column: Int, b: Pointer, b_row: Int, length: Int, depth: Int, lanes: int
) -> None:
    for j in code.loop(0, length, lanes):
        (sums + j).store(sums.filled(lanes, 0))
    for first, last, together in (0, depth - depth % 4, 4), (depth - depth % 4, depth, 1):
        for k in code.loop(first, last, together):
            terms = [((a + (k + i) * a_column).spread(lanes), b + (k + i) * b_row) for i in range(together)]
            for j in code.loop(0, length, lanes):
                total = (sums + j).load(lanes)
                for number, row in terms:
                    total = fma(number, (row + j).load_first(lanes, length - j), total)
                (sums + j).store(total)


def _share(code: Code, count: Int, rows: Int, columns: Int, panels: Int, chunk: Int) -> tuple[Int, ...]:
    """Tasks share out the chunks, which count on through the matrices, or else the rows.

    This gives a matrix's number of chunks, and the task's span of all the chunks and of the rows.
    """
    tasks, fewest = code.tasks, (columns + chunk - 1) // chunk
    is_uneven = ~(count * fewest % tasks).equals(0) & (count * fewest < 8 * tasks)
    by_rows = is_uneven & ((columns < rows) | (panels < fewest + tasks - 1)) & (tasks <= rows)
    chunks = code.choose(is_uneven & ~by_rows, code.smaller(panels, (fewest + tasks - 1) // tasks * tasks), fewest)
    (first, last), (top, bottom) = code.share(count * chunks), code.share(rows)
    pairs = (0, first), (count * chunks, last), (top, 0), (bottom, rows)
    return chunks, *[code.choose(by_rows, *pair) for pair in pairs]


def _deliver(code: Code, target: Pointer, sums: Pointer, length: Int, adds: Int, bias: Bias, lanes: int) -> None:
    """One row of a block. It `adds` to what earlier slabs left, and the last slab has the bias."""
    # In the first slab the last vector overlaps the one before, which spares a masked store.
    last = code.choose(adds, length, code.larger(length - lanes, 0))
    for is_later in code.either(adds):
        for has_no_bias in code.either(bias.row_step < 0):
            for start in code.loop(0, length, lanes):
                j = code.smaller(start, last)
                total: Lanes = (sums + j).load(lanes)
                total = total + (target + j).load_first(lanes, length - j) if is_later else total
                if has_no_bias:
                    (target + j).store_first(length - j, total)
                    continue
                for is_by_row in code.either(bias.column_step.equals(0)):
                    shift = (
                        bias.numbers.spread(lanes) if is_by_row else (bias.numbers + j).load_first(lanes, length - j)
                    )
                    (target + j).store_first(length - j, within(bias, total + shift))


@generated
def _multiply(
    code: Code, x: Factor, y: Factor, out: Pointer, depth: Int, bias: Bias, sums: Pointer, pitch: Int, *, lanes: int
) -> None:
    (count, rows, columns), panel, itemsize = out.shape, _PANEL * lanes, VECTOR_BYTES // lanes
    x_transposed, y_transposed, copies = x.turns.equals(1), y.turns.equals(1), sums + _BLOCK * pitch
    left_copy, is_few = copies + (code.smaller(depth, _SLAB) + 1) * pitch, (rows <= _FEW_ROWS) & ~y_transposed
    is_far = (
        code.choose(rows < _ROWS_WORTH_PACKING, _SECOND_LEVEL_BYTES, _FIRST_LEVEL_BYTES) < depth * columns * itemsize
    )
    packs = ~is_few & (is_far | y_transposed | ~(columns % lanes).equals(0))
    packs_left = x_transposed & ~(rows * depth * itemsize <= _FIRST_LEVEL_BYTES) & ~(rows <= _BLOCK)
    panels, slabs = (columns + (panel - 1)) // panel, (depth + (_SLAB - 1)) // _SLAB
    chunks, first, last, top, bottom = _share(
        code, count, rows, columns, panels, code.choose(is_few, _LONG_CHUNK, _CHUNK)
    )
    pitch = code.choose(is_few, code.smaller(panels * panel, _LONG_CHUNK), pitch)
    x_run, y_run = (count // each.matrices.shape[0] for each in (x, y))
    blocks = (bottom - top + (_BLOCK - 1)) // _BLOCK
    a_row, a_column = code.choose(x_transposed, 1, depth), code.choose(x_transposed, rows, 1)
    for unit in code.loop(first * slabs, last * slabs):
        matrix, chunk, slab = unravel(unit, (chunks, slabs))
        left, start = panels * chunk // chunks * panel, depth * slab // slabs
        length = code.smaller(panels * (chunk + 1) // chunks * panel, columns) - left
        thickness = depth * (slab + 1) // slabs - start
        corner = code.choose(y_transposed, left * depth + start, start * columns + left)
        b = y.matrices + (matrix // y_run * depth * columns + corner)
        is_packed = (chunks * slabs).equals(1) & ~(matrix % y_run).equals(0) & (first * slabs < unit)
        with code.when(packs & ~is_packed):
            pack(code, copies, b, y, length, thickness, panel)
        row_step = code.choose(slab.equals(slabs - 1), bias.row_step, -1)
        is_direct = slab.equals(0) & (row_step < 0) & ~is_few & (length % lanes).equals(0)
        source, b_row, stride = (code.choose(packs, *pair) for pair in [(copies, b), (panel, columns), (panel, length)])
        for block in code.loop(0, blocks):
            row = top + (bottom - top) * block // blocks
            height = top + (bottom - top) * (block + 1) // blocks - row
            a = x.matrices + (matrix // x_run * rows * depth + row * a_row + start * a_column)
            for k in code.loop(0, code.choose(packs_left, thickness, 0)):
                for i in code.loop(0, height, lanes):
                    (a + (k + AHEAD) * rows + i).prefetch()
                    (left_copy + k * _BLOCK + i).store((a + k * rows + i).load_first(lanes, height - i))
            a, a_step = code.choose(packs_left, left_copy, a), code.choose(packs_left, _BLOCK, a_column)
            target = out + ((matrix * rows + row) * columns + left)
            c, c_row = code.choose(is_direct, target, sums), code.choose(is_direct, columns, pitch)
            for i in code.loop(0, code.choose(is_few, height, 0)):
                _multiply_row(code, sums + i * pitch, a + i * a_row, a_step, b, columns, length, thickness, lanes)
            for j in code.loop(0, code.choose(is_few, 0, length), stride):
                right, width = source + j * (thickness + 1), code.smaller(length - j, stride)
                code.call(multiply_matrices, c + j, c_row, a, a_row, a_step, right, b_row, height, width, thickness)
            for i in code.loop(0, code.choose(is_direct, 0, height)):
                shifts = bias.numbers + ((row + i) * row_step + left * bias.column_step)
                own = bias._replace(numbers=shifts, row_step=row_step)
                _deliver(code, target + i * columns, sums + i * pitch, length, ~slab.equals(0), own, lanes)
