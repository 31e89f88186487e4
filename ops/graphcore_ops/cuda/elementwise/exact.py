"""Elementwise functions for which CuPy's answers are not NumPy's.

Its `fmod` takes integers through doubles, its `floor_divide` floors a quotient that is already rounded, and its casts
from floats to narrow integers saturate.
"""

from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import for_each, kernels
from graphcore_ops.ir.dtypes import INDEX, DType, is_float, is_integer
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.elementwise import basic


def _divided(xp: ArrayModule, name: str, *operands: Any) -> Any:
    """One of the two operands may be a number."""
    arrays = [x for x in operands if isinstance(x, xp.ndarray)]
    shape, dtype = np.broadcast_shapes(*[x.shape for x in arrays]), arrays[0].dtype
    wide = np.promote_types(dtype, np.float32) if is_float(dtype) else INDEX
    arguments: list[Any] = []
    for operand in operands:
        x = (operand if isinstance(operand, xp.ndarray) else xp.full((), operand, dtype)).astype(wide, copy=False)
        arguments += [x, 0] if x.size == 1 else [xp.ascontiguousarray(xp.broadcast_to(x, shape)), 1]
    result = xp.empty(shape, wide)
    for_each(kernels(xp, "elementwise/exact", wide)(name), result.size, *arguments, result)
    return result.astype(dtype, copy=False)


def fmod(xp: ArrayModule, x: Any, y: Any, *, out: Array | None = None) -> Any:
    return _divided(xp, "remainders", x, y)


def floor_divide(xp: ArrayModule, x: Any, y: Any, *, out: Array | None = None) -> Any:
    return _divided(xp, "quotients", x, y)


def cast(xp: ArrayModule, x: Array, dtype: DType, *, out: Array | None = None) -> Any:
    wraps = is_float(x.dtype) and is_integer(dtype) and dtype.itemsize < 4
    return basic.cast.function(xp, x.astype(np.int32) if wraps else x, dtype, out=out)
