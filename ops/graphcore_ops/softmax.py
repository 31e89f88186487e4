"""Softmax and its logarithm, shifted by the maximum so that nothing overflows."""

from typing import Any

from graphcore_ops.elementwise import exp
from graphcore_ops.graph import TensorType, Value
from graphcore_ops.primitive import Array, ArrayModule, primitive
from graphcore_ops.reduction import reduce_sum
from graphcore_ops.sizes import positive_axis, require_dtype


def _normalized(x: Value, axis: int) -> TensorType:
    require_dtype("f", x)
    positive_axis(axis, x.ndim)
    return x.type


def _shifted(xp: ArrayModule, x: Array, axis: int, out: Array | None) -> Any:
    return xp.subtract(x, x.max(axis, keepdims=True) if x.size else 0, out=out)


@primitive(infer=_normalized, tuned="softmax", replayable=True)
def softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    out = _shifted(xp, x, axis, out)
    out = xp.exp(out, out=out)
    return xp.divide(out, out.sum(axis, keepdims=True), out=out)


softmax.gradient(x=lambda g, y, x, axis: (g - reduce_sum(g * y, (axis,))) * y)


@primitive(infer=_normalized, tuned="softmax", replayable=True)
def log_softmax(xp: ArrayModule, x: Array, axis: int, *, out: Array | None = None) -> Any:
    out = _shifted(xp, x, axis, out)
    total = xp.exp(out, out=xp.empty(x.shape, x.dtype)).sum(axis, keepdims=True)
    return xp.subtract(out, xp.log(total), out=out)


log_softmax.gradient(x=lambda g, y, x, axis: g - exp(y) * reduce_sum(g, (axis,)))
