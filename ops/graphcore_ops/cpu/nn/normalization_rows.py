"""Normalization when `inner` is small, as in channels-last images and matrices.

The data is seen as a matrix of [outer, channels * inner], and vectors run along its rows.
"""

import math
from typing import Any

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import fma, lanes, load_run, pointer, store_first, zero
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.integers import smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

# This many rows are summed in the data's precision, and those sums in double precision.
_BAND = 32
_WORK_PER_ELEMENT = 12


def _run(xp: ArrayModule, function: Any, x: Array, *arguments: Array) -> None:
    """Share the bands of rows among tasks."""
    bands = (x.shape[0] + _BAND - 1) // _BAND
    xp.launch(function, x, *arguments, Span(bands), tasks=task_count(_WORK_PER_ELEMENT * x.size, bands))


def _sums(xp: ArrayModule, a: Array, a_centre: Array, b: Array, b_centre: Array) -> Any:
    """For each band and column, the sums of `a` and of `a * b`, each taken about its centre."""
    sums = xp.empty(((a.shape[0] + _BAND - 1) // _BAND, 2, *a.shape[1:]), a.dtype)
    _run(xp, _sum_bands, a, a_centre, b, b_centre, sums)
    return sums


def forward_by_rows(
    xp: ArrayModule, x: Array, scale: Array, shift: Array, epsilon: float, y: Array, mean: Array, variance: Array
) -> None:
    """The first band gives a guess at the means. If that was so far off that digits were lost, the sums are redone."""
    terms = xp.zeros((4, *x.shape[1:]), x.dtype)
    for attempt, part in enumerate((x[: smaller(_BAND, x.shape[0])], x, x)):
        sums, results = _sums(xp, part, terms[0], part, terms[0]), (terms, mean, variance)
        if (
            not xp.launch(_forward_terms, sums, part.shape[0], attempt == 1, scale, shift, epsilon, *results)
            and attempt
        ):
            break
    _run(xp, _combine, x, x, y, terms)


def backward_by_rows(xp: ArrayModule, operands: list[Array], epsilon: float, results: list[Array]) -> None:
    (x, g, scale, mean, variance), (d_x, d_scale, d_shift) = operands, results
    terms = xp.zeros((4, *x.shape[1:]), x.dtype)
    xp.launch(_repeat, mean, terms[1])
    sums = _sums(xp, g, terms[0], x, terms[1])
    xp.launch(_backward_terms, sums, x.shape[0], scale, mean, variance, epsilon, terms, d_scale, d_shift)
    _run(xp, _combine, x, g, d_x, terms)


@kernel
def _repeat(per_channel: Array, per_column: Array) -> None:
    for channel in range(len(per_channel)):
        for i in range(per_column.shape[1]):
            per_column[channel, i] = per_channel[channel]


@inline
def _totals(sums: Array, channel: int) -> tuple[float, float]:
    total = total_product = 0.0
    for band in range(len(sums)):
        for i in range(sums.shape[3]):
            total += sums[band, 0, channel, i]
            total_product += sums[band, 1, channel, i]
    return total, total_product


@inline
def _set_terms(terms: Array, channel: int, centre: float, slope: float, factor: float, offset: float) -> None:
    for i in range(terms.shape[2]):
        terms[0, channel, i], terms[1, channel, i] = centre, slope
        terms[2, channel, i], terms[3, channel, i] = factor, offset


@kernel
def _forward_terms(
    sums: Array,
    rows: int,
    may_redo: bool,
    scale: Array,
    shift: Array,
    epsilon: float,
    terms: Array,
    mean: Array,
    variance: Array,
) -> bool:
    """Returns whether the sums must be redone."""
    share, is_final = 1 / (rows * terms.shape[2]), True
    for channel in range(len(scale)):
        total, squares = _totals(sums, channel)
        drift = total * share
        mean[channel], variance[channel] = terms[0, channel, 0] + drift, abs(squares * share - drift * drift)
        is_final &= drift * drift <= 2 * variance[channel] < math.inf
        slope = scale[channel] / math.sqrt(variance[channel] + epsilon)
        _set_terms(terms, channel, mean[channel], slope, 0.0, shift[channel])
    return may_redo and not is_final


@kernel
def _backward_terms(
    sums: Array,
    rows: int,
    scale: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    terms: Array,
    d_scale: Array,
    d_shift: Array,
) -> None:
    share = 1 / (rows * terms.shape[2])
    for channel in range(len(scale)):
        (total, along_x), inverse = _totals(sums, channel), 1 / math.sqrt(variance[channel] + epsilon)
        d_scale[channel], d_shift[channel], factor = along_x * inverse, total, scale[channel] * inverse
        slope = -along_x * share * inverse * inverse * factor
        _set_terms(terms, channel, mean[channel], slope, factor, -total * share * factor)


@kernel
def _sum_bands(a: Array, a_centres: Array, b: Array, b_centres: Array, sums: Array, first: int, last: int) -> None:
    width, step = a_centres.size, lanes(pointer(a))
    last = min(last * _BAND, len(a))
    for top in range(first * _BAND, last, _BAND):
        target = pointer(sums) + top // _BAND * 2 * width
        for j in range(0, width, step):
            column = max(0, min(j, width - step))  # the last vector overlaps, which spares masks
            a_centre, b_centre = (
                load_run(pointer(a_centres) + column, width),
                load_run(pointer(b_centres) + column, width),
            )
            total = products = zero(target)
            for row in range(top, min(top + _BAND, last)):
                centred = load_run(pointer(a) + (row * width + column), width) - a_centre
                total += centred
                products = fma(centred, load_run(pointer(b) + (row * width + column), width) - b_centre, products)
            store_first(target + column, width, total)
            store_first(target + width + column, width, products)


@kernel
def _combine(x: Array, g: Array, out: Array, terms: Array, first: int, last: int) -> None:
    """`(x - centre) * slope + g * factor + offset`, with those four in the rows of `terms`."""
    width, step = x.size // len(x), lanes(pointer(x))
    for row in range(first * _BAND, min(last * _BAND, len(x))):
        for j in range(0, width, step):
            column = max(0, min(j, width - step))
            at, term = row * width + column, pointer(terms) + column
            factor, offset = load_run(term + 2 * width, width), load_run(term + 3 * width, width)
            centred, slope = load_run(pointer(x) + at, width) - load_run(term, width), load_run(term + width, width)
            rest = fma(load_run(pointer(g) + at, width), factor, offset)
            store_first(pointer(out) + at, width, fma(centred, slope, rest))
