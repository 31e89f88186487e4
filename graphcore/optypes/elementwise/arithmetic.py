"""Elementwise operations between tensors, with Fluid's broadcasting."""

import functools
import math
import operator
from collections.abc import Callable

from graphcore.dtypes import numpy_type
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor.shaping import expect_shape, reshape


def align(x: Value, y: Value, axis: int) -> tuple[Value, Value]:
    """Fluid lines up the operand of lower rank with the other's axes from `axis` on; -1 means at the end."""
    if x.ndim < y.ndim:
        return align(y, x, axis)[::-1]
    if axis == -1 or (x.ndim == y.ndim and axis == 0):
        return x, y
    shape = y.shape
    while axis + len(shape) > x.ndim and shape and shape[-1] == 1:
        shape = shape[:-1]
    require(0 <= axis <= x.ndim - len(shape), f"{y} does not fit into {x} from axis {axis}")
    return x, reshape(y, shape + (1,) * (x.ndim - axis - len(shape)))


def binary_op(op_type: str, lowering: Callable[[Value, Value], Value]) -> None:
    @fluid_op(op_type, lod="X", inert=["x_data_format", "y_data_format"])
    def lower(X: Value, Y: Value, *, axis: int = -1) -> Value:
        return lowering(*align(X, Y, axis))


def _divisor(y: Value) -> Value:
    return validated(y, ew.not_equal(y, 0), problem="integers cannot be divided by {}")


def _floored_remainder(x: Value, y: Value) -> Value:
    """It has the sign of `y`, as in Python."""
    rest = ew.fmod(x, y if is_float(x.dtype) else _divisor(y))
    return ew.where(ew.not_equal(rest, 0) & ew.not_equal(rest < 0, y < 0), rest + y, rest)


def _remainder(x: Value, y: Value) -> Value:
    """In Fluid, that of integers has the sign of `x`, as in C."""
    return _floored_remainder(x, y) if is_float(x.dtype) else ew.fmod(x, _divisor(y))


def _floored_quotient(x: Value, y: Value) -> Value:
    return ew.floor_divide(x, y if is_float(x.dtype) else _divisor(y))


def _quotient(x: Value, y: Value) -> Value:
    """The whole number that goes with `_remainder`."""
    if is_float(x.dtype):
        return ew.floor_divide(x, y)
    floor = ew.floor_divide(x, y := _divisor(y))
    return ew.where((floor < 0) & ew.not_equal(floor * y, x), floor + 1, floor)


def divide(x: Value, y: Value) -> Value:
    """Integer division truncates, as in C."""
    return x / y if is_float(x.dtype) else _quotient(x, y)


def _power(x: Value, y: Value) -> Value:
    """An integer's negative power truncates to zero, unless the integer is 1 or -1."""
    if is_float(x.dtype):
        return x**y
    return ew.keep((y >= 0) | ew.equal(ew.absolute(x), 1), x ** ew.absolute(y))


binary_op("elementwise_add", ew.add)
binary_op("elementwise_sub", ew.subtract)
binary_op("elementwise_mul", ew.multiply)
binary_op("elementwise_div", divide)
binary_op("elementwise_mod", _remainder)
binary_op("floored_remainder", _floored_remainder)
binary_op("elementwise_floordiv", _quotient)
binary_op("floored_quotient", _floored_quotient)
binary_op("elementwise_pow", _power)
binary_op("elementwise_max", ew.maximum)
binary_op("elementwise_min", ew.minimum)


def _setting(name: str, number: float, tensor: Value | None, x: Value) -> Value | float:
    """An attribute, or the one-element input that overrides it, as an operand to go with `x`."""
    if tensor is not None:
        return ew.cast(reshape(tensor, ()), x.dtype)
    if is_float(x.dtype):
        return number
    require(number % 1 == 0, f"integers cannot take {name} {number:.7g}; cast them first")
    return int(number)


@fluid_op("scale", lod="X")
def _scale(
    X: Value, ScaleTensor: Value | None = None, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Value:
    factor, shift = _setting("scale", scale, ScaleTensor, X), _setting("bias", bias, None, X)
    return X * factor + shift if bias_after_scale else (X + shift) * factor


@fluid_op("pow", lod="X")
def _pow(X: Value, FactorTensor: Value | None = None, *, factor: float = 1.0) -> Value:
    exponent = _setting("factor", factor, FactorTensor, X)
    return X**exponent if is_float(X.dtype) else _power(X, ew.as_tensor(exponent, X))


@fluid_op("clip", lod="X")
def _clip(
    X: Value, Min: Value | None = None, Max: Value | None = None, *, min: float = -math.inf, max: float = math.inf
) -> Value:
    require(Min is not None or Max is not None or min <= max, f"min {min:.7g} is above max {max:.7g}")
    if Min is not None or min != -math.inf:
        X = ew.maximum(X, _setting("min", min, Min, X))
    if Max is not None or max != math.inf:
        X = ew.minimum(X, _setting("max", max, Max, X))
    return X


@fluid_op("sum", lod="X", arrays=True)
def _sum(X: list[Value]) -> Value:
    total: Value = functools.reduce(operator.add, [expect_shape(x, X[0].shape) if x.ndim else x for x in X])
    return total


@fluid_op("cast", lod="X", inert=["in_dtype"])
def _cast(X: Value, *, out_dtype: int) -> Value:
    return ew.cast(X, numpy_type(out_dtype))
