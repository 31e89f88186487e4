"""Random tensors.

A layer's own `seed` fixes its numbers, which are then the same on every run. The program's `random_seed`
fixes a series of numbers instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.dtypes import DTypeSpec, VarType, numpy_type, var_type
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._tensor.runtime_integers import Integers, batch_size_like, pass_integers, read_shape
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Shape, Value
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.elementwise.basic import cast, equal
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.random import Key, normal, uniform
from graphcore_ops.primitives.tensor.rows import put_rows
from graphcore_ops.primitives.tensor.scan import running_sum
from graphcore_ops.primitives.tensor.searching import extreme_position, shuffled_positions
from graphcore_ops.primitives.tensor.shaping import flatten, reshape

__all__ = [
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "randint",
    "randn",
    "randperm",
    "sampling_id",
    "uniform_random",
    "uniform_random_batch_size_like",
]

_DOUBLE = np.dtype("float64")


def _drawn_shape(
    shape: Sequence[int], vector: Value | None, items: Sequence[Value], like: Value | None, source: int, target: int
) -> Shape:
    return read_shape(shape, vector, items) if like is None else batch_size_like(like, shape, source, target)


def _draw(
    op_type: str,
    shape: Integers,
    dtype: DTypeSpec,
    like: Variable | None = None,
    out: Variable | None = None,
    **attrs: Any,
) -> Variable:
    layer = Layer(op_type)
    inputs, sizes = pass_integers(layer, shape, "shape", "ShapeTensor")
    return layer.op(op_type, {"Input": like, **inputs}, into=out, dtype=var_type(dtype), **sizes, **attrs)


@fluid_op("uniform_random_batch_size_like", inert=["seed"])
@fluid_op("uniform_random", inert=["seed"])
def _uniform_random(
    ShapeTensor: Value | None = None,
    ShapeTensorList: Sequence[Value] = (),
    Input: Value | None = None,
    *,
    key: Key,
    shape: Sequence[int] = (),
    dtype: int = VarType.FP32,
    min: float = -1.0,
    max: float = 1.0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    dims = _drawn_shape(shape, ShapeTensor, ShapeTensorList, Input, input_dim_idx, output_dim_idx)
    drawn = uniform(key, dims, numpy_type(dtype)) * (max - min) + min
    if not diag_num:
        return drawn
    positions = np.arange(diag_num) * (diag_step + 1)
    require(positions[-1] < (static_size(drawn.shape) or 0), f"{diag_num} diagonal elements do not fit in {drawn}")
    return reshape(put_rows(flatten(drawn), constant(positions), full((diag_num,), diag_val, drawn.dtype)), drawn.shape)


def uniform_random(
    shape: Integers, dtype: DTypeSpec = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """Numbers drawn evenly between `min` and `max`."""
    return _draw("uniform_random", shape, dtype, min=min, max=max, seed=seed)


def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeSpec = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """`uniform_random` with one size taken from `input`."""
    axes: dict[str, Any] = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    return _draw("uniform_random_batch_size_like", shape, dtype, input, min=min, max=max, seed=seed, **axes)


@fluid_op("gaussian_random_batch_size_like", inert=["seed"])
@fluid_op("gaussian_random", inert=["seed"])
def _gaussian_random(
    ShapeTensor: Value | None = None,
    ShapeTensorList: Sequence[Value] = (),
    Input: Value | None = None,
    *,
    key: Key,
    shape: Sequence[int] = (),
    dtype: int = VarType.FP32,
    mean: float = 0.0,
    std: float = 1.0,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    dims = _drawn_shape(shape, ShapeTensor, ShapeTensorList, Input, input_dim_idx, output_dim_idx)
    return normal(key, dims, numpy_type(dtype)) * std + mean


def gaussian_random(
    shape: Integers, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeSpec = "float32"
) -> Variable:
    """Numbers drawn from a normal distribution."""
    return _draw("gaussian_random", shape, dtype, mean=mean, std=std, seed=seed)


def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """`gaussian_random` with one size taken from `input`."""
    axes: dict[str, Any] = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    return _draw("gaussian_random_batch_size_like", shape, dtype, input, mean=mean, std=std, seed=seed, **axes)


def randn(
    shape: Integers,
    out: Variable | None = None,
    dtype: DTypeSpec | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Standard normal numbers. The executor's place decides the device."""
    result = _draw("gaussian_random", shape, "float32" if dtype is None else dtype, out=out)
    result.stop_gradient = stop_gradient
    return result


@fluid_op("truncated_gaussian_random", inert=["seed"])
def _truncated_gaussian_random(
    *, key: Key, shape: Sequence[int], dtype: int = VarType.FP32, mean: float = 0.0, std: float = 1.0
) -> Value:
    return normal(key, tuple(shape), numpy_type(dtype), bound=2) * std + mean


@fluid_op("randint", inert=["seed"])
def _randint(
    ShapeTensor: Value | None = None,
    ShapeTensorList: Sequence[Value] = (),
    *,
    key: Key,
    low: int,
    high: int,
    shape: Sequence[int] = (),
    dtype: int = VarType.INT64,
) -> Value:
    require(0 < high - low < 2**32, f"[{low}, {high}) must hold at least one integer, and fewer than 2**32")
    drawn = uniform(key, read_shape(shape, ShapeTensor, ShapeTensorList), _DOUBLE)
    return cast(cast(drawn * (high - low), INDEX) + low, numpy_type(dtype))


def randint(
    low: int,
    high: int | None = None,
    shape: Integers | None = None,
    out: Variable | None = None,
    dtype: DTypeSpec | None = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Integers drawn evenly from [low, high), or with no `high` from [0, low)."""
    low, high = (0, low) if high is None else (low, high)
    shape, dtype = [1] if shape is None else shape, "int64" if dtype is None else dtype
    result = _draw("randint", shape, dtype, out=out, low=low, high=high, seed=seed)
    result.stop_gradient = stop_gradient
    return result


@fluid_op("randperm", inert=["seed"])
def _randperm(*, key: Key, n: int, dtype: int = VarType.INT64) -> Value:
    return cast(shuffled_positions(uniform(key, read_shape([n]), _DOUBLE)), numpy_type(dtype))


def randperm(
    n: int,
    out: Variable | None = None,
    dtype: DTypeSpec = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Variable:
    """The numbers below `n` in a random order."""
    result = Layer("randperm").op("randperm", {}, into=out, n=n, dtype=var_type(dtype), seed=seed)
    result.stop_gradient = stop_gradient
    return result


@fluid_op("sampling_id", inert=["seed"])
def _sampling_id(X: Value, *, key: Key, min: float = 0.0, max: float = 1.0) -> Value:
    require(X.ndim == 2, "it needs one row of probabilities for each sample")
    drawn = uniform(key, (X.shape[0], 1), X.dtype) * (max - min) + min
    is_last = equal(arange(X.shape[1], INDEX), X.shape[1] - 1)
    return flatten(extreme_position((running_sum(X, 1) > drawn) | is_last, 1))


def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: DTypeSpec = "float32"
) -> Variable:
    """An int64 column number for each row of probabilities. As in Fluid, `dtype` does not change that.

    It is the first column at which the row's running sum passes a number drawn between `min` and `max`.
    """
    return Layer("sampling_id").op("sampling_id", {"X": x}, min=min, max=max, seed=seed)
