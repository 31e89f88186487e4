"""Convolutions and matrix products that finish their results before those leave the cache.

An epilogue adds a bias for each channel, and then holds the sum between two bounds, as ReLU does. A scale
for each channel needs no place in it, because it can move into the weights: `(w @ x) * s = (s * w) @ x`.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphcore_ops.ir.graph import Dim, Node, Shape, TensorType, Value
from graphcore_ops.ir.primitive import primitive
from graphcore_ops.ir.sizes import product
from graphcore_ops.primitives.convolution.convolve import convolve
from graphcore_ops.primitives.elementwise.basic import maximum, minimum
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.tensor.shaping import WHOLE, embed, flatten, narrow, reshape, transpose


def _bounded(y: Value, low: float, high: float) -> Value:
    y = y if low == -math.inf else maximum(y, low)
    return y if high == math.inf else minimum(y, high)


@primitive(infer=lambda x, y, bias, **_: matmul.infer(x, y), composite=True)
def matmul_biased(x: Value, y: Value, bias: Value, *, low: float, high: float) -> Value:
    """`bias` is a matrix of one row or one column."""
    return _bounded(x @ y + bias, low, high)


def _packed(w: Value, *, groups: int, width: int) -> TensorType:
    return TensorType((groups, (w.shape[0] // groups + (width - 1)) // width, *w.shape[1:], width), w.dtype)


@primitive(infer=_packed, composite=True)
def pack_filters(w: Value, *, groups: int, width: int) -> Value:
    """Each group's filters in panels of `width`, filled up with zeros: [groups, panels, channels, *window, width]."""
    shape: Any = _packed(w, groups=groups, width=width).shape
    filters, depth = w.shape[0] // groups, product(w.shape[1:])
    whole = embed(reshape(w, (groups, filters, depth)), (WHOLE, (0, filters, 1)), (groups, shape[1] * width, depth))
    return reshape(transpose(reshape(whole, (*shape[:2], width, depth)), (0, 1, 3, 2)), shape)


def _convolved(x: Value, panels: Value, bias: Value, size: Shape, **_: Any) -> TensorType:
    return TensorType((x.shape[0], bias.shape[0], *size), x.dtype)


@primitive(infer=_convolved, composite=True)
def convolve_packed(
    x: Value,
    panels: Value,
    bias: Value,
    size: Shape,
    *,
    strides: Shape,
    dilations: Shape,
    before: Shape,
    low: float,
    high: float,
) -> Value:
    """`convolve` with filters from `pack_filters`, of the device's `panel_width`. `bias` is a vector."""
    groups, filters = panels.shape[0], bias.shape[0]
    by_group = flatten(transpose(flatten(panels, 1, 2, panels.ndim - 1), (0, 1, 3, 2)), 1, 3)
    w = reshape(narrow(by_group, 1, 0, filters // groups), (filters, *panels.shape[2:-1]))
    y = convolve(x, w, size, strides=strides, dilations=dilations, before=before, groups=groups)
    return _bounded(y + reshape(bias, (filters, *[1] * len(size))), low, high)


class Channels(NamedTuple):
    """An axis of a node's result, and the operand whose `axis` makes it."""

    length: Dim
    inner: Dim  # the product of the later axes
    weights: int
    axis: int


def channel_axes(node: Node) -> Iterator[Channels]:
    """The axes along which a node can take on a scale and a bias."""
    if node.primitive is convolve:
        shape = node.outputs[0].shape
        yield Channels(shape[1], product(shape[2:]), 1, -len(shape))
    elif node.primitive is matmul:
        rows, columns = node.outputs[0].shape[-2:]
        yield from (Channels(columns, 1, 1, -1), Channels(rows, columns, 0, -2))


def _along(vector: Value, axis: int) -> Value:
    return reshape(vector, (vector.shape[0], *[1] * (-1 - axis)))


def with_epilogue(
    operands: tuple[Any, ...],
    sweep: dict[str, Any],
    channels: Channels,
    scale: Value | None,
    bias: Value,
    panel_width: Callable[..., int],
    **bounds: float,
) -> Value:
    """A convolution's result, or without a `sweep` a product's, scaled and finished."""
    factors = list(operands[:2])
    if scale is not None:
        factors[channels.weights] *= _along(scale, channels.axis)
    if not sweep:
        row_or_column = (1, channels.length) if channels.axis == -1 else (channels.length, 1)
        return matmul_biased(*factors, reshape(bias, row_or_column), **bounds)
    (x, w), groups = factors, sweep.pop("groups")
    panels = pack_filters(w, groups=groups, width=panel_width(w.shape[0] // groups, w.shape[1], w.dtype))
    return convolve_packed(x, panels, bias, operands[2], **sweep, **bounds)
