"""Creating constants, parameters and other variables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import batch_size_like, read_shape
from graphcore_ops.ir.dtypes import DType, is_float, is_integer
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Shape, Value
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.tensor.creation import constant, full
from graphcore_ops.primitives.tensor.shaping import broadcast_to, reshape
from graphcore_runtime.computation import LoDValue


def _repeated(shape: Shape, tensor: Value | None, value: float, text: str, dtype: DType) -> Value:
    """Paddle's files spell a constant out as `text` too, since their `value` has only single precision."""
    if tensor is not None:
        return broadcast_to(cast(reshape(tensor, ()), dtype), shape)
    if text:
        value = int(text) if text.removeprefix("-").isdecimal() else float(text)
    if is_integer(dtype):
        require(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max, f"{dtype} cannot hold {value}")
    return full(shape, value, dtype)


@fluid_op("fill_constant")
def _fill_constant(
    ShapeTensor: Value | None = None,
    ShapeTensorList: Sequence[Value] = (),
    ValueTensor: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = VarType.FP32,
    value: float = 0.0,
    str_value: str = "",
) -> Value:
    return _repeated(read_shape(shape, ShapeTensor, ShapeTensorList), ValueTensor, value, str_value, numpy_type(dtype))


@fluid_op("fill_constant_batch_size_like")
def _fill_constant_batch_size_like(
    Input: LoDValue,
    *,
    shape: Sequence[int],
    dtype: int = VarType.FP32,
    value: float = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    dims = list(batch_size_like(Input.value, shape, input_dim_idx, output_dim_idx))
    if Input.lod and input_dim_idx == 0:
        dims[output_dim_idx] = sequence_count(Input.lod[-1])
    return _repeated(tuple(dims), None, value, str_value, numpy_type(dtype))


@fluid_op("fill_any_like", lod="X")
@fluid_op("fill_zeros_like", lod="X")
def _fill_any_like(X: Value, ValueTensor: Value | None = None, *, value: float = 0.0, dtype: int = -1) -> Value:
    return _repeated(X.shape, ValueTensor, value, "", X.dtype if dtype == -1 else numpy_type(dtype))


@fluid_op("increment", lod="X")
def _increment(X: Value, *, step: float = 1.0) -> Value:
    return X + (step if is_float(X.dtype) else int(step))


@fluid_op("assign_value")
def _assign_value(
    *,
    shape: Sequence[int],
    dtype: int,
    values: Any = (),
    fp32_values: Sequence[float] = (),
    int32_values: Sequence[int] = (),
    int64_values: Sequence[int] = (),
    bool_values: Sequence[int] = (),
) -> Value:
    """Our own programs keep an array of any dtype in `values`. Paddle's files have a list for each dtype."""
    given = fp32_values or int32_values or int64_values or bool_values or values
    require(np.size(given) == math.prod(shape), f"{np.size(given)} values do not fill the shape {list(shape)}")
    return constant(np.reshape(given, shape), numpy_type(dtype))


@fluid_op("assign", lod="X", arrays=True)
def _assign(X: Value) -> Value:
    return X
