"""Direct convolution: the matrix product of im2col, without ever building the matrix.

Its entry for a position and a tap is read from the padded image, at the sum of their two offsets. Vectors
run across a panel of filters, so no lane is lost to small maps, padding or strides. The gradient for the
filters is the same product with the two tables of offsets exchanged.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.convolution.windows import (
    Plane,
    cached_if_small,
    emit_clamp,
    offset,
    pad,
    plane_of,
    scratch,
)
from graphcore_ops.cpu.native import simd
from graphcore_ops.cpu.native.emitting import I64, for_range, unpack, variable
from graphcore_ops.cpu.native.jit import helper, instruction, kernel
from graphcore_ops.cpu.native.simd import Pointer, aligned, lanes, pointer, zero
from graphcore_ops.cpu.native.target import REGISTERS
from graphcore_ops.cpu.native.tiles import transpose
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.integers import smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.reduction import reduce_sum
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.convolve import Ints
from graphcore_ops.primitives.convolution.windows import Sweep

# A tile of sums, this many rows by one or two vectors, stays in registers.
ROWS = 8 if REGISTERS == 32 else 6
# Positions are taken this many at a time, from several images if those are small.
_BLOCK = 288


def _tile(vectors: int, accumulates: bool) -> Any:
    """c[i, :] = sum over k < depth of a[rows[i] + columns[k]] * b[k, :], with rows of `vectors` in b and c.

    Only `count` of the rows need exist. `end` is the epilogue's biases and bounds, or 0 for none.
    """

    @instruction("void")
    def tile(builder: Any, c: Any, a: Any, rows: Any, count: Any, columns: Any, b: Any, depth: Any, end: Any) -> None:
        at, vector = functools.partial(offset, builder), simd.vector_at(c)
        indices = [builder.select(builder.icmp_signed("<", I64(i), count), I64(i), I64(0)) for i in range(ROWS)]
        starts = [at(a, builder.load(at(rows, index))) for index in indices]
        sums = [variable(builder, simd.filled(vector, 0.0)) for _ in range(ROWS * vectors)]
        with for_range(builder, 0, depth) as loop:
            column = builder.load(at(columns, loop))
            b_row = at(b, builder.mul(loop, I64(vectors * vector.count)))
            factors = [simd.emit_load(builder, at(b_row, j * vector.count)) for j in range(vectors)]
            for row, start in enumerate(starts):
                number = simd.spread(builder, builder.load(at(start, column)), vector.count)
                for factor, total in zip(factors, sums[row * vectors :], strict=False):
                    builder.store(simd.emit_fma(builder, number, factor, builder.load(total)), total)
        for index, total in enumerate(sums):
            target, value = at(c, index * vector.count), builder.load(total)
            if accumulates:
                value = builder.fadd(value, simd.emit_load(builder, target))
            elif end.type != I64:
                biases, low, high = unpack(builder, end)
                value = builder.fadd(value, simd.emit_load(builder, at(biases, index % vectors * vector.count)))
                value = emit_clamp(builder, value, *[simd.spread(builder, x, vector.count) for x in (low, high)])
            simd.emit_store(builder, target, value)

    return tile


_set_narrow, set_wide, _add_narrow, add_wide = (_tile(n, adds) for adds in (False, True) for n in (1, 2))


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


def _shares(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, shape: Ints, parts: int) -> tuple[Any, ...]:
    """The number of tasks, and the arguments that both kernels take.

    One unit of work is a panel of filters on a few images, or on one of the `parts` of an image.
    """
    (groups, count, _, width), batch = shape, x.shape[0]
    plane, matrix = plane_of(sweep), _matrix_of(sweep, x.shape[1] // groups)
    room = (_BLOCK + 2) * width + smaller(batch, matrix.images) * matrix.channels * matrix.pitch
    x, y = x.reshape(batch, groups, -1), y.reshape(batch, groups, y.shape[1] // groups, -1)
    units = (batch + matrix.images - 1) // matrix.images * groups * parts * count
    tasks = task_count(batch * len(plane.positions) * math.prod(shape) + 16 * (x.size + y.size), units)
    return tasks, x, y, plane, matrix, scratch(xp, tasks, room, x.dtype, 0.0), Span(units)


def convolve_directly(xp: ArrayModule, x: Array, panels: Array, epilogue: Any, y: Array, sweep: Sweep) -> None:
    """`panels` is [groups, panels, channels * taps, width]."""
    tasks, *arguments = _shares(xp, x, y, sweep, panels.shape, -(-math.prod(sweep.positions) // _BLOCK))
    xp.launch(_forward, panels, *epilogue, *arguments, tasks=tasks)


def filters_directly(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, shape: Ints) -> Any:
    """The gradient for the filters, in panels of this shape."""
    tasks, *arguments = _shares(xp, x, y, sweep, shape, 1)
    xp.launch(_filters, Each(sums := xp.zeros((tasks, *shape), x.dtype)), *arguments, tasks=tasks)
    return reduce_sum(xp, sums, (0,))[0]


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
    floor, ceiling = w.dtype.type(low), w.dtype.type(high)
    for unit in range(first, last):
        panel, part, rest = unit % panels, unit // panels % parts, unit // (panels * parts)
        group, start = rest % groups, rest // groups * matrix.images
        images, live = min(matrix.images, batch - start), min(width, filters - panel * width)
        if panel == part == 0 or unit == first:
            _pad_images(padded_images, x, start, images, group, plane, matrix)
        for lane in range(live):
            biases[lane] = pointer(bias)[group * filters + panel * width + lane]
        weights, end = pointer(w) + (group * panels + panel) * depth * width, (biases, floor, ceiling)
        p = count * part // parts
        length = count * (part + 1) // parts - p
        for row in range(0, images * length, ROWS):
            sums, positions, left = block + row * width, pointer(matrix.positions) + p + row, images * length - row
            if width == lanes(block):
                _set_narrow(sums, padded_images, positions, left, taps, weights, depth, end)
            else:
                set_wide(sums, padded_images, positions, left, taps, weights, depth, end)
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
            for row in range(0, depth, ROWS):
                taps, left = pointer(matrix.taps) + row, len(matrix.taps) - row
                if width == lanes(block):
                    _add_narrow(sums + row * width, padded_images, taps, left, positions, block, images * length, 0)
                else:
                    add_wide(sums + row * width, padded_images, taps, left, positions, block, images * length, 0)
