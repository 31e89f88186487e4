"""3x3 convolution by Winograd's F(2x2, 3x3) and F(4x4, 3x3): 4 and 2.25 multiplications a result, in place of 9.

With d a patch of pixels and w a filter, a square of results is `A ((G w G') * (B d B')) A'`. Summed over channels, each
elementwise product becomes a matrix product. In F(4x4) the pixels outside a result's own window cancel only in exact
arithmetic, so it rounds a few times worse. An infinity would not cancel: the direct sum then takes over.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.convolution.direct import convolve_directly
from graphcore_ops.cpu.convolution.epilogue import Output, finish
from graphcore_ops.cpu.convolution.panels import Tile, add_to, multiply_tile, tile_for
from graphcore_ops.cpu.elementwise.lanes import Lanes, fma
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, lanes_for, unravel
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_ops.primitives.convolution.windows import Sweep

# Where the polynomials are evaluated, besides infinity. These round about half as badly as the usual 1 and 2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# With fewer channels or filters, the transforms cost what the products save.
_FEWEST = 16
# F(4x4) makes the filters four times as large. Beyond this many, reading them costs more than it saves.
_MOST_FOR_LARGE_SQUARES = 256 * 256
# Patches are transformed so many tiles at a time, and for the filters' gradient so many at a time.
_CHUNK, _SLAB = 5, 64
# Spare elements, which keep a patch's transformed numbers off each other's cache sets.
_GAP = 16


def square_side(channels: int, filters: int) -> int:
    """The side of the squares of results, or 0 if the direct sum is better. It depends on no image's size."""
    return 0 if min(channels, filters) < _FEWEST else 4 if channels * filters <= _MOST_FOR_LARGE_SQUARES else 2


class _Matrices(NamedTuple):
    a: Array
    b: Array
    g: Array


@functools.cache
def _matrices(side: int) -> _Matrices:
    """By Toom and Cook's construction, in which each row of B is the product of `x - p` over the other points."""
    points = np.array(_POINTS[side], float)
    others = [np.delete(points, k) for k in range(len(points))]
    b = [*[[*np.poly(rest)[::-1], 0] for rest in others], np.poly(points)[::-1]]
    a, g = (np.vstack([np.vander(points, count, True), np.eye(count)[-1]]) for count in (side, 3))
    g[:-1] /= np.array([[np.prod(point - rest)] for point, rest in zip(points, others, strict=True)])
    return _Matrices(a.T, np.array(b), g)


def _combine(row: Array, vectors: Sequence[Lanes]) -> tuple[float, Lanes]:
    """`row @ vectors`, as a number times a vector."""
    terms = [(float(number), vector) for number, vector in zip(row, vectors, strict=True) if number]
    (first, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    for number, vector in others:
        total = _added(total, number / first, vector)
    return first, total


def _added(total: Lanes, number: float, vector: Lanes) -> Lanes:
    return total + vector if number == 1 else total - vector if number == -1 else fma(vector, number, total)


def _value(row: Array, vectors: Sequence[Lanes]) -> Lanes:
    number, vector = _combine(row, vectors)
    return vector if number == 1 else vector * number


def _mirrored(lines: Array) -> dict[int, int]:
    """The pairs of lines that differ only in signs, as those of the points p and -p do."""
    pairs = itertools.combinations(range(len(lines)), 2)
    return {i: j for i, j in pairs if np.count_nonzero(lines[i]) > 1 and np.allclose(abs(lines[i]), abs(lines[j]))}


def _multiply(matrix: Array, vectors: Sequence[Lanes]) -> list[Lanes]:
    """`matrix @ vectors`. Mirrored columns share a sum and a difference, and mirrored rows their two halves."""
    matrix, vectors, results = matrix.copy(), list(vectors), {}
    for i, j in _mirrored(matrix.T).items():
        vectors[i], vectors[j] = vectors[i] + vectors[j], vectors[i] - vectors[j]
        agrees = matrix[:, i] * matrix[:, j] > 0
        matrix[:, i], matrix[:, j] = matrix[:, i] * agrees, matrix[:, i] * ~agrees
    for i, j in _mirrored(matrix).items():
        agrees = matrix[i] * matrix[j] > 0
        even, (number, odd) = _value(matrix[i] * agrees, vectors), _combine(matrix[i] * ~agrees, vectors)
        results[i], results[j] = _added(even, number, odd), _added(even, -number, odd)
    return [results[i] if i in results else _value(row, vectors) for i, row in enumerate(matrix)]


def _transform(matrix: Array, sources: Sequence[Pointer], lanes: int) -> Iterator[Lanes]:
    """The elements of `matrix @ square @ matrix.T`. Both squares are in row-major order."""
    side = matrix.shape[1]
    half = [_multiply(matrix, [source.load(lanes) for source in sources[j::side]]) for j in range(side)]
    for line in zip(*half, strict=True):
        yield from _multiply(matrix, line)


def transform_filters(xp: ArrayModule, panels: Array, side: int, lanes: int, backward: bool = False) -> Any:
    """From [panels, 9, numbers] to [panels, elements of a patch, numbers], or for gradients the other way."""
    result = xp.empty((panels.shape[0], 9 if backward else (side + 2) ** 2, panels.shape[2]), panels.dtype)
    tasks = task_count(8 * (panels.size + result.size), panels.shape[0])
    xp.launch(_of_filters(side=side, lanes=lanes, backward=backward), result, panels, tasks=tasks)
    return result


@generated
def _of_filters(code: Code, y: Pointer, x: Pointer, *, side: int, lanes: int, backward: bool) -> None:
    matrix, length = _matrices(side).g.T if backward else _matrices(side).g, x.shape[2]
    for panel in code.loop(*code.share(x.shape[0])):
        for at in code.loop(0, length, lanes):
            sources = [x + ((panel * x.shape[1] + k) * length + at) for k in range(matrix.shape[1] ** 2)]
            for k, vector in enumerate(_transform(matrix, sources, lanes)):
                (y + ((panel * y.shape[1] + k) * length + at)).store(vector)


class _Images(NamedTuple):
    """What both kernels need to find their patches."""

    x: Any
    zeros: Any  # a pixel of padding
    before: tuple[Any, ...]
    grid: tuple[Any, ...]  # the patches down and across an image
    dilations: tuple[Any, ...]
    count: Any  # of all the images' patches


def _images(xp: ArrayModule, x: Array, sweep: Sweep, side: int, widest: int) -> _Images:
    """With a dilation of d, the pixels that are d apart make an image of their own, and d such images interleave."""
    pairs = zip(sweep.positions, sweep.dilations, strict=True)
    grid = tuple((count + (side * dilation - 1)) // (side * dilation) * dilation for count, dilation in pairs)
    zeros, count = np.zeros(widest, x.dtype), x.shape[0] * math.prod(grid)
    return _Images(xp.ascontiguousarray(x), zeros, sweep.before, grid, sweep.dilations, count)


def _square(
    shape: Sequence[Int], pitch: Int, images: _Images, patch: Int, side: int, is_input: bool = False
) -> list[tuple[Int, Int]]:
    """For each of a patch's results, or each of its pixels, whether that is on the image, and its offset."""
    (image, *numbers), axes = unravel(patch, images.grid), []
    for number, dilation, before, length in zip(numbers, images.dilations, images.before, shape[1:], strict=False):
        first = number * side - number % dilation * (side - 1) - (before if is_input else 0)
        axes.append([((at := first + k * dilation).is_index_of(length), at) for k in range(side + 2 * is_input)])
    rows = [(is_inside, (image * shape[1] + row) * shape[2] * pitch) for is_inside, row in axes[0]]
    columns = [(is_inside, column * pitch) for is_inside, column in axes[1]]
    return [(row[0] & column[0], row[1] + column[1]) for row, column in itertools.product(rows, columns)]


def _transform_patches(
    code: Code, target: Pointer, images: _Images, first: Int, last: Int, side: int, lanes: int
) -> None:
    """Fill `target`, which is [elements of a patch, patches * (channels and a gap)]."""
    x, channels = images.x, images.x.shape[3]
    for patch in code.loop(first, last):
        square = _square(x.shape, channels, images, patch, side, is_input=True)
        pixels = [code.choose(is_inside, x + offset, images.zeros) for is_inside, offset in square]
        for channel in code.vectors(channels, lanes):
            at = target + ((patch - first) * (channels + _GAP) + channel)
            for vector in _transform(_matrices(side).b, [pixel + channel for pixel in pixels], lanes):
                at.store(vector)
                at += target.shape[1]


def _scratch(xp: ArrayModule, tasks: Any, side: int, length: int, like: Array) -> Each:
    return Each(xp.empty((tasks, (side + 2) ** 2, length + -length % (2 * _GAP) + _GAP), like.dtype))


def convolve_winograd(xp: ArrayModule, x: Array, panels: Array, sweep: Sweep, y: Output, epilogue: Epilogue) -> None:
    """`panels` is [panels, elements of a patch, channels, width], and the result's pixels are evenly spaced."""
    (count, elements, channels, width), filters = panels.shape, y.shape[-1]
    side, tile = round(elements**0.5) - 2, tile_for(filters, x.dtype)
    images, most = _images(xp, x, sweep, side, channels), _CHUNK * tile.rows
    tasks = task_count(images.count * panels.size, (images.count + (tile.rows - 1)) // tile.rows * count)
    scratch = [_scratch(xp, tasks, side, most * length, x) for length in (channels + _GAP, width)]
    kernel = _forward(side=side, lanes=lanes_for(channels, x.dtype), tile=tile, epilogue=epilogue)
    if xp.launch(kernel, images, panels, y, *scratch, tasks=tasks):
        inverse = np.linalg.pinv(np.kron(_matrices(side).g, _matrices(side).g))
        plain = (inverse @ panels.reshape(count, elements, -1)).astype(x.dtype)
        convolve_directly(xp, x, plain.reshape(count, -1, width), sweep, 1, y, epilogue)


@generated
def _forward(
    code: Code, images: _Images, w: Pointer, y: Output, patches: Pointer, products: Pointer,
    *, side: int, lanes: int, tile: Tile, epilogue: Epilogue,
) -> None:  # fmt: skip
    """A unit of work is one panel on one chunk of patches. It stops at a sum that is not finite."""
    (panels, elements, channels, _), tiles = w.shape, (images.count + (tile.rows - 1)) // tile.rows
    chunks = (tiles + (_CHUNK - 1)) // _CHUNK
    spare = (code.tasks - chunks % code.tasks) % code.tasks
    chunks += code.choose((chunks * panels % code.tasks).equals(0) | (tiles < chunks + spare), 0, spare)  # even shares
    start, stop = code.share(chunks * panels)
    for unit in code.loop(start, stop):
        chunk, panel = unravel(unit, [panels])
        top, bottom = tiles * chunk // chunks, tiles * (chunk + 1) // chunks
        first, last = top * tile.rows, code.smaller(bottom * tile.rows, images.count)
        with code.when(panel.equals(0) | unit.equals(start)):
            _transform_patches(code, patches, images, first, last, side, lanes)
        pace = (tile.width - 1) // (bottom - top) + 1
        for element in code.loop(0, elements):
            matrix, weights = (
                patches + element * patches.shape[1],
                w + (panel * elements + element) * channels * tile.width,
            )
            for number in code.loop(0, bottom - top):
                rows = [code.smaller(number * tile.rows + i, last - first - 1) for i in range(tile.rows)]
                starts = [matrix + row * (channels + _GAP) for row in rows]
                sums = multiply_tile(code, tile, starts, lambda k: k, weights, channels, (number, pace))
                target = products + (element * products.shape[1] + number * (tile.rows * tile.width))
                for index, total in enumerate(sums):
                    (target + index * tile.lanes).store(total)
        for patch in code.loop(first, last):
            square = _square(y.shape, y.steps[2], images, patch, side)
            for vector in code.loop(0, tile.vectors):
                column = tile.column(code, panel, vector, y.shape[3])
                source = products + ((patch - first) * tile.width + vector * tile.lanes)
                sources = [source + k * products.shape[1] for k in range((side + 2) ** 2)]
                results = list(_transform(_matrices(side).a, sources, tile.lanes))
                probe = (results[0] + results[-1]) * 0  # a pixel that misses both is in just one window
                code.report_if(probe != probe)
                for total, (is_inside, pixel) in zip(results, square, strict=True):
                    with code.when(is_inside):
                        finish(epilogue, y, total, pixel, column)


def filters_winograd(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, side: int) -> Any:
    """Each task's part of the gradient for the filters, as [tasks, panels, 9, channels and spare rows, width]."""
    channels, filters = x.shape[-1], y.shape[-1]
    tile, images = tile_for(filters, x.dtype), _images(xp, x, sweep, side, max(channels, filters))
    panels, elements, depth = -(-filters // tile.width), (side + 2) ** 2, channels + -channels % tile.rows
    tasks = task_count(images.count * elements * channels * filters, (images.count + (_SLAB - 1)) // _SLAB * panels)
    sums = xp.zeros((tasks, panels, elements, depth, tile.width), x.dtype)
    scratch = [_scratch(xp, tasks, side, _SLAB * length, x) for length in (channels + _GAP, tile.width)]
    kernel = _filters(side=side, lanes=lanes_for(channels, x.dtype), tile=tile)
    xp.launch(kernel, Each(sums), images, y, *scratch, tasks=tasks)
    parts = transform_filters(xp, sums.reshape(tasks * panels, elements, depth * tile.width), side, tile.lanes, True)
    return parts.reshape(tasks, panels, 9, depth, tile.width)


@generated
def _filters(
    code: Code, w: Pointer, images: _Images, y: Pointer, patches: Pointer, slopes: Pointer,
    *, side: int, lanes: int, tile: Tile,
) -> None:  # fmt: skip
    """The same formula, transposed. It adds up the gradients for the transformed filters."""
    (panels, elements, depth, _), channels = w.shape, images.x.shape[3]
    slabs, pitch = (images.count + (_SLAB - 1)) // _SLAB, channels + _GAP
    start, stop = code.share(slabs * panels)
    for unit in code.loop(start, stop):
        slab, panel = unravel(unit, [panels])
        first, last = images.count * slab // slabs, images.count * (slab + 1) // slabs
        with code.when(panel.equals(0) | unit.equals(start)):
            _transform_patches(code, patches, images, first, last, side, lanes)
        for patch in code.loop(first, last):
            square = _square(y.shape, y.shape[3], images, patch, side)
            pixels = [code.choose(is_inside, y + offset, images.zeros) for is_inside, offset in square]
            for vector in code.loop(0, tile.vectors):
                column = tile.column(code, panel, vector, y.shape[3])
                at = slopes + ((patch - first) * tile.width + vector * tile.lanes)
                for slope in _transform(_matrices(side).a.T, [pixel + column for pixel in pixels], tile.lanes):
                    at.store(slope)
                    at += slopes.shape[1]
        for element in code.loop(0, elements):
            matrix, factors = patches + element * patches.shape[1], slopes + element * slopes.shape[1]
            for row in code.loop(0, depth, tile.rows):
                starts = [matrix + code.smaller(row + i, channels - 1) for i in range(tile.rows)]
                sums = multiply_tile(code, tile, starts, lambda k: k * pitch, factors, last - first)
                add_to(w + ((panel * elements + element) * depth + row) * tile.width, sums, tile.lanes)
