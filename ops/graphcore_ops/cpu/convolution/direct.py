"""Direct convolution: the matrix product of im2col, without ever building the matrix.

Its entry for a position and a tap is read from the padded image, at the sum of their two offsets. The gradient for the
filters is the same product with the two tables of offsets exchanged.
"""

import math
from typing import Any

from graphcore_ops.cpu.convolution.epilogue import Output, finish
from graphcore_ops.cpu.convolution.layout import Windows, grid_offsets, windows_of
from graphcore_ops.cpu.convolution.panels import Tile, add_to, multiply_tile, tile_for
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, unravel
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.integers import at_least, key_of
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


def convolve_directly(
    xp: ArrayModule, x: Array, panels: Array, sweep: Sweep, groups: int, output: Output, epilogue: Epilogue
) -> None:
    """`panels` is [each group's panels, taps * a group's channels, width]."""
    channels, filters = panels.shape[1] // math.prod(sweep.window), output.array.shape[-1] // groups
    counts, tile = (x.shape[0], *sweep.positions), tile_for(filters, x.dtype)
    count = math.prod(counts)
    if _is_pointwise(sweep):
        windows = Windows(xp.ascontiguousarray(x).ravel(), x.shape[-1], (), 1)
    else:
        windows = windows_of(xp, x, sweep, channels)
    is_whole = key_of(count * groups * filters) == key_of(output.array.size) and key_of(output.start) == 0
    targets = groups * filters if is_whole else grid_offsets(xp, output.start, counts, output.steps)
    output = Output(output.array.ravel(), targets, (), output.operands)
    tasks = task_count(
        count * (panels.size + _WORK_PER_RESULT * groups * filters) + 8 * panels.size, count * len(panels)
    )
    # A lone pixel, as after global pooling or in a product for one sample, gets a tile of one row.
    is_lone = at_least(1, count) if {*map(key_of, sweep.positions)} <= {1} else 0
    arguments = windows, panels, output, count, groups, channels, filters
    xp.launch(_forward(tile=tile, epilogue=epilogue), *arguments, tasks=tasks * (1 - is_lone))
    xp.launch(_forward(tile=tile._replace(rows=1), epilogue=epilogue), *arguments, tasks=tasks * is_lone)


def _offset(table: Any, index: Int) -> Any:
    """Offsets that are evenly spaced need no table: just their step, or nothing if that is one."""
    return table[index] if isinstance(table, Pointer) else table * index if isinstance(table, Int) else index


@generated
def _forward(
    code: Code, x: Windows, w: Pointer, y: Output, count: Int, groups: Int, channels: Int, filters: Int,
    *, tile: Tile, epilogue: Epilogue,
) -> None:  # fmt: skip
    """A unit of work is one panel on one block of tiles. `y.start` has each position's offset."""
    (all_panels, depth, _), tiles, last = w.shape, (count + (tile.rows - 1)) // tile.rows, count - 1
    blocks, panels = (tiles + (_BLOCK - 1)) // _BLOCK, all_panels // groups
    for unit in code.loop(*code.share(blocks * all_panels)):
        block, group, panel = unravel(unit, (groups, panels))
        top, bottom = tiles * block // blocks, tiles * (block + 1) // blocks
        weights, pace = w + (group * panels + panel) * depth * tile.width, (tile.width - 1) // (bottom - top) + 1
        pixels = x.pixels + group * channels * x.channel_step
        columns = [group * filters + tile.column(code, panel, j, filters) for j in range(tile.vectors)]
        for number in code.loop(top, bottom):
            rows = [code.smaller(number * tile.rows + i, last) for i in range(tile.rows)]  # the last may repeat
            starts = [pixels + _offset(x.positions, row) for row in rows]
            sums = multiply_tile(code, tile, starts, lambda k: _offset(x.taps, k), weights, depth, (number - top, pace))
            for i in range(tile.rows):
                target = _offset(y.start, code.smaller(number * tile.rows + i, last))
                for total, column in zip(sums[i * tile.vectors :], columns, strict=False):
                    finish(epilogue, y, total, target, column)


def filters_directly(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, groups: int) -> Any:
    """Each task's part of the gradient for the filters, as panels."""
    channels, filters = x.shape[-1] // groups, y.shape[-1] // groups
    tile, depth, windows = (
        tile_for(filters, x.dtype),
        channels * math.prod(sweep.window),
        windows_of(xp, x, sweep, channels),
    )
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
        for p in code.loop(0, length):
            for j, column in enumerate(columns):
                gradient = (column + (first + p) * (groups * filters)).load(tile.lanes)
                (slab + (p * tile.width + j * tile.lanes)).store(gradient)
        for row in code.loop(0, depth, tile.rows):
            starts = [pixels + x.taps[code.smaller(row + i, last)] for i in range(tile.rows)]
            sums = multiply_tile(code, tile, starts, positions.__getitem__, slab, length)
            add_to(w + ((group * panels + panel) * depth + row) * tile.width, sums, tile.lanes)
