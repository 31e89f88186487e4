"""Moves a lambda layer's values between planes, [v, u, height, width], and pixels, [height, width, u, v].

In the second order, a row of a tile's context is contiguous.
"""

from typing import Any

from graphcore_ops.cpu.native.jit import helper, kernel
from graphcore_ops.cpu.native.simd import Pointer, lanes, pointer, store, zero
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

_WORK_PER_ELEMENT = 32


@helper
def clear(target: Pointer, count: int) -> None:
    """Zero a run that is padded to whole vectors."""
    for j in range(0, count, lanes(target)):
        store(target + j, zero(target))


def channels_last(xp: ArrayModule, values: Array) -> Any:
    batch, v, u, height, width = values.shape
    result = xp.empty((batch, height, width, u, v), values.dtype)
    xp.launch(_to_pixels, values, result, Span(batch), tasks=task_count(_WORK_PER_ELEMENT * values.size, batch))
    return result


@kernel
def _to_pixels(planes: Array, pixels: Array, first: int, last: int) -> None:
    _, v, u, height, width = planes.shape
    n = height * width
    for image in range(first, last):
        for depth in range(u):
            plane, pixel = pointer(planes) + (image * v * u + depth) * n, pointer(pixels) + (image * n * u + depth) * v
            transpose(pixel, u * v, plane, u * n, v, n)


def sum_of_bands(xp: ArrayModule, bands: Array, bounds: Array, shape: tuple[Any, ...]) -> Any:
    """As planes. `bands[i]` has each image's rows of pixels from `bounds[i, 0]` up to `bounds[i, 1]`."""
    planes, batch = xp.empty(shape, bands.dtype), shape[0]
    tasks = task_count(_WORK_PER_ELEMENT * bands.size, batch)
    total = Each(xp.empty((tasks, shape[3] * bands.shape[3]), bands.dtype))
    xp.launch(_sum_to_planes, bands, bounds, planes, total, Span(batch), tasks=tasks)
    return planes


@kernel
def _sum_to_planes(bands: Array, bounds: Array, planes: Array, scratch: Array, first: int, last: int) -> None:
    (_, v, u, height, width), (count, batch, rows, length), total = planes.shape, bands.shape, pointer(scratch)
    n = height * width
    for image in range(first, last):
        for j in range(len(scratch)):
            total[j] = 0
        for band in range(count):
            target, source = total + bounds[band, 0] * length, pointer(bands) + (band * batch + image) * rows * length
            for j in range((bounds[band, 1] - bounds[band, 0]) * length):
                target[j] += source[j]
        for depth in range(u):
            transpose(pointer(planes) + (image * v * u + depth) * n, u * n, total + depth * v, u * v, n, v)
