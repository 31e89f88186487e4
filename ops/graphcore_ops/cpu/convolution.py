"""Direct convolution: the matrix product of im2col, without ever building the matrix.

Its entry for a position and a tap is read from the padded image, at the sum of their two offsets. Vectors
run across a panel of filters, so no lane is lost to small maps, padding or strides. The gradient for the
filters is the same product with the two tables of offsets exchanged.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from graphcore_ops.convolution import Ints, convolved_shape, filters_shape, transposed_shape
from graphcore_ops.cpu import simd
from graphcore_ops.cpu.depthwise import convolve_depthwise, depthwise_filters
from graphcore_ops.cpu.jit import helper, kernel
from graphcore_ops.cpu.product import transpose
from graphcore_ops.cpu.simd import I64, Pointer, aligned, instruction, lanes, padded, pointer
from graphcore_ops.cpu.windows import Plane, cached_if_small, pad, plane_of, scratch, share_out
from graphcore_ops.graph import DType
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.windows import Sweep

# A tile of sums, this many rows by one or two vectors, stays in registers.
_ROWS = 8 if simd.REGISTERS == 32 else 4
# Positions are taken this many at a time, from several images if those are small.
_BLOCK = 256


def _tile(vectors: int, accumulates: bool) -> Any:
    """c[i, :] = sum over k < depth of a[rows[i] + columns[k]] * b[k, :], with rows of `vectors` in b and c."""

    @instruction(lambda *_: types.void)
    def tile(builder: Any, c: Any, a: Any, rows: Any, columns: Any, b: Any, depth: Any) -> None:
        def at(base: Any, index: Any) -> Any:
            return builder.gep(base, [I64(index) if isinstance(index, int) else index], inbounds=True)

        vector = simd.vector_at(c)
        starts = [at(a, builder.load(at(rows, row))) for row in range(_ROWS)]
        sums = [cgutils.alloca_once_value(builder, simd.filled(vector, 0.0)) for _ in range(_ROWS * vectors)]
        with cgutils.for_range(builder, depth) as loop:
            column = builder.load(at(columns, loop.index))
            b_row = at(b, builder.mul(loop.index, I64(vectors * vector.count)))
            factors = [simd.emit_load(builder, at(b_row, j * vector.count)) for j in range(vectors)]
            for row, start in enumerate(starts):
                number = simd.spread(builder, builder.load(at(start, column)), vector.count)
                for factor, total in zip(factors, sums[row * vectors :], strict=False):
                    builder.store(simd.emit_fma(builder, number, factor, builder.load(total)), total)
        for index, total in enumerate(sums):
            target, value = at(c, index * vector.count), builder.load(total)
            simd.emit_store(
                builder, target, builder.fadd(value, simd.emit_load(builder, target)) if accumulates else value
            )

    return tile


_set_narrow, _set_wide, _add_narrow, _add_wide = (_tile(n, adds) for adds in (False, True) for n in (1, 2))


class _Matrix(NamedTuple):
    """The im2col matrix of one group's channels in a few images. Both tables are padded to whole tiles."""

    images: int
    channels: int
    positions: Array  # by image, then position
    taps: Array  # by channel, then tap


@cached_if_small
def _matrix_of(sweep: Sweep, channels: int) -> _Matrix:
    def table(count: int, step: int, offsets: Array) -> Array:
        repeated = np.add.outer(np.arange(count) * step, offsets).ravel()
        return np.pad(repeated, (0, -len(repeated) % _ROWS))

    plane = plane_of(sweep)
    images = max(1, _BLOCK // len(plane.positions))
    return _Matrix(
        images, channels, table(images, channels * plane.size, plane.positions), table(channels, plane.size, plane.taps)
    )


def _panel_width(filters: int, dtype: DType) -> int:
    return min(padded(filters, dtype), 2 * padded(1, dtype))


def _run(xp: ArrayModule, function: Any, x: Array, panels: Any, y: Array, sweep: Sweep, shape: Ints) -> list[Array]:
    """One unit of work is a panel of filters on a few images. `panels()` gives a task its array of `shape`."""
    groups, count, _, width = shape
    plane, matrix = plane_of(sweep), _matrix_of(sweep, x.shape[1] // groups)
    room = _BLOCK * width + min(len(x), matrix.images) * matrix.channels * plane.size
    if len(x) < matrix.images:  # the last tile's spare rows read the images that follow
        room += min(_ROWS, matrix.images - len(x)) * matrix.channels * plane.size
    x, y = x.reshape(len(x), groups, -1), y.reshape(len(y), groups, y.shape[1] // groups, -1)

    def task(first: int, last: int) -> Any:
        w = panels()
        function(x, w, y, plane, matrix, scratch(xp, room, x.dtype), first, last)
        return w

    work = len(x) * len(plane.positions) * math.prod(shape) + 16 * (x.size + y.size)
    return share_out(task, -(-len(x) // matrix.images) * groups * count, work)


def _convolve(xp: ArrayModule, x: Array, w: Array, y: Array, sweep: Sweep) -> Array:
    """Fill `y`. `x` is dense, and `w` any view of [groups, a group's filters, its channels, *window]."""
    groups, filters, channels = w.shape[:3]
    if not (x.size and w.size):
        y.fill(0)
    elif filters == channels == 1:
        convolve_depthwise(xp, x, w.reshape(groups, -1), y, plane_of(sweep))
    else:
        width = _panel_width(filters, x.dtype)
        allocate = xp.zeros if filters % width else xp.empty
        panels = allocate((groups, -(-filters // width), *w.shape[2:], width), x.dtype)
        filters_last = w.transpose(0, *range(2, w.ndim), 1)
        for panel in range(panels.shape[1]):
            part = filters_last[..., panel * width : (panel + 1) * width]
            panels[:, panel, ..., : part.shape[-1]] = part
        panels = panels.reshape(*panels.shape[:2], -1, width)
        _run(xp, _forward, x, lambda: panels, y, sweep, panels.shape)
    return y


def convolve(
    xp: ArrayModule, x: Array, w: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    y = xp.empty(convolved_shape(x, w, size, groups), x.dtype)
    sweep = Sweep(x.shape[2:], w.shape[2:], size, strides, dilations, before)
    return _convolve(xp, xp.ascontiguousarray(x), w.reshape(groups, len(w) // groups, *w.shape[1:]), y, sweep)


def _phases(size: int, window: int, stride: int, dilation: int, before: int) -> Iterator[tuple[slice, slice, int, int]]:
    """Pixels a stride apart are reached by the same taps: to them the transpose is a plain convolution.

    For each such phase of an axis: its pixels, its taps in reverse, and that convolution's dilation and padding.
    """
    common = math.gcd(stride, dilation)
    for first in range(min(stride, size)):
        if taps := [tap for tap in range(window) if (first + before - tap * dilation) % stride == 0]:
            padding = (taps[-1] * dilation - first - before) // stride
            yield slice(first, None, stride), slice(taps[-1], None, -stride // common), dilation // common, padding


def convolve_transposed(
    xp: ArrayModule, y: Array, w: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    shape, ones = transposed_shape(y, w, size, groups), (1,) * len(size)
    y, exchanged = xp.ascontiguousarray(y), w.reshape(groups, len(w) // groups, *w.shape[1:]).swapaxes(1, 2)
    phases = list(itertools.product(*map(_phases, size, w.shape[2:], strides, dilations, before)))
    count = tuple(-(-n // stride) for n, stride in zip(size, strides, strict=True))
    # One result for each phase, and if some pixels are in none, one of zeros.
    parts = xp.empty((min(len(phases) + 1, math.prod(strides)), *shape[:2], *count), y.dtype)
    parts[len(phases) :] = 0
    for part, phase in zip(parts, phases, strict=False):
        _, taps, spacing, padding = zip(*phase, strict=True)
        filters = exchanged[(..., *taps)]
        _convolve(xp, y, filters, part, Sweep(y.shape[2:], filters.shape[3:], count, ones, spacing, padding))
    if strides == ones:
        return parts[0]
    sources, within = np.full(size, len(phases) * parts[0].size), np.arange(math.prod(count)).reshape(count)
    for index, phase in enumerate(phases):
        pixels = sources[tuple(axis[0] for axis in phase)]
        pixels[...] = index * parts[0].size + within[tuple(map(slice, pixels.shape))]
    x = xp.empty(shape, y.dtype)
    interleave = functools.partial(_interleave, x.ravel(), parts.ravel(), sources.ravel(), within.size)
    share_out(interleave, shape[0] * shape[1], 32 * x.size)
    return x


def convolve_filters(
    xp: ArrayModule, x: Array, y: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    shape = filters_shape(x, y, size, groups)
    if not (x.size and y.size):
        return xp.zeros(shape, x.dtype)
    x, y = xp.ascontiguousarray(x), xp.ascontiguousarray(y)
    sweep = Sweep(x.shape[2:], size, y.shape[2:], strides, dilations, before)
    if groups == x.shape[1] == y.shape[1]:
        return depthwise_filters(xp, x, y, plane_of(sweep)).reshape(shape)
    filters, depth = shape[0] // groups, math.prod(shape[1:])
    width = _panel_width(filters, x.dtype)
    panels = (groups, -(-filters // width), depth + -depth % _ROWS, width)
    total, *others = _run(xp, _filters, x, lambda: xp.zeros(panels, x.dtype), y, sweep, panels)
    for other in others:
        total += other
    w = xp.empty(shape, x.dtype)
    _unpack(w.reshape(groups, filters, depth), total)
    return w


@helper
def _pad_images(target: Pointer, x: Array, first: int, images: int, group: int, plane: Plane, channels: int) -> None:
    for image in range(images):
        source = pointer(x) + ((first + image) * x.shape[1] + group) * x.shape[2]
        for channel in range(channels):
            pad(target + (image * channels + channel) * plane.size, source + channel * plane.pixels, plane, 1)


@kernel
def _forward(x: Array, w: Array, y: Array, plane: Plane, matrix: _Matrix, memory: Array, first: int, last: int) -> None:
    (batch, groups, filters, count), (_, panels, depth, width) = y.shape, w.shape
    block = aligned(memory)
    padded_images, taps = block + _BLOCK * width, pointer(matrix.taps)
    for unit in range(first, last):
        panel, group, start = unit % panels, unit // panels % groups, unit // (panels * groups) * matrix.images
        images, live = min(matrix.images, batch - start), min(width, filters - panel * width)
        if panel == 0 or unit == first:
            _pad_images(padded_images, x, start, images, group, plane, matrix.channels)
        weights = pointer(w) + (group * panels + panel) * depth * width
        for p in range(0, count, _BLOCK):
            length = min(_BLOCK, count - p)
            for row in range(0, images * length, _ROWS):
                positions = pointer(matrix.positions) + p + row
                if width == lanes(block):
                    _set_narrow(block + row * width, padded_images, positions, taps, weights, depth)
                else:
                    _set_wide(block + row * width, padded_images, positions, taps, weights, depth)
            for image in range(images):
                target = pointer(y) + (((start + image) * groups + group) * filters + panel * width) * count + p
                transpose(target, count, block + image * length * width, width, length, live)


@kernel
def _filters(x: Array, w: Array, y: Array, plane: Plane, matrix: _Matrix, memory: Array, first: int, last: int) -> None:
    (batch, groups, filters, count), (_, panels, depth, width) = y.shape, w.shape
    block = aligned(memory)
    padded_images = block + _BLOCK * width
    for unit in range(first, last):
        panel, group, start = unit % panels, unit // panels % groups, unit // (panels * groups) * matrix.images
        images, live = min(matrix.images, batch - start), min(width, filters - panel * width)
        if panel == 0 or unit == first:
            _pad_images(padded_images, x, start, images, group, plane, matrix.channels)
        sums = pointer(w) + (group * panels + panel) * depth * width
        for p in range(0, count, _BLOCK):
            length, positions = min(_BLOCK, count - p), pointer(matrix.positions) + p
            for image in range(images):
                source = pointer(y) + (((start + image) * groups + group) * filters + panel * width) * count + p
                transpose(block + image * length * width, width, source, count, live, length)
            for row in range(0, depth, _ROWS):
                taps = pointer(matrix.taps) + row
                if width == lanes(block):
                    _add_narrow(sums + row * width, padded_images, taps, positions, block, images * length)
                else:
                    _add_wide(sums + row * width, padded_images, taps, positions, block, images * length)


@kernel
def _unpack(w: Array, panels: Array) -> None:
    (groups, filters, depth), (_, count, rows, width) = w.shape, panels.shape
    for unit in range(groups * count):
        first = unit % count * width
        target = pointer(w) + (unit // count * filters + first) * depth
        transpose(target, depth, pointer(panels) + unit * rows * width, width, depth, min(width, filters - first))


@kernel
def _interleave(x: Array, parts: Array, sources: Array, step: int, first: int, last: int) -> None:
    for channel in range(first, last):
        target, source = pointer(x) + channel * len(sources), pointer(parts) + channel * step
        for pixel in range(len(sources)):
            target[pixel] = source[sources[pixel]]
