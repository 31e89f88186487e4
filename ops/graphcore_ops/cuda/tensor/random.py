"""Counter-based random numbers. CuPy's generators have a large state, which is slow to seed for each key."""

from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import for_each, kernels
from graphcore_ops.ir.dtypes import SINGLE, DType
from graphcore_ops.ir.primitive import ArrayModule


def _fill(xp: ArrayModule, name: str, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType, *rest: float) -> Any:
    out, seed = xp.empty(shape, dtype), int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0]) >> 1
    for_each(kernels(xp, "tensor/random", dtype)(name), out.size, seed, *rest, out)
    return out


def uniform(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Any:
    return _fill(xp, "uniform", key, shape, dtype)


def normal(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType, *, bound: float = 0) -> Any:
    return _fill(xp, "normal", key, shape, dtype, float(bound))


def coin_flips(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], chance: float) -> Any:
    return uniform(xp, key, shape, SINGLE) >= 1 - chance
