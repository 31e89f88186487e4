"""Comparisons and logic. Their results are bool, and take no gradient."""

import math
from collections.abc import Callable
from typing import Protocol

from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._elementwise.arithmetic import align
from graphcore.fluid.layers._tensor.reductions import any_along
from graphcore.optypes.registry import fluid_op
from graphcore.program.block import Arguments
from graphcore.program.variable import Variable
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten

__all__ = [
    "allclose",
    "elementwise_equal",
    "equal",
    "greater_equal",
    "greater_than",
    "has_inf",
    "has_nan",
    "isfinite",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
]


def _condition(op_type: str, inputs: Arguments, into: Variable | None = None, name: str | None = None) -> Variable:
    result = Layer(op_type, name).op(op_type, inputs, into=into)
    result.stop_gradient = True
    return result


class ComparisonLayer(Protocol):
    def __call__(self, x: Variable, y: Variable, cond: Variable | None = None) -> Variable: ...


def _comparison_op(op_type: str, lowering: Callable[[Value, Value], Value]) -> None:
    @fluid_op(op_type, lod="X")
    def lower(X: Value, Y: Value, *, axis: int = -1) -> Value:
        return lowering(*align(X, Y, axis))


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


_comparison_op("less_than", ew.less)
_comparison_op("less_equal", ew.less_equal)
_comparison_op("greater_than", lambda x, y: x > y)
_comparison_op("greater_equal", lambda x, y: x >= y)
_comparison_op("equal", ew.equal)
_comparison_op("not_equal", ew.not_equal)


def less_than(x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None) -> Variable:
    """`x < y`, element by element, written to `cond` if that is given."""
    return _less_than(x, y, cond)


def elementwise_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """`x == y`, element by element."""
    return _condition("equal", {"X": x, "Y": y}, name=name)


@fluid_op("allclose")
def _allclose(Input: Value, Other: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    require_dtype("f", Input, Other)
    x, y = Input, expect_shape(Other, Input.shape)
    close = ew.equal(x, y) | (ew.absolute(x - y) <= atol + rtol * ew.absolute(y)) & (ew.absolute(y) < math.inf)
    if equal_nan:
        close = close | ew.not_equal(x, x) & ew.not_equal(y, y)
    return ew.logical_not(any_along(flatten(ew.logical_not(close)), (0,)))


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
    return Layer("allclose", name).op("allclose", inputs, rtol=rtol, atol=atol, equal_nan=equal_nan)


class LogicalLayer(Protocol):
    def __call__(self, x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable: ...


def _logical_op(op_type: str, lowering: Callable[[Value, Value], Value]) -> None:
    @fluid_op(op_type, lod="X")
    def lower(X: Value, Y: Value) -> Value:
        return lowering(X, Y)


def _logical(op_type: str, meaning: str) -> LogicalLayer:
    def layer(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
        return _condition(op_type, {"X": x, "Y": y}, out, name)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"True where {meaning}, written to `out` if that is given."
    return layer


logical_and = _logical("logical_and", "both `x` and `y` are")
logical_or = _logical("logical_or", "`x` or `y` is")
logical_xor = _logical("logical_xor", "just one of `x` and `y` is")


_logical_op("logical_and", ew.logical_and)
_logical_op("logical_or", ew.logical_or)
_logical_op("logical_xor", lambda x, y: ew.equal(ew.logical_not(x), y))


@fluid_op("logical_not", lod="X")
def _logical_not(X: Value) -> Value:
    return ew.logical_not(X)


def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """True where `x` is false, written to `out` if that is given."""
    return _condition("logical_not", {"X": x}, out, name)


@fluid_op("isnan")
def _isnan(X: Value) -> Value:
    return any_along(flatten(ew.not_equal(X, X)), (0,))


@fluid_op("isinf")
def _isinf(X: Value) -> Value:
    return any_along(flatten(ew.equal(ew.absolute(X), math.inf)), (0,))


@fluid_op("isfinite")
def _isfinite(X: Value) -> Value:
    return ew.logical_not(_isnan(X) | _isinf(X))


def has_nan(x: Variable) -> Variable:
    """Whether any element is NaN, with shape [1]."""
    return _condition("isnan", {"X": x})


def has_inf(x: Variable) -> Variable:
    """Whether any element is infinite, with shape [1]."""
    return _condition("isinf", {"X": x})


def isfinite(x: Variable) -> Variable:
    """Whether every element is finite, with shape [1]."""
    return _condition("isfinite", {"X": x})
