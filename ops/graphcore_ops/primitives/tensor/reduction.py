"""Primitives that collapse axes. They keep each reduced axis, with size one."""

from typing import Any

import numpy as np

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import broadcast_shapes, positive_axis, product, require_dtype
from graphcore_ops.primitives.elementwise.basic import cast, equal, keep
from graphcore_ops.primitives.tensor.shaping import broadcast_to

Axes = tuple[int, ...]


def all_axes(x: Value) -> Axes:
    return tuple(range(x.ndim))


def reduced_type(x: Value, axes: Axes) -> TensorType:
    positive = {positive_axis(axis, x.ndim) for axis in axes}
    require(len(positive) == len(axes), f"axes {list(axes)} name one axis twice")
    return TensorType(tuple(1 if axis in positive else dim for axis, dim in enumerate(x.shape)), x.dtype)


@primitive(infer=reduced_type)
def reduce_sum(xp: ArrayModule, x: Array, axes: Axes) -> Any:
    wide = np.float32 if x.dtype == np.float16 else x.dtype  # a sum in float16 would stop growing at 2,048
    return x.sum(axes, wide, keepdims=True).astype(x.dtype, copy=False)


reduce_sum.gradient(x=lambda g, y, x, axes: broadcast_to(g, x.shape))


def reduce_mean(x: Value, axes: Axes) -> Value:
    return reduce_sum(x, axes) / product(x.shape[axis] for axis in axes)


def _dotted(x: Value, y: Value) -> TensorType:
    require_dtype("f", x, y)
    return TensorType((*broadcast_shapes(x.shape, y.shape)[:-1], 1), np.dtype("float64"))


@primitive(infer=_dotted)
def wide_dot(xp: ArrayModule, x: Array, y: Array) -> Any:
    """The sum of `x * y` along the last axis, in double precision, where no product of two float32s overflows."""
    return xp.multiply(x, y, dtype=np.float64).sum(-1, keepdims=True)


wide_dot.gradient(
    x=lambda g, z, x, y: cast(g * cast(y, g.dtype), x.dtype), y=lambda g, z, x, y: cast(g * cast(x, g.dtype), y.dtype)
)


@primitive(infer=reduced_type)
def reduce_max(xp: ArrayModule, x: Array, axes: Axes, *, out: Array | None = None) -> Any:
    return x.max(axes, out=out, keepdims=True)


@primitive(infer=reduced_type)
def reduce_min(xp: ArrayModule, x: Array, axes: Axes, *, out: Array | None = None) -> Any:
    return x.min(axes, out=out, keepdims=True)


def _extreme_gradient(g: Value, y: Value, x: Value, axes: Axes) -> Value:
    """Tied elements share the gradient, so that it still adds up to `g`."""
    chosen = equal(x, y)
    return keep(chosen, g / reduce_sum(cast(chosen, x.dtype), axes))


reduce_max.gradient(x=_extreme_gradient)
reduce_min.gradient(x=_extreme_gradient)
