"""Elementwise operations between tensors, with Fluid's broadcasting."""

from collections.abc import Sequence
from typing import Protocol

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec, var_type
from graphcore.fluid._layer_call import LayerCall, input_or_attribute, require_variable
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


class BinaryLayer(Protocol):
    def __call__(
        self, x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable: ...


def _binary(op_type: str, formula: str) -> BinaryLayer:
    def layer(x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None) -> Variable:
        helper = LayerCall(op_type, name)
        return helper.activate(helper.op(op_type, {"X": x, "Y": y}, axis=axis), act)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`act({formula})`. The operand of lower rank lines up with the other's axes from `axis` on."
    return layer


elementwise_add = _binary("elementwise_add", "x + y")
elementwise_sub = _binary("elementwise_sub", "x - y")
elementwise_mul = _binary("elementwise_mul", "x * y")
elementwise_div = _binary("elementwise_div", "x / y")
elementwise_mod = _binary("elementwise_mod", "x % y")
elementwise_floordiv = _binary("elementwise_floordiv", "x // y")
elementwise_pow = _binary("elementwise_pow", "x ** y")
elementwise_max = _binary("elementwise_max", "max(x, y)")
elementwise_min = _binary("elementwise_min", "min(x, y)")


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """`act(scale * x + bias)`, or `act(scale * (x + bias))` if `bias_after_scale` is false."""
    layer = LayerCall("scale", name)
    tensor, number = input_or_attribute(scale)
    scaled = layer.op(
        "scale", {"X": x, "ScaleTensor": tensor}, scale=number, bias=bias, bias_after_scale=bias_after_scale
    )
    return layer.activate(scaled, act)


def pow(x: Variable, factor: float | Variable = 1.0, name: str | None = None) -> Variable:
    """`x ** factor`, element by element."""
    tensor, number = input_or_attribute(factor)
    return LayerCall("pow", name).op("pow", {"X": x, "FactorTensor": tensor}, factor=number)


def _clipped(
    layer: LayerCall,
    x: Variable,
    min: float | Variable | None,
    max: float | Variable | None,
    into: Variable | None = None,
) -> Variable:
    (low_tensor, low), (high_tensor, high) = input_or_attribute(min), input_or_attribute(max)
    return layer.op("clip", {"X": x, "Min": low_tensor, "Max": high_tensor}, into=into, min=low, max=high)


def clip(x: Variable, min: float | Variable, max: float | Variable, name: str | None = None) -> Variable:
    """`x` held within [min, max]. The gradient is zero at the bounds and beyond."""
    return _clipped(LayerCall("clip", name), x, min, max)


def clamp(
    input: Variable,
    min: float | Variable | None = None,
    max: float | Variable | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`clip`, where a bound may be left out."""
    if min is None and follows_fluid("takes a missing min of clamp for zero"):
        min = 0.0
    return _clipped(LayerCall("clamp", name), input, min, max, output)


def addcmul(
    input: Variable,
    tensor1: Variable,
    tensor2: Variable,
    value: float = 1.0,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`input + value * tensor1 * tensor2`, written to `out` if that is given."""
    inputs = {"X": input, "Y": scale(elementwise_mul(tensor1, tensor2), value)}
    return LayerCall("elementwise_add", name).op("elementwise_add", inputs, into=out)


def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    """The elementwise sum of tensors of one shape."""
    return LayerCall("sum").op("sum", {"X": listed(input)}, into=out)


def sum(x: Variable | Sequence[Variable]) -> Variable:
    """The elementwise sum of tensors of one shape. `reduce_sum` adds up one tensor's elements."""
    return sums(x)


def cast(x: Variable, dtype: DTypeSpec) -> Variable:
    """`x` converted to another element type. Floats are truncated to integers."""
    require_variable("cast", x=x)
    return LayerCall("cast").op("cast", {"X": x}, in_dtype=x.dtype, out_dtype=var_type(dtype))
