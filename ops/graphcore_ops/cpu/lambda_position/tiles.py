"""The lambda layer's position term, one small tile of pixels at a time.

A tile's context is the rectangle that its pixels' windows cover: the whole map if the context is global.
For each pixel, queries @ E gives weights over the context, zero outside its own window. Those weights
times the context's values give the tile's output. So all the work is dense matrix products, on scratch
that does not grow with a local map.

In the kernels, a context entry is one (pixel m, intra-depth u), and a column is one (image, head, pixel).
"""

import math
from typing import Any, NamedTuple

from graphcore_ops.cpu.lambda_position.layouts import channels_last, clear, sum_of_bands
from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    copy_run,
    lanes,
    load,
    load_first,
    padded,
    pointer,
    prefetch,
    store,
    store_first,
    zero,
)
from graphcore_ops.cpu.native.tiles import multiply
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.tables.arguments import TASK, Each, Span
from graphcore_ops.cpu.tables.integers import Integer, larger, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.reduction import reduce_sum
from graphcore_ops.ir.dtypes import INDEX, DType
from graphcore_ops.ir.primitive import Array, ArrayModule

# Images go through a tile together, as many as keep their weights within this many bytes of cache.
_WEIGHT_BYTES = 400_000
_TILE_PIXELS = 16
# A tile has only a short run in each plane, and the processor does not foresee the next.
_PLANES_AHEAD = 16
_PACK, _ADD_BACK, _PUT_BACK = range(3)


class _Sizes(NamedTuple):
    batch: int
    heads: int
    k: int
    u: int
    v: int
    height: int
    width: int
    side: int  # of the local window, or 0 for global context
    tile_height: int
    tile_width: int
    images: int
    # Row lengths in the scratch, padded to whole vectors.
    k_row: int
    v_row: int
    entry_row: int
    column_row: int


class _Tile(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    context_top: int
    context_left: int
    context_height: int
    context_width: int
    pixels: int
    entries: int


def _measure(queries: Array, position: Array, values: Array, local: bool) -> _Sizes:
    (batch, heads, k, height, width), (_, v, u, _, _), dtype = queries.shape, values.shape, queries.dtype
    side = len(position) if local else 0
    tile_width = -(-width // -(-width // _TILE_PIXELS))
    tile_height = _TILE_PIXELS // tile_width
    pixels = tile_height * tile_width
    entries = u * (min(height, tile_height + side - 1) * min(width, tile_width + side - 1) if local else height * width)
    images = larger(1, smaller(batch, _WEIGHT_BYTES // max(1, heads * pixels * entries * dtype.itemsize)))
    # Rows of an odd number of vectors do not all fall into the same cache sets.
    vector = padded(1, dtype)
    entry_row, column_row = (
        padded(n, dtype) // vector // 2 * 2 * vector + vector for n in (entries, images * heads * pixels)
    )
    rows = padded(k, dtype), padded(v, dtype), entry_row, column_row
    return _Sizes(batch, heads, k, u, v, height, width, side, tile_height, tile_width, images, *rows)


def _tiles_and_tasks(s: _Sizes, passes: int) -> tuple[int, Integer]:
    tiles = -(-s.height // s.tile_height) * -(-s.width // s.tile_width)
    work = passes * s.batch * s.heads * s.height * s.width * (s.entry_row + 50) * (s.k_row + s.v_row)
    return tiles, task_count(work, tiles)


class _Scratch(NamedTuple):
    """One task's work space. A name that ends in `_t` is the transpose of the one without."""

    e: Array  # [pixel, entry, k]
    e_t: Array
    queries: Array  # [column, k]
    queries_t: Array
    weights: Array  # [column, entry], and later their gradient
    context: Array  # [entry, v], and later its gradient
    context_t: Array
    out: Array  # [column of one image, v], or its gradient
    out_t: Array
    d_e: Array  # [entry, k]


def _scratch(xp: ArrayModule, s: _Sizes, dtype: DType, tasks: Integer) -> _Scratch:
    pixels = s.tile_height * s.tile_width
    shapes = [(pixels, s.entry_row, s.k_row), (pixels, s.k, s.entry_row), (s.column_row, s.k_row), (s.k, s.column_row)]
    shapes += [(s.column_row, s.entry_row), (s.entry_row, s.v_row), (s.v, s.entry_row)]
    shapes += [(s.heads * pixels, s.v_row), (s.v, s.column_row), (s.entry_row, s.k_row)]
    parts: list[Any] = [Each(xp.empty((tasks, math.prod(shape)), dtype)) for shape in shapes]
    return _Scratch(*parts)


def _as_table(xp: ArrayModule, position: Array, local: bool) -> Any:
    """R with k last, or the reverse. A global E is too large to copy, and is put in that order pixel by pixel."""
    return xp.ascontiguousarray(position.swapaxes(2, 3) if local else position)


def forward(xp: ArrayModule, queries: Array, position: Array, values: Array, local: bool, out: Array) -> None:
    tiles, tasks = _tiles_and_tasks(s := _measure(queries, position, values, local), 1)
    operands = (s, queries, _as_table(xp, position, local), channels_last(xp, values), out)
    xp.launch(_forward, *operands, _scratch(xp, s, out.dtype, tasks), Span(tiles), tasks=tasks)


def backward(xp: ArrayModule, g: Array, queries: Array, position: Array, values: Array, local: bool) -> Any:
    """Tiles share R and the values, so each task sums into its own copy. A row of a global E is one pixel's."""
    s, dtype, table = _measure(queries, position, values, local), queries.dtype, _as_table(xp, position, local)
    tiles, tasks = _tiles_and_tasks(s, 2)
    d_queries, d_tables = xp.empty(queries.shape, dtype), xp.empty((tasks if local else 1, table.size), dtype)
    # A task's band is the rows of the map that are in the context of its tiles.
    tallest = ((tiles // tasks) // -(-s.width // s.tile_width) + 2) * s.tile_height + s.side if local else s.height
    d_bands = xp.empty((tasks, s.batch, smaller(s.height, tallest), s.width * s.u * s.v), dtype)
    bounds, work = xp.empty((tasks, 2), INDEX), _scratch(xp, s, dtype, tasks)
    operands = (s, g, queries, table, channels_last(xp, values), d_queries, d_tables, Each(d_bands), Each(bounds), work)
    xp.launch(_backward, *operands, TASK, Span(tiles), tasks=tasks)
    d_table = (reduce_sum(xp, d_tables, (0,)) if local else d_tables).reshape(table.shape)
    return d_queries, _as_table(xp, d_table, local), sum_of_bands(xp, d_bands, bounds, values.shape)


@helper
def _clear_scratch(work: _Scratch) -> None:
    """Products also work on the padding, and denormal junk there would slow them down."""
    for part in work:  # type: ignore[attr-defined, unused-ignore]
        clear(pointer(part), len(part))


@helper
def _tile(s: _Sizes, index: int) -> _Tile:
    across = (s.width + s.tile_width - 1) // s.tile_width
    top, left = index // across * s.tile_height, index % across * s.tile_width
    height, width = min(s.tile_height, s.height - top), min(s.tile_width, s.width - left)
    reach = s.side // 2 if s.side else s.height + s.width
    context_top, context_left = max(0, top - reach), max(0, left - reach)
    context_height = min(s.height, top + height + reach) - context_top
    context_width = min(s.width, left + width + reach) - context_left
    context = context_top, context_left, context_height, context_width
    return _Tile(top, left, height, width, *context, height * width, context_height * context_width * s.u)


@inline
def _move_rows(packed: Pointer, packed_row: int, plain: Pointer, rows: int, length: int, way: int) -> None:
    """Between consecutive rows and padded ones."""
    if length == packed_row:
        rows, length = 1, rows * length
    for row in range(rows):
        for j in range(0, length, lanes(plain)):
            at, other = plain + row * length + j, packed + row * packed_row + j
            if way == _PACK:
                store(other, load_first(at, length - j, zero(at)))
            elif way == _ADD_BACK:
                store_first(at, length - j, load_first(at, length - j, zero(at)) + load(other))
            else:
                store_first(at, length - j, load(other))


@inline
def _move_swapped(s: _Sizes, packed: Pointer, plain: Pointer, way: int) -> None:
    """Between [m, k, u] and padded rows of [m, u, k]."""
    for m in range(s.height * s.width):
        for depth in range(s.u):
            at, other = plain + (m * s.k * s.u + depth), packed + (m * s.u + depth) * s.k_row
            for k in range(s.k):
                if way == _PACK:
                    other[k] = at[k * s.u]
                else:
                    at[k * s.u] = other[k] + at[k * s.u] if way == _ADD_BACK else other[k]


@helper
def _move_position(s: _Sizes, tile: _Tile, pixel: int, packed: Pointer, table: Pointer, way: int) -> None:
    """Between the table and one pixel's E, [entries, k]."""
    y, x = tile.top + pixel // tile.width, tile.left + pixel % tile.width
    if not s.side:
        own = table + (y * s.width + x) * tile.entries * s.k
        if s.u == 1:
            _move_rows(packed, s.k_row, own, tile.entries, s.k, way)
        else:
            _move_swapped(s, packed, own, way)
        return
    if way == _PACK:
        clear(packed, tile.entries * s.k_row)
    reach = s.side // 2
    left, right = max(x - reach, 0), min(x + reach + 1, s.width)
    for row in range(max(y - reach, 0), min(y + reach + 1, s.height)):
        entry = ((row - tile.context_top) * tile.context_width + left - tile.context_left) * s.u
        tap = ((row - y + reach) * s.side + left - x + reach) * s.u
        _move_rows(packed + entry * s.k_row, s.k_row, table + tap * s.k, (right - left) * s.u, s.k, way)


@helper
def _move_context(s: _Sizes, tile: _Tile, packed: Pointer, image: Pointer, way: int) -> None:
    """Between one image's values and the tile's context, [entries, v]."""
    run = tile.context_width * s.u
    for row in range(tile.context_height):
        start = ((tile.context_top + row) * s.width + tile.context_left) * s.u
        _move_rows(packed + row * run * s.v_row, s.v_row, image + start * s.v, run, s.v, way)


@helper
def _context(s: _Sizes, tile: _Tile, packed: Pointer, image: Pointer) -> Pointer:
    """The tile's context, which is read in place if it is whole rows of whole vectors."""
    if tile.context_width == s.width and s.v == s.v_row:
        return image + tile.context_top * s.width * s.u * s.v
    _move_context(s, tile, packed, image, _PACK)
    return packed


@helper
def _move_planes(s: _Sizes, tile: _Tile, packed: Pointer, planes: Pointer, groups: int, depth: int, back: bool) -> None:
    """Between the tile's part of [group, depth] planes of the map and [depth, (group, pixel)]."""
    for group in range(groups):
        for d in range(depth):
            plane = planes + ((group * depth + d) * s.height + tile.top) * s.width + tile.left
            row = packed + d * s.column_row + group * tile.pixels
            for y in range(tile.height):
                inside, outside = row + y * tile.width, plane + y * s.width
                prefetch(outside + _PLANES_AHEAD * s.height * s.width)
                prefetch(outside + (_PLANES_AHEAD * s.height * s.width + tile.width - 1))
                copy_run(outside if back else inside, inside if back else outside, tile.width)


@helper
def _gather_position(s: _Sizes, tile: _Tile, table: Pointer, e: Pointer, e_t: Pointer) -> None:
    for pixel in range(tile.pixels):
        own = e + pixel * s.entry_row * s.k_row
        _move_position(s, tile, pixel, own, table, _PACK)
        transpose(e_t + pixel * s.k * s.entry_row, s.entry_row, own, s.k_row, tile.entries, s.k)


@inline
def _weigh(
    s: _Sizes, tile: _Tile, queries: Pointer, groups: int, e_t: Pointer, queries_t: Pointer, weights: Pointer
) -> None:
    """weights = queries @ E, for `groups` (image, head) pairs."""
    _move_planes(s, tile, queries_t, queries, groups, s.k, False)
    for pixel in range(tile.pixels):
        own, own_e = weights + pixel * s.entry_row, e_t + pixel * s.k * s.entry_row
        multiply(
            own,
            tile.pixels * s.entry_row,
            queries_t + pixel,
            tile.pixels,
            s.column_row,
            own_e,
            s.entry_row,
            groups,
            tile.entries,
            s.k,
        )


@kernel
def _forward(
    s: _Sizes, queries: Array, table: Array, values: Array, y: Array, work: _Scratch, first: int, last: int
) -> None:
    n = s.height * s.width
    weights, context, out, out_t = pointer(work.weights), pointer(work.context), pointer(work.out), pointer(work.out_t)
    _clear_scratch(work)
    for index in range(first, last):
        tile = _tile(s, index)
        _gather_position(s, tile, pointer(table), pointer(work.e), pointer(work.e_t))
        columns = s.heads * tile.pixels
        for start in range(0, s.batch, s.images):
            images = min(s.images, s.batch - start)
            own_queries = pointer(queries) + start * s.heads * s.k * n
            _weigh(s, tile, own_queries, images * s.heads, pointer(work.e_t), pointer(work.queries_t), weights)
            for image in range(start, start + images):
                own = weights + (image - start) * columns * s.entry_row
                seen = _context(s, tile, context, pointer(values) + image * n * s.u * s.v)
                multiply(out, s.v_row, own, s.entry_row, 1, seen, s.v_row, columns, s.v, tile.entries)
                transpose(out_t, s.column_row, out, s.v_row, columns, s.v)
                _move_planes(s, tile, out_t, pointer(y) + image * s.heads * s.v * n, s.heads, s.v, True)


@kernel
def _backward(
    s: _Sizes,
    g: Array,
    queries: Array,
    table: Array,
    values: Array,
    d_queries: Array,
    d_tables: Array,
    d_band: Array,
    bounds: Array,
    work: _Scratch,
    task: int,
    first: int,
    last: int,
) -> None:
    """The weights are computed again, which is cheaper than keeping them."""
    n, e, d_e = s.height * s.width, pointer(work.e), pointer(work.d_e)
    weights, context, context_t = pointer(work.weights), pointer(work.context), pointer(work.context_t)
    rows, rows_t, out, out_t = pointer(work.queries), pointer(work.queries_t), pointer(work.out), pointer(work.out_t)
    d_table, lowest = pointer(d_tables) + (task * table.size if s.side else 0), _tile(s, last - 1)
    bounds[0], bounds[1] = _tile(s, first).context_top, lowest.context_top + lowest.context_height
    _clear_scratch(work)
    for j in range(table.size if s.side else 0):
        d_table[j] = 0
    for j in range(d_band.size):
        pointer(d_band)[j] = 0
    for index in range(first, last):
        tile = _tile(s, index)
        _gather_position(s, tile, pointer(table), e, pointer(work.e_t))
        columns, stride = s.heads * tile.pixels, tile.pixels * s.entry_row
        for start in range(0, s.batch, s.images):
            images = min(s.images, s.batch - start)
            groups, offset = images * s.heads, start * s.heads * s.k * n
            _weigh(s, tile, pointer(queries) + offset, groups, pointer(work.e_t), rows_t, weights)
            for image in range(start, start + images):
                own = weights + (image - start) * columns * s.entry_row
                _move_planes(s, tile, out_t, pointer(g) + image * s.heads * s.v * n, s.heads, s.v, False)
                transpose(out, s.v_row, out_t, s.column_row, s.v, columns)
                # d_context = weights.T @ g
                multiply(context, s.v_row, own, 1, s.entry_row, out, s.v_row, tile.entries, s.v, columns)
                band = pointer(d_band) + (image * d_band.shape[1] - bounds[0]) * s.width * s.u * s.v
                _move_context(s, tile, context, band, _ADD_BACK)
                # d_weights = g @ context.T
                seen = _context(s, tile, context, pointer(values) + image * n * s.u * s.v)
                transpose(context_t, s.entry_row, seen, s.v_row, tile.entries, s.v)
                multiply(own, s.entry_row, out, s.v_row, 1, context_t, s.entry_row, columns, tile.entries, s.v)
            transpose(rows, s.k_row, rows_t, s.column_row, s.k, images * columns)
            for pixel in range(tile.pixels):
                own, own_rows, own_e = (
                    weights + pixel * s.entry_row,
                    rows + pixel * s.k_row,
                    e + pixel * s.entry_row * s.k_row,
                )
                # d_E = d_weights.T @ queries, and then d_queries = d_weights @ E takes the queries' place
                multiply(d_e, s.k_row, own, 1, stride, own_rows, tile.pixels * s.k_row, tile.entries, s.k, groups)
                _move_position(s, tile, pixel, d_e, d_table, _ADD_BACK if s.side or start else _PUT_BACK)
                multiply(own_rows, tile.pixels * s.k_row, own, stride, 1, own_e, s.k_row, groups, s.k, tile.entries)
            transpose(rows_t, s.column_row, rows, s.k_row, images * columns, s.k)
            _move_planes(s, tile, rows_t, pointer(d_queries) + offset, groups, s.k, True)
