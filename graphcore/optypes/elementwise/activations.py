"""Activations and other functions of one tensor."""

import math
from collections.abc import Callable

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise import special
from graphcore_ops.primitives.nn import softmax as normalizing
from graphcore_ops.primitives.tensor.reduction import reduce_max


def _activation(op_type: str, *inert: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    return fluid_op(op_type, lod="X", inert=inert)


def unary_op(op_type: str, lowering: Callable[[Value], Value]) -> None:
    @_activation(op_type)
    def lower(X: Value) -> Value:
        return lowering(X)


def rounded(x: Value) -> Value:
    """Halves go away from zero. Adding 0.5 first would also round up the float just below a half."""
    whole = ew.floor(ew.absolute(x))
    return ew.sign(x) * (whole + ew.cast(ew.absolute(x) - whole >= 0.5, x.dtype))


unary_op("abs", ew.absolute)
unary_op("acos", ew.arccos)
unary_op("asin", ew.arcsin)
unary_op("atan", ew.arctan)
unary_op("ceil", ew.ceil)
unary_op("cos", ew.cos)
unary_op("erf", special.erf)
unary_op("exp", ew.exp)
unary_op("floor", ew.floor)
unary_op("log", lambda x: normalizing.past_the_floor(ew.log(x), x))
unary_op("logsigmoid", lambda x: -special.softplus(-x))
unary_op("reciprocal", lambda x: 1 / x)
unary_op("relu", lambda x: ew.maximum(x, 0))
unary_op("round", rounded)
unary_op("rsqrt", lambda x: 1 / ew.sqrt(x))
unary_op("sigmoid", ew.sigmoid)
unary_op("sign", ew.sign)
unary_op("sin", ew.sin)
unary_op("softplus", special.softplus)
unary_op("softsign", lambda x: x / (1 + ew.absolute(x)))
unary_op("sqrt", ew.sqrt)
unary_op("square", ew.square)
unary_op("tanh", ew.tanh)
unary_op("tanh_shrink", lambda x: x - ew.tanh(x))


@_activation("log1p")
def _log1p(X: Value) -> Value:
    return ew.log1p(X)


@_activation("brelu")
def _brelu(X: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return special.clamp(X, t_min, t_max)


@_activation("relu6")
def _relu6(X: Value, *, threshold: float = 6.0) -> Value:
    return special.clamp(X, 0, threshold)


@_activation("leaky_relu")
def _leaky_relu(X: Value, *, alpha: float = 0.02, by_sign: bool = False) -> Value:
    """Fluid takes the larger of the two, which differs from Paddle 2 if alpha is above 1."""
    return ew.where(X > 0, X, alpha * X) if by_sign and alpha > 1 else ew.maximum(X, alpha * X)


@_activation("elu")
def _elu(X: Value, *, alpha: float = 1.0, by_sign: bool = False) -> Value:
    require(by_sign or alpha >= 0, f"alpha cannot be negative, but is {alpha:.7g}")
    positive = X > 0
    return ew.where(positive, X, alpha * special.expm1(ew.where(positive, 0, X)))  # an overflow would spoil the slope


@_activation("selu")
def _selu(X: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Value:
    return scale * _elu(X, alpha=alpha)


@_activation("gelu")
def _gelu(X: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return 0.5 * X * (1 + ew.tanh(math.sqrt(2 / math.pi) * X * (1 + 0.044715 * ew.square(X))))
    return 0.5 * X * (1 + special.erf(X * math.sqrt(0.5)))


@_activation("soft_relu")
def _soft_relu(X: Value, *, threshold: float = 40.0) -> Value:
    return special.softplus(special.clamp(X, -threshold, threshold))


@_activation("swish", "slope")  # Fluid's layer stores its beta there, where its kernel never looks
def _swish(X: Value, *, beta: float = 1.0) -> Value:
    return X * ew.sigmoid(beta * X)


@_activation("mish")
def _mish(X: Value, *, threshold: float = 20.0) -> Value:
    require(threshold > 0, f"threshold must be positive, not {threshold:.7g}")
    tails = ew.where(X > 0, X, ew.exp(ew.minimum(X, 0)))
    return X * ew.tanh(ew.where(ew.absolute(X) > threshold, tails, special.softplus(X)))


@_activation("stanh")
def _stanh(X: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return scale_b * ew.tanh(scale_a * X)


@_activation("hard_sigmoid")
def _hard_sigmoid(X: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return special.clamp(slope * X + offset, 0, 1)


@_activation("hard_swish")
def _hard_swish(X: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    return X * special.clamp(X + offset, 0, threshold) / scale


@_activation("thresholded_relu")
def _thresholded_relu(X: Value, *, threshold: float = 1.0) -> Value:
    return ew.where(ew.less_equal(X, threshold), 0, X)


@_activation("hard_shrink")
def _hard_shrink(X: Value, *, threshold: float = 0.5) -> Value:
    return ew.where(ew.absolute(X) <= threshold, 0, X)


@_activation("softshrink")
def _softshrink(X: Value, *, lambda_: float = 0.5) -> Value:
    require(lambda_ >= 0, f"alpha cannot be negative, but is {lambda_:.7g}")
    return ew.where(ew.absolute(X) <= lambda_, 0, X - lambda_ * ew.sign(X))


def within_range(logits: Value, axis: int, logit_range: float) -> Value:
    """No logit further than that below the largest, unless the range is 0. The gradient takes no notice."""
    if not logit_range:
        return logits
    return normalizing.refined(logits, ew.maximum(logits - reduce_max(logits, (axis,)), -logit_range))


@_activation("softmax", "data_format")
def _softmax(X: Value, *, axis: int = -1, logit_range: float = 0.0) -> Value:
    return normalizing.softmax(within_range(X, axis, logit_range), axis)


@_activation("log_softmax")
def _log_softmax(X: Value, *, axis: int = -1, logit_range: float = 0.0) -> Value:
    return normalizing.log_softmax(within_range(X, axis, logit_range), axis)
