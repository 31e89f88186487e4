"""Softmax, windows and the lookahead convolution, on one sequence at a time while it is in the cache."""

import math

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import (
    fma,
    lanes,
    load_first,
    pointer,
    store_first,
    zero,
)
from graphcore_ops.cpu.nn.softmax import softmax_row
from graphcore_ops.cpu.sequence.segments import as_bits
from graphcore_ops.ir.errors import require_gradient
from graphcore_ops.ir.primitive import Array, ArrayModule


def segment_softmax(xp: ArrayModule, x: Array, offsets: Array) -> Array:
    y: Array = xp.empty(x.shape, x.dtype)
    _softmax(xp.ascontiguousarray(x), xp.ascontiguousarray(offsets), y)
    return y


@kernel
def _softmax(x: Array, offsets: Array, y: Array) -> None:
    for sequence in range(len(offsets) - 1):
        start = offsets[sequence]
        softmax_row(pointer(x) + start, pointer(y) + start, offsets[sequence + 1] - start, False)


def segment_softmax_backward(xp: ArrayModule, y: Array, g: Array, offsets: Array) -> Array:
    require_gradient(g, y)
    slopes: Array = xp.empty(y.shape, y.dtype)
    _softmax_backward(*map(xp.ascontiguousarray, (y, g, offsets)), slopes)
    return slopes


@kernel
def _softmax_backward(y: Array, g: Array, offsets: Array, slopes: Array) -> None:
    for sequence in range(len(offsets) - 1):
        mean = 0.0
        for i in range(offsets[sequence], offsets[sequence + 1]):
            mean += g[i] * y[i]
        for i in range(offsets[sequence], offsets[sequence + 1]):
            slopes[i] = y[i] * (g[i] - mean)


def step_windows(xp: ArrayModule, x: Array, offsets: Array, first: int, width: int, *, fill: float = 0) -> Array:
    windows: Array = xp.empty((x.shape[0], width, *x.shape[1:]), x.dtype)
    rows, filler, size = as_bits(xp.ascontiguousarray(x)), as_bits(np.array(fill, x.dtype)), math.prod(x.shape[1:])
    unfold = _unfold_tokens if x.ndim == 1 else _unfold
    xp.launch(unfold, rows, xp.ascontiguousarray(offsets), first, width, size, filler, as_bits(windows))
    return windows


@kernel
def _unfold(rows: Array, offsets: Array, first: int, width: int, size: int, filler: Array, windows: Array) -> None:
    """Each row has `size` elements."""
    x, y, fill = pointer(rows), pointer(windows), filler[0]
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence], offsets[sequence + 1]
        for tap in range(width):
            for t in range(start, stop):
                target, row = y + (t * width + tap) * size, t + first + tap
                if start <= row < stop:
                    for j in range(size):
                        target[j] = x[row * size + j]
                else:
                    for j in range(size):
                        target[j] = fill


@kernel
def _unfold_tokens(rows: Array, offsets: Array, first: int, width: int, _: int, filler: Array, windows: Array) -> None:
    """Each tap is copied for the whole batch in one loop with no branch, and then mended where sequences meet."""
    x, fill, count = pointer(rows), filler[0], len(rows)
    for tap in range(width):
        y, shift = pointer(windows) + tap, first + tap
        for t in range(max(-shift, 0), min(count - shift, count)):
            y[t * width] = x[t + shift]
        for sequence in range(len(offsets) - 1):
            start, stop = offsets[sequence], offsets[sequence + 1]
            for k in range(min(abs(shift), stop - start)):
                y[(start + k if shift < 0 else stop - 1 - k) * width] = fill


def lookahead(xp: ArrayModule, x: Array, weights: Array, offsets: Array) -> Array:
    return _filtered(xp, x, weights, offsets, 1)


def lookahead_backward(xp: ArrayModule, g: Array, x: Array, weights: Array, offsets: Array) -> tuple[Array, Array]:
    require_gradient(g, x)
    g, products = xp.ascontiguousarray(g), xp.zeros(weights.shape, x.dtype)
    _correlate(g, xp.ascontiguousarray(x), xp.ascontiguousarray(offsets), products)
    return _filtered(xp, g, weights, offsets, -1), products


def _filtered(xp: ArrayModule, x: Array, weights: Array, offsets: Array, direction: int) -> Array:
    y: Array = xp.empty(x.shape, x.dtype)
    _filter(*map(xp.ascontiguousarray, (x, weights, offsets)), direction, y)
    return y


@kernel
def _filter(rows: Array, weights: Array, offsets: Array, direction: int, results: Array) -> None:
    """`y[t] = sum(w[k] * x[t + direction * k])`."""
    x, w, y, width = pointer(rows), pointer(weights), pointer(results), rows.shape[1]
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence], offsets[sequence + 1]
        for t in range(start, stop):
            taps = min(len(weights), stop - t if direction > 0 else t - start + 1)
            for j in range(0, width, lanes(x)):
                total = zero(x)
                for k in range(taps):
                    row = load_first(x + ((t + direction * k) * width + j), width - j, zero(x))
                    total = fma(load_first(w + (k * width + j), width - j, zero(x)), row, total)
                store_first(y + (t * width + j), width - j, total)


@kernel
def _correlate(slopes: Array, rows: Array, offsets: Array, products: Array) -> None:
    """`w[k] += sum(g[t] * x[t + k])`."""
    g, x, w, width = pointer(slopes), pointer(rows), pointer(products), rows.shape[1]
    for sequence in range(len(offsets) - 1):
        for k in range(len(products)):
            for j in range(0, width, lanes(x)):
                total, at = zero(x), w + (k * width + j)
                for t in range(offsets[sequence], offsets[sequence + 1] - k):
                    row = load_first(x + ((t + k) * width + j), width - j, zero(x))
                    total = fma(load_first(g + (t * width + j), width - j, zero(x)), row, total)
                store_first(at, width - j, total + load_first(at, width - j, total))
