"""Convolution over any number of spatial axes.

    y[n, f, p] = sum over c, k of  w[f, c, k] * x[n, first channel of f's group + c, pixel(p, k)]

`sum(g * y)` is linear in each of x, w and g. Its three derivatives are the three primitives here, which
makes them each other's gradients. Each takes the spatial `size` of its result.
"""

import math
from typing import Any

from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Dim, Shape, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import may_equal, require_dtype
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions
from graphcore_ops.primitives.tensor.shaping import flatten, reshape, swap_axes

Ints = tuple[int, ...]


def convolved_shape(x: Any, w: Any, size: Shape, groups: Dim) -> Any:
    """These three check symbols or arrays, since sizes may be known only at run time."""
    if x.ndim != w.ndim or not may_equal(x.shape[1], w.shape[1] * groups) or not _divides(groups, w.shape[0]):
        raise OperandError(f"filters {list(w.shape)} in {groups} groups do not fit an input of {list(x.shape)}")
    require_positions(x.shape[2:], w.shape[2:], size)
    return (x.shape[0], w.shape[0], *size)


def transposed_shape(y: Any, w: Any, size: Shape, groups: Dim) -> Any:
    if y.ndim != w.ndim or not may_equal(y.shape[1], w.shape[0]) or not _divides(groups, w.shape[0]):
        raise OperandError(f"filters {list(w.shape)} in {groups} groups do not fit an input of {list(y.shape)}")
    require_positions(y.shape[2:], w.shape[2:], size)
    return (y.shape[0], w.shape[1] * groups, *size)


def filters_shape(x: Any, y: Any, size: Shape, groups: Dim) -> Any:
    if not may_equal(x.shape[0], y.shape[0]) or not (_divides(groups, x.shape[1]) and _divides(groups, y.shape[1])):
        raise OperandError(f"a gradient of {list(y.shape)} does not fit an input of {list(x.shape)}")
    return (y.shape[1], x.shape[1] // groups, *size)


def _divides(groups: Dim, count: Dim) -> bool:
    return groups != 0 and may_equal(count // groups * groups, count)


def _typed(shape_rule: Any) -> Any:
    def infer(a: Value, b: Value, size: Shape, *, groups: Dim, **_: Shape) -> TensorType:
        require_dtype("f", a, b)
        return TensorType(shape_rule(a, b, size, groups), a.dtype)

    return infer


def _by_group(x: Array, groups: int) -> Array:
    """[batch, groups, a group's channels, pixels]."""
    return x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _tap_matrices(w: Array, groups: int) -> Array:
    return w.reshape(groups, len(w) // groups, w.shape[1])


@primitive(infer=_typed(convolved_shape))
def convolve(
    xp: ArrayModule, x: Array, w: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    """y, from x and w."""
    y = xp.zeros(convolved_shape(x, w, size, groups), x.dtype)
    for tap, positions, pixels in Sweep(x.shape[2:], w.shape[2:], size, strides, dilations, before).taps():
        y[positions] += (_tap_matrices(w[tap], groups) @ _by_group(x[pixels], groups)).reshape(y[positions].shape)
    return y


@primitive(infer=_typed(transposed_shape))
def convolve_transposed(
    xp: ArrayModule, y: Array, w: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    """The gradient for x, from that for y."""
    x = xp.zeros(transposed_shape(y, w, size, groups), y.dtype)
    for tap, positions, pixels in Sweep(size, w.shape[2:], y.shape[2:], strides, dilations, before).taps():
        matrices = _tap_matrices(w[tap], groups).swapaxes(1, 2)
        x[pixels] += (matrices @ _by_group(y[positions], groups)).reshape(x[pixels].shape)
    return x


@primitive(infer=_typed(filters_shape))
def convolve_filters(
    xp: ArrayModule, x: Array, y: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    """The gradient for w, from x and the gradient for y."""
    w = xp.zeros(filters_shape(x, y, size, groups), x.dtype)
    for tap, positions, pixels in Sweep(x.shape[2:], size, y.shape[2:], strides, dilations, before).taps():
        products = _by_group(y[positions], groups) @ _by_group(x[pixels], groups).swapaxes(2, 3)
        w[tap] = products.sum(0).reshape(w.shape[:2])
    return w


def _like(gradient: Value, operand: Value) -> Value:
    """The same tensor, with the very Sizes of its operand."""
    return reshape(gradient, operand.shape)


convolve.gradient(
    x=lambda g, y, x, w, size, **sweep: _like(convolve_transposed(g, w, x.shape[2:], **sweep), x),
    w=lambda g, y, x, w, size, **sweep: _like(convolve_filters(x, g, w.shape[2:], **sweep), w),
)
convolve_transposed.gradient(
    y=lambda g, x, y, w, size, **sweep: _like(convolve(g, w, y.shape[2:], **sweep), y),
    w=lambda g, x, y, w, size, **sweep: _like(convolve_filters(g, y, w.shape[2:], **sweep), w),
)
convolve_filters.gradient(
    x=lambda g, w, x, y, size, **sweep: _like(convolve_transposed(y, g, x.shape[2:], **sweep), x),
    y=lambda g, w, x, y, size, **sweep: _like(convolve(x, g, y.shape[2:], **sweep), y),
)


def is_pointwise(
    image: Shape, window: Shape, size: Shape, strides: Ints, before: Shape, groups: Dim, **_: Ints
) -> bool:
    """Whether it only mixes each pixel's channels."""
    return {*window, *strides, groups} == {1} and set(before) == {0} and size == image


@convolve.rewrite
def _pointwise(x: Value, w: Value, size: Shape, **sweep: Any) -> Value | None:
    if not is_pointwise(x.shape[2:], w.shape[2:], size, **sweep):
        return None
    return reshape(flatten(w, 1) @ flatten(x, 1, 2), (x.shape[0], w.shape[0], *size))


@convolve_transposed.rewrite
def _pointwise_transposed(y: Value, w: Value, size: Shape, **sweep: Any) -> Value | None:
    return (
        _pointwise(y, swap_axes(w, 0, 1), size, **sweep)
        if is_pointwise(y.shape[2:], w.shape[2:], size, **sweep)
        else None
    )
