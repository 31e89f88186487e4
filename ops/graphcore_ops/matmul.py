"""The matrix product. Transposes are views, which BLAS reads in place."""

from typing import Any

from graphcore_ops.errors import OperandError
from graphcore_ops.graph import TensorType, Value
from graphcore_ops.primitive import Array, ArrayModule, primitive
from graphcore_ops.shaping import sum_to, swap_axes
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


matmul.gradient(
    x=lambda g, z, x, y: sum_to(g @ swap_axes(y), x.shape),
    y=lambda g, z, x, y: sum_to(swap_axes(x) @ g, y.shape),
)
