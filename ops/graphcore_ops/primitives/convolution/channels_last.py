"""Convolution, pooling and batch statistics on images of [batch, *pixels, channels], where vectors hold channels.

Only the layout pass makes these, from their namesakes and after differentiation, so they have no gradients. Filters
keep their usual layout, unless the device has packed them.
"""

import dataclasses
from typing import Any, NamedTuple

from graphcore_ops.ir.graph import Shape, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, primitive
from graphcore_ops.primitives.convolution.pooling import choice_type
from graphcore_ops.primitives.tensor.shaping import reshape

Ints = tuple[int, ...]
# A transposed convolution to fewer channels than this goes through a matrix of patches, and takes no epilogue.
FEW_CHANNELS = 5
# Depthwise windows up to this wide are unrolled, as `convolve_then_depthwise` needs them to be.
WIDEST_UNROLLED = 11


@dataclasses.dataclass(frozen=True, eq=False)  # or the number 1.0 would equal the value with number 1
class Epilogue:
    """Elementwise work on a convolution's sums, done while they are still in registers.

    Its values are numbered: the sums, then the operands, then the terms. The last is the result.
    """

    # Whether each operand has a number for each "element" of the result, for each "channel", or just "one".
    operands: tuple[str, ...] = ()
    # Each term's arguments are values' numbers, or floats that stand for themselves.
    terms: tuple[tuple[Primitive[Any], tuple[int | float, ...]], ...] = ()


def rotation(rank: int, cut: int) -> Ints:
    """The order in which the axes from `cut` on come straight after the batch's."""
    return (0, *range(cut, rank), *range(1, cut))


@primitive(infer=lambda x, cut: TensorType(tuple(x.shape[axis] for axis in rotation(x.ndim, cut)), x.dtype))
def rotate_axes(xp: ArrayModule, x: Array, cut: int) -> Any:
    """A dense copy with the axes in the order of `rotation`, which changes an image from one layout to the other."""
    return x.transpose(rotation(x.ndim, cut)).copy()


@rotate_axes.rewrite
def _nothing_moves(x: Value, cut: int) -> Value | None:
    is_free = {*x.shape[1:cut]} <= {1} or {*x.shape[cut:]} <= {1}
    return reshape(x, rotate_axes.infer(x, cut).shape) if is_free else None


@primitive(infer=lambda w, length, **_: TensorType((length,), w.dtype), abstract=True)
def pack_filters(xp: ArrayModule, w: Array, length: int, *, strides: Ints, dilations: Ints, groups: int) -> None:
    """The filters as this device's convolution reads them. The backend's `packed_length` gives the length."""


def _convolved(x: Value, w: Value, shape: Shape, size: Shape, *_: Any, **__: Any) -> TensorType:
    return TensorType((x.shape[0], *size, shape[0]), x.dtype)


@primitive(infer=_convolved, abstract=True)
def convolve_last(
    xp: ArrayModule, x: Array, w: Array, shape: Ints, size: Ints, operands: Any, *, epilogue: Epilogue, **sweep: Any
) -> None:
    """`w` has this `shape`, or is the vector that `pack_filters` made of it. The `operands` are the epilogue's."""


class Link(NamedTuple):
    """One of two chained convolutions: `convolve_last`'s arguments, with packed filters."""

    w: Any
    shape: Ints
    size: Any
    operands: Any
    strides: Ints
    dilations: Ints
    before: Any


def _convolved_twice(x: Value, first: Any, second: Any, **_: Any) -> TensorType:
    return _convolved(x, *second)


@primitive(infer=_convolved_twice, abstract=True)
def convolve_then_depthwise(xp: ArrayModule, x: Array, first: Any, second: Any, *, epilogues: Any) -> None:
    """`first` and `second` have the fields of a `Link`."""


def _transposed(y: Value, w: Value, size: Shape, operands: Any, *, groups: Any, **_: Any) -> TensorType:
    return TensorType((y.shape[0], *size, w.shape[1] * groups), y.dtype)


@primitive(infer=_transposed, abstract=True)
def convolve_transposed_last(
    xp: ArrayModule, y: Array, w: Array, size: Ints, operands: Any, *, epilogue: Epilogue, **sweep: Any
) -> None:
    """The gradient for x, from that for y. With an epilogue, some tap must reach every pixel."""


def _resampled(x: Value, firsts: tuple[Value, ...], *_: Any, **__: Any) -> TensorType:
    return TensorType((x.shape[0], *[each.shape[0] for each in firsts], x.shape[-1]), x.dtype)


@primitive(infer=_resampled, abstract=True)
def resample_last(xp: ArrayModule, x: Array, firsts: Any, weights: Any, operands: Any, *, epilogue: Epilogue) -> None:
    """The `operands` are the epilogue's."""


def _filters(x: Value, y: Value, size: Shape, *, groups: Any, **_: Any) -> TensorType:
    return TensorType((y.shape[-1], x.shape[-1] // groups, *size), x.dtype)


@primitive(infer=_filters, abstract=True)
def convolve_filters_last(xp: ArrayModule, x: Array, y: Array, size: Ints, **sweep: Any) -> None:
    """The gradient for w, from x and the gradient for y."""


def _pooled(x: Value, size: Shape, **_: Any) -> list[TensorType]:
    return [TensorType((x.shape[0], *size, x.shape[-1]), dtype) for dtype in (x.dtype, choice_type(x.dtype))]


@primitive(infer=_pooled, several=True, skips_unused=True, abstract=True)
def max_pool_last(xp: ArrayModule, x: Array, size: Ints, **sweep: Any) -> None:
    """Each window's maximum, and the choice."""


@primitive(infer=lambda y, choice, size: _pooled(y, size)[0], abstract=True)
def spread_chosen_last(xp: ArrayModule, y: Array, choice: Array, size: Ints) -> None:
    """Images of zeros, with each element of `y` added to its chosen pixel."""


@primitive(infer=lambda x: TensorType((x.shape[0], *[1] * (x.ndim - 2), x.shape[-1]), x.dtype), abstract=True)
def sum_pixels(xp: ArrayModule, x: Array) -> None:
    """Each image's sums, as in global pooling."""


def _per_channel(x: Value, *_: Value) -> list[TensorType]:
    return [TensorType(x.shape[-1:], x.dtype)] * 2


@primitive(infer=_per_channel, several=True, abstract=True)
def channel_moments(xp: ArrayModule, x: Array) -> None:
    """Each channel's mean and biased variance."""


@primitive(infer=_per_channel, several=True, abstract=True)
def channel_sums(xp: ArrayModule, g: Array, x: Array, mean: Array) -> None:
    """Each channel's sums of `g` and of `g * (x - mean)`."""
