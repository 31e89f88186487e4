"""Convolution with one filter for each channel. Its filters are packed as [vectors of channels, taps, lanes]."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.convolution.bands import crowds_the_cache, slide_in_bands
from graphcore_ops.cpu.convolution.direct import Product
from graphcore_ops.cpu.convolution.epilogue import Output, finish
from graphcore_ops.cpu.convolution.panels import Tile, add_to
from graphcore_ops.cpu.convolution.sliding import Place, Reduction, Tap, Unrolling, slide, unrolled
from graphcore_ops.cpu.elementwise.lanes import Lanes, fma
from graphcore_ops.cpu.native.generating import Code, Pointer, generated, lanes_for
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_ops.primitives.convolution.windows import Sweep

# A band is copied so many vectors of channels at a time.
_BLOCK = 4
_WORK_PER_RESULT = 16


class Weighted(NamedTuple):
    """The convolution itself, as what a sliding kernel does with its windows."""

    epilogue: Epilogue

    def reduction(self, code: Code, w: Pointer, y: Output, zeros: Pointer, form: Unrolling) -> Reduction:
        weights: dict[int, Lanes] = {}

        def take(sums: list[Lanes], tap: Tap) -> None:
            for position, k in tap.uses:
                if position == 0:  # which meets each tap first
                    weights[k] = _filter_at(w, tap, k, form).load(form.lanes)
                sums[position] = fma(tap.pixels, weights[k], sums[position])

        def store(sums: list[Lanes], position: int, place: Place) -> None:
            finish(self.epilogue, y, sums[position], place.pixel, place.channel)

        return Reduction(lambda places: [w.filled(form.lanes, 0.0)] * len(places), take, store)


class Correlated(NamedTuple):
    """The gradient for the filters. It reads that for the results from `y`, and adds to `w`."""

    def reduction(self, code: Code, w: Pointer, y: Output, zeros: Pointer, form: Unrolling) -> Reduction:
        sums: dict[int, Lanes] = {}

        def start(places: list[Place]) -> list[Lanes]:
            return [code.choose(at.is_new, y.array + at.pixel + at.channel, zeros).load(form.lanes) for at in places]

        def take(slopes: list[Lanes], tap: Tap) -> None:
            for position, k in tap.uses:
                sums[k] = fma(tap.pixels, slopes[position], sums[k]) if position else tap.pixels * slopes[0]
                if position == form.positions - 1:
                    add_to(_filter_at(w, tap, k, form), [sums[k]], form.lanes)

        return Reduction(start, take, lambda *_: None)


def _filter_at(w: Pointer, tap: Tap, k: int, form: Unrolling) -> Pointer:
    return w + tap.vector * (w.shape[1] * form.lanes) + tap.row * form.lanes + k * form.lanes


@generated
def _slide(
    code: Code, x: Pointer, zeros: Pointer, w: Pointer, sweep: Sweep, y: Output, *, form: Unrolling, job: Any
) -> None:
    slide(code, x, zeros, sweep, y, form, job.reduction(code, w, y, zeros, form))


def _run(xp: ArrayModule, x: Array, w: Any, sweep: Sweep, y: Output, job: Weighted | Correlated, tasks: Any) -> None:
    if crowds_the_cache(x, sweep):
        tile = Tile(1, _BLOCK, lanes_for(int(x.shape[-1]), x.dtype))
        slide_in_bands(xp, xp.ascontiguousarray(x), x.dtype, tile, Epilogue(), w, sweep, y, job, tasks)
        return
    form, sweep, y = unrolled(x.dtype, sweep, y)
    arguments = xp.ascontiguousarray(x), np.zeros(form.lanes, x.dtype), w, sweep, y
    xp.launch(_slide(form=form, job=job), *arguments, tasks=tasks)


def _tasks(y: Output, sweep: Sweep, more_work: Any = 0) -> Any:
    work = math.prod(y.shape) * (2 * math.prod(sweep.window) + _WORK_PER_RESULT) + more_work
    return task_count(work, math.prod(y.shape[:-2]))


def convolve_depthwise(xp: ArrayModule, x: Array, w: Array, sweep: Sweep, y: Output, epilogue: Epilogue) -> None:
    _run(xp, x, w, sweep, y, Weighted(epilogue), _tasks(y, sweep))


def convolve_product(
    xp: ArrayModule, x: Product, tile: Tile, first: Epilogue, w: Array, sweep: Sweep, y: Output, epilogue: Epilogue
) -> None:
    """`convolve_depthwise` on the result of a direct convolution, which has that tile and that `first` epilogue."""
    tasks = _tasks(y, sweep, y.shape[0] * math.prod(sweep.image) * x.panels.size)
    slide_in_bands(xp, x, w.dtype, tile, first, w, sweep, y, Weighted(epilogue), tasks)


def filters_depthwise(xp: ArrayModule, x: Array, y: Array, sweep: Sweep) -> Any:
    """Each task's part of the gradient for the filters, as panels that are one vector wide."""
    channels, slopes = int(x.shape[-1]), Output.filling(xp, y)
    lanes, tasks = lanes_for(channels, x.dtype), _tasks(slopes, sweep)
    sums = xp.zeros((tasks, -(-channels // lanes), math.prod(sweep.window), lanes), x.dtype)
    _run(xp, x, Each(sums), sweep, slopes, Correlated(), tasks)
    return sums
