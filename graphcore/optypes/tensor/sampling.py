"""Random tensors.

A layer's own `seed` fixes its numbers, which are then the same on every run. The program's `random_seed`
fixes a series of numbers instead.
"""

from collections.abc import Sequence

import numpy as np

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import batch_size_like, read_shape
from graphcore.optypes.tensor.searching import searchsorted
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Shape, Value
from graphcore_ops.ir.sizes import static_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, equal, log, minimum
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.random import Key, normal, uniform
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import put_rows
from graphcore_ops.primitives.tensor.scan import running_sum
from graphcore_ops.primitives.tensor.searching import (
    extreme_position,
    shuffled_positions,
    sorted_positions,
    take_positions,
)
from graphcore_ops.primitives.tensor.shaping import flatten, reshape


def _drawn_shape(
    shape: Sequence[int], vector: Value | None, items: Sequence[Value], like: Value | None, source: int, target: int
) -> Shape:
    return read_shape(shape, vector, items) if like is None else batch_size_like(like, shape, source, target)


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
    drawn = uniform(key, read_shape(shape, ShapeTensor, ShapeTensorList), DOUBLE)
    return cast(cast(drawn * (high - low), INDEX) + low, numpy_type(dtype))


@fluid_op("randperm", inert=["seed"])
def _randperm(*, key: Key, n: int, dtype: int = VarType.INT64) -> Value:
    return cast(shuffled_positions(uniform(key, read_shape([n]), DOUBLE)), numpy_type(dtype))


@fluid_op("sampling_id", inert=["seed"])
def _sampling_id(X: Value, *, key: Key, min: float = 0.0, max: float = 1.0) -> Value:
    require(X.ndim == 2, "it needs one row of probabilities for each sample")
    drawn = uniform(key, (X.shape[0], 1), X.dtype) * (max - min) + min
    is_last = equal(arange(X.shape[1], INDEX), X.shape[1] - 1)
    return flatten(extreme_position((running_sum(X, 1) > drawn) | is_last, 1))


@fluid_op("bernoulli")
def _bernoulli(X: Value, *, key: Key) -> Value:
    chances = validated(X, (X >= 0) & (X <= 1), problem="{} is not a probability")
    return cast(uniform(key, X.shape, X.dtype) < chances, X.dtype)


@fluid_op("multinomial")
def _multinomial(X: Value, *, key: Key, num_samples: int = 1, replacement: bool = False) -> Value:
    weights = cast(validated(X, X >= 0, problem="a weight cannot be {}"), DOUBLE)
    (count,) = read_shape([num_samples])
    if replacement:
        points = uniform(key, (*X.shape[:-1], count), DOUBLE) * reduce_sum(weights, (X.ndim - 1,))
        drawn = minimum(searchsorted(running_sum(weights, -1), points, right=True), X.shape[-1] - 1)
    else:  # each class waits an exponential time, whose rate is its weight, and the first to come are drawn
        drawn = sorted_positions(weights / -log(uniform(key, X.shape, DOUBLE)), count, descending=True)
    return validated(drawn, take_positions(X, drawn) > 0, problem="too few weights are positive: class {} has none")
