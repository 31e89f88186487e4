"""Layers that slide a window along each sequence, or over an image to make a sequence."""

from collections.abc import Sequence

from graphcore.errors import fail, unsupported
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._convolution.image_layout import PerAxis, per_axis
from graphcore.fluid.layers._sequence.padding import pack_tokens
from graphcore.fluid.param_attr import AttrSpec
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.registry import fluid_op, offsets
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import as_tensor, cast, floor_divide, where
from graphcore_ops.primitives.sequence.filters import lookahead, step_windows
from graphcore_ops.primitives.sequence.row_indices import patch_rows
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.shaping import concatenate, expect_shape, flatten, reshape, swap_axes, transpose
from graphcore_runtime.computation import LoDValue

__all__ = ["im2sequence", "row_conv", "sequence_conv", "sequence_enumerate"]


def _feature_count(layer: str, x: Variable) -> int:
    require_variable(layer, input=x)
    if len(x.shape) < 2 or x.shape[-1] < 1:
        raise fail(f"{layer} needs a known number of features on the last axis of {x.describe()}")
    return x.shape[-1]


@fluid_op("sequence_conv", lod="X")
def _sequence_conv(
    X: LoDValue,
    Filter: Value,
    *,
    contextLength: int,
    contextStart: int = 0,
    contextStride: int = 1,
    paddingTrainable: bool = False,
) -> Value:
    require(contextStride == 1 and not paddingTrainable, "a stride or trainable padding is not supported")
    require(X.value.ndim == 2, "the input must be [rows, features]")
    require(contextLength > 0, f"the filter cannot be {contextLength} steps wide")
    return flatten(step_windows(X.value, offsets(X), contextStart, contextLength), 1) @ Filter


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
    layer = Layer("sequence_conv", name)
    weight = layer.parameter(
        param_attr, [filter_size * _feature_count("sequence_conv", input), num_filters], input.dtype
    )
    start = -(filter_size // 2) if padding_start is None else padding_start
    inputs = {"X": input, "Filter": weight}
    product = layer.op("sequence_conv", inputs, contextStride=1, contextStart=start, contextLength=filter_size)
    return layer.activate(layer.add_bias(product, bias_attr), act)


@fluid_op("row_conv", lod="X")
def _row_conv(X: LoDValue, Filter: Value) -> Value:
    x = X.value
    require(x.ndim in (2, 3), "the input must be [rows, features] with a LoD, or [batch, steps, features]")
    require(Filter.ndim == 2, "the filter must be [steps, features]")
    bounds = offsets(X) if x.ndim == 2 else arange(x.shape[0] + 1, INDEX) * x.shape[1]
    rows = flatten(expect_shape(x, (*x.shape[:-1], Filter.shape[1])), x.ndim - 1)
    return reshape(lookahead(rows, Filter, bounds), x.shape)


def row_conv(
    input: Variable, future_context_size: int, param_attr: AttrSpec = None, act: str | None = None
) -> Variable:
    """The lookahead convolution: `out[t] = sum(weight[k] * input[t + k] for k <= future_context_size)`.

    `input` is [rows, features] with a LoD, or [batch, steps, features]. Features do not mix.
    """
    layer = Layer("row_conv")
    weight = layer.parameter(param_attr, [future_context_size + 1, _feature_count("row_conv", input)], input.dtype)
    return layer.activate(layer.op("row_conv", {"X": input, "Filter": weight}), act)


@fluid_op("sequence_enumerate", lod="X", inert=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def _sequence_enumerate(X: LoDValue, *, win_size: int, pad_value: int = 0) -> Value:
    require(win_size > 0, f"win_size must be positive, not {win_size}")
    return step_windows(*pack_tokens(X), 0, win_size, fill=pad_value)


def sequence_enumerate(input: Variable, win_size: int, pad_value: int = 0, name: str | None = None) -> Variable:
    """The n-gram of `win_size` ids that starts at each id, with `pad_value` past the end of its sequence."""
    layer = Layer("sequence_enumerate", name)
    grams = layer.op("sequence_enumerate", {"X": input}, win_size=win_size, pad_value=pad_value)
    grams.stop_gradient = True
    return grams


@fluid_op("im2sequence")
def _im2sequence(
    X: Value,
    Y: Value | None = None,
    *,
    kernels: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    out_stride: Sequence[int] = (1, 1),
    whole_if_alone: bool = False,
) -> LoDValue:
    require(X.ndim == 4, "the input must be [batch, channels, height, width]")
    require(min(*kernels, *strides, *out_stride) > 0, "the window's size and the strides must be positive")
    require(min(paddings) >= 0, f"the padding cannot be {list(paddings)}")
    batch, sizes = X.shape[0], None
    if Y is not None:
        shrink = constant(out_stride, INDEX)
        sizes = floor_divide(cast(expect_shape(Y, (batch, 2)), INDEX) + shrink - 1, shrink)
        if whole_if_alone:  # Fluid reads the sizes only if there are several images
            whole = concatenate(tuple(reshape(as_tensor(size, sizes), (1,)) for size in X.shape[2:]), axis=0)
            sizes = where(as_tensor(batch, sizes) > 1, sizes, whole)
    sweep = {"kernel": tuple(kernels), "strides": tuple(strides), "padding": tuple(paddings)}
    pixels, bounds = patch_rows(batch, X.shape[2:], sizes, **sweep)
    patches = copy_rows(flatten(transpose(X, (0, 2, 3, 1)), 3), pixels)
    return LoDValue(flatten(swap_axes(patches), 1), (bounds,))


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
    return Layer(kind, name).op(
        kind,
        {"X": input, "Y": input_image_size},
        whole_if_alone=whole or None,
        kernels=per_axis(kind, "filter_size", filter_size, 2),
        strides=per_axis(kind, "stride", stride, 2),
        paddings=(sides * 2)[:4],
        out_stride=per_axis(kind, "out_stride", out_stride, 2),
    )
