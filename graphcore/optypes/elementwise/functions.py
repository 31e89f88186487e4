"""The elementwise functions that Paddle 2 added, each built from the primitives that Fluid's need."""

import math

import numpy as np

from graphcore.optypes.elementwise.activations import unary_op
from graphcore.optypes.elementwise.arithmetic import binary_op
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise import special
from graphcore_ops.primitives.tensor.shaping import stop_gradient


def _is_nan(x: Value) -> Value:
    return ew.not_equal(x, x)


def _asinh(x: Value) -> Value:
    sign = ew.where(x < 0, -1, ew.as_tensor(1, x))
    size = ew.minimum(sign * x, 1e9)  # beyond which the 1 under the root is lost, and the square may overflow
    return sign * (
        ew.log1p(size + size * size / (1 + ew.sqrt(1 + size * size))) + ew.log(ew.maximum(sign * x / 1e9, 1))
    )


def _atan2(y: Value, x: Value) -> Value:
    steep = ew.absolute(y) > ew.absolute(x)
    angle = ew.arctan(ew.where(steep, x, y) / ew.where(steep, y, ew.where(ew.equal(x, 0), 1, x)))
    half_turn = ew.where(1 / y < 0, -math.pi, ew.as_tensor(math.pi, y))  # the reciprocal tells -0.0 from 0.0
    return ew.where(steep, half_turn / 2 - angle, angle + ew.keep(1 / x < 0, half_turn))


unary_op("acosh", lambda x: ew.log1p(x - 1 + ew.sqrt(x - 1) * ew.sqrt(x + 1)))
unary_op("asinh", _asinh)
unary_op("atanh", lambda x: (ew.log1p(x) - ew.log1p(-x)) / 2)
unary_op("cosh", lambda x: (ew.exp(x) + ew.exp(-x)) / 2)
unary_op("expm1", special.expm1)
unary_op("isfinite_v2", lambda x: ew.logical_not(_is_nan(x - x)))
unary_op("isinf_v2", lambda x: _is_nan(x - x) & ew.equal(x, x))
unary_op("isnan_v2", _is_nan)
unary_op("log10", lambda x: ew.log(x) / math.log(10))
unary_op("log2", lambda x: ew.log(x) / math.log(2))
unary_op("sinh", lambda x: (special.expm1(x) - special.expm1(-x)) / 2)
unary_op("tan", lambda x: ew.sin(x) / ew.cos(x))
unary_op("trunc", lambda x: ew.where(x < 0, ew.ceil(x), ew.floor(x)))

binary_op("atan2", _atan2)
binary_op("elementwise_fmax", lambda x, y: ew.where((x >= y) | _is_nan(y), x, y))
binary_op("elementwise_fmin", lambda x, y: ew.where((x <= y) | _is_nan(y), x, y))
binary_op("elementwise_heaviside", lambda x, y: ew.where(ew.equal(x, 0), y, ew.cast(x > 0, x.dtype)))


@fluid_op("where", lod="X")
def _where(Condition: Value, X: Value, Y: Value) -> Value:
    return ew.where(Condition, X, Y)


@fluid_op("lerp", lod="X")
def _lerp(X: Value, Y: Value, Weight: Value) -> Value:
    return X + Weight * (Y - X)


@fluid_op("logit", lod="X")
def _logit(X: Value, *, eps: float = 1e-6) -> Value:
    p = special.clamp(X, eps, 1 - eps) if eps else X
    return ew.log(p / (1 - p))


@fluid_op("celu", lod="X")
def _celu(X: Value, *, alpha: float = 1.0) -> Value:
    return ew.where(X > 0, X, alpha * special.expm1(ew.minimum(X, 0) / alpha))


@fluid_op("sharp_softplus", lod="X")
def _sharp_softplus(X: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return ew.where(beta * X > threshold, X, special.softplus(beta * X) / beta)


@fluid_op("truncate_to_half", lod="X")
def _truncate_to_half(X: Value) -> Value:
    """Paddle's CPU drops the bits of a float32 that a float16 has no room for."""
    half = np.finfo(np.float16)
    nearest = ew.cast(ew.cast(X, half.dtype), X.dtype)
    size = ew.absolute(nearest)
    step = ew.maximum(size * float(half.epsneg), float(half.smallest_subnormal))  # which rounds to one last place
    nearest = nearest - stop_gradient(ew.keep(size > ew.absolute(X), ew.sign(X) * step))
    return ew.cast(ew.where(ew.absolute(X) > float(half.max), X * 2, nearest), half.dtype)
