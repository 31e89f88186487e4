"""Layers that slide a window along each sequence, or over an image to make a sequence."""

from collections.abc import Sequence

from graphcore.errors import fail, unsupported
from graphcore.fluid._layer_call import LayerCall, no_gradient, require_variable
from graphcore.fluid.layers._convolution.image_layout import PerAxis, per_axis
from graphcore.fluid.param_attr import AttrSpec
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def _feature_count(layer: str, x: Variable) -> int:
    require_variable(layer, input=x)
    if len(x.shape) < 2 or x.shape[-1] < 1:
        raise fail(f"{layer} needs a known number of features on the last axis of {x.describe()}")
    return x.shape[-1]


def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: AttrSpec = None,
    param_attr: AttrSpec = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A convolution along each sequence, which reads zeros beyond its ends and keeps its length.

    The window starts `padding_start` steps from the current one, by default `-(filter_size // 2)`.
    `padding` has no effect, as in Fluid.
    """
    if filter_stride != 1:
        raise unsupported(f"sequence_conv with filter_stride={filter_stride}")
    layer = LayerCall("sequence_conv", name)
    weight = layer.parameter(
        param_attr, [filter_size * _feature_count("sequence_conv", input), num_filters], input.dtype
    )
    start = -(filter_size // 2) if padding_start is None else padding_start
    inputs = {"X": input, "Filter": weight}
    product = layer.op("sequence_conv", inputs, contextStride=1, contextStart=start, contextLength=filter_size)
    return layer.activate(layer.add_bias(product, bias_attr), act)


def row_conv(
    input: Variable, future_context_size: int, param_attr: AttrSpec = None, act: str | None = None
) -> Variable:
    """The lookahead convolution: `out[t] = sum(weight[k] * input[t + k] for k <= future_context_size)`.

    `input` is [rows, features] with a LoD, or [batch, steps, features]. Features do not mix.
    """
    layer = LayerCall("row_conv")
    weight = layer.parameter(param_attr, [future_context_size + 1, _feature_count("row_conv", input)], input.dtype)
    return layer.activate(layer.op("row_conv", {"X": input, "Filter": weight}), act)


def sequence_enumerate(input: Variable, win_size: int, pad_value: int = 0, name: str | None = None) -> Variable:
    """The n-gram of `win_size` ids that starts at each id, with `pad_value` past the end of its sequence."""
    layer = LayerCall("sequence_enumerate", name)
    return no_gradient(layer.op("sequence_enumerate", {"X": input}, win_size=win_size, pad_value=pad_value))


def im2sequence(
    input: Variable,
    filter_size: PerAxis = 1,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    input_image_size: Variable | None = None,
    out_stride: PerAxis = 1,
    name: str | None = None,
) -> Variable:
    """Each NCHW image as a sequence of flattened [channels, height, width] patches, in reading order.

    `padding` may also be [top, left, bottom, right]. With `input_image_size`, of shape [batch, 2], the
    window covers only the first `ceil(input_image_size / out_stride)` rows and columns of each image.
    """
    kind = "im2sequence"
    sides = per_axis(kind, "padding", padding, 4 if isinstance(padding, Sequence) and len(padding) == 4 else 2)
    whole = input_image_size is not None and follows_fluid("ignores the input_image_size of im2sequence for one image")
    return LayerCall(kind, name).op(
        kind,
        {"X": input, "Y": input_image_size},
        whole_if_alone=whole or None,
        kernels=per_axis(kind, "filter_size", filter_size, 2),
        strides=per_axis(kind, "stride", stride, 2),
        paddings=(sides * 2)[:4],
        out_stride=per_axis(kind, "out_stride", out_stride, 2),
    )
