"""Reading and writing at positions that a tensor gives: along one axis, under a mask, or in a slice."""

from collections.abc import Sequence

from graphcore.optypes.convolution.image_layout import take_along
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.indexing import scatter, within
from graphcore.optypes.tensor.runtime_integers import read_integers
from graphcore.optypes.tensor.slicing import span_of
from graphcore_ops.ir.dtypes import BOOL, INDEX, is_bool
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import broadcast_shapes, positive_axis, product, to_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, floor_divide, where
from graphcore_ops.primitives.sequence.offsets import row_owners
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.rows import add_rows, spread_slices, take_rows
from graphcore_ops.primitives.tensor.scan import running_sum
from graphcore_ops.primitives.tensor.searching import true_coordinates
from graphcore_ops.primitives.tensor.shaping import (
    WHOLE,
    broadcast_to,
    concatenate,
    embed,
    expect_shape,
    flatten,
    reshape,
    window,
)


def _flat_positions(shape: Shape, coordinates: Sequence[Value]) -> Value:
    """Where these coordinates, which broadcast together, lie in a flat tensor. Negative ones count from the end."""
    flat: Value = constant(0, INDEX)
    for length, given in zip(shape, coordinates, strict=True):
        index = cast(given, INDEX)
        flat = flat * length + within(where(index < 0, index + length, index), length, "index {} is outside its axis")
    return flat


def _along(x: Value, index: Value, axis: int, from_end: bool) -> Value:
    """The flat positions that `index` names on one axis of `x`. On the others, each keeps its own place."""
    require(index.ndim == x.ndim, "the index must have as many axes as the input")
    own = [reshape(arange(n, INDEX), (n, *[1] * (x.ndim - 1 - k))) for k, n in enumerate(index.shape)]
    if not from_end:
        index = validated(index, index >= 0, problem="the negative index {} is not supported in a file of Paddle 2")
    own[positive_axis(axis, x.ndim)] = index
    return reshape(_flat_positions(x.shape, own), index.shape)


def _written(x: Value, positions: Value, updates: Value, adds: bool, cut: int) -> Value:
    """`positions` count the entries of the first `cut` axes."""
    table, ids = reshape(x, (product(x.shape[:cut]), *x.shape[cut:])), flatten(positions)
    rows = reshape(broadcast_to(updates, (*positions.shape, *x.shape[cut:])), (ids.shape[0], *x.shape[cut:]))
    return reshape(add_rows(table, rows, ids) if adds else scatter(table, ids, rows), x.shape)


@fluid_op("take_along_axis")
def _take_along_axis(X: Value, Index: Value, *, axis: int, from_end: bool = True) -> Value:
    return reshape(take_rows(flatten(X), flatten(_along(X, Index, axis, from_end))), Index.shape)


@fluid_op("put_along_axis")
def _put_along_axis(
    X: Value, Index: Value, Updates: Value, *, axis: int, reduce: str = "assign", from_end: bool = True
) -> Value:
    require(reduce in ("assign", "add"), f"reduce={reduce!r} is not supported")
    return _written(X, _along(X, Index, axis, from_end), Updates, reduce == "add", X.ndim)


@fluid_op("index_put")
def _index_put(X: Value, Indices: list[Value], Updates: Value, *, accumulate: bool = False) -> Value:
    if is_bool(Indices[0].dtype) and len(Indices) == 1:
        cut = Indices[0].ndim
        positions = flatten(true_coordinates(flatten(expect_shape(Indices[0], X.shape[:cut]))))
    else:
        require(not any(is_bool(each.dtype) for each in Indices), "a mask among other indices is not supported")
        positions = _flat_positions(X.shape[: (cut := len(Indices))], Indices)
    return _written(X, positions, Updates, accumulate, cut)


@fluid_op("index_add")
def _index_add(X: Value, Index: Value, AddValue: Value, *, axis: int = 0) -> Value:
    axis = positive_axis(axis, X.ndim)
    return X + spread_slices(
        AddValue, within(Index, X.shape[axis], "index {} is outside its axis"), axis, X.shape[axis]
    )


@fluid_op("masked_select")
def _masked_select(X: Value, Mask: Value) -> Value:
    x, mask = (flatten(broadcast_to(each, broadcast_shapes(X.shape, Mask.shape))) for each in (X, Mask))
    return take_rows(x, flatten(true_coordinates(mask)))


@fluid_op("repeat_interleave")
def _repeat_interleave(X: Value, RepeatsTensor: Value | None = None, *, Repeats: int = 0, dim: int = 0) -> Value:
    length = X.shape[axis := positive_axis(dim, X.ndim)]
    if RepeatsTensor is None:
        require(Repeats > 0, f"repeats must be positive, not {Repeats}")
        return take_along(X, floor_divide(arange(length * Repeats, INDEX), Repeats), axis)
    counts = cast(expect_shape(RepeatsTensor, (length,)), INDEX)
    counts = validated(counts, counts >= 0, problem="an element cannot be repeated {} times")
    starts = running_sum(concatenate((constant([0], INDEX), counts), 0), 0)
    return take_along(X, row_owners(starts, to_size(window(starts, ((-1, None, 1),)), 0)), axis)


@fluid_op("set_value", lod="Input")
def _set_value(
    Input: Value,
    ValueTensor: Value,
    StartsTensorList: Sequence[Value] = (),
    EndsTensorList: Sequence[Value] = (),
    StepsTensorList: Sequence[Value] = (),
    *,
    axes: Sequence[int] = (),
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    steps: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    clamps_start: bool = False,
) -> Value:
    """`Input[slices] = ValueTensor`. An integer index takes an axis from the slice, and None gives it one."""
    lists = (starts, StartsTensorList), (ends, EndsTensorList), (steps, StepsTensorList)
    spans: list[tuple[Dim | None, Dim | None, Dim]] = [WHOLE] * Input.ndim
    for axis, *bounds in zip(axes, *[read_integers(attr, None, items) for attr, items in lists], strict=True):
        spans[axis] = span_of(
            *bounds, length=Input.shape[axis], is_index=axis in decrease_axes, clamps_start=clamps_start
        )
    shape = window(Input, tuple(spans)).shape
    seen: list[Dim | None] = [None if axis in decrease_axes else dim for axis, dim in enumerate(shape)]
    for axis in reversed(none_axes):
        seen.insert(axis, 1)
    wanted = tuple(dim for dim in seen if dim is not None)
    updates = reshape(broadcast_to(ValueTensor, (1,) * (ValueTensor.ndim - len(wanted)) + wanted), shape)
    if len(axes) == 1 and spans[axes[0]][2] == 1 and spans[axes[0]] != WHOLE:
        # This takes one pass, which matters to a loop that does it at each step.
        axis, start = axes[0] % Input.ndim, spans[axes[0]][0]
        before = window(Input, (*[WHOLE] * axis, (None, start, 1)))
        after = window(Input, (*[WHOLE] * axis, (before.shape[axis] + shape[axis], None, 1)))
        return reshape(concatenate((before, cast(updates, Input.dtype), after), axis), Input.shape)
    is_set = embed(full(shape, True, BOOL), tuple(spans), Input.shape)
    return where(is_set, embed(cast(updates, Input.dtype), tuple(spans), Input.shape), Input)
