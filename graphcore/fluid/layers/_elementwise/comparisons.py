"""Comparisons and logic. Their results are bool, and take no gradient."""

from typing import Protocol

from graphcore.fluid._layer_call import LayerCall, no_gradient
from graphcore.program.block import Arguments
from graphcore.program.variable import Variable


def _condition(op_type: str, inputs: Arguments, into: Variable | None = None, name: str | None = None) -> Variable:
    return no_gradient(LayerCall(op_type, name).op(op_type, inputs, into=into))


class ComparisonLayer(Protocol):
    def __call__(self, x: Variable, y: Variable, cond: Variable | None = None) -> Variable: ...


def _comparison(op_type: str, sign: str) -> ComparisonLayer:
    def layer(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
        return _condition(op_type, {"X": x, "Y": y}, cond)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`x {sign} y`, element by element, written to `cond` if that is given."
    return layer


_less_than = _comparison("less_than", "<")
less_equal = _comparison("less_equal", "<=")
greater_than = _comparison("greater_than", ">")
greater_equal = _comparison("greater_equal", ">=")
equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")


def less_than(x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None) -> Variable:
    """`x < y`, element by element, written to `cond` if that is given."""
    return _less_than(x, y, cond)


def elementwise_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """`x == y`, element by element."""
    return _condition("equal", {"X": x, "Y": y}, name=name)


def allclose(
    input: Variable,
    other: Variable,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Variable:
    """Whether `|input - other| <= atol + rtol * |other|` everywhere, with shape [1]."""
    inputs = {"Input": input, "Other": other}
    return LayerCall("allclose", name).op("allclose", inputs, rtol=rtol, atol=atol, equal_nan=equal_nan)


class LogicalLayer(Protocol):
    def __call__(self, x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable: ...


def _logical(op_type: str, meaning: str) -> LogicalLayer:
    def layer(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
        return _condition(op_type, {"X": x, "Y": y}, out, name)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"True where {meaning}, written to `out` if that is given."
    return layer


logical_and = _logical("logical_and", "both `x` and `y` are")
logical_or = _logical("logical_or", "`x` or `y` is")
logical_xor = _logical("logical_xor", "just one of `x` and `y` is")


def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """True where `x` is false, written to `out` if that is given."""
    return _condition("logical_not", {"X": x}, out, name)


def has_nan(x: Variable) -> Variable:
    """Whether any element is NaN, with shape [1]."""
    return _condition("isnan", {"X": x})


def has_inf(x: Variable) -> Variable:
    """Whether any element is infinite, with shape [1]."""
    return _condition("isinf", {"X": x})


def isfinite(x: Variable) -> Variable:
    """Whether every element is finite, with shape [1]."""
    return _condition("isfinite", {"X": x})
