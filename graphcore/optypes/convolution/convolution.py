"""Convolutions and their transposes, on images and volumes."""

from collections.abc import Sequence
from typing import Any

from graphcore.optypes.convolution.image_layout import channels_first, in_format, padding_sides, widened
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_pieces
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, require_dtype, smaller
from graphcore_ops.primitives.convolution.convolve import convolve, convolve_transposed
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.shaping import expect_shape

# These only tune Paddle's kernels.
_TUNING = ["workspace_size_MB", "exhaustive_search"]


def _define(op_type: str, rank: int, transposed: bool) -> None:
    @fluid_op(op_type, output="Output", lod="Input", inert=_TUNING)
    def lower(
        Input: Value,
        Filter: Value,
        OutputSizeTensors: Sequence[Value] = (),
        *,
        strides: Sequence[int] = (1,) * rank,
        paddings: Sequence[int] = (0,) * rank,
        dilations: Sequence[int] = (1,) * rank,
        groups: int = 1,
        padding_algorithm: str = "EXPLICIT",
        data_format: str = "NCHW",
        output_size: Sequence[int] = (),
        output_padding: Sequence[int] | None = None,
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
            wanted = read_pieces(output_size, OutputSizeTensors)
            if output_padding and not wanted:
                fits = all(0 <= extra < stride for extra, stride in zip(output_padding, strides, strict=True))
                require(fits, f"output_padding {list(output_padding)} must be less than the strides")
                least = tuple(n + extra for n, extra in zip(least, output_padding, strict=True))
            y = _transposed(x, w, least, wanted, sweep)
        else:
            size = tuple(
                n if (overhang, stride) == (0, 1) else (n - overhang - 1) // stride + 1 for n, overhang, stride in axes
            )
            y = convolve(x, w, size, **sweep)
        return in_format(cast(y, Input.dtype), data_format)


def _transposed(x: Value, w: Value, least: Shape, wanted: Shape, sweep: dict[str, Any]) -> Value:
    """A strided convolution maps several sizes to that of `x`: `least`, and up to a stride less one beyond."""
    if not wanted:
        return convolve_transposed(x, w, least, **sweep)
    require(len(wanted) == len(least), f"output_size {list(wanted)} must have {len(least)} entries")
    size: list[Dim] = []
    for goal, low, stride in zip(wanted, least, sweep["strides"], strict=True):
        size.append(smaller(larger(goal, low), low + (stride - 1)))
        reachable = size[-1] == goal or not isinstance(low - goal, int)
        require(reachable, f"output_size {goal} is outside [{low}, {low + stride}), which this filter and stride give")
    y = convolve_transposed(x, w, tuple(size), **sweep)
    return expect_shape(y, (*y.shape[:2], *wanted))


for _op_type, _rank in (("conv2d", 2), ("depthwise_conv2d", 2), ("conv3d", 3)):
    _define(_op_type, _rank, transposed=False)
    _define(_op_type + "_transpose", _rank, transposed=True)
