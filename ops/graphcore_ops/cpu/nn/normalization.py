"""Normalization in passes over data that is still in cache, with sums in double precision.

The same kernels serve `normalize_rows`. Each row is then a channel, and the scale and shift vary along it.
"""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    Vector,
    all_sum,
    first_lane,
    fma,
    lanes,
    load,
    load_first,
    load_run,
    pointer,
    store,
    store_first,
    zero,
)
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.reduction import reduce_sum
from graphcore_ops.ir.errors import OperandError, require_gradient
from graphcore_ops.ir.primitive import Array, ArrayModule

# Vector sums are flushed into a double this often, which bounds their rounding error.
_RUN = 2048
# The gradients for a scale and shift along rows are first summed over bands of this many rows.
_BAND = 32
_WORK_PER_ELEMENT, _WORK_PER_RUN = 24, 400


def _widened(xp: ArrayModule, *arrays: Array) -> list[Array]:
    """Dense arrays of a dtype that Numba has."""
    return [array.astype(np.float32) if array.dtype == np.float16 else xp.ascontiguousarray(array) for array in arrays]


def _launch(xp: ArrayModule, function: Any, band: int, x: Array, *arguments: Any) -> None:
    outer, channels, _ = x.shape
    bands = (channels + band - 1) // band
    tasks = task_count(_WORK_PER_ELEMENT * x.size + _WORK_PER_RUN * outer * channels, bands)
    xp.launch(function, x, *arguments, Span(bands), tasks=tasks)


def _require_scales(scale: Array, shift: Array, count: int) -> None:
    if not scale.shape[0] == shift.shape[0] == count:
        raise OperandError(f"there are {len(scale)} scales and {len(shift)} shifts for {count} channels")


def normalize(xp: ArrayModule, x: Array, scale: Array, shift: Array, *, epsilon: float) -> tuple[Array, ...]:
    _require_scales(scale, shift, x.shape[1])
    dtype = x.dtype
    x, scale, shift = _widened(xp, x, scale, shift)
    results = [xp.empty(shape, x.dtype) for shape in (x.shape, scale.shape, scale.shape)]
    _launch(xp, _forward, 1, x, scale, shift, False, float(epsilon), *results)
    return tuple(result.astype(dtype, copy=False) for result in results)


def normalize_backward(
    xp: ArrayModule, g: Array, x: Array, scale: Array, mean: Array, variance: Array, *, epsilon: float
) -> tuple[Array, ...]:
    require_gradient(g, x)
    operands = _widened(xp, x, g, scale, mean, variance)
    results = [xp.empty(shape, operands[0].dtype) for shape in (x.shape, scale.shape, scale.shape)]
    _launch(xp, _backward, 1, *operands, False, float(epsilon), *results)
    return tuple(result.astype(x.dtype, copy=False) for result in results)


def normalize_rows(xp: ArrayModule, x: Array, scale: Array, shift: Array, *, epsilon: float) -> tuple[Array, ...]:
    _require_scales(scale, shift, x.shape[1])
    x, scale, shift = map(xp.ascontiguousarray, (x, scale, shift))
    y, mean, variance = (xp.empty(shape, x.dtype) for shape in (x.shape, x.shape[:1], x.shape[:1]))
    _launch(xp, _forward, 1, x[None], scale, shift, True, float(epsilon), y[None], mean, variance)
    return y, mean, variance


def normalize_rows_backward(
    xp: ArrayModule, g: Array, x: Array, scale: Array, mean: Array, variance: Array, *, epsilon: float
) -> tuple[Array, ...]:
    require_gradient(g, x)
    x, g, *vectors = map(xp.ascontiguousarray, (x, g, scale, mean, variance))
    d_x, bands = xp.empty(x.shape, x.dtype), ((x.shape[0] + _BAND - 1) // _BAND, x.shape[1])
    sums = [xp.empty(bands, x.dtype) for _ in range(2)]
    _launch(
        xp, _backward, _BAND, x[None], g[None], *vectors, True, float(epsilon), d_x[None], *[a.ravel() for a in sums]
    )
    return d_x, *[reduce_sum(xp, each, (0,)).reshape(-1) for each in sums]


@inline
def _sums(a: Pointer, a_centre: Vector, b: Pointer, b_centre: Vector, outer: int, stride: int, inner: int) -> Any:
    """Over one channel, the sums of `a` and of `a * b`, each taken about its centre."""
    total, total_product, width = 0.0, 0.0, lanes(a)
    sums, products, more_products, pending = zero(a), zero(a), zero(a), 0
    for row in range(outer):
        for start in range(row * stride, row * stride + inner, _RUN):
            stop = min(start + _RUN, row * stride + inner)
            paired = stop - (stop - start) % (2 * width)
            for i in range(start, paired, 2 * width):
                one, other = load(a + i) - a_centre, load(a + (i + width)) - a_centre
                sums += one + other
                products = fma(one, load(b + i) - b_centre, products)
                more_products = fma(other, load(b + (i + width)) - b_centre, more_products)
            for i in range(paired, stop, width):
                one = load_first(a + i, stop - i, a_centre) - a_centre
                sums += one
                products = fma(one, load_first(b + i, stop - i, b_centre) - b_centre, products)
            pending += stop - start + width
            if pending >= _RUN or (row == outer - 1 and stop == row * stride + inner):
                total += first_lane(all_sum(sums))
                total_product += first_lane(all_sum(products + more_products))
                sums, products, more_products, pending = zero(a), zero(a), zero(a), 0
    return total, total_product


@inline
def _moments(x: Pointer, outer: int, stride: int, inner: int) -> tuple[float, float]:
    """A channel's mean and variance. Sums about a guess lose nothing if the guess is near; else they are redone."""
    blank, share, guessed = zero(x), 1 / max(outer * inner, 1), min(outer, 1) * min(inner, lanes(x))
    mean, variance = first_lane(all_sum(load_first(x, guessed, blank))) / max(guessed, 1), 0.0
    for _ in range(2):
        centre = blank + mean
        total, squares = _sums(x, centre, x, centre, outer, stride, inner)
        drift = total * share
        mean, variance = first_lane(centre) + drift, abs(squares * share - drift * drift)
        if drift * drift <= 2 * variance < math.inf:
            break
    return mean, variance


@kernel
def _forward(
    x: Array,
    scale: Array,
    shift: Array,
    along_rows: bool,
    epsilon: float,
    y: Array,
    mean: Array,
    variance: Array,
    first: int,
    last: int,
) -> None:
    """Several short channels are measured before any is written, so that their square roots overlap."""
    (outer, channels, inner), blank, width = x.shape, zero(pointer(x)), lanes(pointer(x))
    stride, together = channels * inner, max(1, _RUN // max(outer * inner, 1))
    for group in range(first, last, together):
        for channel in range(group, min(group + together, last)):
            mean[channel], variance[channel] = _moments(pointer(x) + channel * inner, outer, stride, inner)
        for channel in range(group, min(group + together, last)):
            centre, inverse = blank + mean[channel], 1 / math.sqrt(variance[channel] + epsilon)
            factor = blank + (inverse if along_rows else inverse * scale[channel])
            offset = blank if along_rows else blank + shift[channel]
            for row in range(outer):
                start = row * stride + channel * inner
                for j in range(0, inner, width):
                    i = max(0, min(j, inner - width))  # the last vector overlaps, which spares a masked store
                    result = fma(load_run(pointer(x) + (start + i), inner) - centre, factor, offset)
                    if along_rows:
                        result = fma(result, load_run(pointer(scale) + i, inner), load_run(pointer(shift) + i, inner))
                    store_first(pointer(y) + (start + i), min(inner, width), result)


@inline
def _unscale(h: Pointer, g: Pointer, x: Pointer, row: Any, sums: Any, is_first: bool, length: int) -> None:
    """Add a row's share to its band's `sums`, and leave in `h` the gradient from before the scale."""
    (scale, centre, inverse), (d_scale, d_shift), blank, width = row, sums, zero(x), lanes(x)
    # The last vector overlaps the one before, so its old sums are read before that one is written.
    end = max(0, length - width)
    last = (blank, blank) if is_first else (load_run(d_scale + end, length), load_run(d_shift + end, length))
    for i in range(0, end, width):
        old, incoming = (blank, blank) if is_first else (load(d_scale + i), load(d_shift + i)), load(g + i)
        store(d_scale + i, fma(incoming, (load(x + i) - centre) * inverse, old[0]))
        store(d_shift + i, incoming + old[1])
        store(h + i, incoming * load(scale + i))
    incoming, count = load_run(g + end, length), min(length, width)
    store_first(d_scale + end, count, fma(incoming, (load_run(x + end, length) - centre) * inverse, last[0]))
    store_first(d_shift + end, count, incoming + last[1])
    store_first(h + end, count, incoming * load_run(scale + end, length))


@kernel
def _backward(
    x: Array,
    g: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    along_rows: bool,
    epsilon: float,
    d_x: Array,
    d_scale: Array,
    d_shift: Array,
    first: int,
    last: int,
) -> None:
    (outer, channels, inner), blank, width = x.shape, zero(pointer(x)), lanes(pointer(x))
    stride, share, end = channels * inner, 1 / max(outer * inner, 1), max(0, inner - width)
    together = _BAND if along_rows else 1
    for channel in range(first * together, min(last * together, channels)):
        source, incoming = pointer(x) + channel * inner, pointer(g) + channel * inner
        target, centre = pointer(d_x) + channel * inner, blank + mean[channel]
        inverse = 1 / math.sqrt(variance[channel] + epsilon)
        if along_rows:
            band = channel // _BAND * inner
            row, sums = (pointer(scale), centre, blank + inverse), (pointer(d_scale) + band, pointer(d_shift) + band)
            _unscale(target, incoming, source, row, sums, channel % _BAND == 0, inner)
            incoming = target
        total, along_x = _sums(incoming, blank, source, centre, outer, stride, inner)
        if not along_rows:
            d_scale[channel], d_shift[channel] = along_x * inverse, total
        factor = blank + (inverse if along_rows else inverse * scale[channel])
        slope, average = blank - along_x * inverse * inverse * share, blank + total * share
        for start in range(0, outer * stride, max(stride, 1)):
            tail = fma(
                load_run(source + (start + end), inner) - centre,
                slope,
                load_run(incoming + (start + end), inner) - average,
            )
            for i in range(start, start + end, width):
                store(target + i, fma(load(source + i) - centre, slope, load(incoming + i) - average) * factor)
            store_first(target + (start + end), min(inner, width), tail * factor)
