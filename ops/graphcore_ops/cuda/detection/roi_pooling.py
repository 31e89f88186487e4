"""Pooling regions of interest, in one launch however many pixels a bin has."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import as_indices, for_each, kernels, widening_halves
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.detection.roi_pooling import Taps, require_each_image


def _sizes(xp: ArrayModule, x: Array, y: Array, offsets: Array) -> tuple[Any, ...]:
    return *x.shape[:2], math.prod(x.shape[2:]), *y.shape[2:], as_indices(xp, offsets)


def _weigh(xp: ArrayModule, spreads: bool, x: Array, y: Array, offsets: Array, *axes: Taps) -> None:
    arguments = [int(spreads), *_sizes(xp, x, y, offsets)]
    for taps in axes:
        shape = (len(y), *np.broadcast_shapes(*[each.shape[1:] for each in taps]))
        ids, weights = (xp.broadcast_to(each, shape) for each in taps)
        arguments += [*shape[1:], as_indices(xp, ids), xp.ascontiguousarray(weights)]
    for_each(kernels(xp, "detection/roi_pooling", x.dtype)("weigh"), y.size, *arguments, x, y)


@widening_halves
def pool_taps(xp: ArrayModule, x: Array, offsets: Array, rows: Taps, columns: Taps) -> Any:
    require_each_image(x, offsets)
    count, *grid = np.broadcast_shapes(rows[0].shape[:3], columns[0].shape[:3])
    y = (xp.empty if x.size else xp.zeros)((count, x.shape[1], *grid), x.dtype)
    if x.size:
        _weigh(xp, False, xp.ascontiguousarray(x), y, offsets, rows, columns)
    return y


@widening_halves
def spread_taps(xp: ArrayModule, y: Array, offsets: Array, rows: Taps, columns: Taps, pixels: int) -> Any:
    x = xp.zeros((len(offsets) - 1, y.shape[1], pixels), y.dtype)
    if x.size:
        _weigh(xp, True, x, xp.ascontiguousarray(y), offsets, rows, columns)
    return x


@widening_halves
def bin_argmax(xp: ArrayModule, x: Array, offsets: Array, rows: Array, columns: Array) -> Any:
    require_each_image(x, offsets)
    winners = xp.empty((len(rows), x.shape[1], rows.shape[1], columns.shape[1]), INDEX)
    bounds = [xp.asarray(np.ascontiguousarray(each, INDEX)) for each in (rows, columns)]
    arguments = *_sizes(xp, x, winners, offsets), x.shape[3], *bounds, xp.ascontiguousarray(x), winners
    for_each(kernels(xp, "detection/roi_pooling", x.dtype)("bin_argmax"), winners.size, *arguments)
    return winners
