"""Random tensors."""

from collections.abc import Sequence

import numpy as np

from graphcore.dtypes import VarType, numpy_type
from graphcore.fluid.layers.runtime_integers import read_integers
from graphcore.registry import fluid_op
from graphcore_ops.creation import constant, full
from graphcore_ops.errors import require
from graphcore_ops.graph import Value
from graphcore_ops.random import Key, normal, uniform
from graphcore_ops.rows import put_rows
from graphcore_ops.shaping import flatten, reshape
from graphcore_ops.sizes import static_size

__all__: list[str] = []


@fluid_op("uniform_random", inert=["seed"])
def _uniform_random(
    ShapeTensor: Value | None = None,
    ShapeTensorList: Sequence[Value] = (),
    *,
    key: Key,
    shape: Sequence[int] = (),
    dtype: int = VarType.FP32,
    min: float = -1.0,
    max: float = 1.0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Value:
    drawn = uniform(key, read_integers(shape, ShapeTensor, ShapeTensorList), numpy_type(dtype)) * (max - min) + min
    if not diag_num:
        return drawn
    positions = np.arange(diag_num) * (diag_step + 1)
    require(positions[-1] < (static_size(drawn.shape) or 0), f"{diag_num} diagonal elements do not fit in {drawn}")
    return reshape(put_rows(flatten(drawn), constant(positions), full((diag_num,), diag_val, drawn.dtype)), drawn.shape)


@fluid_op("gaussian_random", inert=["seed"])
def _gaussian_random(
    *, key: Key, shape: Sequence[int], dtype: int = VarType.FP32, mean: float = 0.0, std: float = 1.0
) -> Value:
    return normal(key, tuple(shape), numpy_type(dtype)) * std + mean


@fluid_op("truncated_gaussian_random", inert=["seed"])
def _truncated_gaussian_random(
    *, key: Key, shape: Sequence[int], dtype: int = VarType.FP32, mean: float = 0.0, std: float = 1.0
) -> Value:
    return normal(key, tuple(shape), numpy_type(dtype), bound=2) * std + mean
