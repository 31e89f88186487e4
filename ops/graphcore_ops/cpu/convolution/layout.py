"""Moving images about: from one layout to the other, and into padding. Tables of offsets then find their windows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, unravel
from graphcore_ops.cpu.tables.arrays import dense_steps
from graphcore_ops.cpu.tables.copying import copy_into
from graphcore_ops.cpu.tables.integers import Integer, expect_equal, is_known, key_of, larger
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import rotation
from graphcore_ops.primitives.convolution.windows import Sweep

_WORK_PER_ELEMENT, _WORK_PER_OFFSET = 8, 128


def rotate_axes(xp: ArrayModule, x: Array, cut: int) -> Any:
    view = x.transpose(rotation(x.ndim, cut))
    if not x.size:
        return xp.copy(view)
    copy_into(xp, y := xp.empty(view.shape, x.dtype), view)
    return y


def grid_offsets(xp: ArrayModule, start: Integer, counts: Sequence[Integer], steps: Sequence[Integer]) -> Any:
    """`start + steps @ index`, for each index in row-major order."""
    table = xp.empty((math.prod(counts),), INDEX)
    rows = math.prod(counts[:-1])
    xp.launch(
        _count(), table, start, tuple(counts), tuple(steps), tasks=task_count(_WORK_PER_OFFSET * table.size, rows)
    )
    return table


@generated
def _count(code: Code, table: Pointer, start: Int, counts: Any, steps: Any) -> None:
    for row in code.loop(*code.share(math.prod(counts[:-1]))):
        first = sum((index * step for index, step in zip(unravel(row, counts[1:-1]), steps, strict=False)), start)
        for index in code.loop(0, counts[-1]):
            table[row * counts[-1] + index] = first + index * steps[-1]


class Windows(NamedTuple):
    """Channel c of tap k at position p is at `positions[p] + taps[k] + c * channel_step` in `pixels`."""

    pixels: Any
    positions: Any  # of all the images
    taps: Any
    channel_step: Any


def _padding(sweep: Sweep) -> tuple[list[Integer], list[Integer]]:
    """The pixels that must be added before and after each axis."""
    leads, trails = [], []
    for image, window, positions, stride, dilation, before in zip(*sweep, strict=True):
        trail = larger(0, (positions - 1) * stride + (window - 1) * dilation + 1 - before - image)
        if window == 1 and key_of(before) == 0 and not is_known(trail):  # hardly ever padded
            expect_equal(trail, 0)
            trail = 0
        leads.append(larger(0, before))
        trails.append(trail)
    return leads, trails


def windows_of(xp: ArrayModule, x: Array, sweep: Sweep, channels: int) -> Windows:
    """`taps` runs through so many channels for each tap. An `x` that is stored channels first is read as it is."""
    (leads, trails), planes = _padding(sweep), x.transpose(rotation(x.ndim, x.ndim - 1))
    is_planar = planes.flags.c_contiguous and not x.flags.c_contiguous
    x, depth = (planes, 1) if is_planar else (xp.ascontiguousarray(x), x.shape[-1])
    extents = [lead + n + trail for lead, n, trail in zip(leads, sweep.image, trails, strict=True)]
    images = x.shape[0], x.shape[1] if is_planar else 1
    if any(key_of(side) != 0 for side in leads + trails):
        target = xp.empty((*images, *extents[:-1], extents[-1] * depth), x.dtype)
        source = x.reshape(*images, *sweep.image[:-1], sweep.image[-1] * depth)
        tasks = task_count(_WORK_PER_ELEMENT * target.size, target.size)
        xp.launch(_pad(), target, source, (*leads[:-1], leads[-1] * depth), tasks=tasks)
        pixels = target
    else:
        pixels = x
    image_step, *steps, _ = dense_steps((1, *extents, depth))
    image_step, channel_step = (image_step * x.shape[1], image_step) if is_planar else (image_step, 1)
    start = sum((lead - before) * step for lead, before, step in zip(leads, sweep.before, steps, strict=True))
    strides, dilations = (
        [a * b for a, b in zip(each, steps, strict=True)] for each in (sweep.strides, sweep.dilations)
    )
    positions = grid_offsets(xp, start, (x.shape[0], *sweep.positions), (image_step, *strides))
    taps = grid_offsets(xp, 0, (*sweep.window, channels), (*dilations, channel_step))
    return Windows(pixels.ravel(), positions, taps, channel_step)


def fold(xp: ArrayModule, patches: Array, sweep: Sweep, channels: int) -> Any:
    """Images whose pixels are the sums of their entries in `patches`: [images, *positions, taps * channels]."""
    batch, (leads, trails) = patches.shape[0], _padding(sweep)
    windows = windows_of(xp, xp.zeros((batch, *sweep.image, channels), patches.dtype), sweep, channels)
    xp.launch(_fold(), windows, patches.ravel(), batch, tasks=task_count(4 * _WORK_PER_ELEMENT * patches.size, batch))
    axes = list(zip(leads, sweep.image, trails, strict=True))
    images = windows.pixels.reshape(batch, *map(sum, axes), channels)
    return xp.ascontiguousarray(images[(slice(None), *[slice(lead, lead + n) for lead, n, _ in axes])])


@generated
def _fold(code: Code, x: Windows, patches: Pointer, batch: Int) -> None:
    count, depth, (first, last) = x.positions.shape[0] // batch, x.taps.shape[0], code.share(batch)
    for p in code.loop(first * count, last * count):
        corner, patch = x.pixels + x.positions[p], patches + p * depth
        for k in code.loop(0, depth):
            (at := corner + x.taps[k]).store(at.load(1) + (patch + k).load(1))


@generated
def _pad(code: Code, y: Pointer, x: Pointer, leads: Any) -> None:
    """Both are [images, planes, *rows, numbers]. A task gets the same rows of each plane, which it will also read."""
    (images, planes, *outer, width), inner = y.shape, x.shape[2:]
    for unit in code.loop(*code.share(math.prod(outer, start=images))):
        image, *indices = unravel(unit, outer)
        for plane in code.loop(image * planes, (image + 1) * planes):
            own, row, length = plane, plane, inner[-1]
            for index, lead, count, extent in zip(indices, leads, inner, outer, strict=False):
                own, row = own * extent + index, row * count + index - lead
                length = code.choose((index - lead).is_index_of(count), length, 0)
            code.clear(line := y + own * width, leads[-1])
            code.clear(line + (leads[-1] + length), width - leads[-1] - length)
            code.copy(line + leads[-1], x + row * inner[-1], length)
