"""Elementwise operations between tensors, with Fluid's broadcasting."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Protocol

from graphcore.dtypes import DTypeSpec, numpy_type, var_type
from graphcore.fluid.layer_helper import Layer, listed, require_variable
from graphcore.program.variable import Variable
from graphcore.registry import fluid_op
from graphcore_ops import elementwise as ew
from graphcore_ops.errors import require
from graphcore_ops.graph import Value
from graphcore_ops.shaping import expect_shape, reshape

__all__ = ["cast", "elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_sub", "scale", "sums"]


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


class BinaryLayer(Protocol):
    def __call__(
        self, x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable: ...


def _binary(op_type: str, formula: str, lowering: Callable[[Value, Value], Value]) -> BinaryLayer:
    """Define an elementwise op type and its layer."""

    @fluid_op(op_type, lod="X")
    def lower(X: Value, Y: Value, *, axis: int = -1) -> Value:
        return lowering(*align(X, Y, axis))

    def layer(x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None) -> Variable:
        helper = Layer(op_type, name)
        return helper.activate(helper.op(op_type, {"X": x, "Y": y}, axis=axis), act)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`act({formula})`. The operand of lower rank lines up with the other's axes from `axis` on."
    return layer


def _divide(x: Value, y: Value) -> Value:
    """Integer division truncates, as in C."""
    return x / y if x.dtype.kind == "f" else ew.floor_divide(x - ew.fmod(x, y), y)


elementwise_add = _binary("elementwise_add", "x + y", ew.add)
elementwise_sub = _binary("elementwise_sub", "x - y", ew.subtract)
elementwise_mul = _binary("elementwise_mul", "x * y", ew.multiply)
elementwise_div = _binary("elementwise_div", "x / y", _divide)


@fluid_op("scale", lod="X")
def _scale(
    X: Value, ScaleTensor: Value | None = None, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Value:
    if X.dtype.kind != "f":
        require(scale % 1 == bias % 1 == 0, f"integers cannot take scale {scale} and bias {bias}; cast them first")
        scale, bias = int(scale), int(bias)
    factor = scale if ScaleTensor is None else ew.cast(reshape(ScaleTensor, ()), X.dtype)
    return X * factor + bias if bias_after_scale else (X + bias) * factor


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """`act(scale * x + bias)`, or `act(scale * (x + bias))` if `bias_after_scale` is false."""
    layer = Layer("scale", name)
    tensor, number = (scale, None) if isinstance(scale, Variable) else (None, scale)
    scaled = layer.op(
        "scale", {"X": x, "ScaleTensor": tensor}, scale=number, bias=bias, bias_after_scale=bias_after_scale
    )
    return layer.activate(scaled, act)


@fluid_op("sum", lod="X")
def _sum(X: list[Value]) -> Value:
    total: Value = functools.reduce(operator.add, [expect_shape(x, X[0].shape) for x in X])
    return total


def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    """The elementwise sum of tensors of one shape."""
    return Layer("sum").op("sum", {"X": listed(input)}, into=out)


@fluid_op("cast", lod="X", inert=["in_dtype"])
def _cast(X: Value, *, out_dtype: int) -> Value:
    return ew.cast(X, numpy_type(out_dtype))


def cast(x: Variable, dtype: DTypeSpec) -> Variable:
    """`x` converted to another element type. Floats are truncated to integers."""
    require_variable("cast", x=x)
    return Layer("cast").op("cast", {"X": x}, in_dtype=x.dtype, out_dtype=var_type(dtype))
