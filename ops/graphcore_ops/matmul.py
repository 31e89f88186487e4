"""The matrix product. Transposes are views, which BLAS reads in place."""

from typing import Any

from graphcore_ops.errors import OperandError
from graphcore_ops.graph import TensorType, Value
from graphcore_ops.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.shaping import sum_to, swap_axes, transpose
from graphcore_ops.sizes import broadcast_shapes, may_equal, require_dtype


def _multiplied(x: Value, y: Value) -> TensorType:
    require_dtype("iuf", x, y)
    if min(x.ndim, y.ndim) < 2 or not may_equal(x.shape[-1], y.shape[-2]):
        raise OperandError(f"cannot multiply {list(x.shape)} by {list(y.shape)}")
    return TensorType((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]), x.dtype)


@primitive(infer=_multiplied, tuned="matmul", replayable=True)
def matmul(xp: ArrayModule, x: Array, y: Array, *, out: Array | None = None) -> Any:
    """Products over the last two axes; the leading ones broadcast."""
    return xp.matmul(x, y, out=out)


def _gradient(operand: Value, left: Value, right: Value) -> Value:
    """`left @ right`. For a transposed operand it is made transposed too, so that it reaches the source dense."""
    if made_by(operand, transpose) and operand.node.args[1][-2:] == (operand.ndim - 1, operand.ndim - 2):
        shape = (*operand.shape[:-2], *operand.shape[:-3:-1])
        return swap_axes(sum_to(swap_axes(right) @ swap_axes(left), shape))
    return sum_to(left @ right, operand.shape)


matmul.gradient(x=lambda g, z, x, y: _gradient(x, g, swap_axes(y)), y=lambda g, z, x, y: _gradient(y, swap_axes(x), g))
