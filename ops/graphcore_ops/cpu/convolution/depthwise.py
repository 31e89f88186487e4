"""Windows that stay within one channel: depthwise convolution, and maxima.

Vectors run along the rows of a padded plane. They visit every column, and those that the stride skips are
dropped afterwards, which costs less than gathering each tap's pixels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.convolution.windows import (
    Plane,
    cached_if_small,
    emit_clamp,
    offset,
    pad,
    pad_in_lanes,
    plane_of,
    scratch,
)
from graphcore_ops.cpu.native import simd
from graphcore_ops.cpu.native.emitting import for_range, unpack, variable
from graphcore_ops.cpu.native.jit import instruction, kernel
from graphcore_ops.cpu.native.simd import aligned, copy_run, fma, lanes, load, padded, pointer, store, zero
from graphcore_ops.cpu.native.tiles import transpose
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.reduction import reduce_sum
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.windows import Sweep

# This many vectors of results are made together, so that no sum waits for its previous term.
_TILE = 8
# Small channels are padded this many pixels at a time. Reading them straight back would stall.
_CHUNK = 2048


class _Vectors(NamedTuple):
    """Where each vector of a channel's results starts, in the plane and before the stride is applied."""

    sources: Array
    targets: Array
    stride: int


@cached_if_small
def _vectors_of(sweep: Sweep, width: int) -> _Vectors:
    count, stride = sweep.positions[-1], sweep.strides[-1] if sweep.positions[-1] > 1 else 1
    rows, columns = plane_of(sweep).positions[::count], np.arange(0, (count - 1) * stride + 1, width)
    tables = [np.add.outer(starts, columns).ravel() for starts in (rows, np.arange(len(rows)) * count * stride)]
    sources, targets = (np.pad(table, (0, -len(table) % _TILE), "edge") for table in tables)
    return _Vectors(sources, targets, stride)


def _tile(takes_maxima: bool) -> Any:
    """A vector may spill over the end of its row. The next one overwrites that."""

    @instruction("void")
    def tile(builder: Any, y: Any, targets: Any, x: Any, sources: Any, taps: Any, w: Any, count: Any, end: Any) -> None:
        vector = simd.vector_at(x)
        starts = [offset(builder, x, builder.load(offset(builder, sources, i))) for i in range(_TILE)]
        cells = [variable(builder, simd.filled(vector, -math.inf if takes_maxima else 0.0)) for _ in starts]
        with for_range(builder, 0, count) as loop:
            tap = builder.load(offset(builder, taps, loop))
            if not takes_maxima:
                weight = simd.spread(builder, builder.load(offset(builder, w, loop)), vector.count)
            for start, cell in zip(starts, cells, strict=True):
                pixels, total = simd.emit_load(builder, offset(builder, start, tap)), builder.load(cell)
                if takes_maxima:
                    is_nan = builder.fcmp_unordered("uno", pixels, pixels)
                    builder.store(builder.select(is_nan, pixels, simd.emit_maximum(builder, pixels, total)), cell)
                else:
                    builder.store(simd.emit_fma(builder, pixels, weight, total), cell)
        bias, low, high = unpack(builder, end)
        for i, cell in enumerate(cells):
            total = builder.load(cell)
            result = total if takes_maxima else emit_clamp(builder, builder.fadd(total, bias), low, high)
            simd.emit_store(builder, offset(builder, y, builder.load(offset(builder, targets, i))), result)

    return tile


_sums, _maxima = _tile(False), _tile(True)


@instruction(lambda first, second: first)
def _even_lanes(builder: Any, first: Any, second: Any) -> Any:
    return simd.shuffle(builder, first, second, list(range(0, 2 * first.type.count, 2)))


def slide(xp: ArrayModule, x: Array, w: Array, bias: Array, low: float, high: float, y: Array, sweep: Sweep) -> None:
    """Fill `y`. `w` is [channels, taps], and `bias` has a number for each channel. Empty, they ask for maxima."""
    plane, width = plane_of(sweep), padded(1, x.dtype)
    vectors, chunk = _vectors_of(sweep, width), max(1, _CHUNK // plane.size)
    room = chunk * (plane.size + len(plane.positions) * vectors.stride) + 2 * width
    units = x.shape[0] * x.shape[1]
    x, y = x.reshape(units, plane.pixels), y.reshape(units, len(plane.positions))
    tasks = task_count(units * (8 * plane.size + len(vectors.sources) * width * (8 + 2 * len(plane.taps))), units)
    memory = scratch(xp, tasks, room, x.dtype, 0.0 if len(w) else -math.inf)
    xp.launch(_slide, x, w, bias, low, high, y, plane, vectors, chunk, memory, Span(units), tasks=tasks)


def depthwise_filters(xp: ArrayModule, x: Array, y: Array, plane: Plane) -> Any:
    """The gradient for the filters, [channels, taps]. Here a vector holds the same pixel of several channels."""
    width = padded(1, x.dtype)
    room = width * (plane.size + max(plane.pixels, len(plane.positions)))
    by_image = xp.empty((x.shape[0], len(plane.taps), padded(x.shape[1], x.dtype)), x.dtype)
    x, y = (array.reshape(*array.shape[:2], -1) for array in (x, y))
    units = x.shape[0] * -(-x.shape[1] // width)
    tasks = task_count(16 * x.size + y.size * (16 + 2 * len(plane.taps)), units)
    xp.launch(_filters, x, by_image, y, plane, scratch(xp, tasks, room, x.dtype, 0.0), Span(units), tasks=tasks)
    return xp.ascontiguousarray(reduce_sum(xp, by_image, (0,))[0, :, : x.shape[1]].T)


@kernel
def _slide(
    x: Array,
    w: Array,
    bias: Array,
    low: float,
    high: float,
    y: Array,
    plane: Plane,
    vectors: _Vectors,
    chunk: int,
    memory: Array,
    first: int,
    last: int,
) -> None:
    images, taps, count, stride = aligned(memory), pointer(plane.taps), y.shape[1], vectors.stride
    width, blank = lanes(images), zero(images)
    results, fill = images + (chunk * plane.size + width), blank if len(w) else blank - math.inf
    for start in range(first, last, chunk):
        channels = min(chunk, last - start)
        for i in range(channels):
            pad(images + i * plane.size, pointer(x) + (start + i) * plane.pixels, plane, 1, fill)
        for i in range(channels):
            channel, image, result = (start + i) % max(len(w), 1), images + i * plane.size, results + i * count * stride
            weights = pointer(w) + channel * len(plane.taps)
            end = (blank + pointer(bias)[channel] if len(w) else blank, blank + low, blank + high)
            for v in range(0, len(vectors.sources), _TILE):
                sources, targets = pointer(vectors.sources) + v, pointer(vectors.targets) + v
                if len(w):
                    _sums(result, targets, image, sources, taps, weights, len(plane.taps), end)
                else:
                    _maxima(result, targets, image, sources, taps, weights, len(plane.taps), end)
        target, total = pointer(y) + start * count, channels * count
        if stride == 1:
            copy_run(target, results, total)
        elif stride == 2 and total >= width:
            for j in range(0, total, width):
                at = min(j, total - width)
                store(target + at, _even_lanes(load(results + 2 * at), load(results + (2 * at + width))))
        else:
            for j in range(total):
                target[j] = results[j * stride]


@kernel
def _filters(x: Array, w: Array, y: Array, plane: Plane, memory: Array, first: int, last: int) -> None:
    image = aligned(memory)
    width, channels, count, taps = lanes(image), x.shape[1], len(plane.positions), len(plane.taps)
    spare, blocks, blank, tap = image + plane.size * width, w.shape[2] // width, zero(image), pointer(plane.taps)
    for unit in range(first, last):
        channel = unit % blocks * width
        index, live = unit // blocks * channels + channel, min(width, channels - channel)
        pad_in_lanes(image, spare, pointer(x) + index * plane.pixels, live, plane)
        transpose(spare, width, pointer(y) + index * count, count, live, count)
        sums = pointer(w) + unit // blocks * taps * w.shape[2] + channel
        for k in range(0, taps, 3):  # three sums at a time; the last tap stands in for those beyond it
            ks = (k, min(k + 1, taps - 1), min(k + 2, taps - 1))
            at = (image + tap[ks[0]] * width, image + tap[ks[1]] * width, image + tap[ks[2]] * width)
            a, b, c = blank, blank, blank
            for p in range(count):
                gradient, corner = load(spare + p * width), pointer(plane.positions)[p] * width
                a = fma(load(at[0] + corner), gradient, a)
                b = fma(load(at[1] + corner), gradient, b)
                c = fma(load(at[2] + corner), gradient, c)
            store(sums + ks[0] * w.shape[2], a)
            store(sums + ks[1] * w.shape[2], b)
            store(sums + ks[2] * w.shape[2], c)
