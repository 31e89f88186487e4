"""Activations and other functions of one tensor."""

from collections.abc import Callable
from typing import Protocol

from graphcore.fluid.layer_helper import Layer
from graphcore.program.variable import Variable
from graphcore.registry import fluid_op
from graphcore_ops import elementwise as ew
from graphcore_ops.graph import Value
from graphcore_ops.softmax import softmax as softmax_along

__all__ = ["exp", "log", "relu", "sigmoid", "sin", "softmax", "sqrt", "square", "tanh"]


class UnaryLayer(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


def _unary(op_type: str, formula: str, lowering: Callable[[Value], Value]) -> UnaryLayer:
    """Define an op type without attributes, and its layer."""

    @fluid_op(op_type, lod="X")
    def lower(X: Value) -> Value:
        return lowering(X)

    def layer(x: Variable, name: str | None = None) -> Variable:
        return Layer(op_type, name).op(op_type, {"X": x})

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`{formula}`, element by element."
    return layer


exp = _unary("exp", "e ** x", ew.exp)
log = _unary("log", "ln(x)", ew.log)
relu = _unary("relu", "max(x, 0)", lambda x: ew.maximum(x, 0))
sigmoid = _unary("sigmoid", "1 / (1 + e ** -x)", ew.sigmoid)
sin = _unary("sin", "sin(x)", ew.sin)
sqrt = _unary("sqrt", "x ** 0.5", ew.sqrt)
square = _unary("square", "x * x", ew.square)
tanh = _unary("tanh", "tanh(x)", ew.tanh)


@fluid_op("softmax", lod="X")
def _softmax(X: Value, *, axis: int = -1) -> Value:
    return softmax_along(X, axis)


def softmax(input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Variable:
    """Exponentials, scaled to add up to one along `axis`."""
    return Layer("softmax", name).op("softmax", {"X": input}, axis=axis)
