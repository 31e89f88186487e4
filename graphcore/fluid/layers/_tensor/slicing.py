"""Slicing, cropping and padding."""

from collections.abc import Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers, read_integers, read_shape
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, positive_axis, smaller
from graphcore_ops.primitives.tensor.integers import if_minus_one
from graphcore_ops.primitives.tensor.pieces import cut
from graphcore_ops.primitives.tensor.shaping import WHOLE, concatenate, embed, expect_shape, flatten, reshape, window
from graphcore_runtime.computation import LoDValue

__all__ = ["crop", "crop_tensor", "flip", "pad", "pad_constant_like", "reverse", "roll", "slice", "strided_slice"]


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
        if not isinstance(step, int) or step < 0:  # going backwards, an end of -1 lies before the first element
            end = if_minus_one(end, smaller(step, 0) * x.shape[axis] - 1)
            if count_from_end:  # Fluid steps forwards through the range, and then reverses what it took
                direction, before = larger(smaller(step, 1), -1), (WHOLE,) * positive_axis(axis, x.ndim)
                for span in (start, end, direction), (None, None, direction), (None, None, step * direction):
                    x = window(x, (*before, span, *[WHOLE] * (x.ndim - len(before) - 1)))
                spans[axis] = (None, None, direction)
                continue
        whole = start == 0 and step == 1 and isinstance(end, int) and end >= 2**31 - 1
        spans[positive_axis(axis, x.ndim)] = WHOLE if whole else (start, end, step)
    part = window(x, tuple(spans))
    part = expect_shape(part, tuple(1 if axis in decrease_axis else dim for axis, dim in enumerate(part.shape)))
    part = reshape(part, tuple(dim for axis, dim in enumerate(part.shape) if axis not in decrease_axis))
    return LoDValue(part, Input.lod if spans[0] == WHOLE else ())


def _append_slice(
    op_type: str, x: Variable, axes: Sequence[int], from_end: bool = False, **bounds: Integers
) -> Variable:
    layer = Layer(op_type)
    inputs: dict[str, Any] = {"Input": x}
    attrs: dict[str, Any] = {"axes": axes, "count_from_end": from_end or None}
    for name, given in bounds.items():
        tensors, numbers = pass_integers(layer, given, name, name.capitalize() + "Tensor")
        inputs, attrs = inputs | tensors, attrs | numbers
    return layer.op(op_type, inputs, **attrs)


def slice(input: Variable, axes: Sequence[int], starts: Integers, ends: Integers) -> Variable:
    """`input[start:end]` along each of `axes`. As in Python, bounds may be negative or beyond the end."""
    return _append_slice("slice", input, axes, starts=starts, ends=ends)


def strided_slice(
    input: Variable, axes: Sequence[int], starts: Integers, ends: Integers, strides: Integers
) -> Variable:
    """`input[start:end:stride]` along each of `axes`. With a negative stride, an end of -1 runs to the front."""
    may_skip_back = any(isinstance(step, Variable) or step < -1 for step in listed(strides))
    from_end = may_skip_back and follows_fluid("counts negative strides from the far end in strided_slice")
    return _append_slice("strided_slice", input, axes, from_end, starts=starts, ends=ends, strides=strides)


@fluid_op("reverse")
def _reverse(X: Value, *, axis: Sequence[int]) -> Value:
    flipped = {positive_axis(each, X.ndim) for each in axis}
    return window(X, tuple((None, None, -1) if each in flipped else WHOLE for each in range(X.ndim)))


def reverse(x: Variable, axis: int | Sequence[int]) -> Variable:
    """`x` in the opposite order along one axis or several."""
    return Layer("reverse").op("reverse", {"X": x}, axis=listed(axis))


@fluid_op("flip", lod="X")
def _flip(X: Value, *, dims: Sequence[int]) -> Value:
    return _reverse(X, axis=dims)


def flip(input: Variable, dims: Sequence[int], name: str | None = None) -> Variable:
    """`input` in the opposite order along each of `dims`."""
    return Layer("flip", name).op("flip", {"X": input}, dims=listed(dims))


@fluid_op("roll", lod="X")
def _roll(X: Value, *, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        return reshape(_roll(flatten(X), shifts=shifts, dims=[0]), X.shape)
    require(len(shifts) == len(dims), "there must be one shift for each axis")
    for shift, dim in zip(shifts, dims, strict=True):
        axis = positive_axis(dim, X.ndim)
        size = X.shape[axis]
        wrapped = shift - shift // larger(size, 1) * larger(size, 1)
        X = reshape(concatenate(cut(X, axis, (size - wrapped, wrapped))[::-1], axis), X.shape)
    return X


def roll(input: Variable, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Variable:
    """Move the elements along `dims`, or along the flattened tensor. Those that leave one end enter at the other."""
    return Layer("roll").op("roll", {"X": input}, shifts=listed(shifts), dims=[] if dims is None else listed(dims))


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


def crop(
    x: Variable,
    shape: Variable | Sequence[int] | None = None,
    offsets: Variable | Sequence[int] | None = None,
    name: str | None = None,
) -> Variable:
    """The block of `x` that starts at `offsets`. If `shape` is a variable, the block has that variable's shape."""
    given = {("Y", "shape"): shape, ("Offsets", "offsets"): offsets}.items()
    inputs = {slot: item for (slot, _), item in given if isinstance(item, Variable)}
    attrs: dict[str, Any] = {attr: item for (slot, attr), item in given if slot not in inputs}
    return Layer("crop", name).op("crop", {"X": x, **inputs}, **attrs)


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


def crop_tensor(
    x: Variable, shape: Integers | None = None, offsets: Integers | None = None, name: str | None = None
) -> Variable:
    """The block of `x` that starts at `offsets`. A size of -1 in `shape` takes the rest of that axis."""
    require_variable("crop_tensor", x=x)
    layer = Layer("crop_tensor", name)
    sizes = pass_integers(layer, [-1] * len(x.shape) if shape is None else shape, "shape", "Shape", "ShapeTensor")
    starts = pass_integers(layer, () if offsets is None else offsets, "offsets", "Offsets", "OffsetsTensor")
    return layer.op("crop_tensor", {"X": x, **sizes[0], **starts[0]}, **sizes[1], **starts[1])


@fluid_op("pad")
def _pad(X: LoDValue, *, paddings: Sequence[int], pad_value: float = 0.0) -> LoDValue:
    x, sides = X.value, read_shape(paddings)
    require(len(sides) == 2 * x.ndim, f"{x.ndim} axes need {2 * x.ndim} paddings, not {list(sides)}")
    spans = tuple((before, before + dim, 1) for before, dim in zip(sides[::2], x.shape, strict=True))
    shape = tuple(span[1] + after for span, after in zip(spans, sides[1::2], strict=True))
    return LoDValue(embed(x, spans, shape, fill=pad_value), X.lod if shape[0] == x.shape[0] else ())


def pad(x: Variable, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None) -> Variable:
    """Surround `x` with `pad_value`. `paddings` holds the widths before and after each axis in turn."""
    return Layer("pad", name).op("pad", {"X": x}, paddings=paddings, pad_value=float(pad_value))


@fluid_op("pad_constant_like", lod="X")
def _pad_constant_like(X: Value, Y: Value, *, pad_value: float = 0.0) -> Value:
    require(X.ndim == Y.ndim, "X and Y must have the same number of axes")
    shape = tuple(larger(*dims) for dims in zip(X.shape, Y.shape, strict=True))
    return expect_shape(embed(Y, tuple((0, dim, 1) for dim in Y.shape), shape, fill=pad_value), X.shape)


def pad_constant_like(x: Variable, y: Variable, pad_value: float = 0.0, name: str | None = None) -> Variable:
    """`y`, padded at the end of each axis to the shape of `x`."""
    return Layer("pad_constant_like", name).op("pad_constant_like", {"X": x, "Y": y}, pad_value=float(pad_value))
