"""Max and average pooling, over sliding windows, whole images, or a grid of a given size."""

from typing import Any

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_choice
from graphcore.fluid.layers._convolution.image_layout import (
    Padding,
    PerAxis,
    channel_axis,
    padding_attributes,
    per_axis,
)
from graphcore.program.variable import Variable


def _pool(
    rank: int,
    *,
    input: Variable,
    pool_size: PerAxis,
    pool_type: str,
    pool_stride: PerAxis,
    pool_padding: Padding,
    name: str | None,
    **attrs: Any,
) -> Variable:
    kind = f"pool{rank}d"
    attrs |= padding_attributes(kind, pool_padding, rank, channel_axis(kind, input, attrs["data_format"], rank))
    if attrs["padding_algorithm"] == "VALID" and attrs["ceil_mode"]:
        raise fail(f'{kind}: "VALID" padding rules out ceil_mode')
    attrs["ksize"] = per_axis(kind, "pool_size", pool_size, rank)
    attrs["strides"] = per_axis(kind, "pool_stride", pool_stride, rank)
    return LayerCall(kind, name).op(kind, {"X": input}, pooling_type=pool_type, **attrs)


def pool2d(
    input: Variable,
    pool_size: PerAxis = -1,
    pool_type: str = "max",
    pool_stride: PerAxis = 1,
    pool_padding: Padding = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """The "max" or "avg" of each window, or with `global_pooling` of each whole channel.

    Padding is given as for `conv2d`. An `exclusive` average leaves it out of the count. With `ceil_mode`,
    a last window that hangs over the edge is kept.
    """
    return _pool(2, **locals())


def pool3d(
    input: Variable,
    pool_size: PerAxis = -1,
    pool_type: str = "max",
    pool_stride: PerAxis = 1,
    pool_padding: Padding = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCDHW",
) -> Variable:
    """`pool2d` for volumes."""
    return _pool(3, **locals())


def _adaptive_pool(
    rank: int, x: Variable, size: PerAxis, pool_type: str, with_index: bool, name: str | None
) -> Variable | tuple[Variable, Variable]:
    kind = f"adaptive_pool{rank}d"
    require_choice(kind, "pool_type", pool_type, ("max",) if with_index else ("max", "avg"))
    op_type = f"max_pool{rank}d_with_index" if pool_type == "max" else f"pool{rank}d"
    outputs = {"Out": 1, "Mask": 1} if pool_type == "max" else {"Out": 1}
    attrs = {"pooling_type": pool_type, "ksize": per_axis(kind, "pool_size", size, rank), "adaptive": True}
    results = LayerCall(op_type, name).multi_op(op_type, {"X": x}, outputs, **attrs)
    return (results[0], results[1]) if with_index else results[0]


def adaptive_pool2d(
    input: Variable, pool_size: PerAxis, pool_type: str = "max", require_index: bool = False, name: str | None = None
) -> Variable | tuple[Variable, Variable]:
    """Pool NCHW images down to `pool_size`. `require_index` adds where each maximum was, in row-major order."""
    return _adaptive_pool(2, input, pool_size, pool_type, require_index, name)


def adaptive_pool3d(
    input: Variable, pool_size: PerAxis, pool_type: str = "max", require_index: bool = False, name: str | None = None
) -> Variable | tuple[Variable, Variable]:
    """`adaptive_pool2d` for volumes."""
    return _adaptive_pool(3, input, pool_size, pool_type, require_index, name)


def maxout(x: Variable, groups: int, name: str | None = None, axis: int = 1) -> Variable:
    """The maximum of each `groups` neighbouring channels."""
    return LayerCall("maxout", name).op("maxout", {"X": x}, groups=groups, axis=3 if axis == -1 else axis)
