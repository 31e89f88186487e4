"""The matrix product. Transposes are views, which kernels read in place."""

from typing import Any

from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import broadcast_shapes, may_equal, require_dtype
from graphcore_ops.primitives.tensor.shaping import sum_to, swap_axes, transpose


def _multiplied(x: Value, y: Value) -> TensorType:
    require_dtype("iuf", x, y)
    if min(x.ndim, y.ndim) < 2 or not may_equal(x.shape[-1], y.shape[-2]):
        raise OperandError(f"cannot multiply {list(x.shape)} by {list(y.shape)}")
    return TensorType((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]), x.dtype)


@primitive(infer=_multiplied)
def matmul(xp: ArrayModule, x: Array, y: Array) -> Any:
    """Products over the last two axes; the leading ones broadcast."""
    return xp.matmul(x, y)


def _is_transposed(x: Value) -> bool:
    """The gradient of such an operand is made transposed too, so that it reaches the source dense."""
    return made_by(x, transpose) and x.node.args[1][-2:] == (x.ndim - 1, x.ndim - 2)


def _turned_back(gradient: Value, x: Value) -> Value:
    return swap_axes(sum_to(gradient, (*x.shape[:-2], *x.shape[:-3:-1])))


# Neither transposes anything twice: no pass would undo that inside a recurrence's step.
matmul.gradient(
    x=lambda g, z, x, y: _turned_back(y @ swap_axes(g), x) if _is_transposed(x) else sum_to(g @ swap_axes(y), x.shape),
    y=lambda g, z, x, y: _turned_back(swap_axes(g) @ x, y) if _is_transposed(y) else sum_to(swap_axes(x) @ g, y.shape),
)
