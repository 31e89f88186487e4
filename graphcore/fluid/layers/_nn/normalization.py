"""Normalizations. Batch, instance and group norm are one primitive on different views of the data."""

import math
from typing import Any

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_choice, require_variable
from graphcore.fluid.initializer import Constant
from graphcore.fluid.layers._convolution.image_layout import channel_axis, channel_count
from graphcore.fluid.param_attr import AttrSpec, ParamAttr
from graphcore.program.variable import Variable


def _scale_and_shift(
    layer: LayerCall, size: int, x: Variable, scale: AttrSpec, shift: AttrSpec, optional: bool = False
) -> dict[str, Variable]:
    """The Scale and Bias inputs. If they are `optional`, False leaves one out."""
    if not optional and (scale is False or shift is False):
        raise fail(f"{layer.name}: param_attr and bias_attr cannot be False; try ParamAttr(trainable=False)")
    dtype = "float32" if x.layout.dtype == "float16" else x.dtype
    return {
        slot: layer.parameter(attr, [size], dtype, Constant(start), is_bias=slot == "Bias")
        for slot, attr, start in (("Scale", scale, 1.0), ("Bias", shift, 0.0))
        if attr is not False
    }


def _statistics(layer: LayerCall, *slots: str) -> dict[str, Any]:
    """New outputs that take no gradient. Fluid numbers them before the result."""
    return {slot: layer.temporary(stop_gradient=True) for slot in slots}


def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Normalize each channel over the batch and the pixels, then scale and shift it.

    Training keeps moving averages of the mean and the biased variance, `momentum` being the old value's
    share. At test time, or with `use_global_stats`, they take the place of the batch's own.
    `in_place` is a hint about memory, which is reused anyway: `input` keeps its value.
    """
    channels = channel_count("batch_norm", input, channel_axis("batch_norm", input, data_layout))
    layer = LayerCall("batch_norm", name)
    inputs = {"X": input, **_scale_and_shift(layer, channels, input, param_attr, bias_attr)}
    for slot, moving_name, start in (("Mean", moving_mean_name, 0.0), ("Variance", moving_variance_name, 1.0)):
        attr = ParamAttr(moving_name, trainable=False, do_model_average=do_model_average_for_mean_and_var)
        inputs[slot] = layer.parameter(attr, [channels], inputs["Scale"].dtype, Constant(start))
        inputs[slot].stop_gradient = True
    attrs = {"epsilon": epsilon, "is_test": is_test, "data_layout": data_layout, "use_global_stats": use_global_stats}
    if isinstance(momentum, Variable):
        inputs["MomentumTensor"] = momentum
    else:
        attrs["momentum"] = float(momentum)
    moving = {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]}
    outputs = {"Y": 1, **moving, **_statistics(layer, "SavedMean", "SavedVariance")}
    return layer.activate(layer.multi_op("batch_norm", inputs, outputs, **attrs)[0], act)


def inplace_abn(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Variable = 0.9,
    epsilon: float = 1e-05,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
    act_alpha: float = 1.0,
) -> Variable:
    """`batch_norm`, then "leaky_relu" or "elu" with the slope `act_alpha`. `input` keeps its value."""
    require_choice("inplace_abn", "act", act, [None, "identity", "leaky_relu", "elu"])
    layer = LayerCall("inplace_abn", name)
    moving = moving_mean_name, moving_variance_name, do_model_average_for_mean_and_var, use_global_stats
    y = batch_norm(
        input, None, is_test, momentum, epsilon, param_attr, bias_attr, data_layout, True, layer.name, *moving
    )
    return layer.op(act, {"X": y}, alpha=act_alpha) if act and act != "identity" else y


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Normalize over the axes from `begin_norm_axis` on, then scale and shift each of those features."""
    require_variable("layer_norm", input=input)
    axis = begin_norm_axis + len(input.shape) if begin_norm_axis < 0 else begin_norm_axis
    if not 0 <= axis < len(input.shape) or ((scale or shift) and -1 in input.shape[axis:]):
        raise fail(f"layer_norm needs features of known size from axis {begin_norm_axis} of {input.describe()}")
    layer = LayerCall("layer_norm", name)
    attrs = (param_attr if scale else False, bias_attr if shift else False)
    inputs = {"X": input, **_scale_and_shift(layer, math.prod(input.shape[axis:]), input, *attrs, optional=True)}
    outputs = {"Y": 1, **_statistics(layer, "Mean", "Variance")}
    return layer.activate(layer.multi_op("layer_norm", inputs, outputs, epsilon=epsilon, begin_norm_axis=axis)[0], act)


def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    name: str | None = None,
) -> Variable:
    """Normalize each channel of each image over its pixels, then scale and shift the channel."""
    channels = channel_count("instance_norm", input, channel_axis("instance_norm", input, "NCHW"))
    layer = LayerCall("instance_norm", name)
    inputs = {"X": input, **_scale_and_shift(layer, channels, input, param_attr, bias_attr)}
    outputs = {"Y": 1, **_statistics(layer, "SavedMean", "SavedVariance")}
    return layer.multi_op("instance_norm", inputs, outputs, epsilon=epsilon)[0]


def group_norm(
    input: Variable,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Normalize each image over groups of channels. There is a scale, or a shift, only if its attr is given."""
    channels = channel_count("group_norm", input, channel_axis("group_norm", input, data_layout))
    layer = LayerCall("group_norm", name)
    parameters = _scale_and_shift(layer, channels, input, param_attr or False, bias_attr or False, optional=True)
    outputs = {"Y": 1, **_statistics(layer, "Mean", "Variance")}
    attrs = {"epsilon": epsilon, "groups": groups, "data_layout": data_layout}
    return layer.activate(layer.multi_op("group_norm", {"X": input, **parameters}, outputs, **attrs)[0], act)


def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """`x * scale + bias`, with one number of each for a channel: a frozen batch norm. Both are required."""
    layer = LayerCall("affine_channel", name)
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    return layer.activate(layer.op("affine_channel", inputs, data_layout=data_layout), act)


def lrn(
    input: Variable,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Local response normalization: `x / (k + alpha * sum of squares over the n nearest channels) ** beta`."""
    layer = LayerCall("lrn", name)
    attrs = {"n": n, "k": float(k), "alpha": float(alpha), "beta": float(beta), "data_format": data_format}
    return layer.multi_op("lrn", {"X": input}, {"Out": 1, **_statistics(layer, "MidOut")}, **attrs)[0]
