"""Normalization and its gradient, in two launches each. Layer, instance and group norms are spelled out in these."""

from typing import Any

from graphcore_ops.cuda.launch import for_each_block, kernels, widening_halves
from graphcore_ops.ir.dtypes import DOUBLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule

# Channels are split until there are about this many blocks, which fill any GPU, or the shares get too small.
_BLOCKS, _SMALLEST_SHARE, _MOST_SHARES = 1024, 2048, 64
_ELEMENTS_PER_THREAD = 4


def _two_passes(
    xp: ArrayModule, names: tuple[str, str], summed: tuple[Array, ...], others: tuple[Array, ...], epsilon: float
) -> Any:
    """The first kernel reads `summed`. The second also reads `others`, and gives a tensor and two vectors."""
    (outer, channels, inner), dtype = summed[0].shape, summed[0].dtype
    for vector in others:
        require(vector.shape == (channels,), f"{list(vector.shape)} does not fit {channels} channels")
    shares = max(1, min(_BLOCKS // max(channels, 1), outer * inner // _SMALLEST_SHARE, _MOST_SHARES))
    sizes = channels * shares, outer * inner // (shares * _ELEMENTS_PER_THREAD), outer, channels, inner, shares
    summed, others = (tuple(map(xp.ascontiguousarray, arrays)) for arrays in (summed, others))
    sums, find = xp.empty((channels, shares, 2), DOUBLE), kernels(xp, "nn/normalization", dtype)
    results = tuple(xp.empty(shape, dtype) for shape in (summed[0].shape, (channels,), (channels,)))
    for_each_block(find(names[0]), *sizes, *summed, sums)
    for_each_block(find(names[1]), *sizes, float(epsilon), sums, *summed, *others, *results)
    return results


@widening_halves
def normalize(xp: ArrayModule, x: Array, scale: Array, shift: Array, *, epsilon: float) -> Any:
    return _two_passes(xp, ("moments", "normalize"), (x,), (scale, shift), epsilon)


@widening_halves
def normalize_backward(
    xp: ArrayModule, g: Array, x: Array, scale: Array, mean: Array, variance: Array, *, epsilon: float
) -> Any:
    require(g.shape == x.shape, f"a gradient of {list(g.shape)} does not fit an input of {list(x.shape)}")
    return _two_passes(xp, ("slopes", "backward"), (g, x, mean), (scale, variance), epsilon)
