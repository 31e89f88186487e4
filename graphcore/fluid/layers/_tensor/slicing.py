"""Slicing, cropping and padding."""

from collections.abc import Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def _append_slice(
    op_type: str, x: Variable, axes: Sequence[int], from_end: bool = False, **bounds: Integers
) -> Variable:
    layer = LayerCall(op_type)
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


def reverse(x: Variable, axis: int | Sequence[int]) -> Variable:
    """`x` in the opposite order along one axis or several."""
    return LayerCall("reverse").op("reverse", {"X": x}, axis=listed(axis))


def flip(input: Variable, dims: Sequence[int], name: str | None = None) -> Variable:
    """`input` in the opposite order along each of `dims`."""
    return LayerCall("flip", name).op("flip", {"X": input}, dims=listed(dims))


def roll(input: Variable, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Variable:
    """Move the elements along `dims`, or along the flattened tensor. Those that leave one end enter at the other."""
    return LayerCall("roll").op("roll", {"X": input}, shifts=listed(shifts), dims=[] if dims is None else listed(dims))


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
    return LayerCall("crop", name).op("crop", {"X": x, **inputs}, **attrs)


def crop_tensor(
    x: Variable, shape: Integers | None = None, offsets: Integers | None = None, name: str | None = None
) -> Variable:
    """The block of `x` that starts at `offsets`. A size of -1 in `shape` takes the rest of that axis."""
    require_variable("crop_tensor", x=x)
    layer = LayerCall("crop_tensor", name)
    sizes = pass_integers(layer, [-1] * len(x.shape) if shape is None else shape, "shape", "Shape", "ShapeTensor")
    starts = pass_integers(layer, () if offsets is None else offsets, "offsets", "Offsets", "OffsetsTensor")
    return layer.op("crop_tensor", {"X": x, **sizes[0], **starts[0]}, **sizes[1], **starts[1])


def pad(x: Variable, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None) -> Variable:
    """Surround `x` with `pad_value`. `paddings` holds the widths before and after each axis in turn."""
    return LayerCall("pad", name).op("pad", {"X": x}, paddings=paddings, pad_value=float(pad_value))


def pad_constant_like(x: Variable, y: Variable, pad_value: float = 0.0, name: str | None = None) -> Variable:
    """`y`, padded at the end of each axis to the shape of `x`."""
    return LayerCall("pad_constant_like", name).op("pad_constant_like", {"X": x, "Y": y}, pad_value=float(pad_value))
