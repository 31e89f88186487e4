"""Activations and other functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from graphcore.dtypes import DTypeSpec
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._elementwise.arithmetic import cast
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise import special
from graphcore_ops.primitives.nn import softmax as normalizing

__all__ = ["abs", "acos", "asin", "atan", "cos", "erf", "exp", "log", "log1p", "reciprocal", "rsqrt", "sin", "sqrt"]
__all__ += ["ceil", "floor", "round", "sign", "square"]
__all__ += ["brelu", "elu", "gelu", "leaky_relu", "mish", "relu", "relu6", "selu", "soft_relu", "softplus", "swish"]
__all__ += ["hard_sigmoid", "hard_swish", "log_softmax", "logsigmoid", "sigmoid", "softmax", "softsign", "stanh"]
__all__ += ["hard_shrink", "softshrink", "tanh", "tanh_shrink", "thresholded_relu"]


def _activation(op_type: str, *inert: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    return fluid_op(op_type, lod="X", inert=["is_test", *inert])


def _apply(op_type: str, x: Variable, name: str | None = None, **attrs: Any) -> Variable:
    return Layer(op_type, name).op(op_type, {"X": x}, **attrs)


class UnaryLayer(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


def _unary_op(op_type: str, lowering: Callable[[Value], Value]) -> None:
    @_activation(op_type)
    def lower(X: Value) -> Value:
        return lowering(X)


def _unary(op_type: str, formula: str) -> UnaryLayer:
    def layer(x: Variable, name: str | None = None) -> Variable:
        return _apply(op_type, x, name)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`{formula}`, element by element."
    return layer


def _round(x: Value) -> Value:
    """Halves go away from zero. Adding 0.5 first would also round up the float just below a half."""
    whole = ew.floor(ew.absolute(x))
    return ew.sign(x) * (whole + ew.cast(ew.absolute(x) - whole >= 0.5, x.dtype))


abs = _unary("abs", "|x|")
acos = _unary("acos", "arccos(x)")
asin = _unary("asin", "arcsin(x)")
atan = _unary("atan", "arctan(x)")
ceil = _unary("ceil", "ceil(x)")
cos = _unary("cos", "cos(x)")
erf = _unary("erf", "erf(x)")
exp = _unary("exp", "e ** x")
floor = _unary("floor", "floor(x)")
log = _unary("log", "ln(x)")
logsigmoid = _unary("logsigmoid", "ln(sigmoid(x))")
reciprocal = _unary("reciprocal", "1 / x")
relu = _unary("relu", "max(x, 0)")
round = _unary("round", "sign(x) * floor(|x| + 1/2)")
rsqrt = _unary("rsqrt", "x ** -0.5")
sigmoid = _unary("sigmoid", "1 / (1 + e ** -x)")
sign = _unary("sign", "sign(x)")
sin = _unary("sin", "sin(x)")
softplus = _unary("softplus", "ln(1 + e ** x)")
softsign = _unary("softsign", "x / (1 + |x|)")
sqrt = _unary("sqrt", "x ** 0.5")
square = _unary("square", "x * x")
tanh = _unary("tanh", "tanh(x)")
tanh_shrink = _unary("tanh_shrink", "x - tanh(x)")


_unary_op("abs", ew.absolute)
_unary_op("acos", ew.arccos)
_unary_op("asin", ew.arcsin)
_unary_op("atan", ew.arctan)
_unary_op("ceil", ew.ceil)
_unary_op("cos", ew.cos)
_unary_op("erf", special.erf)
_unary_op("exp", ew.exp)
_unary_op("floor", ew.floor)
_unary_op("log", lambda x: normalizing.past_the_floor(ew.log(x), x))
_unary_op("logsigmoid", lambda x: -special.softplus(-x))
_unary_op("reciprocal", lambda x: 1 / x)
_unary_op("relu", lambda x: ew.maximum(x, 0))
_unary_op("round", _round)
_unary_op("rsqrt", lambda x: 1 / ew.sqrt(x))
_unary_op("sigmoid", ew.sigmoid)
_unary_op("sign", ew.sign)
_unary_op("sin", ew.sin)
_unary_op("softplus", special.softplus)
_unary_op("softsign", lambda x: x / (1 + ew.absolute(x)))
_unary_op("sqrt", ew.sqrt)
_unary_op("square", ew.square)
_unary_op("tanh", ew.tanh)
_unary_op("tanh_shrink", lambda x: x - ew.tanh(x))


@_activation("log1p")
def _log1p(X: Value) -> Value:
    return ew.log1p(X)


def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """`ln(1 + x)`, exact for small `x`, written to `out` if that is given."""
    return _apply("log1p", x, name, into=out)


@_activation("brelu")
def _brelu(X: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return special.clamp(X, t_min, t_max)


def brelu(x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None) -> Variable:
    """`x` held within [t_min, t_max]."""
    return _apply("brelu", x, name, t_min=t_min, t_max=t_max)


@_activation("relu6")
def _relu6(X: Value, *, threshold: float = 6.0) -> Value:
    return special.clamp(X, 0, threshold)


def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """`x` held within [0, threshold]."""
    return _apply("relu6", x, name, threshold=threshold)


@_activation("leaky_relu")
def _leaky_relu(X: Value, *, alpha: float = 0.02) -> Value:
    return ew.maximum(X, alpha * X)


def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """`max(x, alpha * x)`."""
    return _apply("leaky_relu", x, name, alpha=alpha)


@_activation("elu")
def _elu(X: Value, *, alpha: float = 1.0) -> Value:
    require(alpha >= 0, f"alpha cannot be negative, but is {alpha:.7g}")
    positive = X > 0
    return ew.where(positive, X, alpha * special.expm1(ew.where(positive, 0, X)))  # an overflow would spoil the slope


def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """`x` where it is positive, else `alpha * (e ** x - 1)`."""
    return _apply("elu", x, name, alpha=alpha)


@_activation("selu")
def _selu(X: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Value:
    return scale * _elu(X, alpha=alpha)


def selu(x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None) -> Variable:
    """`scale * elu(x, alpha)`. The defaults keep a mean of zero and a variance of one."""
    return _apply("selu", x, name, scale=scale, alpha=alpha)


@_activation("gelu")
def _gelu(X: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return 0.5 * X * (1 + ew.tanh(math.sqrt(2 / math.pi) * X * (1 + 0.044715 * ew.square(X))))
    return 0.5 * X * (1 + special.erf(X * math.sqrt(0.5)))


def gelu(x: Variable, approximate: bool = False) -> Variable:
    """`x` times the normal distribution function of `x`, or with `approximate` a fit to that by tanh."""
    return _apply("gelu", x, approximate=approximate)


@_activation("soft_relu")
def _soft_relu(X: Value, *, threshold: float = 40.0) -> Value:
    return special.softplus(special.clamp(X, -threshold, threshold))


def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """`softplus` of `x` held within [-threshold, threshold]."""
    return _apply("soft_relu", x, name, threshold=threshold)


@_activation("swish", "slope")  # Fluid's layer stores its beta there, where its kernel never looks
def _swish(X: Value, *, beta: float = 1.0) -> Value:
    return X * ew.sigmoid(beta * X)


def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """`x * sigmoid(beta * x)`."""
    if beta != 1 and follows_fluid("ignores the beta of swish"):
        beta = 1.0
    return _apply("swish", x, name, beta=beta)


@_activation("mish")
def _mish(X: Value, *, threshold: float = 20.0) -> Value:
    require(threshold > 0, f"threshold must be positive, not {threshold:.7g}")
    tails = ew.where(X > 0, X, ew.exp(ew.minimum(X, 0)))
    return X * ew.tanh(ew.where(ew.absolute(X) > threshold, tails, special.softplus(X)))


def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """`x * tanh(softplus(x))`. Beyond ±threshold, softplus gives way to its asymptotes, `x` and `e ** x`."""
    return _apply("mish", x, name, threshold=float(threshold))


@_activation("stanh")
def _stanh(X: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return scale_b * ew.tanh(scale_a * X)


def stanh(x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Variable:
    """`scale_b * tanh(scale_a * x)`."""
    return _apply("stanh", x, name, scale_a=scale_a, scale_b=scale_b)


@_activation("hard_sigmoid")
def _hard_sigmoid(X: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return special.clamp(slope * X + offset, 0, 1)


def hard_sigmoid(x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None) -> Variable:
    """`slope * x + offset`, held within [0, 1]."""
    return _apply("hard_sigmoid", x, name, slope=slope, offset=offset)


@_activation("hard_swish")
def _hard_swish(X: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    return X * special.clamp(X + offset, 0, threshold) / scale


def hard_swish(
    x: Variable, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0, name: str | None = None
) -> Variable:
    """`x * relu6(x + offset, threshold) / scale`."""
    return _apply("hard_swish", x, name, threshold=threshold, scale=scale, offset=offset)


@_activation("thresholded_relu")
def _thresholded_relu(X: Value, *, threshold: float = 1.0) -> Value:
    return ew.where(ew.less_equal(X, threshold), 0, X)


def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """`x` where it is above `threshold`, by default 1, else zero."""
    return _apply("thresholded_relu", x, threshold=threshold)


@_activation("hard_shrink")
def _hard_shrink(X: Value, *, threshold: float = 0.5) -> Value:
    return ew.where(ew.absolute(X) <= threshold, 0, X)


def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """`x` where its magnitude is above `threshold`, by default 0.5, else zero."""
    return _apply("hard_shrink", x, threshold=threshold)


@_activation("softshrink")
def _softshrink(X: Value, *, lambda_: float = 0.5) -> Value:
    require(lambda_ >= 0, f"alpha cannot be negative, but is {lambda_:.7g}")
    return ew.where(ew.absolute(X) <= lambda_, 0, X - lambda_ * ew.sign(X))


def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """`x` moved towards zero by `alpha`, by default 0.5, but not past it."""
    return _apply("softshrink", x, None, **{"lambda": alpha})


@_activation("softmax", "data_format")
def _softmax(X: Value, *, axis: int = -1) -> Value:
    return normalizing.softmax(X, axis)


def softmax(input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Variable:
    """Exponentials, scaled to add up to one along `axis`."""
    return _apply("softmax", input, name, axis=axis)


@_activation("log_softmax")
def _log_softmax(X: Value, *, axis: int = -1) -> Value:
    return normalizing.log_softmax(X, axis)


def log_softmax(
    input: Variable, axis: int | None = None, dtype: DTypeSpec | None = None, name: str | None = None
) -> Variable:
    """`ln(softmax(input))` along `axis`, by default the last, computed in `dtype` and without underflow."""
    return _apply("log_softmax", input if dtype is None else cast(input, dtype), name, axis=axis)
