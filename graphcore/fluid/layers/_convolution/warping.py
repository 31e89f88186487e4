"""Reading images at computed positions: spatial transformers and deformable convolution."""

import math
from collections.abc import Sequence
from typing import Any

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.initializer import Normal
from graphcore.fluid.layers._convolution.image_layout import PerAxis, channel_axis, channel_count, per_axis
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable


def affine_grid(theta: Variable, out_shape: Sequence[int] | Variable, name: str | None = None) -> Variable:
    """For each [2, 3] matrix and each pixel of an [N, C, H, W] output, the (x, y) that `grid_sampler` should read."""
    given, listed = (out_shape, []) if isinstance(out_shape, Variable) else (None, list(out_shape))
    inputs = {"Theta": theta, "OutputShape": given}
    return LayerCall("affine_grid", name).op("affine_grid", inputs, output="Output", output_shape=listed)


def grid_sampler(x: Variable, grid: Variable, name: str | None = None) -> Variable:
    """Bilinear reads of images at each (x, y) of `grid`. The corner pixels are at -1 and 1, with zeros beyond."""
    return LayerCall("grid_sampler", name).op("grid_sampler", {"X": x, "Grid": grid}, output="Output")


def deformable_conv(
    input: Variable,
    offset: Variable,
    mask: Variable | None,
    num_filters: int,
    filter_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    modulated: bool = True,
    name: str | None = None,
) -> Variable:
    """A convolution in which each tap is moved by a (row, column) pair of `offset`'s channels.

    If it is `modulated`, each tap is also weighted by a channel of `mask`. `im2col_step` changes no result.
    """
    kind = "deformable_conv"
    channels, groups = channel_count(kind, input, channel_axis(kind, input, "NCHW", 2)), groups or 1
    if channels % groups or (modulated and mask is None):
        raise fail(f"{kind} needs a mask unless modulated=False, and {channels} channels to make {groups} equal groups")
    layer, window = LayerCall(kind, name), per_axis(kind, "filter_size", filter_size, 2)
    default = Normal(0.0, math.sqrt(2 / (math.prod(window) * channels)))
    weight = layer.parameter(param_attr, [num_filters, channels // groups, *window], input.dtype, default)
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    attrs: dict[str, Any] = {f"{argument}s": per_axis(kind, argument, each, 2) for argument, each in given.items()}
    attrs |= {"groups": groups, "deformable_groups": deformable_groups, "im2col_step": im2col_step or 1}
    inputs = {"Input": input, "Offset": offset, "Mask": mask if modulated else None, "Filter": weight}
    convolved = layer.op(kind if modulated else "deformable_conv_v1", inputs, output="Output", **attrs)
    return layer.add_bias(convolved, bias_attr, 1, 2)
