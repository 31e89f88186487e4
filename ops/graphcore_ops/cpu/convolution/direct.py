"""Direct convolution: the matrix product of im2col, without ever building the matrix.

Its entry for a position and a tap is read from the padded image, at the sum of their two offsets. The gradient for the
filters is the same product with the two tables of offsets exchanged.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphcore_ops.cpu.convolution.epilogue import Output, finish
from graphcore_ops.cpu.convolution.layout import Windows, grid_offsets, windows_of
from graphcore_ops.cpu.convolution.panels import Tile, add_to, multiply_tile, tile_for
from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, unravel
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.arrays import dense_steps, strided
from graphcore_ops.cpu.tables.integers import at_least, is_known, key_of
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_ops.primitives.convolution.windows import Sweep

# The pixels of so many tiles stay in the cache while all the panels go past.
_BLOCK = 10
# The gradient for the filters takes this many positions at a time.
_SLAB = 128
_WORK_PER_RESULT = 8


def _is_pointwise(sweep: Sweep) -> bool:
    is_plain = {*sweep.window, *sweep.strides} <= {1} and {*map(key_of, sweep.before)} <= {0}
    return is_plain and [*map(key_of, sweep.image)] == [*map(key_of, sweep.positions)]


class Product(NamedTuple):
    x: Windows
    panels: Any  # [each group's panels, taps * a group's channels, width]
    operands: tuple[Any, ...] = ()  # the epilogue's


def product_of(xp: ArrayModule, x: Array, panels: Array, sweep: Sweep, operands: tuple[Any, ...] = ()) -> Product:
    if _is_pointwise(sweep) and x.size:
        first, steps = strided(x)
        if [*map(key_of, steps)] != [*[key_of(step * steps[-2]) for step in dense_steps(x.shape[:-1])], 1]:
            first, steps = strided(xp.ascontiguousarray(x))[0], x.shape[-1:] * 2
        return Product(Windows(first, steps[-2], (), 1), panels, operands)
    return Product(windows_of(xp, x, sweep, panels.shape[1] // math.prod(sweep.window)), panels, operands)


def convolve_directly(
    xp: ArrayModule, x: Array, panels: Array, sweep: Sweep, groups: int, output: Output, epilogue: Epilogue
) -> None:
    channels, filters = panels.shape[1] // math.prod(sweep.window), output.shape[-1] // groups
    counts, tile = (x.shape[0], *sweep.positions), tile_for(filters, x.dtype)
    count, product = math.prod(counts), product_of(xp, x, panels, sweep)
    pitch = output.steps[-1]
    is_even = key_of(output.start) == 0 and [*map(key_of, output.steps)] == [
        key_of(step * pitch) for step in dense_steps(counts)
    ]
    output = output._replace(start=pitch if is_even else grid_offsets(xp, output.start, counts, output.steps))
    output = output._replace(steps=(), shape=())
    tasks = task_count(
        count * (panels.size + _WORK_PER_RESULT * groups * filters) + 8 * panels.size, count * len(panels)
    )
    # A lone pixel, as after global pooling or in a product for one sample, gets a tile of one row.
    is_lone = at_least(1, count) if {*map(key_of, sweep.positions)} <= {1} else 0
    arguments = product, output, count, groups, channels, filters
    xp.launch(_forward(tile=tile, epilogue=epilogue), *arguments, tasks=tasks * (1 - is_lone))
    xp.launch(_forward(tile=tile._replace(rows=1), epilogue=epilogue), *arguments, tasks=tasks * is_lone)


def _offset(table: Any, index: Int) -> Any:
    """Offsets that are evenly spaced need no table: just their step, or nothing if that is one."""
    return table[index] if isinstance(table, Pointer) else table * index if isinstance(table, Int) else index


def multiply_pixels(
    code: Code, product: Product, pixels: Pointer, panel: Int, start: Int, stop: Int, tile: Tile, exactly: bool = False
) -> Iterator[tuple[Int, list[Int], list[Lanes]]]:
    """A loop over tiles, which gives the first position, each row's position and the sums. The last row may repeat.

    To cover the positions `exactly`, some tiles are a row shorter. That takes twice the code.
    """
    x, depth, last = product.x, product.panels.shape[1], stop - 1
    weights, tiles = product.panels + panel * depth * tile.width, (stop - start + (tile.rows - 1)) // tile.rows
    pace = (tile.width - 1) // code.larger(tiles, 1) + 1
    tall = code.larger(stop - start - tiles * (tile.rows - 1), 0) if exactly else tiles
    for height, numbers, origin in [(tile.rows, (0, tall), start), (tile.rows - 1, (tall, tiles), start + tall)]:
        for number in code.loop(*numbers):
            first, shape = origin + number * height, tile._replace(rows=height)
            starts = [pixels + _offset(x.positions, row) for row in _rows(code, first, last, height)]
            sums = multiply_tile(code, shape, starts, lambda k: _offset(x.taps, k), weights, depth, (number, pace))
            yield first, _rows(code, first, last, height), sums
        if not exactly:
            return


def _rows(code: Code, first: Int, last: Int, count: int) -> list[Int]:
    return [code.smaller(first + i, last) if i else first for i in range(count)]


@generated
def _forward(
    code: Code, product: Product, y: Output, count: Int, groups: Int, channels: Int, filters: Int,
    *, tile: Tile, epilogue: Epilogue,
) -> None:  # fmt: skip
    """A unit of work is one panel on one block of positions. `y.start` has each position's offset."""
    x, all_panels, tasks, most = product.x, product.panels.shape[0], code.tasks, _BLOCK * tile.rows
    blocks, panels = (count + (most - 1)) // most, all_panels // groups
    blocks = code.choose(blocks < tasks, blocks, blocks - blocks % tasks)  # so that each task has its own pixels
    # Tasks share out parts of units, since there may be only a few.
    start, stop = code.share(blocks * all_panels * tasks)
    for unit in code.loop(start // tasks, (stop + tasks - 1) // tasks):
        block, group, panel = unravel(unit, (groups, panels))
        parts = code.larger(start - unit * tasks, 0), code.smaller(stop - unit * tasks, tasks)
        top, bottom = (count * (block * tasks + part) // (blocks * tasks) for part in parts)
        pixels = x.pixels + group * channels * x.channel_step
        columns = [group * filters + tile.column(code, panel, j, filters) for j in range(tile.vectors)]
        span = group * panels + panel, top, bottom
        for _, rows, sums in multiply_pixels(code, product, pixels, *span, tile, exactly=tile.rows > 1):
            for i, row in enumerate(rows):
                target = _offset(y.start, row)
                for total, column in zip(sums[i * tile.vectors :], columns, strict=False):
                    finish(epilogue, y, total, target, column)


def filters_directly(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, groups: int) -> Any:
    """Each task's part of the gradient for the filters, as panels."""
    channels, filters = x.shape[-1] // groups, y.shape[-1] // groups
    depth, windows = channels * math.prod(sweep.window), windows_of(xp, x, sweep, channels)
    tile = tile_for(filters, x.dtype, depth if is_known(depth) else 0)
    panels, count = groups * -(-filters // tile.width), windows.positions.shape[0]
    tasks = task_count(y.size * (depth + _WORK_PER_RESULT), (count + (_SLAB - 1)) // _SLAB * panels)
    sums = xp.zeros((tasks, panels, depth + -depth % tile.rows, tile.width), x.dtype)
    scratch = xp.empty((tasks, _SLAB * tile.width), x.dtype)
    xp.launch(
        _filters(tile=tile), Each(sums), windows, y.ravel(), Each(scratch), groups, channels, filters, tasks=tasks
    )
    return sums


@generated
def _filters(
    code: Code, w: Pointer, x: Windows, y: Pointer, slab: Pointer, groups: Int, channels: Int, filters: Int,
    *, tile: Tile,
) -> None:  # fmt: skip
    (all_panels, depth, _), count, last = w.shape, x.positions.shape[0], x.taps.shape[0] - 1
    panels = all_panels // groups
    for unit in code.loop(*code.share((count + (_SLAB - 1)) // _SLAB * all_panels)):
        number, group, panel = unravel(unit, (groups, panels))
        first, pixels = number * _SLAB, x.pixels + group * channels * x.channel_step
        length, positions = code.smaller(count - first, _SLAB), x.positions + first
        columns = [y + (group * filters + tile.column(code, panel, j, filters)) for j in range(tile.vectors)]
        # A panel that has all the filters is read where it is.
        is_whole = (groups * filters - tile.width).is_index_of(1)
        for p in code.loop(0, code.choose(is_whole, 0, length)):
            for j, column in enumerate(columns):
                gradient = (column + (first + p) * (groups * filters)).load(tile.lanes)
                (slab + (p * tile.width + j * tile.lanes)).store(gradient)
        source = code.choose(is_whole, y + first * tile.width, slab)
        for row in code.loop(0, depth, tile.rows):
            ahead = columns[0] + (first + _SLAB) * (groups * filters) + row // tile.rows % tile.vectors * tile.lanes

            def offset(p: Int, ahead: Pointer = ahead, positions: Pointer = positions) -> Int:
                (ahead + p * (groups * filters)).prefetch(level=2)  # the next slab arrives while this one is multiplied
                return positions[p]

            starts = [pixels + x.taps[code.smaller(row + i, last)] for i in range(tile.rows)]
            sums = multiply_tile(code, tile, starts, offset, source, length)
            add_to(w + ((group * panels + panel) * depth + row) * tile.width, sums, tile.lanes)
