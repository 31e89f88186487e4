"""Pooling regions of interest. A vector holds the same pixel of several channels, which share taps and bounds.

The unit of work is one image's block of that many channels. It is transposed once, for all the image's ROIs.
"""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import Kernel, inline, instruction, kernel
from graphcore_ops.cpu.native.simd import Pointer, aligned, fma, lanes, load, padded, pointer, store, zero
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.detection import roi_pooling
from graphcore_ops.primitives.detection.roi_pooling import Taps
from graphcore_ops.primitives.sequence.segments import GAP

# Transposing one element, or applying one tap to it, takes about as long as this many multiply-adds.
_WORK_PER_ELEMENT = 8


def _by_blocks(xp: ArrayModule, run: Kernel, x: Array, y: Array, offsets: Array, taps: int, *operands: Any) -> None:
    roi_pooling.require_each_image(x, offsets)
    x, y, offsets, *arrays = map(xp.ascontiguousarray, (x, y, offsets, *operands))
    width = padded(1, x.dtype)
    room = width * (math.prod(x.shape[2:]) + math.prod(y.shape[2:]))
    units = len(x) * -(-x.shape[1] // width)
    tasks = task_count(_WORK_PER_ELEMENT * (x.size + y.size * taps), units)
    xp.launch(run, x, y, offsets, *arrays, Each(xp.zeros((tasks, room + width), x.dtype)), Span(units), tasks=tasks)


def pool_taps(xp: ArrayModule, x: Array, offsets: Array, rows: Taps, columns: Taps) -> Any:
    count, *grid = (b if a == 1 else a for a, b in zip(rows[0].shape[:3], columns[0].shape[:3], strict=True))
    y = xp.empty((count, x.shape[1], *grid), x.dtype)
    _by_blocks(xp, _pool, x, y, offsets, rows[0].shape[3] * columns[0].shape[3], *rows, *columns)
    return y


def spread_taps(xp: ArrayModule, y: Array, offsets: Array, rows: Taps, columns: Taps, pixels: int) -> Any:
    x = xp.empty((len(offsets) - 1, y.shape[1], pixels), y.dtype)
    _by_blocks(xp, _spread, x, y, offsets, rows[0].shape[3] * columns[0].shape[3], *rows, *columns)
    return x


def bin_argmax(xp: ArrayModule, x: Array, offsets: Array, rows: Array, columns: Array) -> Any:
    if x.shape[2] * x.shape[3] > 2**24:  # the kernel counts pixels in floats
        return roi_pooling.bin_argmax.function(xp, x, offsets, rows, columns)
    winners = xp.empty((len(rows), x.shape[1], rows.shape[1], columns.shape[1]), INDEX)
    _by_blocks(xp, _argmax, x, winners, offsets, 8, rows, columns)
    return winners


@instruction(lambda challenger, *_: challenger, vectors=True)
def _if_beats(builder: Any, challenger: Any, best: Any, then: Any, otherwise: Any) -> Any:
    is_nan = builder.fcmp_unordered("uno", challenger, challenger)
    return builder.select(builder.or_(builder.fcmp_ordered(">", challenger, best), is_nan), then, otherwise)


@inline
def _block(x: Array, unit: int, width: int) -> tuple[int, int, int]:
    """The image of a unit of work, its first channel, and how many channels it has."""
    blocks = (x.shape[1] + width - 1) // width
    channel = unit % blocks * width
    return unit // blocks, channel, min(width, x.shape[1] - channel)


@inline
def _taps_of(ids: Array, weights: Array, roi: int, down: int, across: int) -> tuple[Pointer, Pointer]:
    _, height, width, taps = ids.shape
    start = ((roi * height + min(down, height - 1)) * width + min(across, width - 1)) * taps
    return pointer(ids) + start, pointer(weights) + start


@inline
def _at(image: Pointer, pixel: int, pixels: int) -> Pointer:
    """Within the image, even for an id that was cast from a NaN."""
    return image + np.int64(min(np.uint64(pixel), np.uint64(pixels - 1))) * lanes(image)


@kernel
def _pool(
    x: Array, y: Array, offsets: Array, rows: Array, row_weights: Array, columns: Array, column_weights: Array,
    memory: Array, first: int, last: int,
) -> None:  # fmt: skip
    image, (_, channels, pixels), bins = aligned(memory), x.shape, y.shape[2] * y.shape[3]
    width = lanes(image)
    sums = image + pixels * width
    for unit in range(first, last):
        n, channel, live = _block(x, unit, width)
        if offsets[n] < offsets[n + 1]:
            transpose(image, width, pointer(x) + (n * channels + channel) * pixels, pixels, live, pixels)
        for roi in range(offsets[n], offsets[n + 1]):
            for down in range(y.shape[2]):
                for across in range(y.shape[3]):
                    row, row_weight = _taps_of(rows, row_weights, roi, down, across)
                    column, column_weight = _taps_of(columns, column_weights, roi, down, across)
                    total = zero(image)
                    for i in range(rows.shape[3]):
                        if row_weight[i] != 0:
                            line = zero(image)
                            for j in range(columns.shape[3]):
                                if column_weight[j] != 0:
                                    line = fma(load(_at(image, row[i] + column[j], pixels)), column_weight[j], line)
                            total = fma(line, row_weight[i], total)
                    store(sums + (down * y.shape[3] + across) * width, total)
            transpose(pointer(y) + (roi * channels + channel) * bins, bins, sums, width, bins, live)


@kernel
def _spread(
    x: Array, y: Array, offsets: Array, rows: Array, row_weights: Array, columns: Array, column_weights: Array,
    memory: Array, first: int, last: int,
) -> None:  # fmt: skip
    image, (_, channels, pixels), bins = aligned(memory), x.shape, y.shape[2] * y.shape[3]
    width = lanes(image)
    slopes = image + pixels * width
    for unit in range(first, last):
        n, channel, live = _block(x, unit, width)
        for pixel in range(pixels):
            store(image + pixel * width, zero(image))
        for roi in range(offsets[n], offsets[n + 1]):
            transpose(slopes, width, pointer(y) + (roi * channels + channel) * bins, bins, live, bins)
            for down in range(y.shape[2]):
                for across in range(y.shape[3]):
                    row, row_weight = _taps_of(rows, row_weights, roi, down, across)
                    column, column_weight = _taps_of(columns, column_weights, roi, down, across)
                    for i in range(rows.shape[3]):
                        if row_weight[i] != 0:
                            line = load(slopes + (down * y.shape[3] + across) * width) * row_weight[i]
                            for j in range(columns.shape[3]):
                                if column_weight[j] != 0:
                                    at = _at(image, row[i] + column[j], pixels)
                                    store(at, fma(line, column_weight[j], load(at)))
        transpose(pointer(x) + (n * channels + channel) * pixels, pixels, image, width, pixels, live)


@kernel
def _argmax(
    x: Array, winners: Array, offsets: Array, rows: Array, columns: Array, memory: Array, first: int, last: int
) -> None:
    image, channels, pixels, side = aligned(memory), x.shape[1], x.shape[2] * x.shape[3], x.shape[3]
    width, bins = lanes(image), rows.shape[1] * columns.shape[1]
    choices = image + pixels * width
    for unit in range(first, last):
        n, channel, live = _block(x, unit, width)
        if offsets[n] < offsets[n + 1]:
            transpose(image, width, pointer(x) + (n * channels + channel) * pixels, pixels, live, pixels)
        for roi in range(offsets[n], offsets[n + 1]):
            for down in range(rows.shape[1]):
                top, bottom = rows[roi, down, 0], rows[roi, down, 1]
                for across in range(columns.shape[1]):
                    left, right = columns[roi, across, 0], columns[roi, across, 1]
                    best = zero(image) - math.inf
                    choice = zero(image) + (top * side + left if top < bottom and left < right else GAP)
                    for row in range(top, bottom):
                        number = zero(image) + (row * side + left)
                        for pixel in range(row * side + left, row * side + right):
                            challenger = load(image + pixel * width)
                            choice = _if_beats(challenger, best, number, choice)
                            best = _if_beats(challenger, best, challenger, best)
                            number += 1
                    store(choices + (down * columns.shape[1] + across) * width, choice)
            for lane in range(live):
                target = pointer(winners) + (roi * channels + channel + lane) * bins
                plane = (n * channels + channel + lane) * pixels
                for place in range(bins):
                    chosen = np.int64(choices[place * width + lane])
                    target[place] = GAP if chosen == GAP else plane + chosen
