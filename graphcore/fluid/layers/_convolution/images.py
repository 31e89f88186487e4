"""Padding, resizing and rearranging images, and the rectifier with a learned slope."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_choice, require_variable
from graphcore.fluid.initializer import Constant
from graphcore.fluid.layers._convolution.image_layout import channel_axis
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers
from graphcore.fluid.param_attr import AttrSpec
from graphcore.optypes.convolution.images import RESAMPLING_RANKS
from graphcore.program.variable import Variable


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
    return LayerCall("pad2d", name).multi_op("pad2d", {"X": input, "Paddings": given}, {"Out": 1}, **attrs)[0]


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
    require_choice("image_resize", "resample", resample, list(RESAMPLING_RANKS))
    method, rank = resample.lower(), RESAMPLING_RANKS[resample]
    channel_axis("image_resize", input, data_format, rank)
    layer = LayerCall(f"{method}_interp", name)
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


def pixel_shuffle(x: Variable, upscale_factor: int) -> Variable:
    """Turn each `upscale_factor ** 2` channels into one, of images that many times as large."""
    return LayerCall("pixel_shuffle").op("pixel_shuffle", {"X": x}, upscale_factor=upscale_factor)


def shuffle_channel(x: Variable, group: int, name: str | None = None) -> Variable:
    """Cut the channels into `group` runs and interleave them, as ShuffleNet does."""
    return LayerCall("shuffle_channel", name).op("shuffle_channel", {"X": x}, group=group)


def prelu(x: Variable, mode: str, param_attr: AttrSpec = None, name: str | None = None) -> Variable:
    """`x` where it is positive, else `alpha * x`. A slope is learned for "all", or each "channel" or "element"."""
    require_variable("prelu", x=x)
    shapes = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}
    require_choice("prelu", "mode", mode, list(shapes))
    if -1 in shapes[mode]:
        raise fail(f"prelu needs to know the size of {x.describe()} to give each {mode} a slope")
    layer = LayerCall("prelu", name)
    alpha = layer.parameter(param_attr, shapes[mode], x.dtype, Constant(0.25))
    return layer.op("prelu", {"X": x, "Alpha": alpha}, mode=mode)
