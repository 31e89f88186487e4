"""Elementwise functions whose obvious formulas overflow or cancel, or that NumPy lacks."""

import functools
import math
from typing import Any

import numpy as np

from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor.shaping import sum_to


@primitive(infer=ew.elementwise_type("f"), scalar="expm1(x)")
def expm1(xp: ArrayModule, x: Array, *, out: Array | None = None) -> Any:
    return xp.expm1(x, out=out)


expm1.gradient(x=lambda g, y, x: g * ew.exp(x))


def _softplus_above_relu(x: Value) -> Value:
    return ew.log1p(ew.exp(-ew.absolute(x)))


# These two are smooth, but are spelled with kinks at zero. So each states its own gradient.


@primitive(infer=ew.elementwise_type("f"), composite=True)
def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`."""
    return ew.maximum(x, 0) + _softplus_above_relu(x)


softplus.gradient(x=lambda g, y, x: g * ew.sigmoid(x))


@primitive(infer=ew.elementwise_type("f"), composite=True)
def logistic_loss(x: Value, target: Value) -> Value:
    """`softplus(x) - x * target`, with the large terms cancelled first."""
    return (ew.maximum(x, 0) - x * target) + _softplus_above_relu(x)


logistic_loss.gradient(
    x=lambda g, y, x, target: sum_to(g * (ew.sigmoid(x) - target), x.shape),
    target=lambda g, y, x, target: sum_to(-g * x, target.shape),
)

# erf(x) = tanh(x * P(s)), where s = 1 / (x² + ERF_SHIFT) - ERF_CENTRE draws the tails in so that P is short.
ERF_SHIFT = 12.0
ERF_CENTRE = 0.0625


@functools.cache
def erf_polynomial(double: bool) -> tuple[float, list[float]]:
    """The x beyond which erf rounds to one, and P's coefficients, highest first, fitted to the C library's erf."""
    limit, degree = (6.0, 28) if double else (4.0, 8)

    def exact(s: float) -> float:
        x = math.sqrt(1 / (s + ERF_CENTRE) - ERF_SHIFT)
        return math.log1p(2 * math.erf(x) / math.erfc(x)) / (2 * x)

    ends = [1 / (x * x + ERF_SHIFT) - ERF_CENTRE for x in (limit, 0)]
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), degree, ends)
    return limit, fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


@primitive(infer=ew.elementwise_type("f"), scalar="erf(x)")
def erf(xp: ArrayModule, x: Array, *, out: Array | None = None) -> Any:
    limit, coefficients = erf_polynomial(x.dtype.itemsize == 8)
    dtype = np.promote_types(x.dtype, np.float32)
    clipped, s, total = (xp.empty(x.shape, dtype) for _ in range(3))
    xp.clip(x, -limit, limit, out=clipped)
    xp.reciprocal(xp.add(xp.square(clipped, out=s), ERF_SHIFT, out=s), out=s)
    s -= ERF_CENTRE
    total.fill(coefficients[0])
    for coefficient in coefficients[1:]:
        total *= s
        total += coefficient
    total *= clipped
    return xp.tanh(total, out=xp.empty(x.shape, x.dtype) if out is None else out)


erf.gradient(x=lambda g, y, x: g * (2 / math.sqrt(math.pi) * ew.exp(-ew.square(x))))


def clamp(x: Value, low: float | Value, high: float | Value) -> Value:
    """`x` held within the bounds. It has no slope at them."""
    return ew.minimum(ew.maximum(x, low), high)
