"""Normalization in passes over data that is still in cache, with sums in double precision."""

import functools
import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import inline, kernel
from graphcore_ops.cpu.normalization_rows import backward_by_rows, forward_by_rows
from graphcore_ops.cpu.simd import (
    Pointer,
    Vector,
    all_sum,
    first_lane,
    fma,
    lanes,
    load_first,
    padded,
    pointer,
    store_first,
    zero,
)  # fmt: skip
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.errors import require
from graphcore_ops.primitive import Array, ArrayModule

# Vector sums are flushed into a double this often, which bounds their rounding error.
_RUN = 2048
_WORK_PER_ELEMENT = 40
_FEW_ELEMENTS = 4096


def _widened(xp: ArrayModule, *arrays: Array) -> list[Array]:
    """Dense arrays of a dtype that Numba has."""
    return [array.astype(np.float32) if array.dtype == np.float16 else xp.ascontiguousarray(array) for array in arrays]


def _run_by_channels(function: Any, x: Array, *arguments: Any) -> None:
    spans = even_ranges(x.shape[1], task_count(_WORK_PER_ELEMENT * x.size, x.shape[1]))
    run_tasks(function, [(x, *arguments, *span) for span in spans])


def _has_short_runs(x: Array) -> bool:
    """Whether a channel's runs are too short for vectors, and many enough for that to matter."""
    return x.shape[2] < padded(1, x.dtype) and len(x) > 1 and x.size > _FEW_ELEMENTS * x.shape[2]


def normalize(xp: ArrayModule, x: Array, scale: Array, shift: Array, *, epsilon: float) -> tuple[Array, ...]:
    require(len(scale) == len(shift) == x.shape[1], f"there are {len(scale)} scales for {x.shape[1]} channels")
    dtype = x.dtype
    x, scale, shift = _widened(xp, x, scale, shift)
    results = [xp.empty(shape, x.dtype) for shape in (x.shape, scale.shape, scale.shape)]
    forward = forward_by_rows if _has_short_runs(x) else functools.partial(_run_by_channels, _forward)
    forward(x, scale, shift, float(epsilon), *results)
    return tuple(result.astype(dtype, copy=False) for result in results)


def normalize_backward(
    xp: ArrayModule, g: Array, x: Array, scale: Array, mean: Array, variance: Array, *, epsilon: float
) -> tuple[Array, ...]:
    require(g.shape == x.shape, f"a gradient of shape {list(g.shape)} does not fit {list(x.shape)}")
    operands = _widened(xp, x, g, scale, mean, variance)
    results = [xp.empty(shape, operands[0].dtype) for shape in (x.shape, scale.shape, scale.shape)]
    backward: Any = backward_by_rows if _has_short_runs(x) else functools.partial(_run_by_channels, _backward)
    backward(*operands, float(epsilon), *results)
    return tuple(result.astype(x.dtype, copy=False) for result in results)


@inline
def _sums(a: Pointer, a_centre: Vector, b: Pointer, b_centre: Vector, outer: int, stride: int, inner: int) -> Any:
    """Over one channel, the sums of `a` and of `a * b`, each taken about its centre."""
    total, total_product = 0.0, 0.0
    sums, products, pending = zero(a), zero(a), 0
    for row in range(0, outer * stride, stride):
        for i in range(0, inner, lanes(a)):
            count = min(inner - i, lanes(a))
            centred = load_first(a + row + i, count, a_centre) - a_centre
            sums += centred
            products = fma(centred, load_first(b + row + i, count, b_centre) - b_centre, products)
            pending += lanes(a)
            if pending == _RUN:
                total += first_lane(all_sum(sums))
                total_product += first_lane(all_sum(products))
                sums, products, pending = zero(a), zero(a), 0
    return total + first_lane(all_sum(sums)), total_product + first_lane(all_sum(products))


@kernel
def _forward(
    x: Array, scale: Array, shift: Array, epsilon: float, y: Array, mean: Array, variance: Array, first: int, last: int
) -> None:
    outer, channels, inner = x.shape
    stride, count = max(channels * inner, 1), max(outer * inner, 1)
    for channel in range(first, last):
        source, target = pointer(x) + channel * inner, pointer(y) + channel * inner
        blank = zero(source)
        centre = blank + _sums(source, blank, source, blank, outer, stride, inner)[0] / count
        drift, squares = _sums(source, centre, source, centre, outer, stride, inner)
        mean[channel] = first_lane(centre) + drift / count
        variance[channel] = abs(squares / count - (drift / count) ** 2)
        centre = blank + mean[channel]
        factor, offset = blank + scale[channel] / math.sqrt(variance[channel] + epsilon), blank + shift[channel]
        for row in range(0, outer * stride, stride):
            for i in range(row, row + inner, lanes(source)):
                left = min(row + inner - i, lanes(source))
                store_first(target + i, left, fma(load_first(source + i, left, blank) - centre, factor, offset))


@kernel
def _backward(
    x: Array,
    g: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    d_x: Array,
    d_scale: Array,
    d_shift: Array,
    first: int,
    last: int,
) -> None:
    outer, channels, inner = x.shape
    stride, count = max(channels * inner, 1), max(outer * inner, 1)
    for channel in range(first, last):
        source, incoming = pointer(x) + channel * inner, pointer(g) + channel * inner
        target, blank = pointer(d_x) + channel * inner, zero(source)
        centre, inverse = blank + mean[channel], 1 / math.sqrt(variance[channel] + epsilon)
        total, along_x = _sums(incoming, blank, source, centre, outer, stride, inner)
        d_scale[channel], d_shift[channel] = along_x * inverse, total
        factor, slope = blank + scale[channel] * inverse, blank - along_x * inverse * inverse / count
        average = blank + total / count
        for row in range(0, outer * stride, stride):
            for i in range(row, row + inner, lanes(source)):
                left = min(row + inner - i, lanes(source))
                centred = load_first(source + i, left, blank) - centre
                store_first(
                    target + i, left, fma(centred, slope, load_first(incoming + i, left, blank) - average) * factor
                )
