"""Layers that slide a window along each sequence, or over an image to make a sequence."""

from collections.abc import Sequence

from graphcore.optypes.registry import fluid_op, offsets
from graphcore.optypes.sequence.padding import pack_tokens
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


@fluid_op("row_conv", lod="X")
def _row_conv(X: LoDValue, Filter: Value) -> Value:
    x = X.value
    require(x.ndim in (2, 3), "the input must be [rows, features] with a LoD, or [batch, steps, features]")
    require(Filter.ndim == 2, "the filter must be [steps, features]")
    bounds = offsets(X) if x.ndim == 2 else arange(x.shape[0] + 1, INDEX) * x.shape[1]
    rows = flatten(expect_shape(x, (*x.shape[:-1], Filter.shape[1])), x.ndim - 1)
    return reshape(lookahead(rows, Filter, bounds), x.shape)


@fluid_op("sequence_enumerate", lod="X", inert=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def _sequence_enumerate(X: LoDValue, *, win_size: int, pad_value: int = 0) -> Value:
    require(win_size > 0, f"win_size must be positive, not {win_size}")
    return step_windows(*pack_tokens(X), 0, win_size, fill=pad_value)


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
