"""Random numbers are NumPy's, bit for bit. Uniform ones come sooner from a kernel than from seeding its generator."""

from typing import Any

from graphcore_ops.cpu.tensor.pcg import fill_uniform
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import ArrayModule


def uniform(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Any:
    fill_uniform(key, out := xp.empty(shape, dtype))
    return out
