"""Slicing, cropping and padding."""

from collections.abc import Sequence

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_integers, read_shape
from graphcore_ops.ir.dtypes import BOOL
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, positive_axis, smaller
from graphcore_ops.primitives.elementwise.basic import cast, where
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.integers import if_minus_one
from graphcore_ops.primitives.tensor.shaping import (
    WHOLE,
    concatenate,
    embed,
    expect_shape,
    flatten,
    reshape,
    split,
    window,
)
from graphcore_runtime.computation import LoDValue


def span_of(
    start: Dim, end: Dim, step: Dim, *, length: Dim, is_index: bool, clamps_start: bool, clamps_end: bool = False
) -> tuple[Dim | None, Dim | None, Dim]:
    """Paddle's bounds as Python's. Going backwards, Paddle 2 moves a bound before the first element up to that."""
    if is_index and not isinstance(start, int):  # an index of -1 comes as the bounds -1 and 0
        return (start := if_minus_one(start, length - 1)), start + 1, 1
    if not isinstance(step, int) or step < 0:  # going backwards, an end of -1 lies before the first element
        is_open = if_minus_one(end, 0) - end
        end = if_minus_one(end, smaller(step, 0) * length - 1)
        end = larger(end, 0 - length - is_open) if clamps_end else end
        start = larger(start, 0 - length) if clamps_start else start
    is_whole = start == 0 and step == 1 and isinstance(end, int) and end >= 2**31 - 1
    return WHOLE if is_whole else (start, end, step)


@fluid_op("slice", inert=["infer_flags"])
@fluid_op("strided_slice", inert=["infer_flags"])
def _slice(
    Input: LoDValue,
    StartsTensor: Value | None = None,
    EndsTensor: Value | None = None,
    StridesTensor: Value | None = None,
    StartsTensorList: Sequence[Value] = (),
    EndsTensorList: Sequence[Value] = (),
    StridesTensorList: Sequence[Value] = (),
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    count_from_end: bool = False,
    clamps_start: bool = False,
    clamps_end: bool = False,
) -> LoDValue:
    x = Input.value
    bounds = (
        read_integers(starts, StartsTensor, StartsTensorList),
        read_integers(ends, EndsTensor, EndsTensorList),
        read_integers(strides, StridesTensor, StridesTensorList) or (1,) * len(axes),
    )
    require(all(len(each) == len(axes) for each in bounds), "there must be one start, end and stride for each axis")
    spans: list[tuple[Dim | None, Dim | None, Dim]] = [WHOLE] * x.ndim
    for axis, start, end, step in zip(axes, *bounds, strict=True):
        axis = positive_axis(axis, x.ndim)
        spans[axis] = span_of(
            start,
            end,
            step,
            length=x.shape[axis],
            is_index=axis in decrease_axis,
            clamps_start=clamps_start,
            clamps_end=clamps_end,
        )
        if count_from_end and (not isinstance(step, int) or step < 0):
            # Fluid steps forwards through the range, and then reverses what it took.
            direction = larger(smaller(step, 1), -1)
            for span in (*spans[axis][:2], direction), (None, None, direction), (None, None, step * direction):
                x = window(x, (*[WHOLE] * axis, span, *[WHOLE] * (x.ndim - axis - 1)))
            spans[axis] = (None, None, direction)
    part = window(x, tuple(spans))
    part = expect_shape(part, tuple(1 if axis in decrease_axis else dim for axis, dim in enumerate(part.shape)))
    part = reshape(part, tuple(dim for axis, dim in enumerate(part.shape) if axis not in decrease_axis))
    return LoDValue(part, Input.lod if spans[0] == WHOLE else ())


@fluid_op("reverse")
def _reverse(X: Value, *, axis: Sequence[int]) -> Value:
    flipped = {positive_axis(each, X.ndim) for each in axis}
    return window(X, tuple((None, None, -1) if each in flipped else WHOLE for each in range(X.ndim)))


@fluid_op("flip", lod="X")
def _flip(X: Value, *, dims: Sequence[int]) -> Value:
    return _reverse(X, axis=dims)


@fluid_op("roll", lod="X")
def _roll(X: Value, ShiftsTensor: Value | None = None, *, shifts: Sequence[int] = (), dims: Sequence[int]) -> Value:
    if not dims:
        return reshape(_roll(flatten(X), ShiftsTensor, shifts=shifts, dims=[0]), X.shape)
    steps = read_integers(shifts, ShiftsTensor, ())
    require(len(steps) == len(dims), "there must be one shift for each axis")
    for shift, dim in zip(steps, dims, strict=True):
        axis = positive_axis(dim, X.ndim)
        size = X.shape[axis]
        wrapped = shift - shift // larger(size, 1) * larger(size, 1)
        X = reshape(concatenate(split(X, axis, (size - wrapped, wrapped))[::-1], axis), X.shape)
    return X


def _cropped(x: Value, shape: Shape, offsets: Shape) -> Value:
    offsets = offsets or (0,) * x.ndim
    require(len(shape) == len(offsets) == x.ndim, "there must be one size and one offset for each axis")
    shape = tuple(if_minus_one(size, dim - start) for size, dim, start in zip(shape, x.shape, offsets, strict=True))
    return expect_shape(window(x, tuple((a, a + size, 1) for a, size in zip(offsets, shape, strict=True))), shape)


@fluid_op("crop")
def _crop(
    X: Value,
    Y: Value | None = None,
    Offsets: Value | None = None,
    *,
    shape: Sequence[int] = (),
    offsets: Sequence[int] = (),
) -> Value:
    return _cropped(X, tuple(shape) if Y is None else Y.shape, read_shape(offsets, Offsets))


@fluid_op("crop_tensor")
def _crop_tensor(
    X: Value,
    Shape: Value | None = None,
    Offsets: Value | None = None,
    ShapeTensor: Sequence[Value] = (),
    OffsetsTensor: Sequence[Value] = (),
    *,
    shape: Sequence[int] = (),
    offsets: Sequence[int] = (),
) -> Value:
    sizes = read_integers([size or -1 for size in shape], Shape, ShapeTensor)  # Paddle marks a variable with 0
    return _cropped(X, sizes, read_shape(offsets, Offsets, OffsetsTensor))


@fluid_op("pad")
def _pad(X: LoDValue, PadValue: Value | None = None, *, paddings: Sequence[int], pad_value: float = 0.0) -> LoDValue:
    x, sides = X.value, read_shape(paddings)
    require(len(sides) == 2 * x.ndim, f"{x.ndim} axes need {2 * x.ndim} paddings, not {list(sides)}")
    spans = tuple((before, before + dim, 1) for before, dim in zip(sides[::2], x.shape, strict=True))
    shape = tuple(span[1] + after for span, after in zip(spans, sides[1::2], strict=True))
    padded = embed(x, spans, shape, fill=pad_value)
    if PadValue is not None:
        padded = where(embed(full(x.shape, True, BOOL), spans, shape), padded, cast(reshape(PadValue, ()), x.dtype))
    return LoDValue(padded, X.lod if shape[0] == x.shape[0] else ())


@fluid_op("pad_constant_like", lod="X")
def _pad_constant_like(X: Value, Y: Value, *, pad_value: float = 0.0) -> Value:
    require(X.ndim == Y.ndim, "X and Y must have the same number of axes")
    shape = tuple(larger(*dims) for dims in zip(X.shape, Y.shape, strict=True))
    return expect_shape(embed(Y, tuple((0, dim, 1) for dim in Y.shape), shape, fill=pad_value), X.shape)
