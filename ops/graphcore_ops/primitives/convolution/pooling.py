"""Max pooling over any number of spatial axes. Average pooling is a convolution with ones.

The maximum comes with a `choice`: which pixel won, counted in row-major order within its channel, or -1
where the window is all padding. Derivatives of any order just move numbers to and from those pixels.
"""

import math
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Shape, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions
from graphcore_ops.primitives.tensor.shaping import reshape

Ints = tuple[int, ...]


def choice_type(dtype: DType) -> DType:
    """Integers as wide as the data, so that the two fill vectors alike."""
    return np.dtype(f"i{dtype.itemsize}")


def _pooled(x: Value, size: Shape, *, window: Shape, **_: Shape) -> tuple[TensorType, TensorType]:
    require_dtype("f", x)
    require(x.dtype.itemsize >= 4, f"the input must be float32 or float64, not {x.dtype}")
    require_positions(x.shape[2:], window, size)
    shape = (*x.shape[:2], *size)
    return TensorType(shape, x.dtype), TensorType(shape, choice_type(x.dtype))


@primitive(infer=_pooled, several=True, skips_unused=True)
def max_pool(
    xp: ArrayModule, x: Array, size: Ints, *, window: Ints, strides: Ints, before: Ints, unused: Ints = ()
) -> Any:
    """Each window's maximum, and the choice. The first of equal pixels wins, and a NaN beats any number."""
    require_positions(x.shape[2:], window, size)
    y, choice = xp.empty((*x.shape[:2], *size), x.dtype), xp.empty((*x.shape[:2], *size), choice_type(x.dtype))
    y.fill(-math.inf)
    choice.fill(-1)
    numbers = xp.arange(math.prod(x.shape[2:]), dtype=choice.dtype).reshape(x.shape[2:])
    for _, positions, pixels in Sweep(x.shape[2:], window, size, strides, (1,) * len(size), before).taps():
        wins = (x[pixels] > y[positions]) | xp.isnan(x[pixels]) | (choice[positions] < 0)
        y[positions] = xp.where(wins, x[pixels], y[positions])
        choice[positions] = xp.where(wins, numbers[pixels], choice[positions])
    return y, choice


def _flat_choice(xp: ArrayModule, choice: Array, size: Ints) -> Any:
    """Indices into the whole batch of images of this `size`, if -1 is clamped."""
    channels = xp.arange(math.prod(choice.shape[:2])).reshape(choice.shape[:2] + (1,) * len(size))
    return channels * math.prod(size) + xp.maximum(choice, 0)


@primitive(infer=lambda x, choice: TensorType(choice.shape, x.dtype))
def take_chosen(xp: ArrayModule, x: Array, choice: Array) -> Any:
    """The chosen pixels of `x`, and zero where there is none."""
    return xp.where(choice < 0, x.dtype.type(0), x.ravel()[_flat_choice(xp, choice, x.shape[2:])])


@primitive(infer=lambda y, choice, size: TensorType((*y.shape[:2], *size), y.dtype))
def spread_chosen(xp: ArrayModule, y: Array, choice: Array, size: Ints) -> Any:
    """Images of zeros, with each element of `y` added to its chosen pixel."""
    x = xp.zeros((*y.shape[:2], *size), y.dtype)
    xp.add.at(x.reshape(-1), _flat_choice(xp, choice, size), xp.where(choice < 0, y.dtype.type(0), y))
    return x


def _to_pixels(g: Value, choice: Value, x: Value) -> Value:
    return reshape(spread_chosen(g, choice, x.shape[2:]), x.shape)


max_pool.gradient(x=lambda g, results, x, size, **_: _to_pixels(g[0], results[1], x))
take_chosen.gradient(x=lambda g, y, x, choice: _to_pixels(g, choice, x))
spread_chosen.gradient(y=lambda g, x, y, choice, size: reshape(take_chosen(g, choice), y.shape))
