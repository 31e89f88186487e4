"""Padding, resizing and rearranging images, and the rectifier with a learned slope."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid.initializer import Constant
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._convolution.image_layout import (
    along,
    channel_axis,
    channels_first,
    in_format,
    require_choice,
    take_along,
    widened,
)
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers, read_integers
from graphcore.fluid.param_attr import AttrSpec
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, require_dtype, to_size
from graphcore_ops.primitives.elementwise.basic import absolute, cast, floor, keep, maximum, minimum, where
from graphcore_ops.primitives.tensor.creation import arange, from_sizes
from graphcore_ops.primitives.tensor.shaping import WHOLE, embed, flatten, reshape, swap_axes, transpose

__all__ = [
    "image_resize",
    "image_resize_short",
    "interpolate",
    "pad2d",
    "pixel_shuffle",
    "prelu",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
    "shuffle_channel",
]

_SINGLE, _DOUBLE = np.dtype("float32"), np.dtype("float64")


@fluid_op("pad2d", lod="X")
def _pad2d(
    X: Value,
    Paddings: Value | None = None,
    *,
    paddings: Sequence[int] = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Value:
    require(mode in ("constant", "reflect", "edge"), f"mode must be 'constant', 'reflect' or 'edge', not {mode!r}")
    x, sides = channels_first(X, data_format, 2), read_integers(paddings, Paddings, ())
    require(len(sides) == 4, f"paddings must be [top, bottom, left, right], not {list(sides)}")
    require(all(side >= 0 for side in sides if isinstance(side, int)), f"paddings {list(sides)} must not be negative")
    axes = list(zip(x.shape[2:], sides[::2], sides[1::2], strict=True))
    if mode == "constant":
        spans = (WHOLE, WHOLE, *[(before, before + n, 1) for n, before, _ in axes])
        shape = (*x.shape[:2], *[n + before + after for n, before, after in axes])
        return in_format(embed(x, spans, shape, fill=pad_value), data_format)
    for axis, (n, before, after) in enumerate(axes, 2):
        pixels, last = arange(n + before + after, INDEX) - before, n - 1
        if mode == "edge":
            x = take_along(x, minimum(maximum(pixels, 0), last), axis)
        else:
            excess = larger(before, after) - last
            require(not isinstance(excess, int) or excess <= 0, f"{n} pixels can reflect at most {last}")
            x = take_along(x, where(pixels < 0, -pixels, last - absolute(pixels - last)), axis)
    return in_format(x, data_format)


def pad2d(
    input: Variable,
    paddings: Sequence[int] | Variable = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Pad images by `[top, bottom, left, right]`: with a "constant", the "edge" pixel, or pixels that "reflect"."""
    given, listed = (paddings, []) if isinstance(paddings, Variable) else (None, list(paddings))
    attrs = {"paddings": listed, "mode": mode, "pad_value": float(pad_value), "data_format": data_format}
    return Layer("pad2d", name).multi_op("pad2d", {"X": input, "Paddings": given}, {"Out": 1}, **attrs)[0]


def _scaled(size: Dim, scale: float | Value) -> Dim:
    """Fluid multiplies in single precision, and rounds down."""
    if isinstance(size, int) and not isinstance(scale, Value):
        return int(np.float32(size) * np.float32(scale))
    factor = cast(scale, _SINGLE) if isinstance(scale, Value) else scale
    return to_size(cast(from_sizes((size,), _SINGLE) * factor, INDEX), 0)


def _cubic_weights(fraction: Value) -> list[Value]:
    """Keys's kernel, with a = -0.75, at the two pixels on each side of a position."""
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [-0.75 * (((d - 5) * d + 8) * d - 4) for d in (1 + fraction, 2 - fraction)]
    return [far[0], *near, far[1]]


def _resize_axis(x: Value, axis: int, count: Dim, method: str, align_corners: bool, half_pixel: bool) -> Value:
    pixels, nearest = x.shape[axis], method == "nearest"
    # Single precision decides which pixel is nearest, so it has to be Fluid's.
    dtype = _SINGLE if nearest else _DOUBLE
    step = from_sizes((pixels - align_corners,), dtype) / larger(count - align_corners, 1)
    step = keep(from_sizes((count,), INDEX) > 1, step)
    if nearest:
        sources = cast(cast(arange(count, dtype) * step, _DOUBLE) + 0.5 * align_corners, INDEX)
        return take_along(x, minimum(sources, pixels - 1), axis)
    shift = 0.5 * half_pixel
    source = (arange(count, dtype) + shift) * step - shift
    if method == "bicubic":
        below = cast(floor(source), INDEX)
        taps = [take_along(x, minimum(maximum(below + side, 0), pixels - 1), axis) for side in (-1, 0, 1, 2)]
        weights = _cubic_weights(cast(source - floor(source), x.dtype))
        first, *rest = [tap * along(weight, axis, tap) for tap, weight in zip(taps, weights, strict=True)]
        return sum(rest, first)
    source = maximum(source, 0)
    low, high = (take_along(x, minimum(cast(source, INDEX) + side, pixels - 1), axis) for side in (0, 1))
    share = along(cast(source - floor(source), x.dtype), axis, low)
    return low * (1 - share) + high * share


def _define_resize(method: str, rank: int) -> None:
    @fluid_op(f"{method}_interp", lod="X")
    def lower(
        X: Value,
        OutSize: Value | None = None,
        SizeTensor: Sequence[Value] = (),
        Scale: Value | None = None,
        *,
        out_d: int = -1,
        out_h: int = -1,
        out_w: int = -1,
        scale: float = 0.0,
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: int = 1,
        data_layout: str = "NCHW",
    ) -> Value:
        require(interp_method == method, f"interp_method {interp_method!r} does not match the op")
        require(align_mode in (0, 1), f"align_mode must be 0 or 1, not {align_mode!r}")
        x, nearest = channels_first(X, data_layout, rank), method == "nearest"
        size: Shape
        if OutSize is None and not SizeTensor and (Scale is not None or scale > 0):
            size = tuple(_scaled(n, scale if Scale is None else Scale) for n in x.shape[2:])
        else:
            size = read_integers([out_d, out_h, out_w][-rank:], None if SizeTensor else OutSize, SizeTensor)
        positive = all(count > 0 for count in size if isinstance(count, int))
        require(len(size) == rank and positive, f"the output size must be {rank} positive numbers, not {list(size)}")
        if not nearest:
            x = cast(x, _SINGLE) if x.dtype == "uint8" else widened(x)
        half_pixel = (align_mode == 0 or method == "bicubic") and not align_corners
        for axis, count in enumerate(size, 2):
            x = _resize_axis(x, axis, count, method, bool(align_corners), half_pixel)
        if X.dtype == "uint8" and not nearest:
            x = minimum(maximum(x, 0), 255) + 0.5  # cubics overshoot, and the cast truncates
        return in_format(cast(x, X.dtype), data_layout)


_RESAMPLING_RANKS = {"BICUBIC": 2, "BILINEAR": 2, "NEAREST": 2, "TRILINEAR": 3}
for _resample, _rank in _RESAMPLING_RANKS.items():
    _define_resize(_resample.lower(), _rank)


def image_resize(
    input: Variable,
    out_shape: Integers | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """Resize to `actual_shape`, else to `out_shape`, else by `scale`.

    `resample` is "BILINEAR", "NEAREST", "TRILINEAR" or "BICUBIC", which always has `align_mode=0`.
    With `align_corners`, the centres of the corner pixels coincide. Otherwise output pixel i reads at
    `i * ratio`, or with `align_mode=0` at `(i + 0.5) * ratio - 0.5`.
    """
    require_choice("image_resize", "resample", resample, list(_RESAMPLING_RANKS))
    method, rank = resample.lower(), _RESAMPLING_RANKS[resample]
    channel_axis("image_resize", input, data_format, rank)
    layer = Layer(f"{method}_interp", name)
    inputs: dict[str, Any] = {"X": input}
    attrs: dict[str, Any] = {"out_d": -1, "out_h": -1, "out_w": -1}
    if isinstance(out_shape, Variable):
        inputs["OutSize"] = out_shape
    elif out_shape is not None:
        if not isinstance(out_shape, Sequence | np.ndarray) or len(out_shape) != rank:
            raise fail(f"image_resize: out_shape must have {rank} entries, not {out_shape!r}")
        items = [item if isinstance(item, Variable) else int(item) for item in out_shape]
        tensors, known = pass_integers(layer, items, "size", "Size")
        inputs["SizeTensor"] = tensors.get("SizeList")
        attrs |= dict(zip(list(attrs)[-rank:], known["size"], strict=True))
    elif isinstance(scale, Variable):
        inputs["Scale"] = scale
    elif isinstance(scale, numbers.Real) and scale > 0:
        attrs["scale"] = float(scale)
    elif actual_shape is None:
        raise fail(f"image_resize needs out_shape or a positive scale, not {scale!r}")
    if actual_shape is not None:
        inputs |= {"OutSize": actual_shape, "SizeTensor": None}
    attrs |= {"interp_method": method, "align_corners": align_corners, "align_mode": align_mode}
    return layer.op(f"{method}_interp", inputs, data_layout=data_format.replace("D", ""), **attrs)


interpolate = image_resize


def resize_bilinear(
    input: Variable,
    out_shape: Integers | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize` with bilinear interpolation."""
    return image_resize(input, out_shape, scale, name, "BILINEAR", actual_shape, align_corners, align_mode, data_format)


def resize_trilinear(
    input: Variable,
    out_shape: Integers | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCDHW",
) -> Variable:
    """`image_resize` for volumes, with trilinear interpolation."""
    return image_resize(
        input, out_shape, scale, name, "TRILINEAR", actual_shape, align_corners, align_mode, data_format
    )


def resize_nearest(
    input: Variable,
    out_shape: Integers | None = None,
    scale: float | Variable | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """`image_resize` that copies the nearest pixel."""
    return image_resize(input, out_shape, scale, name, "NEAREST", actual_shape, align_corners, 1, data_format)


def image_resize_short(input: Variable, out_short_len: int, resample: str = "BILINEAR") -> Variable:
    """Resize NCHW images so that their shorter side is `out_short_len`, keeping their proportions."""
    channel_axis("image_resize_short", input, "NCHW", 2)
    short = min(input.shape[2:])
    if short < 1:
        raise fail(f"image_resize_short needs images of known size, not {input.describe()}")
    return image_resize(input, [int(n * (out_short_len / short) + 0.5) for n in input.shape[2:]], resample=resample)


def _channels_per_group(x: Value, groups: int) -> Dim:
    require(x.ndim == 4, "the input must be [batch, channels, height, width]")
    channels = x.shape[1]
    divides = groups > 0 and not (isinstance(channels, int) and channels % groups)
    require(divides, f"{channels} channels do not divide by {groups}")
    return channels // groups


@fluid_op("pixel_shuffle")
def _pixel_shuffle(X: Value, *, upscale_factor: int = 1) -> Value:
    require(upscale_factor > 0, f"upscale_factor must be positive, not {upscale_factor}")
    channels, factor = _channels_per_group(X, upscale_factor**2), upscale_factor
    batch, _, height, width = X.shape
    blocks = transpose(reshape(X, (batch, channels, factor, factor, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (batch, channels, height * factor, width * factor))


def pixel_shuffle(x: Variable, upscale_factor: int) -> Variable:
    """Turn each `upscale_factor ** 2` channels into one, of images that many times as large."""
    return Layer("pixel_shuffle").op("pixel_shuffle", {"X": x}, upscale_factor=upscale_factor)


@fluid_op("shuffle_channel")
def _shuffle_channel(X: Value, *, group: int = 1) -> Value:
    shape = group, _channels_per_group(X, group)
    order = flatten(swap_axes(reshape(arange(X.shape[1], INDEX), shape)))
    return reshape(take_along(X, order, 1), X.shape)


def shuffle_channel(x: Variable, group: int, name: str | None = None) -> Variable:
    """Cut the channels into `group` runs and interleave them, as ShuffleNet does."""
    return Layer("shuffle_channel", name).op("shuffle_channel", {"X": x}, group=group)


@fluid_op("prelu", lod="X")
def _prelu(X: Value, Alpha: Value, *, mode: str = "all") -> Value:
    require(mode in ("all", "channel", "element"), f"mode must be 'all', 'channel' or 'element', not {mode!r}")
    require(mode != "channel" or X.ndim >= 2, "the input needs a batch axis and a channel axis")
    slope = along(Alpha, 1, X) if mode == "channel" else reshape(Alpha, X.shape[1:] if mode == "element" else ())
    require_dtype("f", X)
    return where(X > 0, X, X * cast(slope, X.dtype))


def prelu(x: Variable, mode: str, param_attr: AttrSpec = None, name: str | None = None) -> Variable:
    """`x` where it is positive, else `alpha * x`. A slope is learned for "all", or each "channel" or "element"."""
    require_variable("prelu", x=x)
    shapes = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}
    require_choice("prelu", "mode", mode, list(shapes))
    if -1 in shapes[mode]:
        raise fail(f"prelu needs to know the size of {x.describe()} to give each {mode} a slope")
    layer = Layer("prelu", name)
    alpha = layer.parameter(param_attr, shapes[mode], x.dtype, Constant(0.25))
    return layer.op("prelu", {"X": x, "Alpha": alpha}, mode=mode)
