"""Sums over channels-last images. Batch normalization's are taken in double precision, in one pass."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.elementwise.lanes import absolute, fma
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, lanes_for
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.errors import require_gradient
from graphcore_ops.ir.primitive import Array, ArrayModule

# So many rows are summed in registers, for one vector of channels after another.
_BAND = 16
_WORK_PER_ELEMENT = 12
# Pooling adds up runs of this many pixels, so many vectors at a time, and then the runs.
_RUN, _TOGETHER = 96, 4


def sum_pixels(xp: ArrayModule, x: Array) -> Any:
    (batch, *image, _), channels = x.shape, int(x.shape[-1])
    if not x.size:
        return xp.zeros((batch, *[1] * len(image), channels), x.dtype)
    terms, kernel = xp.ascontiguousarray(x).reshape(batch, -1, channels), _sum_runs(lanes=lanes_for(channels, x.dtype))
    for runs in (terms.shape[1] + (_RUN - 1)) // _RUN, 1:
        sums = xp.empty((batch, runs, channels), x.dtype)
        xp.launch(kernel, sums, terms, tasks=task_count(_WORK_PER_ELEMENT * terms.size, batch * runs))
        terms = sums
    return terms.reshape(batch, *[1] * len(image), channels)


@generated
def _sum_runs(code: Code, sums: Pointer, x: Pointer, *, lanes: int) -> None:
    (batch, runs, channels), count = sums.shape, x.shape[1]
    for run in code.loop(*code.share(batch * runs)):
        first, last = count * run // runs * channels, count * (run + 1) // runs * channels
        for start in code.loop(0, channels, _TOGETHER * lanes):
            columns = [code.smaller(start + j * lanes, channels - lanes) for j in range(_TOGETHER)]
            sources, totals = [x + column for column in columns], [x.filled(lanes, 0.0)] * _TOGETHER
            for at in code.loop(first, last, channels, totals):
                totals[:] = [total + (source + at).load(lanes) for total, source in zip(totals, sources, strict=True)]
            for total, column in zip(totals, columns, strict=True):
                (sums + (run * channels + column)).store(total)


def channel_moments(xp: ArrayModule, x: Array) -> Any:
    """The sums are taken about the first row, so that a large mean costs the variance no digits."""
    x = xp.ascontiguousarray(x)
    return _sums(xp, x, x, x, moments=True)


def channel_sums(xp: ArrayModule, g: Array, x: Array, mean: Array) -> Any:
    require_gradient(g, x)
    return _sums(xp, *map(xp.ascontiguousarray, (g, x, mean)), moments=False)


def _sums(xp: ArrayModule, g: Array, x: Array, centre: Array, *, moments: bool) -> Any:
    rows, channels = math.prod(x.shape[:-1]), int(x.shape[-1])
    if not x.size:
        return xp.zeros((channels,), x.dtype), xp.zeros((channels,), x.dtype)
    lanes, tasks = lanes_for(channels, x.dtype), task_count(_WORK_PER_ELEMENT * x.size, (rows + _BAND - 1) // _BAND)
    parts = xp.zeros((tasks, -(-channels // lanes), 2 * lanes), np.dtype("float64"))
    results, centre = (xp.empty((channels,), x.dtype), xp.empty((channels,), x.dtype)), centre.ravel()
    arguments = Each(parts), g.ravel(), x.reshape(rows, channels), centre
    xp.launch(_add_up(lanes=lanes, moments=moments), *arguments, tasks=tasks)
    xp.launch(_conclude(lanes=lanes, moments=moments), results, parts, centre, rows)
    return results


@generated
def _add_up(code: Code, parts: Pointer, g: Pointer, x: Pointer, centres: Pointer, *, lanes: int, moments: bool) -> None:
    channels, (first, last) = x.shape[1], code.share(x.shape[0])
    for top in code.loop(first, last, _BAND):
        for vector in code.loop(0, parts.shape[0]):
            channel, cells = code.smaller(vector * lanes, channels - lanes), parts + vector * (2 * lanes)
            centre, sums = (
                (centres + channel).load(lanes).converted(parts.element),
                [cells.load(lanes), (cells + lanes).load(lanes)],
            )
            for at in code.loop(top * channels, code.smaller(top + _BAND, last) * channels, channels, sums):
                centred = (x + (at + channel)).load(lanes).converted(parts.element) - centre
                factor = centred if moments else (g + (at + channel)).load(lanes).converted(parts.element)
                sums[:] = sums[0] + factor, fma(factor, centred, sums[1])
            cells.store(sums[0])
            (cells + lanes).store(sums[1])


@generated
def _conclude(
    code: Code, results: Any, parts: Pointer, centres: Pointer, rows: Int, *, lanes: int, moments: bool
) -> None:
    tasks, vectors, _ = parts.shape
    for vector in code.loop(0, vectors):
        channel, sums = code.smaller(vector * lanes, results[0].shape[0] - lanes), [parts.filled(lanes, 0.0)] * 2
        for task in code.loop(0, tasks, carrying=sums):
            cells = parts + (task * vectors + vector) * (2 * lanes)
            sums[:] = sums[0] + cells.load(lanes), sums[1] + (cells + lanes).load(lanes)
        if moments:
            drift, squares = (total / rows.spread(lanes).converted(parts.element) for total in sums)
            sums = [(centres + channel).load(lanes).converted(parts.element) + drift, absolute(squares - drift * drift)]
        for result, total in zip(results, sums, strict=True):
            (result + channel).store(total.converted(result.element))
