"""Pooling each region of interest (ROI) of an image into a grid of bins.

Images are [N, C, pixels], and `offsets` say which ROIs belong to each. Averages, bilinear samples and integrals
are all weighted sums in which a pixel's weight is its row's times its column's. So they share one primitive, and
differ only in the *taps* that they give it: for each bin, some rows or columns and a weight for each.
"""

import itertools
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import broadcast_shapes, require_dtype
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.sequence.segments import GAP
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import broadcast_to, reshape, sum_to, transpose

Taps = tuple[Array, Array]


def _pooled(x: Value, offsets: Value, rows: tuple[Value, Value], columns: tuple[Value, Value]) -> TensorType:
    require_dtype("f", x, rows[1], columns[1])
    count, *grid = broadcast_shapes(rows[0].shape[:3], columns[0].shape[:3])
    return TensorType((count, x.shape[1], *grid), x.dtype)


def require_each_image(x: Array, offsets: Array) -> None:
    require(len(offsets) - 1 == len(x), f"there are ROIs for {len(offsets) - 1} images, but {len(x)} images")


def _each_tap(xp: ArrayModule, offsets: Array, rows: Taps, columns: Taps, pixels: int) -> Any:
    """For each pair of a row and a column: the pixel of the batch that each bin reads, and its weight."""
    owners = xp.searchsorted(offsets, xp.arange(len(rows[0])), "right") - 1
    for i, j in itertools.product(range(rows[0].shape[3]), range(columns[0].shape[3])):
        pixel = xp.clip(rows[0][..., i] + columns[0][..., j], 0, pixels - 1)
        yield owners[:, None, None] * pixels + pixel, (rows[1][..., i] * columns[1][..., j])[..., None]


@primitive(infer=_pooled)
def pool_taps(xp: ArrayModule, x: Array, offsets: Array, rows: Taps, columns: Taps) -> Any:
    """The weighted sum for each bin, as [ROIs, C, height, width]. A pixel of weight zero is not read.

    `rows` and `columns` are each (ids, weights), both [ROIs, height or 1, width or 1, taps]. A row's id and a
    column's add up to a pixel's.
    """
    require_each_image(x, offsets)
    table = x.transpose(0, 2, 1).reshape(len(x) * x.shape[2], x.shape[1])
    total = xp.zeros((*np.broadcast_shapes(rows[0].shape[:3], columns[0].shape[:3]), x.shape[1]), x.dtype)
    for ids, weights in _each_tap(xp, offsets, rows, columns, x.shape[2]):
        total += xp.where(weights == 0, weights, table[ids] * weights)
    return xp.ascontiguousarray(total.transpose(0, 3, 1, 2))


def _spread(y: Value, offsets: Value, rows: Any, columns: Any, pixels: Dim) -> TensorType:
    return TensorType((sequence_count(offsets), y.shape[1], pixels), y.dtype)


@primitive(infer=_spread)
def spread_taps(xp: ArrayModule, y: Array, offsets: Array, rows: Taps, columns: Taps, pixels: int) -> Any:
    """The transpose of `pool_taps`: images of zeros, with each bin added to its pixels by their weights."""
    count, channels, bins = len(offsets) - 1, y.shape[1], y.transpose(0, 2, 3, 1)
    table = xp.zeros((count * pixels, channels), y.dtype)
    for ids, weights in _each_tap(xp, offsets, rows, columns, pixels):
        xp.add.at(table, ids, xp.where(weights == 0, weights, bins * weights))
    return xp.ascontiguousarray(table.reshape(count, pixels, channels).transpose(0, 2, 1))


def _weight_slopes(y: Value, x: Value, offsets: Value, own: tuple[Value, ...], other: tuple[Value, ...]) -> Any:
    """The gradient of `sum(y * pool_taps(x, ...))` for one axis's taps, each of which is read as a bin by itself."""
    (count, channels, *grid), taps = y.shape, own[0].shape[3]

    def for_each_bin(part: Value) -> Value:
        return reshape(broadcast_to(part, (count, *grid, part.shape[3])), (count, 1, grid[0] * grid[1], part.shape[3]))

    ids = transpose(for_each_bin(own[0]), (0, 3, 2, 1))
    read = pool_taps(x, offsets, (ids, full(ids.shape, 1, x.dtype)), tuple(map(for_each_bin, other)))
    slopes = reduce_sum(read * reshape(y, (count, channels, 1, ids.shape[2])), (1,))
    return None, sum_to(transpose(reshape(slopes, (count, taps, *grid)), (0, 2, 3, 1)), own[1].shape)


pool_taps.gradient(
    x=lambda g, y, x, offsets, rows, columns: spread_taps(g, offsets, rows, columns, x.shape[2]),
    rows=lambda g, y, x, offsets, rows, columns: _weight_slopes(g, x, offsets, rows, columns),
    columns=lambda g, y, x, offsets, rows, columns: _weight_slopes(g, x, offsets, columns, rows),
)
spread_taps.gradient(
    y=lambda g, x, y, offsets, rows, columns, pixels: pool_taps(g, offsets, rows, columns),
    rows=lambda g, x, y, offsets, rows, columns, pixels: _weight_slopes(y, g, offsets, rows, columns),
    columns=lambda g, x, y, offsets, rows, columns, pixels: _weight_slopes(y, g, offsets, columns, rows),
)


def _winners(x: Value, offsets: Value, rows: Value, columns: Value) -> TensorType:
    require_dtype("f", x)
    require(x.ndim == 4, f"expected [N, C, H, W], not {x}")
    return TensorType((rows.shape[0], x.shape[1], rows.shape[1], columns.shape[1]), INDEX)


@primitive(infer=_winners, steered_by=("rows", "columns"))
def bin_argmax(xp: ArrayModule, x: Array, offsets: Array, rows: Array, columns: Array) -> Any:
    """For each bin and channel, the flat index in `x` of the first largest element or last NaN, or GAP if it has none.

    Here `x` is [N, C, H, W]. `rows` is [ROIs, height, 2], with a start and a stop within the image; so is `columns`.
    """
    require_each_image(x, offsets)
    (_, channels, height, width), flat = x.shape, x.ravel()
    tallest, widest = (int(np.diff(each).max(initial=0)) for each in (rows, columns))
    rows, columns = xp.asarray(rows)[:, None, :, None], xp.asarray(columns)[:, None, None]
    owners = xp.searchsorted(offsets, xp.arange(len(rows)), "right") - 1
    planes = (owners[:, None] * channels + xp.arange(channels))[:, :, None, None] * (height * width)
    winners = xp.full((len(rows), channels, rows.shape[2], columns.shape[3]), GAP, INDEX)
    for i, j in itertools.product(range(tallest), range(widest)):
        row, column = rows[..., 0] + i, columns[..., 0] + j
        inside = (row < rows[..., 1]) & (column < columns[..., 1])
        ids = planes + xp.where(inside, row * width + column, 0)
        wins = inside & ((winners == GAP) | (flat[ids] > flat[winners]) | xp.isnan(flat[ids]))
        winners = xp.where(wins, ids, winners)
    return winners
