"""Convolution, pooling and the lambda layer's position term."""

import math
from typing import Any

from graphcore.formats.onnx.builder import Dim, Inexpressible, Shape, Tensor
from graphcore.formats.onnx.rules.sequences import Pair, owners_of, runs
from graphcore.formats.onnx.rules.tensors import pad
from graphcore.formats.onnx.translation import Translator, rule
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import Size
from graphcore_ops.ir.sizes import add_sizes, divide_sizes, subtract_sizes
from graphcore_ops.primitives.convolution.pooling import choice_type
from graphcore_ops.primitives.sequence.segments import GAP


def _are_fixed(*dims: Dim) -> bool:
    return not any(isinstance(dim, Tensor) for dim in dims)


def _peeled(size: Any, until: Any) -> tuple[Any, int]:
    """A Size without the numbers that were added to it, and their sum."""
    added = 0
    while size is not until and isinstance(size, Size) and size.node.primitive in (add_sizes, subtract_sizes):
        inner, number = size.node.args
        if not isinstance(number, int):
            break
        size, added = inner, added + (number if size.node.primitive is add_sizes else -number)
    return size, added


def _surplus(image: Any, positions: Any, stride: int) -> int | None:
    """The `c` for which `positions` is `(image + c) // stride + 1` on images of any size, if it was built so."""
    size, outer = _peeled(positions, image)
    if stride > 1:
        if not isinstance(size, Size) or size.node.primitive is not divide_sizes or size.node.args[1] != stride:
            return None
        size = size.node.args[0]
    size, inner = _peeled(size, image)
    return inner + (outer - 1) * stride if size is image else None


def _padded(
    g: Translator, x: Tensor, size: Shape, spans: Shape, strides: Shape, before: Shape, fill: float
) -> tuple[Tensor, list[Dim]]:
    """The image, and the `pads` that give windows of these spans `size` positions.

    That attribute is constant, and in pooling smaller than the window. Other padding is done beforehand.
    """
    after: list[Dim] = []
    for axis, (count, span, stride, first) in enumerate(zip(size, spans, strides, before, strict=True), 2):
        surplus = None
        if isinstance(count, Tensor) and isinstance(stride, int):
            surplus = _surplus(x.symbol.shape[axis], count.symbol, stride)
        last = ((count - 1) * stride - x.size(axis) if surplus is None else surplus) + span - first
        is_spare = surplus is None and isinstance(last, int) and isinstance(stride, int) and -stride < last < 0
        after.append(0 if is_spare else last)
    pads = [*before, *after]
    if _are_fixed(*pads, *spans) and all(0 <= each < span for each, span in zip(pads, [*spans] * 2, strict=True)):
        return x, pads
    return pad(g, x, x.ndim, 2, before, after, fill), [0] * len(pads)


def _spans(w: Tensor, strides: Shape, dilations: Shape, groups: Dim) -> list[Dim]:
    if not _are_fixed(groups, *strides, *dilations):
        raise Inexpressible("a convolution or average pooling over an unknown number of channels")
    return [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape[2:], dilations, strict=True)]


@rule
def convolve(
    g: Translator, x: Tensor, w: Tensor, size: Shape, *, strides: Shape, dilations: Shape, before: Shape, groups: Dim
) -> Tensor:
    x, pads = _padded(g, x, size, _spans(w, strides, dilations, groups), strides, before, 0)
    return g.Conv(x, w, strides=strides, dilations=dilations, pads=pads, group=groups)


@rule
def convolve_transposed(
    g: Translator, y: Tensor, w: Tensor, size: Shape, *, strides: Shape, dilations: Shape, before: Shape, groups: Dim
) -> Tensor:
    """All that the windows touch, cropped or padded to the size."""
    axes = zip(size, y.shape[2:], strides, _spans(w, strides, dilations, groups), before, strict=True)
    after = [wanted + first - ((count - 1) * stride + span) for wanted, count, stride, span, first in axes]
    whole = g.ConvTranspose(y, w, strides=strides, dilations=dilations, group=groups)
    return pad(g, whole, y.ndim, 2, [-first for first in before], after)


def _window_pixels(g: Translator, image: Shape, size: Shape, window: Shape, strides: Shape, before: Shape) -> Tensor:
    """[positions, taps]: the numbers of the pixels in each window, or -1 for padding."""
    rank, numbers, inside = len(image), g.tensor(0), g.constant(True)
    for axis, (length, count, taps, stride, first) in enumerate(zip(image, size, window, strides, before, strict=True)):
        pixels = (g.arange(count) * stride - first).unsqueeze(1) + g.arange(taps)
        pixels = pixels.unsqueeze(*[each for each in range(2 * rank) if each % rank != axis])
        numbers, inside = numbers * length + pixels, inside & (pixels >= 0) & (pixels < length)
    return g.Flatten(g.Where(inside, numbers, -1), axis=rank)


@rule
def max_pool(
    g: Translator, x: Tensor, size: Shape, *, window: Shape, strides: Shape, before: Shape, unused: tuple[int, ...]
) -> list[Tensor]:
    """MaxPool gives the maxima of constant windows. Other maxima, and the choice, come from each window's pixels."""
    pixels = _window_pixels(g, x.shape[2:], size, window, strides, before)
    flat = pad(g, x.reshape(*x.shape[:2], math.prod(x.shape[2:])), 3, 2, [0], [1], -math.inf)
    seen, shape = g.Gather(flat, pixels, axis=2), (*x.shape[:2], *size)
    firsts = g.arange(pixels.size()) * pixels.size(1)
    choice = pixels.reshape(-1)[firsts + g.ArgMax(seen, axis=3, keepdims=0)]
    if _are_fixed(*window, *strides):
        padded, pads = _padded(g, x, size, window, strides, before, -math.inf)
        y = g.MaxPool(padded, kernel_shape=window, strides=strides, pads=pads)
    else:
        y = g.ReduceMax(seen, [3]).reshape(*shape)
    return [y, choice.astype(choice_type(x.dtype)).reshape(*shape)]


@rule
def patch_rows(
    g: Translator, batch: Dim, image: Shape, sizes: Tensor | None, *, kernel: Shape, strides: Shape, padding: Shape
) -> list[Tensor]:
    extents = g.Expand(g.vector(image) if sizes is None else sizes.astype(INDEX), g.vector([batch, 2]))
    room = extents + g.vector(padding[:2]) + g.vector(padding[2:]) - g.vector(kernel)
    counts = g.unless(room < 0, "a window does not fit an image", room) / g.vector(strides) + 1
    down, across = g.Gather(counts, 0, axis=1), g.Gather(counts, 1, axis=1)
    positions, offsets = runs(g, down * 0, down * across)
    owners = owners_of(g, offsets)
    y = (positions / across[owners] * strides[0] - padding[0]).unsqueeze(1, 2) + g.arange(kernel[0]).unsqueeze(1)
    x = (positions % across[owners] * strides[1] - padding[1]).unsqueeze(1, 2) + g.arange(kernel[1])
    rows = (owners.unsqueeze(1, 2) * image[0] + y) * image[1] + x
    return [g.Flatten(g.Where((y >= 0) & (y < image[0]) & (x >= 0) & (x < image[1]), rows, GAP)), offsets]


@rule
def pool_taps(g: Translator, x: Tensor, offsets: Tensor, rows: Pair, columns: Pair) -> Tensor:
    """One round for each pair of taps, so that memory stays that of the result."""
    (batch, channels, pixels), across = x.shape, columns[0].size(3)
    table = g.Transpose(x, perm=(0, 2, 1)).reshape(batch * pixels, channels)
    offsets = g.unless(~g.Equal(offsets.size() - 1, batch), "the ROIs are for another number of images", offsets)
    starts = (owners_of(g, offsets) * pixels).unsqueeze(1, 2)

    def add_tap(index: Tensor, total: Tensor) -> list[Tensor]:
        row, row_weight = (g.Gather(each, index / across, axis=3) for each in rows)
        column, column_weight = (g.Gather(each, index % across, axis=3) for each in columns)
        read = table[starts + g.Clip((row + column).astype(INDEX), 0, pixels - 1)]
        weights = (row_weight * column_weight).unsqueeze(3)
        return [g.constant(True), total + g.Where(g.Equal(weights, 0), 0, read * weights)]

    grid = [g.Max(rows[0].size(axis), columns[0].size(axis)) for axis in (1, 2)]
    zeros = g.full([offsets[-1], *grid, channels], 0, x.dtype)
    return g.Transpose(g.loop(rows[0].size(3) * across, True, [zeros], add_tap)[0], perm=(0, 3, 1, 2))


@rule
def lambda_position(g: Translator, queries: Tensor, position: Tensor, values: Tensor, *, local: bool) -> Tensor:
    """Each pixel's lambda, [batch, v, k, pixels], applied to its queries."""
    (batch, heads, depth, height, width), (value_depth, intra) = queries.shape, values.shape[1:3]
    maps, pixels = batch * value_depth, height * width
    if local:
        if not isinstance(side := position.size(), int):
            raise Inexpressible("position weights of unknown size")
        filters = g.Transpose(position, perm=(2, 3, 0, 1))
        lambdas = g.Conv(values.reshape(maps, intra, height, width), filters, pads=[side // 2] * 4)
    else:
        weights = g.Flatten(g.Transpose(position, perm=(3, 1, 2, 0)), axis=2)
        lambdas = values.reshape(maps, intra * pixels) @ weights
    lambdas = g.Transpose(lambdas.reshape(batch, value_depth, depth, pixels), perm=(0, 3, 2, 1))
    y = g.Transpose(queries.reshape(batch, heads, depth, pixels), perm=(0, 3, 1, 2)) @ lambdas
    return g.Transpose(y, perm=(0, 2, 3, 1)).reshape(batch, heads, value_depth, height, width)
