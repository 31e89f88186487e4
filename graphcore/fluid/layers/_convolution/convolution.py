"""Convolutions and their transposes, on images and volumes."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from graphcore.errors import fail
from graphcore.fluid.initializer import Normal
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._convolution.image_layout import (
    Padding,
    PerAxis,
    channel_axis,
    channel_count,
    channels_first,
    in_format,
    padding_attributes,
    padding_sides,
    per_axis,
    widened,
)
from graphcore.fluid.param_attr import AttrSpec
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, require_dtype, smaller
from graphcore_ops.primitives.convolution.convolve import convolve, convolve_transposed
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.shaping import expect_shape

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]

# These only tune Paddle's kernels.
_TUNING = ["workspace_size_MB", "exhaustive_search", "is_test"]


def _define(op_type: str, rank: int, transposed: bool) -> None:
    @fluid_op(op_type, output="Output", lod="Input", inert=_TUNING)
    def lower(
        Input: Value,
        Filter: Value,
        *,
        strides: Sequence[int] = (1,) * rank,
        paddings: Sequence[int] = (0,) * rank,
        dilations: Sequence[int] = (1,) * rank,
        groups: int = 1,
        padding_algorithm: str = "EXPLICIT",
        data_format: str = "NCHW",
        output_size: Sequence[int] = (),
        fuse_relu_before_depthwise_conv: bool = False,
    ) -> Value:
        require_dtype("f", Input, Filter)
        require(not fuse_relu_before_depthwise_conv, "fuse_relu_before_depthwise_conv is not supported")
        require(Filter.ndim == rank + 2, f"the filter must have {rank + 2} axes")
        require(groups > 0, f"groups must be positive, not {groups}")
        require(len(dilations) == rank and min(dilations) > 0, f"dilations {dilations} must be positive, one an axis")
        x, w = widened(channels_first(Input, data_format, rank)), widened(Filter)
        image, window = x.shape[2:], w.shape[2:]
        before, after = padding_sides(paddings, padding_algorithm, image, window, strides)
        dilations = (1,) * rank if padding_algorithm == "SAME" else dilations
        # How far a window reaches beyond its first pixel, less the padding.
        overhangs = [(k - 1) * d - (b + a) for k, d, b, a in zip(window, dilations, before, after, strict=True)]
        axes = list(zip(image, overhangs, strides, strict=True))
        sweep = {"strides": tuple(strides), "dilations": tuple(dilations), "before": before, "groups": groups}
        if transposed:
            least = tuple((n - 1) * stride + overhang + 1 for n, overhang, stride in axes)
            y = _transposed(x, w, least, output_size, sweep)
        else:
            size = tuple(
                n if (overhang, stride) == (0, 1) else (n - overhang - 1) // stride + 1 for n, overhang, stride in axes
            )
            y = convolve(x, w, size, **sweep)
        return in_format(cast(y, Input.dtype), data_format)


def _transposed(x: Value, w: Value, least: Shape, wanted: Sequence[int], sweep: dict[str, Any]) -> Value:
    """A strided convolution maps several sizes to that of `x`: `least`, and up to a stride less one beyond."""
    if not wanted:
        return convolve_transposed(x, w, least, **sweep)
    require(len(wanted) == len(least), f"output_size {list(wanted)} must have {len(least)} entries")
    size: list[Dim] = []
    for goal, low, stride in zip(wanted, least, sweep["strides"], strict=True):
        size.append(smaller(larger(goal, low), low + (stride - 1)))
        reachable = size[-1] == goal or not isinstance(low, int)
        require(reachable, f"output_size {goal} is outside [{low}, {low + stride}), which this filter and stride give")
    y = convolve_transposed(x, w, tuple(size), **sweep)
    return expect_shape(y, (*y.shape[:2], *wanted))


for _op_type, _rank in (("conv2d", 2), ("depthwise_conv2d", 2), ("conv3d", 3)):
    _define(_op_type, _rank, transposed=False)
    _define(_op_type + "_transpose", _rank, transposed=True)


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
    layer = Layer(op_type, name)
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
