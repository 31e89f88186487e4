"""The inverse of a matrix, or of each of a batch."""

from typing import Any

from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import may_equal
from graphcore_ops.primitives.tensor.shaping import swap_axes


def _square(x: Value) -> TensorType:
    require(is_single_or_double(x.dtype), f"expected float32 or float64, not {x.dtype}")
    require(x.ndim >= 2 and may_equal(*x.shape[-2:]), f"expected square matrices, not {x}")
    return x.type


@primitive(infer=_square, host=True)
def inverse(xp: ArrayModule, x: Array) -> Any:
    try:
        return xp.linalg.inv(x)
    except xp.linalg.LinAlgError as error:
        raise OperandError(f"it has no inverse: {error}") from None


inverse.gradient(x=lambda g, y, x: -(swap_axes(y) @ g @ swap_axes(y)))
