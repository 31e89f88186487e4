"""Minima, positions and orders, where CuPy's own functions fail or misplace NaN."""

import math
from typing import Any

from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import searching


def reduce_min(xp: ArrayModule, x: Array, axes: tuple[int, ...], *, out: Array | None = None) -> Any:
    """CuPy's `min` raises when it is given `out`."""
    return x.min(axes, keepdims=True)


def extreme_position(xp: ArrayModule, x: Array, axis: int, *, largest: bool = True) -> Any:
    """CuPy finds some NaN, which need not be the first."""
    found = searching.extreme_position.function(xp, x, axis, largest=largest)
    if not is_float(x.dtype):
        return found
    unordered = xp.isnan(x)
    return xp.where(unordered.any(axis, keepdims=True), xp.argmax(unordered, axis, keepdims=True), found)


def sorted_positions(xp: ArrayModule, x: Array, count: int, *, descending: bool = False) -> Any:
    """CuPy sorts a vector by its bits, so a NaN whose sign is set, as that of 0 / 0 often is, would come first."""
    if x.ndim == 1 and is_float(x.dtype):
        x = xp.where(xp.isnan(x), x.dtype.type(math.nan), x)
    return searching.sorted_positions.function(xp, x, count, descending=descending)
