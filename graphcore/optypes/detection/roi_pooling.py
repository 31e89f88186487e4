"""Pooling regions of interest (ROIs). Each op works out which rows and columns a bin reads, one axis at a time.

Whatever belongs to one axis is [ROIs, bins down or 1, bins across or 1, taps or 1].
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphcore.optypes.elementwise.activations import rounded
from graphcore.optypes.registry import fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_equal, require_dtype, to_size
from graphcore_ops.primitives.detection.roi_pooling import bin_argmax, pool_taps
from graphcore_ops.primitives.elementwise.basic import cast, ceil, floor, keep, maximum, minimum, square, where
from graphcore_ops.primitives.elementwise.special import clamp
from graphcore_ops.primitives.sequence.offsets import as_offsets
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.reduction import reduce_max, reduce_sum
from graphcore_ops.primitives.tensor.rows import take_slices
from graphcore_ops.primitives.tensor.scan import running_sum
from graphcore_ops.primitives.tensor.shaping import (
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    narrow,
    reshape,
    split,
    stop_gradient,
)
from graphcore_runtime.computation import LoDValue

Taps = tuple[Value, Value]


class _Axis(NamedTuple):
    start: Value
    end: Value
    bins: int
    # Each bin's number along the axis.
    number: Value
    pixels: Dim


def roi_offsets(x: Value, rois: LoDValue, width: int = 4, given: Value | None = None) -> Value:
    """Check images and ROIs, and return the offsets of each image's ROIs: those `given`, or else their LoD's."""
    require(x.ndim == 4, f"the input must be [N, C, H, W], not {x}")
    require(rois.value.ndim == 2 and may_equal(rois.value.shape[1], width), f"rois must be [R, {width}]")
    require_dtype("f", x, rois.value)
    return offsets(rois) if given is None else as_offsets(flatten(given), rois.value.shape[0])


def _axes(x: Value, corners: Value, grid: tuple[int, int]) -> tuple[_Axis, _Axis]:
    require(min(grid) > 0, f"the pooled height and width must be positive, not {list(grid)}")
    count = corners.shape[0]
    left, top, right, bottom = split(reshape(expect_shape(corners, (count, 4)), (count, 1, 1, 4)), 3, (1,) * 4)
    down, across = (constant(np.arange(bins), x.dtype) for bins in grid)
    return (
        _Axis(top, bottom, grid[0], reshape(down, (1, grid[0], 1, 1)), x.shape[2]),
        _Axis(left, right, grid[1], reshape(across, (1, 1, grid[1], 1)), x.shape[3]),
    )


def _within(position: Value, limit: Dim) -> Value:
    """Held in [0, limit], and 0 for a NaN, so that it is safe as an index."""
    return keep(position >= 0, minimum(position, limit))


def _most(counts: Value) -> Dim:
    """The largest of some whole numbers, and at least 1."""
    with_one = concatenate((flatten(counts), full((1,), 1, counts.dtype)), 0)
    return to_size(cast(reduce_max(with_one, (0,)), INDEX), 0)


def bilinear_taps(positions: Value, shares: Value, pixels: Dim) -> Taps:
    """The two pixels around each position. A position beyond the edge reads the edge."""
    held, shape = expand_dims(_within(positions, pixels - 1), 4), (*positions.shape[:3], 2 * positions.shape[3])
    side, below = constant([0, 1], held.dtype), floor(held)
    weights = (1 - side + (2 * side - 1) * (held - below)) * expand_dims(shares, 4)
    return reshape(cast(minimum(below + side, pixels - 1), INDEX), shape), reshape(weights, shape)


def pool_bins(x: Value, starts: Value, rows: Taps, columns: Taps) -> Value:
    return pool_taps(flatten(x, 1, 2), starts, (rows[0] * x.shape[3], rows[1]), columns)


def _pool_groups(
    x: Value, starts: Value, rows: Taps, columns: Taps, groups: Sequence[int], grid: Sequence[int]
) -> Value:
    """Position-sensitive pooling: each output channel has a grid of input channels, and a bin reads its own."""
    (count, channels, height, width), size = x.shape, groups[0] * groups[1]
    down, across = (np.arange(bins) * parts // bins for bins, parts in zip(grid, groups, strict=True))
    # The channels of a grid lie one below another, as one tall image.
    tall = reshape(x, (count, channels // size, size * height, width))
    rows = rows[0] + constant(down[:, None, None] * groups[1], INDEX) * height, rows[1]
    columns = columns[0] + constant(across[:, None], INDEX) * (height * width), columns[1]
    return pool_bins(tall, starts, rows, columns)


@fluid_op("roi_pool")
def _roi_pool(
    X: Value,
    ROIs: LoDValue,
    RoisLod: Value | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    def bounds(axis: _Axis) -> Value:
        step = maximum(axis.end - axis.start + 1, 1) / axis.bins
        edges = concatenate((floor(axis.number * step), ceil((axis.number + 1) * step)), 3) + axis.start
        return flatten(cast(_within(edges, axis.pixels), INDEX), 1, 3)

    starts = roi_offsets(X, ROIs, given=RoisLod)
    axes = _axes(X, rounded(ROIs.value * spatial_scale), (pooled_height, pooled_width))
    return copy_rows(flatten(X), bin_argmax(X, starts, *map(bounds, axes)))


@fluid_op("roi_align")
def _roi_align(
    X: Value,
    ROIs: LoDValue,
    RoisLod: Value | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    def taps(axis: _Axis) -> Taps:
        step = (axis.end - axis.start if aligned else maximum(axis.end - axis.start, 1)) / axis.bins
        origin = axis.start - 0.5 * aligned + axis.number * step
        if sampling_ratio > 0:
            positions = origin + constant(np.arange(sampling_ratio) + 0.5, X.dtype) * step / sampling_ratio
            counted, share = positions >= -1, constant(1 / sampling_ratio, X.dtype)
        else:
            # Samples are about a pixel apart. However large a bin is, only those near the image are made.
            count = ceil(step)
            skipped = maximum(floor((-2 - origin) * count / step), 0)
            sample = skipped + arange(_most(_within(count, 2 * axis.pixels + 8)), X.dtype)
            positions = origin + (sample + 0.5) * step / count
            counted, share = (positions >= -1) & (sample < count), 1 / count
        shares = keep(counted & (positions <= axis.pixels), share)
        return bilinear_taps(positions, shares, axis.pixels)

    starts = roi_offsets(X, ROIs, given=RoisLod)
    axes = _axes(X, stop_gradient(ROIs.value) * spatial_scale, (pooled_height, pooled_width))
    return pool_bins(X, starts, *map(taps, axes))


def _covered(low: Value, high: Value, pixels: Dim) -> tuple[Value, Value]:
    """The pixels from `low` on, as many as the longest span has, and which of them are in the image below `high`."""
    low, high = _within(low, pixels), _within(high, pixels)
    positions = low + arange(_most(high - low), low.dtype)
    return positions, positions < high


def _pixel_corners(rois: Value, scale: float) -> Value:
    """The outer edges of the ROIs' corner pixels."""
    return (rounded(stop_gradient(rois)) + constant([0, 0, 1, 1], rois.dtype)) * scale


@fluid_op("psroi_pool")
def _psroi_pool(
    X: Value,
    ROIs: LoDValue,
    *,
    output_channels: int,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Value:
    def taps(axis: _Axis) -> Taps:
        step = maximum(axis.end - axis.start, 0.1) / axis.bins
        low = _within(floor(axis.number * step + axis.start), axis.pixels)
        high = _within(ceil((axis.number + 1) * step + axis.start), axis.pixels)
        positions, inside = _covered(low, high, axis.pixels)
        return cast(keep(inside, positions), INDEX), keep(inside, 1 / (high - low))

    starts, grid = roi_offsets(X, ROIs), (pooled_height, pooled_width)
    rows, columns = map(taps, _axes(X, _pixel_corners(ROIs.value, spatial_scale), grid))
    needed = output_channels * pooled_height * pooled_width
    require(may_equal(X.shape[1], needed), f"the input needs {needed} channels, one for each output channel and bin")
    return _pool_groups(expect_shape(X, (X.shape[0], needed, *X.shape[2:])), starts, rows, columns, grid, grid)


@fluid_op("prroi_pool")
def _prroi_pool(
    X: Value,
    ROIs: LoDValue,
    BatchRoINums: Value | None = None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Value:
    def area_before(distance: Value) -> Value:
        """Interpolation spreads a pixel as a triangle. This is its area up to `distance` from the peak, less a half."""
        distance = clamp(distance, -1, 1)
        return distance + where(distance < 0, square(distance), -square(distance)) / 2

    def taps(axis: _Axis) -> Taps:
        step = maximum(axis.end - axis.start, 0) / axis.bins
        low = axis.start + axis.number * step
        positions, inside = _covered(floor(low), ceil(low + step) + 1, axis.pixels)
        inside = inside & (step > 0)
        weights = (area_before(low + step - positions) - area_before(low - positions)) / where(step > 0, step, 1)
        return cast(keep(inside, positions), INDEX), keep(inside, weights)

    given = None
    if BatchRoINums is not None:
        given = concatenate((full((1,), 0, BatchRoINums.dtype), running_sum(flatten(BatchRoINums), 0)), 0)
    starts = roi_offsets(X, ROIs, given=given)
    return pool_bins(X, starts, *map(taps, _axes(X, ROIs.value * spatial_scale, (pooled_height, pooled_width))))


@fluid_op("deformable_psroi_pooling", output="Output")
def _deformable_psroi_pooling(
    Input: Value,
    ROIs: LoDValue,
    Trans: Value,
    *,
    output_dim: int,
    part_size: Sequence[int],
    no_trans: bool = False,
    spatial_scale: float = 1.0,
    group_size: Sequence[int] = (1, 1),
    pooled_height: int = 1,
    pooled_width: int = 1,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
) -> Value:
    def taps(axis: _Axis, shift: Value | None) -> Taps:
        length = maximum(axis.end - axis.start, 0.1)
        origin = axis.number * (length / axis.bins) + axis.start
        origin = origin if shift is None else origin + shift * trans_std * length
        positions = origin + arange(sample_per_part, Input.dtype) * (length / axis.bins / sample_per_part)
        counted = cast((positions >= -0.5) & (positions + 0.5 <= axis.pixels), Input.dtype)
        return bilinear_taps(positions, counted / maximum(reduce_sum(counted, (3,)), 1), axis.pixels)

    starts, grid, count = roi_offsets(Input, ROIs), (pooled_height, pooled_width), ROIs.value.shape[0]
    require(len(group_size) == len(part_size) == 2, "group_size and part_size must each be a height and a width")
    require(min(*group_size, *part_size, sample_per_part, output_dim) > 0, "the sizes and counts must be positive")
    needed, channels = output_dim * group_size[0] * group_size[1], Input.shape[1]
    require(isinstance(channels, int) and channels >= needed, f"the input needs {needed} channels, not {channels}")
    down, across = _axes(Input, _pixel_corners(ROIs.value, spatial_scale) - 0.5, grid)
    shifts: Sequence[Value | None] = (None, None)
    if not no_trans:
        require(Trans.ndim == 4, f"trans must be [R, 2 * classes, part height, part width], not {Trans}")
        pairs = Trans.shape[1] // 2 if isinstance(Trans.shape[1], int) else 1
        require(pairs and output_dim % pairs == 0, f"{output_dim} channels do not make {pairs} equal classes")
        moves = expect_shape(Trans, (count, 2 * pairs, *part_size))
        for axis, bins, parts in zip((2, 3), grid, part_size, strict=True):
            if parts != bins:
                part = np.arange(bins, dtype=np.float32) / np.float32(bins) * np.float32(parts)
                moves = take_slices(moves, constant(part, INDEX), axis)
        shifts = [reshape(each, (count, *grid, 1)) for each in split(moves, 1, (1,) * 2 * pairs)]
    size = needed // (len(shifts) // 2)
    classes = [
        _pool_groups(narrow(Input, 1, k * size, size), starts, taps(down, y), taps(across, x), group_size, grid)
        for k, (x, y) in enumerate(zip(shifts[::2], shifts[1::2], strict=True))
    ]
    return concatenate(tuple(classes), 1)
