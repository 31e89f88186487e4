"""Normalization when `inner` is small, as in channels-last images and matrices.

The data is seen as a matrix of [outer, channels * inner], and vectors run along its rows.
"""

from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.simd import fma, lanes, load_first, pointer, store_first, zero
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.primitive import Array

# This many rows are summed in the data's precision, and those sums in double precision.
_BAND = 32
_WORK_PER_ELEMENT = 12


def _run(function: Any, x: Array, other: Array, result: Array, *per_channel: Any) -> None:
    """Share the bands of rows among tasks. The kernel gets `per_channel` as rows with a number for each column."""
    columns = np.array(per_channel, x.dtype).repeat(x.shape[2], 1)
    bands = -(-len(x) // _BAND)
    spans = even_ranges(bands, task_count(_WORK_PER_ELEMENT * x.size, bands))
    run_tasks(
        function, [(x, other, result, columns, first * _BAND, min(last * _BAND, len(x))) for first, last in spans]
    )


def _means(a: Array, a_centre: Array, b: Array, b_centre: Array) -> Any:
    """For each channel, the means of `a` and of `a * b`, each taken about its centre."""
    sums = np.empty((-(-len(a) // _BAND), 2, a.shape[1] * a.shape[2]), a.dtype)
    _run(_sum_bands, a, b, sums, a_centre, b_centre)
    return sums.sum(0, np.float64).reshape(2, *a.shape[1:]).sum(2) / (len(a) * a.shape[2])


def forward_by_rows(
    x: Array, scale: Array, shift: Array, epsilon: float, y: Array, mean: Array, variance: Array
) -> None:
    zeros, centre = np.zeros_like(scale), x[:_BAND].mean((0, 2))
    for _ in range(2):  # the second time only if the guess was so far off that digits were lost
        drift, squares = _means(x, centre, x, centre)
        mean[:], variance[:] = centre + drift, abs(squares - drift**2)
        if (drift**2 <= 2 * variance).all():
            break
        centre = mean
    _run(_combine, x, x, y, mean, scale / np.sqrt(variance + epsilon), zeros, shift)


def backward_by_rows(
    x: Array,
    g: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    d_x: Array,
    d_scale: Array,
    d_shift: Array,
) -> None:
    average, along_x = _means(g, np.zeros_like(scale), x, mean)
    inverse, count = 1 / np.sqrt(variance + epsilon), len(x) * x.shape[2]
    d_scale[:], d_shift[:] = along_x * inverse * count, average * count
    factor = scale * inverse
    _run(_combine, x, g, d_x, mean, -along_x * inverse * inverse * factor, factor, -average * factor)


@kernel
def _sum_bands(a: Array, b: Array, sums: Array, centres: Array, first: int, last: int) -> None:
    width, blank, step = centres.shape[1], zero(pointer(a)), lanes(pointer(a))
    for top in range(first, last, _BAND):
        target = pointer(sums) + top // _BAND * 2 * width
        for column in range(0, width, step):
            count = min(width - column, step)
            a_centre = load_first(pointer(centres) + column, count, blank)
            b_centre = load_first(pointer(centres) + width + column, count, blank)
            total, products = blank, blank
            for row in range(top, min(top + _BAND, last)):
                centred = load_first(pointer(a) + row * width + column, count, blank) - a_centre
                total += centred
                products = fma(
                    centred, load_first(pointer(b) + row * width + column, count, blank) - b_centre, products
                )
            store_first(target + column, count, total)
            store_first(target + width + column, count, products)


@kernel
def _combine(x: Array, g: Array, out: Array, terms: Array, first: int, last: int) -> None:
    """`(x - centre) * slope + g * factor + offset`, with those four in the rows of `terms`."""
    width, blank, step = terms.shape[1], zero(pointer(x)), lanes(pointer(x))
    for row in range(first, last):
        for column in range(0, width, step):
            count, at, term = min(width - column, step), row * width + column, pointer(terms) + column
            centre, slope = load_first(term, count, blank), load_first(term + width, count, blank)
            factor, offset = load_first(term + 2 * width, count, blank), load_first(term + 3 * width, count, blank)
            rest = fma(load_first(pointer(g) + at, count, blank), factor, offset)
            store_first(pointer(out) + at, count, fma(load_first(pointer(x) + at, count, blank) - centre, slope, rest))
