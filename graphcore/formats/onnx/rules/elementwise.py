"""Arithmetic on tensors, and on Sizes."""

from collections.abc import Callable
from typing import Any

from graphcore.formats.onnx.builder import Dim, Shape, Tensor
from graphcore.formats.onnx.translation import RULES, Translator, rule
from graphcore_ops.ir.dtypes import DOUBLE, INDEX, DType, is_bool, is_float
from graphcore_ops.ir.graph import Size

_OPERATORS = {
    "absolute": "Abs", "add": "Add", "arccos": "Acos", "arcsin": "Asin", "arctan": "Atan", "ceil": "Ceil",
    "cos": "Cos", "divide": "Div", "erf": "Erf", "exp": "Exp", "floor": "Floor", "log": "Log", "logical_and": "And",
    "logical_not": "Not", "logical_or": "Or", "minimum": "Min", "multiply": "Mul", "negative": "Neg", "power": "Pow",
    "sigmoid": "Sigmoid", "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "subtract": "Sub", "tanh": "Tanh",
    "add_sizes": "Add", "larger": "Max", "multiply_sizes": "Mul", "smaller": "Min", "subtract_sizes": "Sub",
}  # fmt: skip


def _dtype(operands: tuple[Any, ...]) -> DType:
    return next((x.dtype for x in operands if isinstance(x, Tensor) and not isinstance(x.symbol, Size)), INDEX)


def _alike(g: Translator, *operands: Any) -> list[Tensor]:
    """Numbers and Sizes take the dtype of the tensors beside them."""
    return [g.tensor(x, _dtype(operands)) for x in operands]


def _direct(op_type: str) -> Callable[..., Tensor]:
    return lambda g, *operands: g.op(op_type, *_alike(g, *operands))[0]


def _comparison(op_type: str) -> Callable[..., Tensor]:
    def compare(g: Translator, x: Any, y: Any) -> Tensor:
        """Integers and bools may be compared with a number that their dtype cannot hold."""
        dtype = _dtype((x, y))
        if not is_float(dtype):
            dtype = DOUBLE if float in (type(x), type(y)) else INDEX
        return g.op(op_type, g.tensor(x, dtype), g.tensor(y, dtype))[0]

    return compare


RULES.update({name: _direct(op_type) for name, op_type in _OPERATORS.items()})
RULES.update(less=_comparison("Less"), less_equal=_comparison("LessOrEqual"), equal=_comparison("Equal"))


@rule
def not_equal(g: Translator, x: Any, y: Any) -> Tensor:
    return g.Not(RULES["equal"](g, x, y))


@rule
def maximum(g: Translator, x: Any, y: Any) -> Tensor:
    """Runtimes fuse a Relu into the product or convolution before it."""
    return g.Relu(x) if y == 0 and is_float(x.dtype) else g.Max(*_alike(g, x, y))


@rule
def square(g: Translator, x: Tensor) -> Tensor:
    return x * x


@rule
def fmod(g: Translator, x: Any, y: Any) -> Tensor:
    """For integers, Mod has the divisor's sign. (ONNX Runtime would turn `x - x / y * y` into 0 for an `x` of 1.)"""
    a, b = _alike(g, x, y)
    return g.Mod(a, b, fmod=1) if is_float(a.dtype) else g.Sign(a) * (g.Abs(a) % g.Abs(b))


@rule
def floor_divide(g: Translator, x: Any, y: Any) -> Tensor:
    a, b = _alike(g, x, y)
    if not is_float(a.dtype):
        return a // b
    rest = g.Mod(a, b, fmod=1)  # exact, where `a / b` may round up to an integer
    return g.Round((a - rest) / b) - (g.Sign(rest) * g.Sign(b) < 0).astype(a.dtype)


@rule
def log1p(g: Translator, x: Tensor) -> Tensor:
    """Near zero, the ratio of `x` to what `1 + x` kept of it makes up for the rounding."""
    logarithm, kept = g.Log(1 + x), (1 + x) - 1
    return g.Where(g.Equal(kept, 0), x, g.Where(x < 1, logarithm * (x / kept), logarithm))


@rule
def expm1(g: Translator, x: Tensor) -> Tensor:
    half = g.Tanh(x * 0.5)
    return g.Where(g.Abs(x) < 0.5, 2 * half / (1 - half), g.Exp(x) - 1)


@rule
def select(g: Translator, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return (condition & x) | (~condition & y) if is_bool(x.dtype) else g.Where(condition, x, y)


@rule
def cast(g: Translator, x: Tensor, dtype: DType) -> Tensor:
    return x.astype(dtype)


@rule
def dimension(g: Translator, x: Tensor, axis: int) -> Dim:
    return x.size(axis)


@rule
def to_size(g: Translator, x: Tensor, index: int) -> Tensor:
    return x.reshape(-1)[index].astype(INDEX)


@rule
def divide_sizes(g: Translator, a: Dim, b: Dim) -> Tensor:
    return g.tensor(a) // b


@rule
def broadcast_sizes(g: Translator, a: Dim, b: Dim) -> Tensor:
    return g.Where(g.Equal(a, 1), b, a)


@rule
def replace_minus_one(g: Translator, size: Dim, replacement: Dim) -> Tensor:
    return g.Where(g.Equal(size, -1), replacement, size)


@rule
def resolved_size(g: Translator, old: Shape, wanted: Shape, axis: int) -> Tensor:
    asked, copied = g.vector(wanted), g.vector([*old, *[0] * len(wanted)][: len(wanted)])
    dims = g.Where(g.Equal(asked, 0), copied, asked)
    others = g.Max(g.Abs(g.ReduceProd(dims, keepdims=0)), 1)
    return replace_minus_one(g, dims[axis], g.ReduceProd(g.vector(old), keepdims=0) / others)
