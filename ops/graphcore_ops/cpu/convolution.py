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
from graphcore_ops.cpu.depthwise import depthwise_filters, slide
from graphcore_ops.cpu.jit import helper, kernel
from graphcore_ops.cpu.product import transpose
from graphcore_ops.cpu.simd import I64, Pointer, aligned, instruction, lanes, padded, pointer, zero
from graphcore_ops.cpu.windows import Plane, cached_if_small, emit_clamp, offset, pad, plane_of, scratch, share_out
from graphcore_ops.errors import OperandError
from graphcore_ops.graph import DType
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.windows import Sweep, require_positions

# A tile of sums, this many rows by one or two vectors, stays in registers.
_ROWS = 8 if simd.REGISTERS == 32 else 6
# Positions are taken this many at a time, from several images if those are small.
_BLOCK = 288


def _tile(vectors: int, accumulates: bool) -> Any:
    """c[i, :] = sum over k < depth of a[rows[i] + columns[k]] * b[k, :], with rows of `vectors` in b and c.

    Only `count` of the rows need exist. Unless it accumulates, `end` is the epilogue's biases and bounds.
    """

    @instruction(lambda *_: types.void)
    def tile(builder: Any, c: Any, a: Any, rows: Any, count: Any, columns: Any, b: Any, depth: Any, end: Any) -> None:
        at, vector = functools.partial(offset, builder), simd.vector_at(c)
        indices = [builder.select(builder.icmp_signed("<", I64(i), count), I64(i), I64(0)) for i in range(_ROWS)]
        starts = [at(a, builder.load(at(rows, index))) for index in indices]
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
            if accumulates:
                value = builder.fadd(value, simd.emit_load(builder, target))
            else:
                biases, low, high = cgutils.unpack_tuple(builder, end)
                value = builder.fadd(value, simd.emit_load(builder, at(biases, index % vectors * vector.count)))
                value = emit_clamp(builder, value, *[simd.spread(builder, x, vector.count) for x in (low, high)])
            simd.emit_store(builder, target, value)

    return tile


_set_narrow, _set_wide, _add_narrow, _add_wide = (_tile(n, adds) for adds in (False, True) for n in (1, 2))


class _Matrix(NamedTuple):
    """The im2col matrix of one group's channels in a few images."""

    images: int
    channels: int
    pitch: int  # from one padded channel to the next
    positions: Array  # by image, then position
    taps: Array  # by channel, then tap


@cached_if_small
def _matrix_of(sweep: Sweep, channels: int) -> _Matrix:
    def table(count: int, step: int, offsets: Array) -> Array:
        return np.add.outer(np.arange(count) * step, offsets).ravel()

    plane = plane_of(sweep)
    images = max(1, _BLOCK // len(plane.positions))
    pitch = plane.size + 16 * (plane.size % 64 == 0)  # or all channels would compete for a few cache sets
    return _Matrix(
        images, channels, pitch, table(images, channels * pitch, plane.positions), table(channels, pitch, plane.taps)
    )


def panel_width(filters: int, channels: int, dtype: DType) -> int:
    """For groups of so many filters and channels. Depthwise filters stay as they are."""
    return 1 if filters == channels == 1 else min(padded(filters, dtype), 2 * padded(1, dtype))


def _run(xp: ArrayModule, task: Any, x: Array, y: Array, sweep: Sweep, shape: Ints, parts: int) -> list[Array]:
    """One unit of work is a panel of filters on a few images, or on one of the `parts` of an image."""
    groups, count, _, width = shape
    plane, matrix = plane_of(sweep), _matrix_of(sweep, x.shape[1] // groups)
    room = (_BLOCK + 2) * width + min(len(x), matrix.images) * matrix.channels * matrix.pitch
    x, y = x.reshape(len(x), groups, -1), y.reshape(len(y), groups, y.shape[1] // groups, -1)
    return share_out(
        lambda *span: task(x, y, plane, matrix, scratch(xp, room, x.dtype), *span),
        -(-len(x) // matrix.images) * groups * parts * count,
        len(x) * len(plane.positions) * math.prod(shape) + 16 * (x.size + y.size),
    )


def _packed(xp: ArrayModule, w: Array, taps: Array, view: Array, width: int) -> Any:
    """Panels of a view of `w`, [groups, a group's filters, its channels, *window]. `taps` are offsets in `w`."""
    groups, filters, channels = view.shape[:3]
    panels = xp.empty((groups, -(-filters // width), channels, len(taps), width), w.dtype)
    steps = [stride // w.itemsize for stride in view.strides[:3]]
    pack = functools.partial(_pack, panels, w.reshape(-1), taps, filters, *steps)
    share_out(pack, math.prod(panels.shape[:2]), 24 * panels.size)
    return panels.reshape(*panels.shape[:3], *view.shape[3:], width)


def pack_filters(xp: ArrayModule, w: Array, *, groups: int, width: int) -> Any:
    w = xp.ascontiguousarray(w)
    return _packed(xp, w, np.arange(math.prod(w.shape[2:])), w.reshape(groups, len(w) // groups, *w.shape[1:]), width)


def _convolve(xp: ArrayModule, x: Array, panels: Array, y: Array, sweep: Sweep, *epilogue: Any) -> Array:
    """Fill `y`, from a dense `x`."""
    bias, low, high = epilogue or (np.zeros(y.shape[1], x.dtype), -math.inf, math.inf)
    if not (x.size and panels.size):
        y[...] = bias.clip(low, high).reshape(-1, *[1] * len(sweep.window))
    elif panels.shape[-1] == 1:
        slide(xp, x, panels.reshape(len(panels), -1), bias, low, high, y, sweep)
    else:
        panels = panels.reshape(*panels.shape[:2], -1, panels.shape[-1])
        bounds, parts = (x.dtype.type(low), x.dtype.type(high)), -(-math.prod(sweep.positions) // _BLOCK)
        _run(xp, functools.partial(_forward, panels, bias, *bounds), x, y, sweep, panels.shape, parts)
    return y


def convolve(
    xp: ArrayModule, x: Array, w: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    y = xp.empty(convolved_shape(x, w, size, groups), x.dtype)
    panels = pack_filters(xp, w, groups=groups, width=panel_width(len(w) // groups or 1, w.shape[1], w.dtype))
    sweep = Sweep(x.shape[2:], w.shape[2:], size, strides, dilations, before)
    return _convolve(xp, xp.ascontiguousarray(x), panels, y, sweep)


def convolve_packed(
    xp: ArrayModule,
    x: Array,
    panels: Array,
    bias: Array,
    size: Ints,
    *,
    strides: Ints,
    dilations: Ints,
    before: Ints,
    low: float,
    high: float,
) -> Any:
    groups, _, channels, *window, _ = panels.shape
    if x.shape[1] != groups * channels:
        shape = [len(bias), channels, *window]
        raise OperandError(f"filters {shape} in {groups} groups do not fit an input of {list(x.shape)}")
    require_positions(x.shape[2:], tuple(window), size)
    y, dense = xp.empty((len(x), len(bias), *size), x.dtype), xp.ascontiguousarray
    sweep = Sweep(x.shape[2:], tuple(window), size, strides, dilations, before)
    return _convolve(xp, dense(x), dense(panels), y, sweep, dense(bias), low, high)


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
    y, w = xp.ascontiguousarray(y), xp.ascontiguousarray(w)
    exchanged = w.reshape(groups, len(w) // groups, *w.shape[1:]).swapaxes(1, 2)
    numbers = np.arange(math.prod(w.shape[2:])).reshape(w.shape[2:])
    width = panel_width(w.shape[1] or 1, len(w) // groups, w.dtype)
    phases = list(itertools.product(*map(_phases, size, w.shape[2:], strides, dilations, before)))
    count = tuple(-(-n // stride) for n, stride in zip(size, strides, strict=True))
    # One result for each phase, and if some pixels are in none, one of zeros.
    parts = xp.empty((min(len(phases) + 1, math.prod(strides)), *shape[:2], *count), y.dtype)
    parts[len(phases) :] = 0
    for part, phase in zip(parts, phases, strict=False):
        _, taps, spacing, padding = zip(*phase, strict=True)
        panels = _packed(xp, w, numbers[taps].flatten(), exchanged[(..., *taps)], width)
        _convolve(xp, y, panels, part, Sweep(y.shape[2:], panels.shape[3:-1], count, ones, spacing, padding))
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
    width = panel_width(filters, shape[1], x.dtype)
    panels = (groups, -(-filters // width), depth + -depth % _ROWS, width)

    def task(*arguments: Any) -> Any:
        _filters(sums := xp.zeros(panels, x.dtype), *arguments)
        return sums

    total, *others = _run(xp, task, x, y, sweep, panels, 1)
    for other in others:
        total += other
    w = xp.empty(shape, x.dtype)
    _unpack(w.reshape(groups, filters, depth), total)
    return w


@kernel
def _pack(
    panels: Array,
    w: Array,
    taps: Array,
    filters: int,
    group_step: int,
    step: int,
    channel_step: int,
    first: int,
    last: int,
) -> None:
    _, count, channels, _, width = panels.shape
    for unit in range(first, last):
        target, start = pointer(panels) + unit * channels * len(taps) * width, unit % count * width
        source, live = pointer(w) + (unit // count * group_step + start * step), min(width, filters - start)
        for channel in range(channels):
            for k in range(len(taps)):
                tap = source + (channel * channel_step + pointer(taps)[k])
                for lane in range(live):
                    target[lane] = tap[lane * step]
                for lane in range(live, width):
                    target[lane] = 0
                target = target + width


@helper
def _pad_images(target: Pointer, x: Array, first: int, images: int, group: int, plane: Plane, matrix: _Matrix) -> None:
    for image in range(images):
        source = pointer(x) + ((first + image) * x.shape[1] + group) * x.shape[2]
        for channel in range(matrix.channels):
            here = target + (image * matrix.channels + channel) * matrix.pitch
            pad(here, source + channel * plane.pixels, plane, 1, zero(source))


@kernel
def _forward(
    w: Array,
    bias: Array,
    low: float,
    high: float,
    x: Array,
    y: Array,
    plane: Plane,
    matrix: _Matrix,
    memory: Array,
    first: int,
    last: int,
) -> None:
    (batch, groups, filters, count), (_, panels, depth, width) = y.shape, w.shape
    block, parts = aligned(memory), (count + _BLOCK - 1) // _BLOCK
    biases, padded_images, taps = block + _BLOCK * width, block + (_BLOCK + 1) * width, pointer(matrix.taps)
    for unit in range(first, last):
        panel, part, rest = unit % panels, unit // panels % parts, unit // (panels * parts)
        group, start = rest % groups, rest // groups * matrix.images
        images, live = min(matrix.images, batch - start), min(width, filters - panel * width)
        if panel == part == 0 or unit == first:
            _pad_images(padded_images, x, start, images, group, plane, matrix)
        for lane in range(live):
            biases[lane] = pointer(bias)[group * filters + panel * width + lane]
        weights, end = pointer(w) + (group * panels + panel) * depth * width, (biases, low, high)
        p = count * part // parts
        length = count * (part + 1) // parts - p
        for row in range(0, images * length, _ROWS):
            sums, positions, left = block + row * width, pointer(matrix.positions) + p + row, images * length - row
            if width == lanes(block):
                _set_narrow(sums, padded_images, positions, left, taps, weights, depth, end)
            else:
                _set_wide(sums, padded_images, positions, left, taps, weights, depth, end)
        for image in range(images):
            target = pointer(y) + (((start + image) * groups + group) * filters + panel * width) * count + p
            transpose(target, count, block + image * length * width, width, length, live)


@kernel
def _filters(w: Array, x: Array, y: Array, plane: Plane, matrix: _Matrix, memory: Array, first: int, last: int) -> None:
    (batch, groups, filters, count), (_, panels, depth, width) = y.shape, w.shape
    block = aligned(memory)
    padded_images = block + _BLOCK * width
    for unit in range(first, last):
        panel, group, start = unit % panels, unit // panels % groups, unit // (panels * groups) * matrix.images
        images, live = min(matrix.images, batch - start), min(width, filters - panel * width)
        if panel == 0 or unit == first:
            _pad_images(padded_images, x, start, images, group, plane, matrix)
        sums = pointer(w) + (group * panels + panel) * depth * width
        for p in range(0, count, _BLOCK):
            length, positions = min(_BLOCK, count - p), pointer(matrix.positions) + p
            for image in range(images):
                source = pointer(y) + (((start + image) * groups + group) * filters + panel * width) * count + p
                transpose(block + image * length * width, width, source, count, live, length)
            for row in range(0, depth, _ROWS):
                taps, left = pointer(matrix.taps) + row, len(matrix.taps) - row
                if width == lanes(block):
                    _add_narrow(sums + row * width, padded_images, taps, left, positions, block, images * length, 0)
                else:
                    _add_wide(sums + row * width, padded_images, taps, left, positions, block, images * length, 0)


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
