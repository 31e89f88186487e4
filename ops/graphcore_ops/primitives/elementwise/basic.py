"""Primitives that act on each element alone, with NumPy's broadcasting.

Tensor operands share one dtype. Python numbers and Sizes take the dtype of the tensors beside them.
"""

import functools
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import BOOL, DType, is_float
from graphcore_ops.ir.errors import DtypeError
from graphcore_ops.ir.graph import Operand, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, Rule, Traits, made_by, primitive
from graphcore_ops.ir.sizes import broadcast_shapes, require_dtype
from graphcore_ops.primitives.tensor.creation import full, known_number
from graphcore_ops.primitives.tensor.shaping import broadcast_to


def elementwise_type(kinds: str, result: DType | None = None) -> Rule:
    """The shape rule for operands of the NumPy `kinds`; the result has their dtype unless one is given."""

    def infer(*operands: Operand) -> TensorType:
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        require_dtype(kinds, *tensors)
        dtype = tensors[0].dtype
        for operand in operands:
            if isinstance(operand, np.generic) or (
                result is None and not is_float(dtype) and isinstance(operand, float)
            ):
                raise DtypeError(f"{operand!r} does not mix with {dtype} data")
        return TensorType(broadcast_shapes(*[tensor.shape for tensor in tensors]), result or dtype)

    return infer


class _Ufunc(Primitive[Value]):
    """A primitive that the array module already has under the same name."""

    def __init__(self, name: str, scalar: str, kinds: str = "f", result: DType | None = None) -> None:
        def unary(xp: ArrayModule, x: Array, *, out: Array | None = None) -> Any:
            return getattr(xp, name)(x, out=out)

        def binary(xp: ArrayModule, x: Array, y: Array, *, out: Array | None = None) -> Any:
            return getattr(xp, name)(x, y, out=out)

        function: Rule = unary if getattr(np, name).nin == 1 else binary
        function.__name__ = name
        super().__init__(function, elementwise_type(kinds, result), False, Traits(scalar=scalar))
        self.rewrite(functools.partial(compute_before_broadcasting, self))

    def portable_kernel(self, xp: ArrayModule) -> Rule:
        ufunc: Rule = getattr(xp, self.name)  # called directly, which saves a Python frame
        return ufunc


def _is_repeated(x: Any) -> bool:
    """A broadcast between unknown sizes mostly changes nothing. Seeing through it would keep loops from fusing."""
    return made_by(x, broadcast_to) and (x.node.args[0].ndim < x.ndim or 1 in x.node.args[0].shape)


def compute_before_broadcasting(operation: Primitive[Value], *operands: Any) -> Value | None:
    """Work on what was broadcast and not on its repeats: the result is broadcast instead, if at all."""
    if not any(map(_is_repeated, operands)):
        return None
    sources = [operand.node.args[0] if _is_repeated(operand) else operand for operand in operands]
    return broadcast_to(operation(*sources), operation.infer(*operands).shape)


def _stretched(x: Operand, other: Operand) -> Value | None:
    """`x` in the shape that it would have after meeting `other`."""
    if not isinstance(x, Value):
        return None
    return broadcast_to(x, broadcast_shapes(x.shape, other.shape)) if isinstance(other, Value) else x


def _drop_neutral(operation: Primitive[Value], neutral: int, either_side: bool) -> None:
    operation.rewrite(lambda x, y: _stretched(x, y) if known_number(y) == neutral else None)
    if either_side:
        operation.rewrite(lambda x, y: _stretched(y, x) if known_number(x) == neutral else None)


def _flat(*_: Any) -> None:
    """The gradient of a step function."""


# Comparisons and logic

less = _Ufunc("less", "x < y", "", BOOL)
less_equal = _Ufunc("less_equal", "x <= y", "", BOOL)
equal = _Ufunc("equal", "x == y", "", BOOL)
not_equal = _Ufunc("not_equal", "x != y", "", BOOL)
logical_and = _Ufunc("logical_and", "x & y", "b")
logical_or = _Ufunc("logical_or", "x | y", "b")
logical_not = _Ufunc("logical_not", "x == 0", "b")

# Arithmetic

add = _Ufunc("add", "x + y", "iuf")
add.gradient(x=lambda g, z, x, y: g, y=lambda g, z, x, y: g)
_drop_neutral(add, 0, either_side=True)

subtract = _Ufunc("subtract", "x - y", "iuf")
subtract.gradient(x=lambda g, z, x, y: g, y=lambda g, z, x, y: -g)
_drop_neutral(subtract, 0, either_side=False)

multiply = _Ufunc("multiply", "x * y", "iuf")
multiply.gradient(x=lambda g, z, x, y: g * y, y=lambda g, z, x, y: g * x)
_drop_neutral(multiply, 1, either_side=True)

divide = _Ufunc("divide", "x / y")
divide.gradient(x=lambda g, z, x, y: g / y, y=lambda g, z, x, y: -(g * z) / y)
_drop_neutral(divide, 1, either_side=False)

negative = _Ufunc("negative", "-x", "iuf")
negative.gradient(x=lambda g, y, x: -g)

square = _Ufunc("square", "x * x", "iuf")
square.gradient(x=lambda g, y, x: (g * 2) * x)

sqrt = _Ufunc("sqrt", "sqrt(x)")
sqrt.gradient(x=lambda g, y, x: (g * 0.5) / y)

absolute = _Ufunc("absolute", "abs(x)", "iuf")
absolute.gradient(x=lambda g, y, x: g * sign(x))

# Ties go to `y`, so that maximum(x, 0) has no slope at zero.
maximum = _Ufunc("maximum", "maximum(x, y)", "iuf")
maximum.gradient(x=lambda g, z, x, y: keep(less(y, x), g), y=lambda g, z, x, y: keep(less_equal(x, y), g))

minimum = _Ufunc("minimum", "minimum(x, y)", "iuf")
minimum.gradient(x=lambda g, z, x, y: keep(less(x, y), g), y=lambda g, z, x, y: keep(less_equal(y, x), g))

power = _Ufunc("power", "pow(x, y)", "iuf")
power.rewrite(lambda x, y: square(x) if y == 2 else None)
_drop_neutral(power, 1, either_side=False)


def _power_base_gradient(g: Value, z: Value, x: Value, y: Operand) -> Value:
    return keep(not_equal(as_tensor(y, z), 0), g * y * power(x, y - 1))


power.gradient(x=_power_base_gradient, y=lambda g, z, x, y: keep(not_equal(z, 0), g * z * log(as_tensor(x, z))))

# The remainder of a division that truncates, as in C.
fmod = _Ufunc("fmod", "fmod(x, y)", "iuf")
fmod.gradient(x=lambda g, z, x, y: g, y=lambda g, z, x, y: g * (z - x) / y)

floor_divide = _Ufunc("floor_divide", "floor_divide(x, y)", "iuf")
floor_divide.gradient(x=_flat, y=_flat)

sign: Primitive[Value] = _Ufunc("sign", "sign(x)", "iuf")
sign.gradient(x=_flat)

floor = _Ufunc("floor", "floor(x)")
floor.gradient(x=_flat)

ceil = _Ufunc("ceil", "ceil(x)")
ceil.gradient(x=_flat)

# Transcendental functions

exp = _Ufunc("exp", "exp(x)")
exp.gradient(x=lambda g, y, x: g * y)

log: Primitive[Value] = _Ufunc("log", "log(x)")
log.gradient(x=lambda g, y, x: g / x)

log1p = _Ufunc("log1p", "log1p(x)")
log1p.gradient(x=lambda g, y, x: g / (1 + x))

sin = _Ufunc("sin", "sin(x)")
sin.gradient(x=lambda g, y, x: g * cos(x))

cos: Primitive[Value] = _Ufunc("cos", "cos(x)")
cos.gradient(x=lambda g, y, x: -g * sin(x))

arcsin = _Ufunc("arcsin", "asin(x)")
arcsin.gradient(x=lambda g, y, x: g / sqrt(1 - square(x)))

arccos = _Ufunc("arccos", "acos(x)")
arccos.gradient(x=lambda g, y, x: -g / sqrt(1 - square(x)))

arctan = _Ufunc("arctan", "atan(x)")
arctan.gradient(x=lambda g, y, x: g / (1 + square(x)))

tanh = _Ufunc("tanh", "tanh(x)")
tanh.gradient(x=lambda g, y, x: g * (1 - square(y)))


@primitive(infer=elementwise_type("f"), scalar="1 / (1 + exp(-x))")
def sigmoid(xp: ArrayModule, x: Array, *, out: Array | None = None) -> Any:
    return xp.reciprocal(xp.add(xp.exp(xp.negative(x, out=out), out=out), 1, out=out), out=out)


sigmoid.gradient(x=lambda g, y, x: g * (y * (1 - y)))

# Selection and conversion


def _selected(condition: Value, x: Value, y: Value) -> TensorType:
    require_dtype("b", condition)
    require_dtype("", x, y)
    return TensorType(broadcast_shapes(condition.shape, x.shape, y.shape), x.dtype)


@primitive(infer=_selected, scalar="select(condition, x, y)")
def select(xp: ArrayModule, condition: Array, x: Array, y: Array) -> Any:
    return xp.where(condition, x, y)


select.gradient(x=lambda g, z, c, x, y: keep(c, g), y=lambda g, z, c, x, y: where(c, 0, g))
select.rewrite(functools.partial(compute_before_broadcasting, select))
select.rewrite(lambda c, x, y: broadcast_to(x, _selected(c, x, y).shape) if known_number(c) else None)


def as_tensor(x: Operand, like: Value) -> Value:
    """A number as a scalar tensor of `like`'s dtype. A tensor passes through."""
    if isinstance(x, Value):
        return x
    return full((), x, like.dtype) if isinstance(x, int | float) else full((), 0, like.dtype) + x


def where(condition: Value, x: Operand, y: Operand) -> Value:
    """`x` where the condition holds, else `y`. One of the two may be a number."""
    like = x if isinstance(x, Value) else y
    assert isinstance(like, Value)
    return select(condition, as_tensor(x, like), as_tensor(y, like))


def keep(condition: Value, x: Value) -> Value:
    """`x` where the condition holds, else zero, even if `x` is NaN there."""
    return where(condition, x, 0)


@primitive(infer=lambda x, dtype: TensorType(x.shape, dtype), scalar="x")
def cast(xp: ArrayModule, x: Array, dtype: DType, *, out: Array | None = None) -> Any:
    if out is None:
        return x.astype(dtype)
    xp.copyto(out, x, casting="unsafe")
    return out


cast.gradient(x=lambda g, y, x, dtype: cast(g, x.dtype))
cast.rewrite(lambda x, dtype: x if x.dtype == dtype else None)
cast.rewrite(functools.partial(compute_before_broadcasting, cast))
