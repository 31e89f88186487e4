"""Scaled dot-product attention as one step. Only a pass makes it, after differentiation, so it has no gradient."""

from typing import Any

from graphcore_ops.ir.graph import Shape, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive


def _attended(q: Value, k: Value, v: Value, masks: Any, shape: Shape, **_: Any) -> TensorType:
    return TensorType((shape[0], shape[2], shape[1], v.shape[-1]), q.dtype)


@primitive(infer=_attended, abstract=True)
def attend(xp: ArrayModule, q: Array, k: Array, v: Array, masks: Any, shape: Any, *, scale: float, gain: float) -> None:
    """`gain * softmax(scale * q @ k.T + sum(masks)) @ v`, as [batch, queries, heads, features].

    The scores have this `shape`, which is [batch, heads, queries, keys]. The operands are broadcast to suit it.
    """
