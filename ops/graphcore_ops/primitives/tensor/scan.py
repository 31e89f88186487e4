"""Running sums and products. Products are differentiated without dividing, so zeros do no harm at any order."""

from typing import Any

from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import positive_axis, require_dtype, same_type
from graphcore_ops.primitives.tensor.reduction import Axes, reduced_type
from graphcore_ops.primitives.tensor.shaping import WHOLE, swap_axes, window


def _backwards(x: Value, axis: int = -1) -> Value:
    return window(x, (WHOLE,) * positive_axis(axis, x.ndim) + ((None, None, -1),))


def _accumulated(x: Value, axis: int, exclusive: bool) -> TensorType:
    require_dtype("iuf", x)
    positive_axis(axis, x.ndim)
    return x.type


@primitive(infer=_accumulated)
def running_sum(xp: ArrayModule, x: Array, axis: int, *, exclusive: bool = False) -> Any:
    """The sum of the elements up to each one along `axis`; if `exclusive`, without that one."""
    result = xp.empty(x.shape, x.dtype)
    if not x.size:  # CuPy would launch a kernel with no blocks
        return result
    if not exclusive:
        return xp.cumsum(x, axis, x.dtype, result)
    terms, sums = x.swapaxes(0, axis), result.swapaxes(0, axis)
    sums[:1] = 0
    sums[1:] = xp.cumsum(terms[:-1], 0, x.dtype)
    return result


def remaining_sum(x: Value, axis: int, *, exclusive: bool = False) -> Value:
    """`running_sum` from the far end."""
    return _backwards(running_sum(_backwards(x, axis), axis, exclusive=exclusive), axis)


running_sum.gradient(x=lambda g, y, x, axis, exclusive: remaining_sum(g, axis, exclusive=exclusive))


@primitive(infer=same_type)
def affine_scan(xp: ArrayModule, factors: Array, terms: Array) -> Any:
    """`y[0] = 0` and `y[i + 1] = factors[i] * y[i] + terms[i]` along the last axis, in log(n) doubling steps."""
    gain, result = xp.zeros(terms.shape, terms.dtype), xp.zeros(terms.shape, terms.dtype)
    gain[..., 1:], result[..., 1:] = factors[..., :-1], terms[..., :-1]
    span = 1
    while span < terms.shape[-1]:
        result[..., span:] += gain[..., span:] * result[..., :-span]
        gain[..., span:] = gain[..., span:] * gain[..., :-span]
        span *= 2
    return result


def _carried_back(factors: Value, g: Value) -> Value:
    return _backwards(affine_scan(_backwards(factors), _backwards(g)))


affine_scan.gradient(
    factors=lambda g, y, factors, terms: y * _carried_back(factors, g),
    terms=lambda g, y, factors, terms: _carried_back(factors, g),
)


@primitive(infer=same_type)
def product_before(xp: ArrayModule, x: Array) -> Any:
    """The product of the elements before each one along the last axis."""
    result = xp.empty(x.shape, x.dtype)
    result[..., :1] = 1
    if x.size:
        result[..., 1:] = xp.cumprod(x[..., :-1], -1, x.dtype)
    return result


product_before.gradient(x=lambda g, y, x: y * _carried_back(x, g))


@primitive(infer=lambda x, axis: reduced_type(x, (axis,)))
def product_along(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    return x.prod(axis, x.dtype, out=out, keepdims=True)


def _product_of_the_others(x: Value, axis: int) -> Value:
    x = swap_axes(x, axis, -1)
    return swap_axes(product_before(x) * _backwards(product_before(_backwards(x))), axis, -1)


product_along.gradient(x=lambda g, y, x, axis: g * _product_of_the_others(x, axis))


def reduce_prod(x: Value, axes: Axes) -> Value:
    require_dtype("iuf", x)
    reduced_type(x, axes)
    for axis in axes:
        x = product_along(x, axis)
    return x
