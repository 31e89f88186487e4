"""Tensors that come from nowhere: inputs, constants and ranges."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.graph import PRIMITIVES, Dim, Shape, TensorList, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.primitives.tensor.shaping import broadcast_to


@primitive(infer=lambda shape, dtype, on_device: TensorType(shape, dtype), impure=True, abstract=True)
def placeholder(xp: ArrayModule, shape: tuple[int | None, ...], dtype: DType, *, on_device: bool = False) -> None:
    """An input of the graph. The plan binds it, so it has no kernel."""


@primitive(infer=lambda type_: type_, impure=True, container=True, abstract=True)
def parameter(xp: ArrayModule, type_: Any) -> None:
    """An input of a loop's body: a tensor, a list or, for None, a Size."""


@primitive(infer=lambda array, on_device: TensorType(array.shape, array.dtype))
def literal(xp: ArrayModule, array: Array, *, on_device: bool = False) -> Any:
    """A tensor known at compile time. The plan makes it once, not on each run."""
    return xp.asarray(array)


def viewed(x: Value) -> Value:
    """The value whose memory `x` may share."""
    while x.node.primitive.traits.get("view"):
        x = x.node.args[0]
    return x


def is_foreign(x: Value) -> bool:
    """Whether it may be an array that the run did not make."""
    return x.node.primitive is placeholder or bool(x.node.primitive.traits.get("container"))


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    return literal(np.array(values, dtype))


def full(shape: Shape, fill: float, dtype: DTypeLike) -> Value:
    """One number repeated. It takes no memory unless a consumer needs it laid out."""
    return broadcast_to(constant(fill, dtype), shape)


def zeros_like(x: Value) -> Value:
    empty: Value = PRIMITIVES["empty_list"](x.type) if isinstance(x, TensorList) else full(x.shape, 0, x.dtype)
    return empty


def known_number(x: object) -> float | None:
    """The one number that `x` holds everywhere, if that is known at compile time."""
    if isinstance(x, Value) and made_by(x, broadcast_to):
        x = x.node.args[0]
    if isinstance(x, Value) and made_by(x, literal) and x.node.args[0].size == 1:
        x = x.node.args[0].item()
    return x if isinstance(x, int | float) else None


def _counted(count: Dim, dtype: DType) -> TensorType:
    return TensorType((count,), dtype)


@primitive(infer=_counted)
def arange(xp: ArrayModule, count: int, dtype: DType) -> Any:
    """0, 1, ..., count - 1."""
    return xp.arange(count, dtype=dtype)


@primitive(infer=lambda sizes, dtype: TensorType((len(sizes),), dtype))
def from_sizes(xp: ArrayModule, sizes: tuple[int, ...], dtype: DType) -> Any:
    """Host integers, such as a shape, as a vector."""
    return xp.array(sizes, dtype)
