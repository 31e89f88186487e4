"""Activations and other functions of one tensor."""

from typing import Any, Protocol

from graphcore.dtypes import DTypeSpec
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._elementwise.arithmetic import cast
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def _apply(op_type: str, x: Variable, name: str | None = None, **attrs: Any) -> Variable:
    return LayerCall(op_type, name).op(op_type, {"X": x}, **attrs)


class UnaryLayer(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


def _unary(op_type: str, formula: str) -> UnaryLayer:
    def layer(x: Variable, name: str | None = None) -> Variable:
        return _apply(op_type, x, name)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`{formula}`, element by element."
    return layer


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


def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """`ln(1 + x)`, exact for small `x`, written to `out` if that is given."""
    return _apply("log1p", x, name, into=out)


def brelu(x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None) -> Variable:
    """`x` held within [t_min, t_max]."""
    return _apply("brelu", x, name, t_min=t_min, t_max=t_max)


def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """`x` held within [0, threshold]."""
    return _apply("relu6", x, name, threshold=threshold)


def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """`max(x, alpha * x)`."""
    return _apply("leaky_relu", x, name, alpha=alpha)


def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """`x` where it is positive, else `alpha * (e ** x - 1)`."""
    return _apply("elu", x, name, alpha=alpha)


def selu(x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None) -> Variable:
    """`scale * elu(x, alpha)`. The defaults keep a mean of zero and a variance of one."""
    return _apply("selu", x, name, scale=scale, alpha=alpha)


def gelu(x: Variable, approximate: bool = False) -> Variable:
    """`x` times the normal distribution function of `x`, or with `approximate` a fit to that by tanh."""
    return _apply("gelu", x, approximate=approximate)


def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """`softplus` of `x` held within [-threshold, threshold]."""
    return _apply("soft_relu", x, name, threshold=threshold)


def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """`x * sigmoid(beta * x)`."""
    if beta != 1 and follows_fluid("ignores the beta of swish"):
        beta = 1.0
    return _apply("swish", x, name, beta=beta)


def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """`x * tanh(softplus(x))`. Beyond ±threshold, softplus gives way to its asymptotes, `x` and `e ** x`."""
    return _apply("mish", x, name, threshold=float(threshold))


def stanh(x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Variable:
    """`scale_b * tanh(scale_a * x)`."""
    return _apply("stanh", x, name, scale_a=scale_a, scale_b=scale_b)


def hard_sigmoid(x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None) -> Variable:
    """`slope * x + offset`, held within [0, 1]."""
    return _apply("hard_sigmoid", x, name, slope=slope, offset=offset)


def hard_swish(
    x: Variable, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0, name: str | None = None
) -> Variable:
    """`x * relu6(x + offset, threshold) / scale`."""
    return _apply("hard_swish", x, name, threshold=threshold, scale=scale, offset=offset)


def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """`x` where it is above `threshold`, by default 1, else zero."""
    return _apply("thresholded_relu", x, threshold=threshold)


def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """`x` where its magnitude is above `threshold`, by default 0.5, else zero."""
    return _apply("hard_shrink", x, threshold=threshold)


def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """`x` moved towards zero by `alpha`, by default 0.5, but not past it."""
    return _apply("softshrink", x, None, **{"lambda": alpha})


def softmax(input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Variable:
    """Exponentials, scaled to add up to one along `axis`."""
    return _apply("softmax", input, name, axis=axis)


def log_softmax(
    input: Variable, axis: int | None = None, dtype: DTypeSpec | None = None, name: str | None = None
) -> Variable:
    """`ln(softmax(input))` along `axis`, by default the last, computed in `dtype` and without underflow."""
    return _apply("log_softmax", input if dtype is None else cast(input, dtype), name, axis=axis)
