"""Convolution with one filter for each channel. Its filters are packed as [vectors of channels, taps, lanes]."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.convolution.epilogue import Output, finish
from graphcore_ops.cpu.convolution.layout import Windows, windows_of
from graphcore_ops.cpu.convolution.panels import add_to
from graphcore_ops.cpu.convolution.sliding import Reduction, Tap, Unrolling, slide, unrolled
from graphcore_ops.cpu.elementwise.lanes import Lanes, fma
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, lanes_for
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_ops.primitives.convolution.windows import Sweep

# The filters' gradient takes this many positions at a time, and at most this many taps.
_SLAB, _MOST_TAPS = 32, 9


def convolve_depthwise(xp: ArrayModule, x: Array, w: Array, sweep: Sweep, y: Output, epilogue: Epilogue) -> None:
    form, sweep, y = unrolled(x.dtype, sweep, y)
    rows = x.shape[0] * math.prod(sweep.positions[:-1])
    tasks = task_count(rows * sweep.positions[-1] * (2 * w.size + 16 * x.shape[-1]), rows)
    arguments = xp.ascontiguousarray(x), np.zeros(form.lanes, x.dtype), w, sweep, y
    xp.launch(_forward(form=form, epilogue=epilogue), *arguments, tasks=tasks)


@generated
def _forward(
    code: Code, x: Pointer, zeros: Pointer, w: Pointer, sweep: Sweep, y: Output, *, form: Unrolling, epilogue: Epilogue
) -> None:
    slide(code, x, zeros, sweep, y, form, weighted_sum(w, y, form, epilogue))


def weighted_sum(w: Pointer, y: Output, form: Unrolling, epilogue: Epilogue) -> Reduction:
    weights: dict[int, Lanes] = {}

    def take(sums: list[Lanes], tap: Tap) -> None:
        row = w + tap.vector * (w.shape[1] * form.lanes) + tap.row * form.lanes
        for position, k in tap.uses:
            if position == 0:  # which meets each tap first
                weights[k] = (row + k * form.lanes).load(form.lanes)
            sums[position] = fma(tap.pixels, weights[k], sums[position])

    def store(sums: list[Lanes], position: int, pixel: Int, channel: Int) -> None:
        finish(epilogue, y, sums[position], pixel, channel)

    return Reduction([w.filled(form.lanes, 0.0)] * form.positions, take, store)


def filters_depthwise(xp: ArrayModule, x: Array, y: Array, sweep: Sweep) -> Any:
    """Each task's part of the gradient for the filters, as panels that are one vector wide."""
    channels, taps = x.shape[-1], math.prod(sweep.window)
    lanes, together = lanes_for(channels, x.dtype), -(-taps // -(-taps // _MOST_TAPS))
    windows = windows_of(xp, xp.ascontiguousarray(x), sweep, 1)
    tasks = task_count(y.size * (2 * taps + 8), (windows.positions.shape[0] + (_SLAB - 1)) // _SLAB)
    sums = xp.zeros((tasks, -(-channels // lanes), taps + -taps % together, lanes), x.dtype)
    xp.launch(_filters(lanes=lanes, together=together), Each(sums), windows, y.ravel(), channels, tasks=tasks)
    return sums


@generated
def _filters(code: Code, w: Pointer, x: Windows, y: Pointer, channels: Int, *, lanes: int, together: int) -> None:
    (vectors, depth, _), count = w.shape, x.positions.shape[0]
    for slab in code.loop(*code.share((count + (_SLAB - 1)) // _SLAB)):
        for first in code.loop(0, depth, together):
            taps = [x.pixels + x.taps[code.smaller(first + k, x.taps.shape[0] - 1)] for k in range(together)]
            for vector in code.loop(0, vectors):
                channel, sums = code.smaller(vector * lanes, channels - lanes), [w.filled(lanes, 0.0)] * together
                for p in code.loop(slab * _SLAB, code.smaller(slab * _SLAB + _SLAB, count), carrying=sums):
                    slope, at = (y + (p * channels + channel)).load(lanes), x.positions[p] + channel
                    sums[:] = [fma((tap + at).load(lanes), slope, total) for tap, total in zip(taps, sums, strict=True)]
                add_to(w + (vector * depth + first) * lanes, sums, lanes)
