"""Matrix products that finish their results before those leave the cache.

An epilogue adds a bias for each channel, and then holds the sum between two bounds, as ReLU does. A scale
for each channel needs no place in it, because it can move into the weights: `(w @ x) * s = (s * w) @ x`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphcore_ops.ir.graph import Dim, Node, Value
from graphcore_ops.ir.primitive import primitive
from graphcore_ops.ir.sizes import product
from graphcore_ops.primitives.convolution.convolve import convolve
from graphcore_ops.primitives.elementwise.basic import maximum, minimum
from graphcore_ops.primitives.matmul.product import matmul
from graphcore_ops.primitives.tensor.shaping import reshape


def bounded(y: Value, low: float, high: float) -> Value:
    y = y if low == -math.inf else maximum(y, low)
    return y if high == math.inf else minimum(y, high)


@primitive(infer=lambda x, y, bias, **_: matmul.infer(x, y), composite=True)
def matmul_biased(x: Value, y: Value, bias: Value, *, low: float, high: float) -> Value:
    """`bias` is a matrix of one row or one column."""
    return bounded(x @ y + bias, low, high)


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
    **bounds: float,
) -> Value:
    """A convolution's result, or without a `sweep` a product's, scaled and finished."""
    factors = list(operands[:2])
    if scale is not None:
        factors[channels.weights] *= _along(scale, channels.axis)
    if not sweep:
        row_or_column = (1, channels.length) if channels.axis == -1 else (channels.length, 1)
        return matmul_biased(*factors, reshape(bias, row_or_column), **bounds)
    y = convolve(*factors, operands[2], **sweep)
    return bounded(y + _along(bias, 1 - y.ndim), **bounds)
