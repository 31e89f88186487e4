"""Reading images at computed positions: spatial transformers and deformable convolution."""

import itertools
from collections.abc import Sequence
from functools import reduce

from graphcore.optypes.convolution.patches import tap_pixels
from graphcore.optypes.elementwise.activations import rounded
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_shape
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import larger, require_dtype
from graphcore_ops.primitives.elementwise.basic import (
    absolute,
    cast,
    floor,
    fmod,
    keep,
    logical_and,
    maximum,
    minimum,
    multiply,
)
from graphcore_ops.primitives.tensor.creation import arange, full
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    split,
    swap_axes,
    transpose,
)


def _interpolated(images: Value, *positions: Value) -> Value:
    """[N, C, ...] images read linearly at [N, P, 1] positions on each axis, as [N, C, P]. All around are zeros."""
    count, channels, *size = images.shape
    pixels = flatten(transpose(images, (0, *range(2, images.ndim), 1)), images.ndim - 1)

    def neighbours(position: Value) -> list[tuple[Value, Value]]:
        below = floor(position)
        return [(below, 1 - (position - below)), (below + 1, position - below)]

    parts = []
    for corner in itertools.product(*map(neighbours, positions)):
        places, shares = zip(*corner, strict=True)
        inside = reduce(logical_and, [(place >= 0) & (place < n) for place, n in zip(places, size, strict=True)])
        ids = reshape(arange(count, INDEX), (count, 1, 1))
        for place, n in zip(places, size, strict=True):
            ids = ids * n + cast(keep(inside, place), INDEX)
        read = reshape(take_rows(pixels, flatten(ids)), (count, positions[0].shape[1], channels))
        parts.append(keep(inside, read) * reduce(multiply, shares))
    return swap_axes(sum(parts[1:], parts[0]))


@fluid_op("affine_grid", output="Output")
def _affine_grid(
    Theta: Value, OutputShape: Value | None = None, *, output_shape: Sequence[int] = (), align_corners: bool = True
) -> Value:
    def centres(n: Dim) -> Value:
        steps = arange(n, Theta.dtype) * 2
        return steps / larger(n - 1, 1) - 1 if align_corners else (steps + 1) / n - 1

    size = (read_shape(output_shape, OutputShape) if OutputShape is not None else tuple(output_shape))[2:]
    count, rank = Theta.shape[0], len(size)
    require(rank in (2, 3) and Theta.ndim == 3, "theta must be [N, 2, 3], and out_shape [N, C, H, W]")
    planes = [reshape(centres(n), (n, *[1] * k)) for k, n in enumerate(reversed(size), 1)] + [full((), 1, Theta.dtype)]
    points = flatten(concatenate(tuple(broadcast_to(plane, (*size, 1)) for plane in planes), rank), rank)
    return reshape(points @ swap_axes(expect_shape(Theta, (count, rank, rank + 1))), (count, *size, rank))


@fluid_op("grid_sampler", output="Output", lod="X")
def _grid_sampler(
    X: Value, Grid: Value, *, align_corners: bool = True, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Value:
    def position(share: Value, pixels: Dim) -> Value:
        """-1 and 1 are the centres of the end pixels, or else their outer edges."""
        if padding_mode == "reflection":
            share = 1 - absolute(fmod(absolute(share + 1), 4) - 2)
        place = (share + 1) * 0.5 * (pixels - 1) if align_corners else (share + 1) * 0.5 * pixels - 0.5
        place = place if padding_mode == "zeros" else minimum(maximum(place, 0), pixels - 1)
        return rounded(place) if mode == "nearest" else place

    require(mode in ("bilinear", "nearest"), f"there is no mode {mode!r}")
    require(padding_mode in ("zeros", "border", "reflection"), f"there is no padding_mode {padding_mode!r}")
    require(X.ndim == Grid.ndim and X.ndim in (4, 5), "x must be [N, C, H, W], and the grid [N, H, W, 2]")
    require_dtype("f", X, Grid)
    rank, size = X.ndim - 2, Grid.shape[1:-1]
    shares = split(flatten(expect_shape(Grid, (X.shape[0], *size, rank)), 1, rank + 1), 2, (1,) * rank)
    return reshape(_interpolated(X, *map(position, reversed(shares), X.shape[2:])), (*X.shape[:2], *size))


@fluid_op("deformable_conv_v1", output="Output", inert=["im2col_step"])
@fluid_op("deformable_conv", output="Output", inert=["im2col_step"])
def _deformable_conv(
    Input: Value,
    Offset: Value,
    Filter: Value,
    Mask: Value | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
) -> Value:
    require(Input.ndim == Filter.ndim == 4, "the input must be [N, C, H, W]")
    (count, channels, *image), (filters, _, *window) = Input.shape, Filter.shape
    require(min(groups, deformable_groups) > 0, "there must be at least one group")
    for total, parts in ((channels, deformable_groups), (filters, groups)):
        require(isinstance(total, int) and total % parts == 0, f"{total} channels do not make {parts} equal groups")
    axes = zip(image, window, strides, dilations, paddings, strict=True)
    rows, columns = (cast(tap_pixels(n + 2 * pad, k, s, d) - pad, Input.dtype) for n, k, s, d, pad in axes)
    size, taps, sets = (rows.shape[1], columns.shape[1]), window[0] * window[1], count * deformable_groups
    shifts = expect_shape(Offset, (count, deformable_groups * taps * 2, *size))
    down, across = split(reshape(shifts, (sets, *window, 2, *size)), 3, (1, 1))
    rows = down + reshape(rows, (window[0], 1, 1, size[0], 1))
    columns = across + reshape(columns, (window[1], 1, 1, size[1]))
    images = reshape(Input, (sets, channels // deformable_groups, *image))
    read = _interpolated(images, *[expand_dims(flatten(each, 1), 2) for each in (rows, columns)])
    if Mask is not None:
        read = read * reshape(expect_shape(Mask, (count, deformable_groups * taps, *size)), (sets, 1, read.shape[2]))
    patches = reshape(read, (count, groups, channels // groups * taps, size[0] * size[1]))
    return reshape(reshape(Filter, (groups, filters // groups, patches.shape[2])) @ patches, (count, filters, *size))
