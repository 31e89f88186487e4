"""Sums as products with a vector of ones. NumPy's own sum is slow whenever its innermost loop is short."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.matmul import matmul
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.shaping import stretched_axes

_SMALL = 4096
_SHORT = 256


def reduce_sum(xp: ArrayModule, x: Array, axes: tuple[int, ...], *, out: Array | None = None) -> Any:
    if x.size >= _SMALL and axes and x.dtype.char in "fd" and x.flags.c_contiguous:
        first, *_, last = sorted(2 * [axis % x.ndim for axis in axes])
        outer, length, inner = map(math.prod, (x.shape[:first], x.shape[first : last + 1], x.shape[last + 1 :]))
        if last - first + 1 == len(axes) and (length if inner == 1 else inner) <= _SHORT:
            ones, shape = np.ones((1, length), x.dtype), (*x.shape[:first], *[1] * len(axes), *x.shape[last + 1 :])
            operands = (x.reshape(outer, length), ones.T) if inner == 1 else (ones, x.reshape(outer, length, inner))
            return matmul(xp, *operands).reshape(shape)
    return np.add.reduce(x, axes, x.dtype, out=out, keepdims=True)


def sum_to(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Any:
    return x if x.shape == shape else reduce_sum(xp, x, stretched_axes(x.shape, shape)).reshape(shape)
