"""Normalizations. Batch, instance and group norm are one primitive on different views of the data."""

import math
from typing import Any

from graphcore.errors import fail
from graphcore.fluid.initializer import Constant
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._convolution.image_layout import (
    along,
    channel_axis,
    channel_count,
    channels_first,
    in_format,
    is_channels_last,
    require_choice,
    widened,
)
from graphcore.fluid.param_attr import AttrSpec, ParamAttr
from graphcore.optypes.registry import OP_TYPES, fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_match, product
from graphcore_ops.primitives.elementwise.basic import cast, sqrt, square, where
from graphcore_ops.primitives.nn.normalization import normalize, normalize_rows, normalize_with
from graphcore_ops.primitives.tensor.creation import from_sizes, full
from graphcore_ops.primitives.tensor.shaping import WHOLE, embed, flatten, narrow, reshape
from graphcore_runtime.computation import LoDValue

__all__ = ["affine_channel", "batch_norm", "group_norm", "inplace_abn", "instance_norm", "layer_norm", "lrn"]


def _affine(x: Value, scale: Value | None, shift: Value | None, axis: int) -> Value:
    x = x if scale is None else x * along(widened(scale), axis, x)
    return x if shift is None else x + along(widened(shift), axis, x)


def _normalize_runs(x: Value, runs: Dim, length: Dim, epsilon: float) -> tuple[Value, Value, Value]:
    """Normalize each run of consecutive elements by itself. Also gives the runs' means and variances."""
    require(epsilon >= 0, f"epsilon must not be negative, not {epsilon:g}")
    x = widened(x)
    ones, zeros = full((runs,), 1, x.dtype), full((runs,), 0, x.dtype)
    y, mean, variance = normalize(reshape(x, (1, runs, length)), ones, zeros, epsilon=epsilon)
    return reshape(y, x.shape), mean, variance


def _scale_and_shift(
    layer: Layer, size: int, x: Variable, scale: AttrSpec, shift: AttrSpec, optional: bool = False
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


def _statistics(layer: Layer, *slots: str) -> dict[str, Any]:
    """New outputs that take no gradient. Fluid numbers them before the result."""
    outputs = {slot: layer.temporary() for slot in slots}
    for variable in outputs.values():
        variable.stop_gradient = True
    return outputs


@fluid_op("batch_norm", lod="X")
def _batch_norm(
    X: Value,
    Scale: Value,
    Bias: Value,
    Mean: Value,
    Variance: Value,
    MomentumTensor: Value | None = None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    data_layout: str = "NCHW",
    fuse_with_relu: bool = False,
) -> dict[str, Value | LoDValue]:
    require(not fuse_with_relu, "fuse_with_relu is not supported")
    require(X.ndim >= 2, "the input needs a batch axis and a channel axis")
    require(epsilon >= 0, f"epsilon must not be negative, not {epsilon:g}")
    axis = X.ndim - 1 if is_channels_last(data_layout) else 1
    x = flatten(widened(X), axis, axis + 1)
    for vector in (Scale, Bias, Mean, Variance):
        require(may_match(vector.shape, x.shape[1:2]), f"{vector} does not fit {x.shape[1]} channels")
    if is_test or use_global_stats:
        return {"Y": cast(reshape(normalize_with(x, Scale, Bias, Mean, Variance, epsilon), X.shape), X.dtype)}
    y, mean, variance = normalize(x, Scale, Bias, epsilon=epsilon)
    kept = momentum if MomentumTensor is None else cast(reshape(MomentumTensor, (1,)), x.dtype)
    has_data = from_sizes((x.shape[0] * x.shape[2],), INDEX) > 0
    statistics = {
        "MeanOut": where(has_data, Mean * kept + mean * (1 - kept), Mean),
        "VarianceOut": where(has_data, Variance * kept + variance * (1 - kept), Variance),
        "SavedMean": mean,
        "SavedVariance": 1 / sqrt(variance + epsilon),
    }
    return {"Y": cast(reshape(y, X.shape), X.dtype), **_without_lod(**statistics)}


def _without_lod(**statistics: Value) -> dict[str, LoDValue]:
    return {slot: LoDValue(value) for slot, value in statistics.items()}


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
    layer = Layer("batch_norm", name)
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


@fluid_op("inplace_abn", lod="X")
def _inplace_abn(
    X: Value,
    Scale: Value,
    Bias: Value,
    Mean: Value,
    Variance: Value,
    MomentumTensor: Value | None = None,
    *,
    activation: str = "",
    alpha: float = 0.1,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    data_layout: str = "NCHW",
    fuse_with_relu: bool = False,
) -> dict[str, Value | LoDValue]:
    """Fluid's layer writes this one op, over its own input. Ours writes `batch_norm` and the activation."""
    attrs = {name: attr for name, attr in locals().items() if name in OP_TYPES["batch_norm"].attributes}
    require(activation in ("", "identity", "leaky_relu", "elu"), f"the activation {activation!r} is not supported")
    results = _batch_norm(X, Scale, Bias, Mean, Variance, MomentumTensor, **attrs)
    if activation in ("leaky_relu", "elu"):
        results["Y"] = OP_TYPES[activation].function(results["Y"], alpha=alpha)
    return results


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
    layer = Layer("inplace_abn", name)
    moving = moving_mean_name, moving_variance_name, do_model_average_for_mean_and_var, use_global_stats
    y = batch_norm(
        input, None, is_test, momentum, epsilon, param_attr, bias_attr, data_layout, True, layer.name, *moving
    )
    return layer.op(act, {"X": y}, alpha=act_alpha) if act and act != "identity" else y


@fluid_op("layer_norm", lod="X")
def _layer_norm(
    X: Value, Scale: Value | None = None, Bias: Value | None = None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> dict[str, Value | LoDValue]:
    require(0 <= begin_norm_axis < X.ndim, f"begin_norm_axis {begin_norm_axis} is out of range")
    require(epsilon >= 0, f"epsilon must not be negative, not {epsilon:g}")
    rows = widened(flatten(X, begin_norm_axis))
    scale, shift = (
        full(rows.shape[1:], neutral, rows.dtype) if given is None else flatten(widened(given))
        for given, neutral in ((Scale, 1), (Bias, 0))
    )
    y, mean, variance = normalize_rows(rows, scale, shift, epsilon=epsilon)
    return {"Y": cast(reshape(y, X.shape), X.dtype), **_without_lod(Mean=mean, Variance=variance)}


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
    layer = Layer("layer_norm", name)
    attrs = (param_attr if scale else False, bias_attr if shift else False)
    inputs = {"X": input, **_scale_and_shift(layer, math.prod(input.shape[axis:]), input, *attrs, optional=True)}
    outputs = {"Y": 1, **_statistics(layer, "Mean", "Variance")}
    return layer.activate(layer.multi_op("layer_norm", inputs, outputs, epsilon=epsilon, begin_norm_axis=axis)[0], act)


@fluid_op("instance_norm", lod="X")
def _instance_norm(
    X: Value, Scale: Value | None = None, Bias: Value | None = None, *, epsilon: float = 1e-5
) -> dict[str, Value | LoDValue]:
    require(X.ndim >= 2, "the input needs a batch axis and a channel axis")
    y, mean, variance = _normalize_runs(X, product(X.shape[:2]), product(X.shape[2:]), epsilon)
    statistics = _without_lod(SavedMean=mean, SavedVariance=1 / sqrt(variance + epsilon))
    return {"Y": cast(_affine(y, Scale, Bias, 1), X.dtype), **statistics}


def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    name: str | None = None,
) -> Variable:
    """Normalize each channel of each image over its pixels, then scale and shift the channel."""
    channels = channel_count("instance_norm", input, channel_axis("instance_norm", input, "NCHW"))
    layer = Layer("instance_norm", name)
    inputs = {"X": input, **_scale_and_shift(layer, channels, input, param_attr, bias_attr)}
    outputs = {"Y": 1, **_statistics(layer, "SavedMean", "SavedVariance")}
    return layer.multi_op("instance_norm", inputs, outputs, epsilon=epsilon)[0]


@fluid_op("group_norm", lod="X")
def _group_norm(
    X: Value,
    Scale: Value | None = None,
    Bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> dict[str, Value | LoDValue]:
    x = channels_first(X, data_layout)
    batch, channels, *size = x.shape
    divides = groups > 0 and not (isinstance(channels, int) and channels % groups)
    require(divides, f"{channels} channels do not divide into {groups} groups")
    y, mean, variance = _normalize_runs(x, batch * groups, product([channels // groups, *size]), epsilon)
    statistics = _without_lod(Mean=reshape(mean, (batch, groups)), Variance=reshape(variance, (batch, groups)))
    return {"Y": in_format(cast(_affine(y, Scale, Bias, 1), X.dtype), data_layout), **statistics}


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
    layer = Layer("group_norm", name)
    parameters = _scale_and_shift(layer, channels, input, param_attr or False, bias_attr or False, optional=True)
    outputs = {"Y": 1, **_statistics(layer, "Mean", "Variance")}
    attrs = {"epsilon": epsilon, "groups": groups, "data_layout": data_layout}
    return layer.activate(layer.multi_op("group_norm", {"X": input, **parameters}, outputs, **attrs)[0], act)


@fluid_op("affine_channel", lod="X")
def _affine_channel(X: Value, Scale: Value, Bias: Value, *, data_layout: str = "NCHW") -> Value:
    require(X.ndim >= 2, "the input needs a batch axis and a channel axis")
    return cast(_affine(widened(X), Scale, Bias, -1 if is_channels_last(data_layout) else 1), X.dtype)


def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """`x * scale + bias`, with one number of each for a channel: a frozen batch norm. Both are required."""
    layer = Layer("affine_channel", name)
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    return layer.activate(layer.op("affine_channel", inputs, data_layout=data_layout), act)


@fluid_op("lrn", lod="X", inert=["is_test"])
def _lrn(
    X: Value, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "NCHW"
) -> dict[str, Value]:
    require(n > 0 and n % 2, f"n must be a positive odd number, not {n}")
    x = channels_first(X, data_format, 2)
    batch, channels, *size = x.shape
    squares = embed(square(x), (WHOLE, (n // 2, n // 2 + channels, 1)), (batch, channels + (n - 1), *size))
    first, *others = (narrow(squares, 1, start, channels) for start in range(n))
    base = in_format(k + alpha * sum(others, first), data_format)
    return {"Out": X * base**-beta, "MidOut": base}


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
    layer = Layer("lrn", name)
    attrs = {"n": n, "k": float(k), "alpha": float(alpha), "beta": float(beta), "data_format": data_format}
    return layer.multi_op("lrn", {"X": input}, {"Out": 1, **_statistics(layer, "MidOut")}, **attrs)[0]
