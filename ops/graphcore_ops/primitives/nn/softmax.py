"""Softmax and its logarithm, shifted by the maximum so that nothing overflows."""

import math
from typing import Any

from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, made_by, primitive
from graphcore_ops.ir.sizes import positive_axis, require_dtype
from graphcore_ops.primitives.elementwise.basic import equal, exp, maximum, where
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import expect_shape, identity, reshape, stop_gradient, transpose

# By the size of a float. Each leaves room to divide a gradient by it, and that of float32 is Fluid's.
_LEAST_PROBABILITY = {2: 2.0**-14, 4: math.exp(-64), 8: math.exp(-640)}


def _normalized(x: Value, axis: int) -> TensorType:
    require_dtype("f", x)
    positive_axis(axis, x.ndim)
    return x.type


def _shifted(xp: ArrayModule, x: Array, axis: int, out: Array | None) -> Any:
    return xp.subtract(x, x.max(axis, keepdims=True) if x.size else 0, out=out)


@primitive(infer=_normalized)
def softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    out = _shifted(xp, x, axis, out)
    out = xp.exp(out, out=out)
    return xp.divide(out, out.sum(axis, keepdims=True), out=out)


@primitive(infer=lambda g, y, axis: y.type, composite=True)
def softmax_backward(g: Value, y: Value, axis: int) -> Value:
    return (g - reduce_sum(g * y, (axis,))) * y


softmax.gradient(x=lambda g, y, x, axis: softmax_backward(g, y, axis))


@primitive(infer=_normalized)
def log_softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    out = _shifted(xp, x, axis, out)
    total = xp.exp(out, out=xp.empty(x.shape, x.dtype)).sum(axis, keepdims=True)
    return xp.subtract(out, xp.log(total), out=out)


log_softmax.gradient(x=lambda g, y, x, axis: g - exp(y) * reduce_sum(g, (axis,)))


@primitive(infer=lambda x, others, normalize: x.type, composite=True)
def floored(x: Value, others: tuple[Any, ...], *, normalize: Primitive[Value]) -> Value:
    """The softmax `normalize(x, *others)`, with no probability so small that its logarithm has no slope."""
    return maximum(normalize(x, *others), _LEAST_PROBABILITY[x.dtype.itemsize])


@floored.joint_gradient
def _floored_gradient(g: Value, y: Value, x: Value, others: Any, *, normalize: Primitive[Value]) -> tuple[Value]:
    """A logarithm divides by `y` and this multiplies by it, so the floor cancels and the gradient is exact."""
    return (normalize.gradient_rules["x"](g, y, x, *others),)


@primitive(infer=lambda x, exact: x.type, composite=True)
def refined(x: Value, exact: Value) -> Value:
    """`exact`, with the gradient of `x`, which approximates it."""
    return exact


refined.joint_gradient(lambda g, y, x, exact: (g,))


def exact_logarithm(p: Value) -> Value | None:
    """`log(p)` from the logits, if `p` is a floored softmax or a view of one."""
    node = p.node
    if node.primitive in (identity, stop_gradient, reshape, expect_shape, transpose):
        inner = exact_logarithm(node.args[0])
        return None if inner is None else node.primitive(inner, *node.args[1:])
    if made_by(p, floored) and node.attrs["normalize"] is softmax:
        return log_softmax(node.args[0], *node.args[1])
    return None


def past_the_floor(logarithm: Value, p: Value) -> Value:
    """The `logarithm` of `p`, made exact if it can be."""
    if (exact := exact_logarithm(p)) is None:
        return logarithm
    # A masked class keeps the floor, or `p * log(p)` would be infinite.
    return refined(logarithm, where(equal(exact, -math.inf), math.log(_LEAST_PROBABILITY[p.dtype.itemsize]), exact))
