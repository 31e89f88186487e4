"""Softmax, sliding windows and the lookahead convolution along each sequence.

Each is spelled out in row copies and sums, and so is its gradient. The CPU has kernels that need no indices.
"""

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.elementwise.basic import exp
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count
from graphcore_ops.primitives.sequence.row_indices import neighbour_rows
from graphcore_ops.primitives.sequence.segments import copy_rows, segment_max, sum_rows
from graphcore_ops.primitives.tensor.creation import constant
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import expand_dims, reshape, stop_gradient


def _like_first(x: Value, *others: Value) -> TensorType:
    require_dtype("f", x, *others[:-1])
    require(x.dtype.itemsize >= 4, f"the input must be float32 or float64, not {x.dtype}")
    return x.type


def _totals(x: Value, offsets: Value) -> Value:
    """For each row, the sum over its sequence."""
    owners = row_owners(offsets, x.shape[0])
    return copy_rows(sum_rows(x, owners, sequence_count(offsets)), owners)


@primitive(infer=_like_first, composite=True)
def segment_softmax(x: Value, offsets: Value) -> Value:
    """The softmax of each stretch of a vector."""
    weights = exp(x - copy_rows(segment_max(stop_gradient(x), offsets), row_owners(offsets, x.shape[0])))
    return weights / _totals(weights, offsets)


@primitive(infer=_like_first, composite=True)
def segment_softmax_backward(y: Value, g: Value, offsets: Value) -> Value:
    return y * (g - _totals(g * y, offsets))


segment_softmax.gradient(x=lambda g, y, x, offsets: segment_softmax_backward(y, g, offsets))


def _windows(x: Value, offsets: Value, first: int, width: Dim, fill: float) -> TensorType:
    return TensorType((x.shape[0], width, *x.shape[1:]), x.dtype)


@primitive(infer=_windows, composite=True)
def step_windows(x: Value, offsets: Value, first: int, width: Dim, *, fill: float = 0) -> Value:
    """For each row, the `width` rows from `first` steps after it, with `fill` beyond the ends of its sequence."""
    return copy_rows(x, neighbour_rows(offsets, x.shape[0], first, width), fill=constant(fill, x.dtype))


def _fold_windows(g: Value, x: Value, offsets: Value, first: int, width: Dim) -> Value:
    return sum_rows(g, neighbour_rows(offsets, x.shape[0], first, width), x.shape[0])


step_windows.gradient(x=lambda g, y, *operands, fill: _fold_windows(g, *operands))


@primitive(infer=_like_first, composite=True)
def lookahead(x: Value, weights: Value, offsets: Value) -> Value:
    """`y[t] = sum(weights[k] * x[t + k])`, over the rows that are left in the sequence."""
    return reshape(reduce_sum(step_windows(x, offsets, 0, weights.shape[0]) * weights, (1,)), x.shape)


@primitive(infer=lambda g, x, weights, _: (x.type, weights.type), several=True, composite=True)
def lookahead_backward(g: Value, x: Value, weights: Value, offsets: Value) -> tuple[Value, Value]:
    """The gradients for `x` and `weights`."""
    g, windows = expand_dims(g, 1), (x, offsets, 0, weights.shape[0])
    return _fold_windows(g * weights, *windows), reshape(reduce_sum(g * step_windows(*windows), (0,)), weights.shape)


lookahead.joint_gradient(lambda g, y, *operands: lookahead_backward(g, *operands))
