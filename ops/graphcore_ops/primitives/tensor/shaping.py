"""Primitives that rearrange elements without computing on them."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import PRIMITIVES, Dim, Shape, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import may_equal, may_match, positive_axis, product, require_dtype, same_type, static_size

# One (start, stop, step) for each leading axis, read as Python reads a slice.
Spans: TypeAlias = tuple[tuple[Dim | None, Dim | None, Dim], ...]
WHOLE = (None, None, 1)


@primitive(infer=same_type, view=True)
def identity(xp: ArrayModule, x: Array) -> Array:
    """A second name for a value, so that its uses can be differentiated apart."""
    return x


identity.gradient(x=lambda g, y, x: g)
identity.rewrite(lambda x: x)


@primitive(infer=same_type, view=True)
def stop_gradient(xp: ArrayModule, x: Array) -> Array:
    return x


stop_gradient.gradient(x=lambda g, y, x: None)
stop_gradient.rewrite(lambda x: x)


def _reshaped(x: Value, shape: Shape) -> TensorType:
    before, after = static_size(x.shape), static_size(shape)
    if before is not None and after is not None and before != after:
        raise OperandError(f"cannot reshape {list(x.shape)} to {list(shape)}")
    return TensorType(shape, x.dtype)


@primitive(infer=_reshaped, view=True)
def reshape(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


reshape.gradient(x=lambda g, y, x, shape: reshape(g, x.shape))
reshape.rewrite(lambda x, shape: x if x.shape == shape else None)
reshape.rewrite(lambda x, shape: reshape(x.node.args[0], shape) if made_by(x, reshape) else None)


def _expected(x: Any, shape: Shape) -> TensorType:
    if not may_match(x.shape, shape):
        raise OperandError(f"expected shape {list(shape)}, not {list(x.shape)}")
    return TensorType(shape, x.dtype)


@primitive(infer=_expected, view=True)
def expect_shape(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Array:
    """`x`, which must have exactly this shape. What cannot be checked now is checked on each run."""
    _expected(x, shape)
    return x


expect_shape.gradient(x=lambda g, y, x, shape: reshape(g, x.shape))
expect_shape.rewrite(lambda x, shape: x if x.shape == shape else None)


def flatten(x: Value, *cuts: int) -> Value:
    """Merge the axes between `cuts`: no cut gives a vector, one a matrix, and so on."""
    edges = (0, *cuts, x.ndim)
    return reshape(x, tuple(product(x.shape[start:stop]) for start, stop in itertools.pairwise(edges)))


def expand_dims(x: Value, axis: int) -> Value:
    axis = positive_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _transposed(x: Value, axes: tuple[int, ...]) -> TensorType:
    require(sorted(axes) == list(range(x.ndim)), f"{list(axes)} is not an order of {x.ndim} axes")
    return TensorType(tuple(x.shape[axis] for axis in axes), x.dtype)


@primitive(infer=_transposed, view=True)
def transpose(xp: ArrayModule, x: Array, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


transpose.gradient(x=lambda g, y, x, axes: transpose(g, tuple(map(axes.index, range(x.ndim)))))
transpose.rewrite(lambda x, axes: x if axes == tuple(range(x.ndim)) else None)


@transpose.rewrite
def _merge_transposes(x: Value, axes: tuple[int, ...]) -> Value | None:
    if not made_by(x, transpose):
        return None
    source, first = x.node.args
    return transpose(source, tuple(first[axis] for axis in axes))


def swap_axes(x: Value, first: int = -2, second: int = -1) -> Value:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return transpose(x, tuple(axes))


def _broadcast(x: Value, shape: Shape) -> TensorType:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or not all(dim == 1 or may_equal(dim, target) for dim, target in pairs):
        raise OperandError(f"cannot broadcast {list(x.shape)} to {list(shape)}")
    return TensorType(shape, x.dtype)


@primitive(infer=_broadcast, view=True)
def broadcast_to(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Any:
    return x if x.shape == shape else xp.broadcast_to(x, shape)


broadcast_to.rewrite(lambda x, shape: x if x.shape == shape else None)
broadcast_to.rewrite(lambda x, shape: broadcast_to(x.node.args[0], shape) if made_by(x, broadcast_to) else None)


@reshape.rewrite
def _reshape_uniform(x: Value, shape: Shape) -> Value | None:
    """One repeated number needs no copy to take another shape of provably the same size."""
    if made_by(x, broadcast_to) and static_size(x.node.args[0].shape) == 1 and product(x.shape) == product(shape):
        return broadcast_to(reshape(x.node.args[0], (1,) * len(shape)), shape)
    return None


def stretched_axes(after: Shape, before: Shape) -> tuple[int, ...]:
    extra = len(after) - len(before)
    return tuple([axis for axis, dim in enumerate(after) if axis < extra or dim != before[axis - extra]])


@primitive(infer=lambda x, shape: TensorType(shape, x.dtype), view=True)
def sum_to(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Any:
    """Undo broadcasting. Which axes were stretched may be known only now."""
    return x if x.shape == shape else x.sum(stretched_axes(x.shape, shape), x.dtype).reshape(shape)


broadcast_to.gradient(x=lambda g, y, x, shape: sum_to(g, x.shape))
sum_to.gradient(x=lambda g, y, x, shape: broadcast_to(g, x.shape))
sum_to.rewrite(lambda x, shape: x if x.shape == shape else None)


@sum_to.rewrite
def _sum_known_axes(x: Value, shape: Shape) -> Value | None:
    if not all(dim in (1, own) for dim, own in zip(shape[::-1], x.shape[::-1], strict=False)):
        return None
    return reshape(PRIMITIVES["reduce_sum"](x, stretched_axes(x.shape, shape)), shape)


def _slices(spans: Sequence[Any]) -> tuple[slice, ...]:
    return tuple([slice(*span) for span in spans])


def _windowed(x: Value, spans: Spans) -> TensorType:
    require(len(spans) <= x.ndim, f"too many indices for shape {list(x.shape)}")
    shape: list[Dim | None] = list(x.shape)
    for axis, (dim, span) in enumerate(zip(x.shape, spans, strict=False)):
        require(span[2] != 0, "a slice's step cannot be zero")
        if isinstance(dim, int) and all(bound is None or isinstance(bound, int) for bound in span):
            shape[axis] = len(range(dim)[_slices([span])[0]])
        elif span not in (WHOLE, (None, None, -1)):
            shape[axis] = None
    return TensorType(tuple(shape), x.dtype)


@primitive(infer=_windowed, view=True)
def window(xp: ArrayModule, x: Array, spans: Spans) -> Array:
    """`x[start:stop:step, ...]`."""
    return x[_slices(spans)]


window.rewrite(lambda x, spans: x if all(span == WHOLE for span in spans) else None)


@primitive(infer=lambda x, spans, shape, fill: TensorType(shape, x.dtype))
def embed(xp: ArrayModule, x: Array, spans: Spans, shape: tuple[int, ...], *, fill: float = 0) -> Any:
    """A tensor of `shape` that holds `x` in the window `spans` and `fill` elsewhere."""
    result = xp.empty(shape, x.dtype)
    result.fill(fill)
    result[_slices(spans)] = x
    return result


window.gradient(x=lambda g, y, x, spans: embed(g, spans, x.shape))
embed.gradient(x=lambda g, y, x, spans, shape, fill: reshape(window(g, spans), x.shape))


def narrow(x: Value, axis: int, start: Dim, length: Dim) -> Value:
    """`length` entries along one axis."""
    axis = positive_axis(axis, x.ndim)
    part = window(x, (WHOLE,) * axis + ((start, start + length, 1),))
    return reshape(part, (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _piece_types(x: Value, axis: int, lengths: Shape) -> list[TensorType]:
    return [TensorType((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype) for length in lengths]


@primitive(infer=_piece_types, several=True, composite=True)
def _pieces(x: Value, axis: int, lengths: Shape) -> tuple[Value, ...]:
    """One primitive, so that its gradient is one concatenation and not a sum of padded parts."""
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=False))


@_pieces.joint_gradient
def _pieces_gradient(g: Any, pieces: tuple[Value, ...], x: Value, axis: int, lengths: Shape) -> tuple[Value]:
    zero = PRIMITIVES["literal"](np.zeros((), x.dtype))
    parts = [broadcast_to(zero, piece.shape) if part is None else part for part, piece in zip(g, pieces, strict=True)]
    return (reshape(concatenate(tuple(parts), axis), x.shape),)


def split(x: Value, axis: int, lengths: Sequence[Dim]) -> tuple[Value, ...]:
    """Consecutive parts that together make up all of one axis."""
    return _pieces(x, positive_axis(axis, x.ndim), tuple(lengths))


def cannot_join(first: Shape, second: Shape, axis: int, moved: tuple[int, ...]) -> OperandError:
    order = [*map(moved.index, range(len(moved)))]
    first, second = (tuple(shape[k] for k in order) or shape for shape in (first, second))
    return OperandError(f"cannot join {list(first)} and {list(second)} on axis {moved[axis] if moved else axis}")


def _joined(parts: tuple[Value, ...], axis: int, moved: tuple[int, ...] = ()) -> TensorType:
    require_dtype("", *parts)
    axis = positive_axis(axis, parts[0].ndim)
    shape = list(parts[0].shape)
    for part in parts[1:]:
        if not may_match(part.shape[:axis] + part.shape[axis + 1 :], shape[:axis] + shape[axis + 1 :]):
            raise cannot_join(parts[0].shape, part.shape, axis, moved)
        total = shape[axis] + part.shape[axis]
        shape = [new if isinstance(new, int) else old for old, new in zip(shape, part.shape, strict=True)]
        shape[axis] = total
    return TensorType(tuple(shape), parts[0].dtype)


@primitive(infer=_joined)
def concatenate(
    xp: ArrayModule, parts: tuple[Array, ...], axis: int, *, moved: tuple[int, ...] = (), out: Array | None = None
) -> Any:
    """If a pass has reordered the axes, `moved` says which of the user's each one is, for errors."""
    return xp.concatenate(parts, axis, out=out)


@concatenate.joint_gradient
def _concatenate_gradient(
    g: Value, y: Value, parts: tuple[Value, ...], axis: int, **_: Any
) -> tuple[tuple[Value, ...]]:
    pieces = split(g, axis, [part.shape[axis] for part in parts])
    return (tuple(reshape(piece, part.shape) for piece, part in zip(pieces, parts, strict=True)),)


concatenate.rewrite(lambda parts, axis, **_: parts[0] if len(parts) == 1 else None)
