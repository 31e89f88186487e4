"""Resizing images: each new pixel is a weighted sum of a few neighbouring old ones."""

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import primitive
from graphcore_ops.primitives.elementwise.basic import cast, maximum, minimum
from graphcore_ops.primitives.tensor.rows import take_slices
from graphcore_ops.primitives.tensor.shaping import reshape


def _resampled(x: Value, firsts: tuple[Value, ...], weights: object) -> TensorType:
    return TensorType((*x.shape[:2], *[each.shape[0] for each in firsts]), x.dtype)


@primitive(infer=_resampled, composite=True)
def resample(x: Value, firsts: tuple[Value, ...], weights: tuple[tuple[Value, ...], ...]) -> Value:
    """On each axis after the channels, pixel i becomes the sum over k of `weights[k][i] * x[firsts[i] + k]`.

    With no weights it is `x[firsts[i]]`. `firsts` are whole numbers in float64, and the edges repeat outwards.
    """
    for axis, (first, shares) in enumerate(zip(firsts, weights, strict=True), 2):
        ids = [minimum(maximum(cast(first, INDEX) + k, 0), x.shape[axis] - 1) for k in range(len(shares) or 1)]
        taps, shape = [take_slices(x, each, axis) for each in ids], (first.shape[0], *[1] * (x.ndim - 1 - axis))
        head, *rest = [tap * reshape(share, shape) for tap, share in zip(taps, shares, strict=False)] or taps
        x = sum(rest, head)
    return x
