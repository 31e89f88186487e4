"""Cutting a tensor into pieces, and joining the offsets of pieces."""

from typing import Any

from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.primitives.tensor.creation import zeros_like
from graphcore_ops.primitives.tensor.shaping import concatenate, reshape, split


def _pieces(x: Value, axis: int, lengths: tuple[Dim, ...]) -> list[TensorType]:
    return [TensorType((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype) for length in lengths]


@primitive(infer=_pieces, several=True, composite=True)
def cut(x: Value, axis: int, lengths: tuple[Dim, ...]) -> tuple[Value, ...]:
    """`split` by lengths that cover the axis. Its gradient is one join, not a padded tensor for each piece."""
    return split(x, axis, lengths)


@cut.joint_gradient
def _cut_gradient(
    g: tuple[Value | None, ...], pieces: tuple[Value, ...], x: Value, axis: int, lengths: tuple[Dim, ...]
) -> tuple[Value]:
    parts = tuple(zeros_like(piece) if part is None else part for part, piece in zip(g, pieces, strict=True))
    return (reshape(concatenate(parts, axis), x.shape),)


@primitive(infer=lambda parts: TensorType((sum(part.shape[0] - 1 for part in parts) + 1,), parts[0].dtype), host=True)
def chained_offsets(xp: ArrayModule, parts: tuple[Array, ...]) -> Any:
    """The offsets of several batches of sequences that are laid end to end."""
    return xp.concatenate([parts[0][:1], *map(xp.diff, parts)]).cumsum()
