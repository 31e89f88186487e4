"""Softmax, its logarithm, and its loss with that loss's gradient, in one launch each."""

import math
from typing import Any

from graphcore_ops.cuda.launch import as_indices, for_each, for_each_block, kernels, widening_halves
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.nn import softmax as portable
from graphcore_ops.primitives.tensor.rows import check_indices

_ELEMENTS_PER_THREAD = 4


def _by_rows(xp: ArrayModule, name: str, x: Array, width: int, *arguments: Any) -> None:
    if x.size:
        kernel = kernels(xp, "nn/softmax", x.dtype)(name)
        for_each_block(kernel, x.size // width, width // _ELEMENTS_PER_THREAD, width, *arguments)


@widening_halves
def _softmax(xp: ArrayModule, x: Array, axis: int, logarithm: bool) -> Any:
    y = xp.empty(x.shape, x.dtype)
    if math.prod(x.shape[axis:][1:]) != 1:  # a block's reads would be scattered
        return (portable.log_softmax if logarithm else portable.softmax).function(xp, x, axis, out=y)
    _by_rows(xp, "softmax", x, x.shape[axis], int(logarithm), xp.ascontiguousarray(x), y)
    return y


def softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    return _softmax(xp, x, axis, False)


def log_softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    return _softmax(xp, x, axis, True)


@widening_halves
def softmax_loss(xp: ArrayModule, logits: Array, labels: Array) -> Any:
    require(len(labels) == len(logits), f"there are {len(labels)} labels for {len(logits)} rows")
    check_indices(labels, logits.shape[1], "label")
    results = xp.empty(logits.shape[:1], logits.dtype), xp.empty(logits.shape, logits.dtype)
    operands = xp.ascontiguousarray(logits), as_indices(xp, labels)
    _by_rows(xp, "softmax_loss", logits, logits.shape[1], *operands, *results)
    return results


@widening_halves
def softmax_loss_slope(
    xp: ArrayModule, probabilities: Array, labels: Array, weights: Array, *, out: Array | None = None
) -> Any:
    require(len(labels) == len(probabilities), f"there are {len(labels)} labels for {len(probabilities)} rows")
    slope, dense = xp.empty(probabilities.shape, probabilities.dtype) if out is None else out, xp.ascontiguousarray
    operands = dense(probabilities), as_indices(xp, labels), dense(xp.broadcast_to(weights, labels.shape))
    for_each(kernels(xp, "nn/softmax", slope.dtype)("softmax_loss_slope"), slope.size, slope.shape[1], *operands, slope)
    return slope
