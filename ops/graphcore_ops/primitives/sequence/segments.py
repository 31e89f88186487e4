"""The primitives through which the sequence layers touch their data.

A layer works out on the host which row goes where, and then copies or sums rows by those indices. Unlike
an embedding's ids, they need no check, and they may be GAP: no row at all, as in padding.
"""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.tensor.shaping import concatenate, flatten, reshape

GAP = -1


def _copied(x: Value, sources: Value, fill: Value | None) -> TensorType:
    if fill is not None:
        require_dtype("", x, fill)
    return TensorType((*sources.shape, *x.shape[1:]), x.dtype)


@primitive(infer=_copied)
def copy_rows(xp: ArrayModule, x: Array, sources: Array, *, fill: Array | None = None) -> Any:
    """`x[sources]`, with zeros for each GAP, or else `fill`: one number or one row."""
    filler = xp.zeros((1, *x.shape[1:]), x.dtype)
    if fill is not None:
        filler[...] = fill
    return xp.concatenate((x, filler))[sources]  # where GAP is the last row


def _summed(x: Value, targets: Value, height: Dim) -> TensorType:
    require_dtype("iuf", x)
    return TensorType((height, *x.shape[targets.ndim :]), x.dtype)


@primitive(infer=_summed)
def sum_rows(xp: ArrayModule, x: Array, targets: Array, height: int) -> Any:
    """`height` rows of zeros, with `x[i]` added to row `targets[i]` unless that is GAP."""
    # CuPy's `add.at` lacks most signed integers. Unsigned sums wrap around to the same bits.
    terms = x if is_float(x.dtype) else x.astype(np.uint64)
    totals = xp.zeros((height + 1, *x.shape[targets.ndim :]), terms.dtype)
    xp.add.at(totals, targets, terms)
    return totals[:height].astype(x.dtype, copy=False)


copy_rows.gradient(x=lambda g, y, x, sources, fill: sum_rows(g, sources, x.shape[0]))
sum_rows.gradient(x=lambda g, y, x, targets, height: reshape(copy_rows(g, targets), x.shape))


def _merged(parts: tuple[Value, ...], targets: tuple[Value, ...]) -> TensorType:
    stacked: TensorType = concatenate.infer(parts, 0)
    return stacked


@primitive(infer=_merged)
def merge_rows(xp: ArrayModule, parts: tuple[Array, ...], targets: tuple[Array, ...]) -> Any:
    """Each part's rows at that part's targets, which between them name each row of the result once."""
    stacked = xp.concatenate(parts)
    merged = xp.empty(stacked.shape, stacked.dtype)
    merged[xp.concatenate(targets)] = stacked
    return merged


merge_rows.gradient(parts=lambda g, y, parts, targets: tuple(copy_rows(g, each) for each in targets))


def _winners(x: Value, offsets: Value) -> TensorType:
    require_dtype("f", x)
    require(x.ndim == 2, "the rows must be flat")
    return TensorType((sequence_count(offsets), x.shape[1]), INDEX)


@primitive(infer=_winners)
def segment_argmax(xp: ArrayModule, x: Array, offsets: Array) -> Any:
    """For each sequence and column, the flat index in `x` of the first NaN or largest element, or GAP."""
    (height, width), shape = x.shape, (len(offsets) - 1, x.shape[1])
    owners, unordered = xp.searchsorted(offsets, xp.arange(height), "right") - 1, xp.isnan(x)
    # Both searches use `maximum.at` on float64, since CuPy has it for few other types.
    top, best = xp.full(shape, -np.inf), xp.full(shape, -np.inf)
    xp.maximum.at(top, owners, xp.where(unordered, -np.inf, x).astype(np.float64))
    rows = xp.arange(height, dtype=np.float64)[:, None]
    xp.maximum.at(best, owners, xp.where(unordered, height - rows, xp.where(x == top[owners], -rows, -np.inf)))
    first = xp.where(best > 0, height - best, -best)
    return xp.where(xp.isinf(best), GAP, first * width + xp.arange(width)).astype(INDEX)


def segment_max(x: Value, offsets: Value, fill: Value | None = None) -> Value:
    """Each sequence's elementwise maximum. Of tied elements, the first takes the gradient."""
    maxima = copy_rows(flatten(x), segment_argmax(flatten(x, 1), offsets), fill=fill)
    return reshape(maxima, (sequence_count(offsets), *x.shape[1:]))
