"""Packs filters into panels, and picks a convolution's kernel: direct, depthwise or Winograd's."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphcore_ops.cpu.convolution.depthwise import depthwise_filters, slide
from graphcore_ops.cpu.convolution.direct import ROWS, convolve_directly, filters_directly
from graphcore_ops.cpu.convolution.windows import cached_if_small, plane_of
from graphcore_ops.cpu.convolution.winograd import convolve_winograd, filters_winograd, suits_winograd
from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import padded, pointer
from graphcore_ops.cpu.native.tiles import transpose
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.arrays import dense_steps
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.convolve import Ints, convolved_shape, filters_shape, transposed_shape
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions


def panel_width(filters: int, channels: int, dtype: DType) -> int:
    """For groups of so many filters and channels. Depthwise filters stay as they are."""
    return 1 if filters == channels == 1 else min(padded(filters, dtype), 2 * padded(1, dtype))


def _packed(xp: ArrayModule, w: Array, taps: Array, view: Array, width: int, is_exchanged: bool = False) -> Any:
    """Panels of a view of `w`, [groups, a group's filters, its channels, *window]. `taps` are offsets in `w`."""
    if width == 1:
        return xp.copy(view)[..., None]
    groups, filters, channels = view.shape[:3]
    panels = xp.empty((groups, -(-filters // width), channels, len(taps), width), w.dtype)
    step, channel_step = dense_steps(w.shape)[:2][:: -1 if is_exchanged else 1]
    units, steps = math.prod(panels.shape[:2]), (w.size // groups, step, channel_step)
    xp.launch(
        _pack, panels, w.reshape(-1), taps, filters, *steps, Span(units), tasks=task_count(24 * panels.size, units)
    )
    return panels.reshape(*panels.shape[:3], *view.shape[3:], width)


def pack_filters(xp: ArrayModule, w: Array, *, groups: int, width: int) -> Any:
    w, taps = xp.ascontiguousarray(w), np.arange(math.prod(w.shape[2:]))
    return _packed(xp, w, taps, w.reshape(groups, len(w) // groups, *w.shape[1:]), width)


def _convolve(xp: ArrayModule, x: Array, panels: Array, y: Array, sweep: Sweep, *epilogue: Any) -> Array:
    """Fill `y`, from a dense `x`."""
    bias, low, high = epilogue or (np.zeros(int(y.shape[1]), x.dtype), -math.inf, math.inf)
    if not (x.size and panels.size):
        y[...] = bias.clip(low, high).reshape(-1, *[1] * len(sweep.window))
    elif panels.shape[-1] == 1:
        slide(xp, x, panels.reshape(len(panels), -1), bias, low, high, y, sweep)
    else:
        panels = panels.reshape(*panels.shape[:2], -1, panels.shape[-1])
        is_winograd = suits_winograd(sweep, len(panels), x.shape[1], panels.shape[-1], x.dtype)
        run = convolve_winograd if is_winograd else convolve_directly
        run(xp, x, panels, (bias, float(low), float(high)), y, sweep)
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
    y, dense = xp.empty((x.shape[0], len(bias), *size), x.dtype), xp.ascontiguousarray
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


@cached_if_small
def _phase_sweeps(sweep: Sweep) -> tuple[tuple[tuple[Any, Array, Sweep], ...], Array]:
    """Each phase's taps, their numbers and its sweep. Then, for each pixel, its phase and its place in that."""
    size, window, positions, strides, dilations, before = sweep
    count, ones = tuple(-(-n // stride) for n, stride in zip(size, strides, strict=True)), (1,) * len(size)
    numbers, within = np.arange(math.prod(window)).reshape(window), np.arange(math.prod(count)).reshape(count)
    phases = list(itertools.product(*map(_phases, size, window, strides, dilations, before)))
    found, sources = [], np.zeros((2, *size), np.int64)
    sources[0] = len(phases)
    for index, phase in enumerate(phases):
        pixels, taps, spacing, padding = zip(*phase, strict=True)
        found.append(
            (taps, numbers[taps].flatten(), Sweep(positions, numbers[taps].shape, count, ones, spacing, padding))
        )
        own = sources[(..., *pixels)]
        own[0], own[1] = index, within[tuple(map(slice, own.shape[1:]))]
    return tuple(found), sources.reshape(2, -1)


def convolve_transposed(
    xp: ArrayModule, y: Array, w: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    shape, y, w = transposed_shape(y, w, size, groups), xp.ascontiguousarray(y), xp.ascontiguousarray(w)
    exchanged = w.reshape(groups, len(w) // groups, *w.shape[1:]).swapaxes(1, 2)
    width = panel_width(w.shape[1] or 1, len(w) // groups, w.dtype)
    phases, sources = _phase_sweeps(Sweep(size, w.shape[2:], y.shape[2:], strides, dilations, before))
    count = tuple(-(-n // stride) for n, stride in zip(size, strides, strict=True))
    # One result for each phase, and if some pixels are in none, one of zeros.
    has_gaps = len(phases) < math.prod(strides)
    parts_shape = (len(phases) + has_gaps, *shape[:2], *count)
    parts = (xp.zeros if has_gaps else xp.empty)(parts_shape, y.dtype)
    for index, (taps, numbers, sweep) in enumerate(phases):
        _convolve(xp, y, _packed(xp, w, numbers, exchanged[(..., *taps)], width, True), parts[index], sweep)
    if max(strides) == 1:
        return parts[0]
    x, units = xp.empty(shape, y.dtype), shape[0] * shape[1]
    arrays = x.ravel(), parts.reshape(len(parts), units, math.prod(count)), sources
    xp.launch(_interleave, *arrays, Span(units), tasks=task_count(32 * x.size, units))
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
    panels = (groups, -(-filters // width), depth + -depth % ROWS, width)
    # Winograd's sums are larger, so there must be many positions to repay them.
    is_winograd = suits_winograd(sweep, groups, shape[1], width, x.dtype) and math.prod(y.shape[2:]) >= 32
    total = (filters_winograd if is_winograd else filters_directly)(xp, x, y, sweep, panels)
    w = xp.empty(shape, x.dtype)
    xp.launch(_unpack, w.reshape(groups, filters, depth), total)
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


@kernel
def _unpack(w: Array, panels: Array) -> None:
    (groups, filters, depth), (_, count, rows, width) = w.shape, panels.shape
    for unit in range(groups * count):
        first = unit % count * width
        target = pointer(w) + (unit // count * filters + first) * depth
        transpose(target, depth, pointer(panels) + unit * rows * width, width, depth, min(width, filters - first))


@kernel
def _interleave(x: Array, parts: Array, sources: Array, first: int, last: int) -> None:
    for channel in range(first, last):
        for pixel in range(sources.shape[1]):
            x[channel * sources.shape[1] + pixel] = parts[sources[0, pixel], channel, sources[1, pixel]]
