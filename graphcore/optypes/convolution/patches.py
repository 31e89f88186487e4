"""Cutting images and videos up, and moving the pieces between axes."""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import product, static_size, to_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.convolution.windows import require_positions
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.creation import arange, constant, from_sizes
from graphcore_ops.primitives.tensor.random import Key, uniform
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import spread_slices
from graphcore_ops.primitives.tensor.runs import take_runs
from graphcore_ops.primitives.tensor.shaping import (
    WHOLE,
    concatenate,
    embed,
    expand_dims,
    flatten,
    narrow,
    reshape,
    split,
    transpose,
)


def tap_pixels(pixels: Dim, window: Dim, stride: int, dilation: int) -> Value:
    """On one padded axis, the pixel that each tap of a window reads at each position: [taps, positions]."""
    require(min(stride, dilation) > 0, "strides and dilations must be positive")
    positions = (pixels - (window - 1) * dilation - 1) // stride + 1
    require_positions((pixels,), (window,), [positions])
    taps = reshape(arange(window, INDEX) * dilation, (window, 1))
    if not isinstance(positions, int):
        taps = validated(taps, taps < pixels, problem="the window does not fit the image, at its pixel {}")
    return taps + arange(positions, INDEX) * stride


@fluid_op("unfold", output="Y")
def _unfold(
    X: Value, *, kernel_sizes: Sequence[int], strides: Sequence[int], paddings: Sequence[int], dilations: Sequence[int]
) -> Value:
    require(X.ndim == 4 and min(paddings) >= 0, "it needs [N, C, H, W] images, and no negative padding")
    sides = list(zip(X.shape[2:], paddings[:2], paddings[2:], strict=True))
    size = [n + before + after for n, before, after in sides]
    padded = embed(X, (WHOLE, WHOLE, *[(before, before + n, 1) for n, before, _ in sides]), (*X.shape[:2], *size))
    rows, columns = map(tap_pixels, size, kernel_sizes, strides, dilations)
    # Without a stride, what a tap reads along a row is one run.
    firsts, run = (narrow(columns, 1, 0, 1), columns.shape[1]) if strides[1] == 1 else (columns, 1)
    starts = reshape(rows * size[1], (rows.shape[0], 1, rows.shape[1], 1)) + expand_dims(firsts, 1)
    read = take_runs(flatten(padded, 1, 2), flatten(starts), run)
    return reshape(read, (X.shape[0], X.shape[1] * product(kernel_sizes), rows.shape[1] * columns.shape[1]))


@fluid_op("fold", output="Y")
def _fold(
    X: Value,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """Adds each patch of `unfold` back where it came from."""
    require(X.ndim == 3 and min(paddings) >= 0, "it needs [N, C * taps, patches], and no negative padding")
    height, width = map(sum, zip(output_sizes, paddings[:2], paddings[2:], strict=True))
    rows, columns = map(tap_pixels, (height, width), kernel_sizes, strides, dilations)
    pixels = flatten(reshape(rows * width, (rows.shape[0], 1, rows.shape[1], 1)) + expand_dims(columns, 1))
    planes = X.shape[0], X.shape[1] // product(kernel_sizes)
    sums = spread_slices(reshape(X, (*planes, *pixels.shape)), pixels, 2, height * width)
    sums = narrow(reshape(sums, (*planes, height, width)), 2, paddings[0], output_sizes[0])
    return narrow(sums, 3, paddings[1], output_sizes[1])


@fluid_op("space_to_depth", lod="X")
def _space_to_depth(X: Value, *, blocksize: int = 2) -> Value:
    require(X.ndim == 4 and blocksize > 1, "it needs [N, C, H, W] images, and a blocksize of 2 or more")
    (count, channels, height, width), area = X.shape, blocksize**2
    for size, unit in ((channels, area), (height, blocksize), (width, blocksize)):
        require(not isinstance(size, int) or size % unit == 0, f"the size {size} is not a multiple of {unit}")
    blocks = transpose(reshape(X, (count, blocksize, blocksize, channels // area, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(blocks, (count, channels * area, height // blocksize, width // blocksize))


@fluid_op("temporal_shift", lod="X")
def _temporal_shift(X: Value, *, seg_num: int, shift_ratio: float = 0.25) -> Value:
    require(X.ndim == 4 and isinstance(X.shape[1], int), "it needs [N * T, C, H, W] frames with a known C")
    require(seg_num > 0 and 0 < shift_ratio <= 0.5, "seg_num must be positive, and shift_ratio in (0, 0.5]")
    count, channels = X.shape[0] // seg_num, X.shape[1]
    assert isinstance(channels, int)
    first, second = (int(np.float32(channels * n) * np.float32(shift_ratio)) for n in (1, 2))
    clips = reshape(X, (count, seg_num, *X.shape[1:]))
    padded = embed(clips, (WHOLE, (1, seg_num + 1, 1)), (count, seg_num + 2, *X.shape[1:]))
    parts = zip(split(padded, 2, (first, second - first, channels - second)), (0, 2, 1), strict=True)
    return reshape(concatenate(tuple(narrow(part, 1, start, seg_num) for part, start in parts), 2), X.shape)


def _vector(sizes: Sequence[Dim]) -> Value:
    return from_sizes(tuple(sizes), INDEX)


@fluid_op("random_crop", inert=["startup_seed"])
def _random_crop(X: Value, Seed: Value | None = None, *, key: Key, shape: Sequence[int]) -> dict[str, Value]:
    require(0 < len(shape) <= X.ndim and min(shape) > 0, f"{list(shape)} is not the shape of a crop of {X}")
    batch, sizes = X.shape[: -len(shape)], X.shape[-len(shape) :]
    key = key if Seed is None else Key((to_size(abs(Seed), 0),))
    count = product(batch)
    room = tuple(size - kept + 1 for size, kept in zip(sizes, shape, strict=True))
    require(all(n > 0 for n in room if isinstance(n, int)), f"a crop of {list(shape)} does not fit {X}")
    choices, pitches = _vector(room), [product(sizes[axis + 1 :]) for axis in range(len(shape))]
    if static_size(room) is None:
        choices = validated(choices, choices > 0, problem="the crop does not fit, and would have {} positions")
    corners = cast(uniform(key, (count, len(shape)), DOUBLE) * cast(choices, DOUBLE), INDEX)
    rows = constant(0, INDEX)
    for kept, pitch in zip(shape[:-1], pitches, strict=False):
        rows = expand_dims(rows, -1) + arange(kept, INDEX) * pitch
    firsts = expand_dims(arange(count, INDEX), 1) * product(sizes) + reduce_sum(corners * _vector(pitches), (1,))
    starts = flatten(firsts + flatten(rows))
    crops = reshape(take_runs(flatten(X), starts, shape[-1]), (*batch, *shape))
    return {"Out": crops} if Seed is None else {"Out": crops, "SeedOut": Seed + 1}
