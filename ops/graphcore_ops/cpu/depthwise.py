"""Convolution with one filter for each channel. A vector holds the same pixel of several channels."""

from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.product import transpose
from graphcore_ops.cpu.simd import aligned, fma, lanes, load, padded, pointer, store, zero
from graphcore_ops.cpu.windows import Plane, pad_in_lanes, scratch, share_out
from graphcore_ops.primitive import Array, ArrayModule


def _run(xp: ArrayModule, function: Any, x: Array, w: Array, y: Array, plane: Plane) -> None:
    """One unit of work is a vector's worth of one image's channels."""
    width = padded(1, x.dtype)
    count = width * (plane.size + max(plane.pixels, len(plane.positions)))
    x, y = (array.reshape(*array.shape[:2], -1) for array in (x, y))
    share_out(
        lambda *span: function(x, w, y, plane, scratch(xp, count, x.dtype), *span),
        len(x) * -(-x.shape[1] // width),
        16 * x.size + y.size * (16 + 2 * len(plane.taps)),
    )


def convolve_depthwise(xp: ArrayModule, x: Array, w: Array, y: Array, plane: Plane) -> None:
    """Fill `y`. `w` is [channels, taps]."""
    by_tap = xp.zeros((w.shape[1], padded(len(w), w.dtype)), w.dtype)
    by_tap[:, : len(w)] = w.T
    _run(xp, _forward, x, by_tap, y, plane)


def depthwise_filters(xp: ArrayModule, x: Array, y: Array, plane: Plane) -> Any:
    """The gradient for the filters, [channels, taps]."""
    by_image = xp.zeros((len(x), len(plane.taps), padded(x.shape[1], x.dtype)), x.dtype)
    _run(xp, _filters, x, by_image, y, plane)
    return np.ascontiguousarray(by_image[..., : x.shape[1]].sum(0).T)


@kernel
def _forward(x: Array, w: Array, y: Array, plane: Plane, memory: Array, first: int, last: int) -> None:
    image = aligned(memory)
    width, channels, count = lanes(image), x.shape[1], len(plane.positions)
    spare, blocks = image + plane.size * width, w.shape[1] // width
    for unit in range(first, last):
        channel = unit % blocks * width
        index, live = unit // blocks * channels + channel, min(width, channels - channel)
        pad_in_lanes(image, spare, pointer(x) + index * plane.pixels, live, plane)
        for k in range(len(plane.taps)):
            weight, tap = load(pointer(w) + k * w.shape[1] + channel), image + plane.taps[k] * width
            for p in range(count):
                total = load(spare + p * width) if k else zero(image)
                store(spare + p * width, fma(load(tap + plane.positions[p] * width), weight, total))
        transpose(pointer(y) + index * count, count, spare, width, count, live)


@kernel
def _filters(x: Array, w: Array, y: Array, plane: Plane, memory: Array, first: int, last: int) -> None:
    image = aligned(memory)
    width, channels, count = lanes(image), x.shape[1], len(plane.positions)
    spare, blocks = image + plane.size * width, w.shape[2] // width
    for unit in range(first, last):
        channel = unit % blocks * width
        index, live = unit // blocks * channels + channel, min(width, channels - channel)
        pad_in_lanes(image, spare, pointer(x) + index * plane.pixels, live, plane)
        transpose(spare, width, pointer(y) + index * count, count, live, count)
        sums = pointer(w) + unit // blocks * len(plane.taps) * w.shape[2] + channel
        for p in range(count):
            gradient, corner = load(spare + p * width), image + plane.positions[p] * width
            for k in range(len(plane.taps)):
                total = sums + k * w.shape[2]
                store(total, fma(load(corner + plane.taps[k] * width), gradient, load(total)))
