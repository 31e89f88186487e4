"""Convolutions and their transposes, on images and volumes."""

import math
import warnings
from typing import Any

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.initializer import Normal
from graphcore.fluid.layers._convolution.image_layout import (
    Padding,
    PerAxis,
    channel_axis,
    channel_count,
    padding_attributes,
    per_axis,
)
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable


def _convolution(
    kind: str,
    rank: int,
    *,
    input: Variable,
    num_filters: int,
    filter_size: PerAxis | None,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int | None,
    param_attr: AttrSpec,
    bias_attr: AttrSpec,
    use_cudnn: bool,
    act: str | None,
    name: str | None,
    data_format: str,
    output_size: PerAxis | None = None,
) -> Variable:
    axis, transposed = channel_axis(kind, input, data_format, rank), kind.endswith("transpose")
    channels, group_count = channel_count(kind, input, axis), 1 if groups is None else groups
    if min(group_count, num_filters) < 1 or channels % group_count or num_filters % group_count:
        raise fail(f"{kind}: {input.describe()} and {num_filters} filters do not divide into {group_count} groups")
    attrs: dict[str, Any] = padding_attributes(kind, padding, rank, axis) | {
        "strides": per_axis(kind, "stride", stride, rank),
        "dilations": per_axis(kind, "dilation", dilation, rank),
        "groups": group_count,
        "use_cudnn": use_cudnn,
        "data_format": data_format.replace("D", "") if transposed else data_format,
    }
    if attrs["padding_algorithm"] == "SAME" and set(attrs["dilations"]) != {1}:
        warnings.warn(f'{kind}: "SAME" padding resets dilation to 1, as in Fluid; give numbers instead', stacklevel=3)
    if transposed:
        attrs["output_size"] = [] if output_size is None else per_axis(kind, "output_size", output_size, rank)
        filter_size = _filter_for(kind, input, axis, attrs) if filter_size is None else filter_size
    window = per_axis(kind, "filter_size", filter_size, rank)
    if min(window) < 1:
        raise fail(f"{kind}: the filter size must be positive, not {window}")
    # The op type also names the parameters.
    depthwise = rank == 2 and groups == channels and not use_cudnn and (not transposed or num_filters == channels)
    op_type = "depthwise_" + kind if depthwise else kind
    layer = LayerCall(op_type, name)
    if transposed:
        filters = layer.parameter(param_attr, [channels, num_filters // group_count, *window], input.dtype)
    else:
        he = Normal(0.0, math.sqrt(2 / (math.prod(window) * channels)))
        filters = layer.parameter(param_attr, [num_filters, channels // group_count, *window], input.dtype, he)
    out = layer.op(op_type, {"Input": input, "Filter": filters}, output="Output", **attrs)
    return layer.activate(layer.add_bias(out, bias_attr, axis, axis + 1), act)


def _filter_for(kind: str, x: Variable, channels_at: int, attrs: dict[str, Any]) -> list[int]:
    """The filter size with which a transposed convolution gives its `output_size`."""
    image = x.shape[2:] if channels_at == 1 else x.shape[1:-1]
    if not attrs["output_size"] or -1 in image or min(attrs["dilations"]) < 1:
        raise fail(f"{kind} needs filter_size, or else output_size and an input of known size, not {x.describe()}")
    sides = attrs["paddings"]
    before, after = (sides, sides) if len(sides) == len(image) else (sides[::2], sides[1::2])
    axes = zip(attrs["output_size"], image, attrs["strides"], attrs["dilations"], before, after, strict=True)
    return [(goal - (n - 1) * stride + b + a - 1) // dilation + 1 for goal, n, stride, dilation, b, a in axes]


def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Slide filters of `[num_filters, channels / groups, height, width]` over images, and add a bias.

    `padding` is one number, one for each axis, `[top, bottom, left, right]`, a pair for each axis of the
    input, "SAME" or "VALID". Each of the `groups` of filters sees only its own share of the channels.
    """
    return _convolution("conv2d", 2, **locals())


def conv3d(
    input: Variable,
    num_filters: int,
    filter_size: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d` for volumes."""
    return _convolution("conv3d", 3, **locals())


def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: PerAxis | None = None,
    filter_size: PerAxis | None = None,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """The transpose of `conv2d`, which enlarges images. Filters are `[channels, num_filters / groups, ...]`.

    An axis of n pixels becomes `(n - 1) * stride + (filter_size - 1) * dilation + 1`, less the padding.
    `output_size` may ask for up to `stride - 1` more, and decides `filter_size` if that is not given.
    """
    return _convolution("conv2d_transpose", 2, **locals())


def conv3d_transpose(
    input: Variable,
    num_filters: int,
    output_size: PerAxis | None = None,
    filter_size: PerAxis | None = None,
    padding: Padding = 0,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    groups: int | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d_transpose` for volumes."""
    return _convolution("conv3d_transpose", 3, **locals())
