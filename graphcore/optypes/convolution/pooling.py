"""Max and average pooling, over sliding windows, whole images, or a grid of a given size."""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.convolution.image_layout import (
    along,
    channels_first,
    in_format,
    padding_sides,
    take_along,
    widened,
)
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.indexing import within
from graphcore.optypes.tensor.runtime_integers import read_pieces
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, product, smaller
from graphcore_ops.primitives.convolution.convolve import convolve
from graphcore_ops.primitives.convolution.pooling import max_pool
from graphcore_ops.primitives.elementwise.basic import cast, floor_divide, fmod, keep, maximum, minimum, where
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, full
from graphcore_ops.primitives.tensor.reduction import reduce_max, reduce_mean, reduce_sum
from graphcore_ops.primitives.tensor.rows import spread_slices, take_rows
from graphcore_ops.primitives.tensor.searching import last_mentions
from graphcore_ops.primitives.tensor.shaping import expand_dims, expect_shape, flatten, reshape


def _window_sums(x: Value, size: Shape, window: Shape, strides: Shape, before: Shape) -> Value:
    channels, ones = x.shape[1], (1,) * len(size)
    filters = full((channels, 1, *window), 1, x.dtype)
    return convolve(x, filters, size, strides=strides, dilations=ones, before=before, groups=channels)


def _clipped_areas(x: Value, size: Shape, window: Shape, strides: Shape, before: Shape, exclusive: bool) -> Value:
    """Each window's area within the image, and unless `exclusive` its padding. Outside those, the sum is zero anyway.

    As in Paddle 2, the padding after an axis is taken to be like that before it.
    """
    areas = full((1,) * x.ndim, 1, x.dtype)
    for axis, (count, k, stride, padding) in enumerate(zip(size, window, strides, before, strict=True), 2):
        starts, margin = arange(count, INDEX) * stride - padding, 0 if exclusive else padding
        lengths = minimum(starts + k, x.shape[axis] + margin) - maximum(starts, 0 - margin)
        areas = areas * reshape(cast(lengths, x.dtype), (count, *[1] * (x.ndim - 1 - axis)))
    return areas


def _tile_maxima(x: Value, size: Shape, window: Shape) -> tuple[Value, ...]:
    """Max pooling with windows that lie side by side."""
    return max_pool(x, size, window=window, strides=window, before=(0,) * len(size))


def _cells(pixels: Dim, count: Dim) -> Value:
    """The pixels of adaptive pooling's cells on one axis: [count, longest].

    Cell i spans floor(i * pixels / count) to ceil((i + 1) * pixels / count). Short ones repeat their last.
    """
    scaled = expand_dims(arange(count, INDEX), 1) * pixels
    last = floor_divide(scaled + pixels - 1, count)
    wanted = floor_divide(scaled, count) + arange((pixels + (2 * count - 2)) // count, INDEX)
    return minimum(wanted, last)


def _tiles_evenly(x: Value, size: Shape) -> bool:
    pairs = zip(x.shape[2:], size, strict=True)
    return all(count == 1 or (isinstance(n, int) and isinstance(count, int) and n % count == 0) for n, count in pairs)


def _adaptive_average(x: Value, size: Shape) -> Value:
    if set(size) == {1}:
        return reduce_mean(x, tuple(range(2, x.ndim)))
    if _tiles_evenly(x, size):
        area = product(n // count for n, count in zip(x.shape[2:], size, strict=True))
        for axis, count in enumerate(size, 2):  # outer axes first, whose sums run along whole rows
            outer, inner = x.shape[:axis], x.shape[axis + 1 :]
            tiles = reshape(x, (*outer, count, x.shape[axis] // count, *inner))
            x = reshape(reduce_sum(tiles, (axis + 1,)), (*outer, count, *inner))
        return x / area
    for axis, count in enumerate(size, 2):
        # Each pixel is added to the last cell that has it. A cell may share one more with the next.
        pixels, edges = x.shape[axis], arange(count, INDEX) * x.shape[axis]
        owners = floor_divide(arange(pixels, INDEX) * count + (count - 1), pixels)
        first, last = floor_divide(edges, count), floor_divide(edges + (pixels - 1), count)
        is_shared = along(fmod(edges + pixels, count) > 0, axis, lasts := take_along(x, last, axis))
        sums = spread_slices(x, owners, axis, count) + keep(is_shared, lasts)
        x = sums / along(cast(last - first + 1, x.dtype), axis, sums)
    return x


def _adaptive_maximum(x: Value, size: Shape) -> tuple[Value, ...]:
    """The maxima, and their pixels' numbers."""
    if _tiles_evenly(x, size):
        return _tile_maxima(x, size, tuple(n // count for n, count in zip(x.shape[2:], size, strict=True)))
    numbers, window = reshape(arange(product(x.shape[2:]), INDEX), (1, 1, *x.shape[2:])), []
    for axis, count in enumerate(size, 2):
        pixels = _cells(x.shape[axis], count)
        x, numbers = (take_along(each, flatten(pixels), axis) for each in (x, numbers))
        window.append(pixels.shape[1])
    y, choice = _tile_maxima(x, size, tuple(window))
    return y, reshape(take_rows(flatten(numbers), flatten(choice)), y.shape)


def _window_count(room: Dim, stride: int) -> Dim:
    """`room` is how far the window can slide. Fluid rounds towards zero, so it may overhang by less than a stride."""
    return (room if stride == 1 else larger(room, smaller(room + (stride - 1), 0))) // stride + 1


def _define(rank: int) -> None:
    def pool(
        X: Value,
        KsizeTensors: Sequence[Value] = (),
        *,
        ksize: Sequence[int] = (),
        pooling_type: str = "max",
        strides: Sequence[int] = (1,) * rank,
        paddings: Sequence[int] = (0,) * rank,
        padding_algorithm: str = "EXPLICIT",
        global_pooling: bool = False,
        adaptive: bool = False,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
        divisor_ends_with_padding: bool = False,
    ) -> dict[str, Value]:
        require(pooling_type in ("max", "avg"), f"the pooling type must be 'max' or 'avg', not {pooling_type!r}")
        x = widened(channels_first(X, data_format, rank))
        window = (1,) * rank if global_pooling else read_pieces(ksize, KsizeTensors)
        positive = all(k > 0 if isinstance(k, int) else adaptive for k in window)
        require(len(window) == rank and positive, f"the pool size {list(window)} must be positive, one an axis")
        if global_pooling or adaptive:
            y, *choice = _adaptive_maximum(x, window) if pooling_type == "max" else [_adaptive_average(x, window)]
        else:
            before, after = padding_sides(paddings, padding_algorithm, x.shape[2:], window, strides)
            axes = zip(x.shape[2:], window, strides, before, after, strict=True)
            size = tuple(_window_count(n + (b + a - k + (s - 1) * ceil_mode), s) for n, k, s, b, a in axes)
            sweep = (size, window, tuple(strides), before)
            overhangs = ceil_mode or any(side != 0 for side in before + after)
            if pooling_type == "avg":
                area = product(map(smaller, window, x.shape[2:]) if exclusive or divisor_ends_with_padding else window)
                count: Value | Dim = area
                if overhangs and divisor_ends_with_padding:
                    count = _clipped_areas(x, *sweep, exclusive)
                elif overhangs and exclusive:
                    count = maximum(_clipped_areas(x, *sweep, exclusive), 1)
                y, choice = _window_sums(x, *sweep) / count, []
            else:
                y, *choice = max_pool(x, size, window=window, strides=tuple(strides), before=before)
                if ceil_mode or max(paddings) >= min(ksize):  # a window may hold nothing but padding
                    y = where(choice[0] < 0, float(np.finfo(X.dtype if X.dtype.itemsize < 4 else "f4").min), y)
        mask = {"Mask": cast(choice[0], INT32)} if choice else {}
        return {"Out": in_format(cast(y, X.dtype), data_format), **mask}

    for op_type in (f"pool{rank}d", f"max_pool{rank}d_with_index"):
        fluid_op(op_type, lod="X")(pool)


_define(2)
_define(3)


@fluid_op("unpool", inert=["ksize", "strides", "paddings", "unpooling_type"])
def _unpool(
    X: Value,
    Indices: Value,
    OutputSizeTensors: Sequence[Value] = (),
    *,
    output_size: Sequence[int] = (),
    data_format: str = "NCHW",
) -> Value:
    """Each pixel goes back to where max pooling found it, among zeros."""
    size = read_pieces(output_size, OutputSizeTensors)
    require(
        X.ndim == 4 and len(size) == 2 and data_format == "NCHW", "it needs [N, C, H, W] images, and their new size"
    )
    planes, area = product(X.shape[:2]), product(size)
    pixels = within(flatten(expect_shape(Indices, X.shape), 2), area, "index {} is outside the image")
    places = flatten(pixels + expand_dims(arange(planes, INDEX) * area, 1))
    return reshape(copy_rows(flatten(X), last_mentions(places, planes * area)), (*X.shape[:2], *size))


@fluid_op("maxout")
def _maxout(X: Value, *, groups: int, axis: int = 1) -> Value:
    require(X.ndim == 4 and axis in (1, 3), "the input must have 4 axes, with the channels on axis 1 or last")
    outer, channels, inner = X.shape[:axis], X.shape[axis], X.shape[axis + 1 :]
    divides = groups > 0 and not (isinstance(channels, int) and channels % groups)
    require(divides, f"{channels} channels do not divide by {groups}")
    runs = reshape(X, (*outer, channels // groups, groups, *inner))
    return reshape(reduce_max(runs, (axis + 1,)), (*outer, channels // groups, *inner))
