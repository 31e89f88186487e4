"""Max pooling. A vector holds the same pixel of several channels, so comparisons need no branches."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.convolution.depthwise import slide
from graphcore_ops.cpu.convolution.windows import Plane, cached_if_small, pad_in_lanes, plane_of, scratch
from graphcore_ops.cpu.native.jit import instruction, kernel
from graphcore_ops.cpu.native.simd import aligned, lanes, load, padded, pointer, store, zero
from graphcore_ops.cpu.native.tiles import transpose
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution import pooling
from graphcore_ops.primitives.convolution.pooling import Ints, choice_type
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions

_WORK_PER_ELEMENT = 24


@instruction(lambda challenger, *_: challenger, vectors=True)
def _if_beats(builder: Any, challenger: Any, best: Any, then: Any, otherwise: Any) -> Any:
    wins = builder.or_(
        builder.fcmp_ordered(">", challenger, best), builder.fcmp_unordered("uno", challenger, challenger)
    )
    return builder.select(wins, then, otherwise)


@cached_if_small
def _pixel_numbers(sweep: Sweep, dtype: DType) -> tuple[Array, Array]:
    """The number of each pixel of the padded plane, and of each window's first pixel on the image.

    They are integers seen as `dtype`. The kernel only moves them, so their bits come through unchanged.
    """
    plane = plane_of(sweep)
    numbers, steps = np.full(plane.size, -1, choice_type(dtype)), np.arange(plane.run)
    numbers[np.add.outer(plane.targets, steps)] = np.add.outer(plane.sources, steps)
    _, firsts = pooling.max_pool.function(
        np,
        np.zeros((1, 1, *sweep.image), dtype),
        sweep.positions,
        window=sweep.window,
        strides=sweep.strides,
        before=sweep.before,
    )
    return numbers.view(dtype), firsts.ravel().view(dtype)


def max_pool(
    xp: ArrayModule, x: Array, size: Ints, *, window: Ints, strides: Ints, before: Ints, unused: Ints = ()
) -> Any:
    require_positions(x.shape[2:], window, size)
    sweep = Sweep(x.shape[2:], window, size, strides, (1,) * len(size), before)
    if 1 in unused and x.size:
        y, nothing = xp.empty((*x.shape[:2], *size), x.dtype), np.empty((0, 0), x.dtype)
        slide(xp, xp.ascontiguousarray(x), nothing, nothing.ravel(), -math.inf, math.inf, y, sweep)
        return y, None
    plane, numbers, width = plane_of(sweep), _pixel_numbers(sweep, x.dtype), padded(1, x.dtype)
    channels, count = x.shape[0] * x.shape[1], len(plane.positions)
    y, choice = xp.empty((channels, count), x.dtype), xp.empty((channels, count), choice_type(x.dtype))
    images = xp.ascontiguousarray(x).reshape(channels, plane.pixels)
    room = width * (plane.size + max(plane.pixels, 2 * count))
    units = (channels + width - 1) // width
    tasks = task_count(_WORK_PER_ELEMENT * x.size + 4 * y.size * len(plane.taps), units)
    memory = scratch(xp, tasks, room, x.dtype, -math.inf)
    xp.launch(_pool, images, y, choice.view(x.dtype), plane, *numbers, memory, Span(units), tasks=tasks)
    return y.reshape(*x.shape[:2], *size), choice.reshape(*x.shape[:2], *size)


def spread_chosen(xp: ArrayModule, y: Array, choice: Array, size: Ints) -> Any:
    require(y.shape == choice.shape, f"a gradient of shape {list(y.shape)} does not fit {list(choice.shape)}")
    x, channels = xp.empty((*y.shape[:2], *size), y.dtype), y.shape[0] * y.shape[1]
    arrays = [xp.ascontiguousarray(each).reshape(channels, math.prod(each.shape[2:])) for each in (x, y, choice)]
    xp.launch(_spread, *arrays, Span(channels), tasks=task_count(_WORK_PER_ELEMENT * x.size, channels))
    return x


@kernel
def _pool(
    x: Array, y: Array, choice: Array, plane: Plane, numbers: Array, firsts: Array, memory: Array, first: int, last: int
) -> None:
    image = aligned(memory)
    width, count = lanes(image), len(plane.positions)
    maxima, choices = image + plane.size * width, image + (plane.size + count) * width
    lowest = zero(image) - math.inf
    for channel in range(first * width, last * width, width):
        live = min(width, len(x) - channel)
        pad_in_lanes(image, maxima, pointer(x) + channel * plane.pixels, live, plane)
        for p in range(count):
            best, chosen = lowest, _if_beats(lowest, lowest, lowest, firsts[p])
            for k in range(len(plane.taps)):
                at = plane.positions[p] + plane.taps[k]
                pixel = load(image + at * width)
                chosen = _if_beats(pixel, best, pointer(numbers)[at], chosen)
                best = _if_beats(pixel, best, pixel, best)
            store(maxima + p * width, best)
            store(choices + p * width, chosen)
        transpose(pointer(y) + channel * count, count, maxima, width, count, live)
        transpose(pointer(choice) + channel * count, count, choices, width, count, live)


@kernel
def _spread(x: Array, y: Array, choice: Array, first: int, last: int) -> None:
    pixels, count = x.shape[1], y.shape[1]
    for channel in range(first, last):
        image, values, chosen = (
            pointer(x) + channel * pixels,
            pointer(y) + channel * count,
            pointer(choice) + channel * count,
        )
        for pixel in range(pixels):
            image[pixel] = 0
        for p in range(count):
            if 0 <= chosen[p] < pixels:
                image[chosen[p]] += values[p]
