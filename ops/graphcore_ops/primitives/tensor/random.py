"""Random tensors. Each is a pure function of an explicit key, so the graph holds no hidden state."""

import secrets
from typing import Any, NewType

import numpy as np

from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.errors import DtypeError
from graphcore_ops.ir.graph import Dim, Shape, TensorType
from graphcore_ops.ir.primitive import ArrayModule, primitive
from graphcore_ops.ir.sizes import size_primitive

# Non-negative integers that together select one random stream.
Key = NewType("Key", tuple[Dim, ...])


def _entropy(xp: ArrayModule) -> int:
    """A new random integer on each run, also in each forked child."""
    return secrets.randbits(63)


entropy = size_primitive(_entropy, impure=True)


def _drawn(key: Key, shape: Shape, dtype: DType, **_: float) -> TensorType:
    if dtype not in ("float32", "float64"):
        raise DtypeError(f"random numbers are float32 or float64, not {dtype}")
    return TensorType(shape, dtype)


@primitive(infer=_drawn)
def uniform(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Any:
    """Uniform on [0, 1)."""
    return xp.random.default_rng(key).random(shape, dtype, out=xp.empty(shape, dtype))


@primitive(infer=_drawn)
def normal(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType, *, bound: float = 0) -> Any:
    """Standard normal. With a `bound`, numbers beyond it are drawn again."""
    generator = xp.random.default_rng(key)
    result = generator.standard_normal(shape, dtype, out=xp.empty(shape, dtype))
    while bound and (count := int((beyond := abs(result) > bound).sum())):
        result[beyond] = generator.standard_normal(count, dtype)
    return result


@primitive(infer=lambda key, shape, chance: TensorType(shape, np.dtype(bool)))
def coin_flips(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], chance: float) -> Any:
    """True with probability `chance`."""
    return xp.random.default_rng(key).random(shape, np.float32) >= 1 - chance
