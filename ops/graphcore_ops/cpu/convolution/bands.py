"""Depthwise convolution of images, a band of rows and a block of channels at a time.

A block's band is dense and fits the nearest cache, where a window's rows of whole pixels would not. It is either copied
from the image, or made on the spot by the convolution before, whose whole result then never exists.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.convolution.direct import Product, multiply_pixels
from graphcore_ops.cpu.convolution.epilogue import Output, finished
from graphcore_ops.cpu.convolution.panels import Tile
from graphcore_ops.cpu.convolution.sliding import Unrolling, reach_of, slide_row, unrolled
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.integers import Integer, at_least, is_known, larger, smaller
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import WIDEST_UNROLLED, Epilogue
from graphcore_ops.primitives.convolution.windows import Sweep

# A band has about this many new pixels, but at least so many rows.
_PIXELS, _FEWEST_ROWS = 224, 3
# What it costs, in multiply-adds, to hand a number over to another core.
_WORK_PER_EXCHANGE = 8
# The nearest cache holds this many lines whose addresses are a multiple of so many bytes apart.
_WAYS, _WAY_BYTES = 8, 4096


class _Bands(NamedTuple):
    scratch: Any  # a band of one block, and then the rows that each block keeps for the next band
    images: Any
    rows: Any  # of results in a band
    room: Any  # the length of the band's part of `scratch`
    by_rows: Any  # 1 if tasks share out the rows, and 0 if the blocks


def crowds_the_cache(x: Array, sweep: Sweep) -> bool:
    """Whether the pixels under a tile's windows would push each other out of it, as when there are 512 channels."""
    if len(sweep.window) != 2 or not is_known(*sweep.window, *sweep.strides) or sweep.strides != (1, 1):
        return False
    (height, width), places = sweep.window, _WAYS * _WAY_BYTES // math.gcd(int(x.shape[-1]) * x.itemsize, _WAY_BYTES)
    return bool(width <= WIDEST_UNROLLED and height * (width + 6) > places)


def slide_in_bands(
    xp: ArrayModule, source: Array | Product, dtype: DType, tile: Tile, first: Epilogue, w: Any, sweep: Sweep,
    y: Output, job: Any, tasks: Integer,
) -> None:  # fmt: skip
    """A block is as wide as `tile`. A product as the `source` has the `first` epilogue. `job` gives the reduction."""
    (images, height, count, channels), width, stride = y.shape, sweep.image[1], sweep.strides[0]
    form = unrolled(dtype, sweep, y)[0]._replace(channels=tile.width)
    blocks, shared = -(-channels // tile.width), larger(0, (sweep.window[0] - 1) * sweep.dilations[0] + 1 - stride)
    depth: Integer = source.panels.shape[1] if isinstance(source, Product) else 0
    # Tasks that share out the rows each make those at their borders. Sharing out the blocks exchanges results instead.
    repeated, exchanged = shared * width * depth * (tasks - 1), _WORK_PER_EXCHANGE * images * height * count
    by_rows = larger(at_least(exchanged, repeated), at_least(tasks - 1, blocks))
    rows = smaller(height, larger(_FEWEST_ROWS, _PIXELS // (width * stride)))
    room = ((rows * stride + shared) * width + tile.rows) * tile.width
    scratch = xp.empty((tasks, room + blocks * shared * width * tile.width), dtype)
    kernel = _slide(tile=tile, first=first, form=form, channels=int(channels), job=job)
    bands = _Bands(Each(scratch), images, rows, room, by_rows)
    xp.launch(kernel, source, np.zeros(form.lanes, dtype), w, sweep, y, bands, tasks=tasks)


@generated
def _slide(
    code: Code, source: Any, zeros: Pointer, w: Pointer, sweep: Sweep, y: Output, bands: _Bands,
    *, tile: Tile, first: Epilogue, form: Unrolling, channels: int, job: Any,
) -> None:  # fmt: skip
    (height, width), count, blocks = sweep.image, sweep.positions[0], -(-channels // tile.width)
    pitch, reduction = width * tile.width, job.reduction(code, w, y, zeros, form)
    extent = (sweep.window[0] - 1) * sweep.dilations[0] + 1
    shared, by_rows = code.larger(extent - sweep.strides[0], 0), bands.by_rows.equals(1)

    def span(units: Any, is_shared: Int) -> tuple[Int, Int]:
        start, stop = code.share(units)
        return code.choose(is_shared, start, 0), code.choose(is_shared, stop, units)

    def on_image(position: Int, further: Any = 0) -> Any:
        return code.smaller(code.larger(position * sweep.strides[0] - sweep.before[0] + further, 0), height)

    def vectors(block: Int) -> Callable[[], Iterator[tuple[Int, Int, Int]]]:
        def loop() -> Iterator[tuple[Int, Int, Int]]:
            for j in code.loop(0, code.smaller(w.shape[0] - block * tile.vectors, tile.vectors)):
                yield block * tile.vectors + j, j * tile.lanes, tile.column(code, block, j, channels)

        return loop

    start, stop = span(bands.images * count, by_rows)
    for image in code.loop(start // count, (stop + count - 1) // count):
        begin, end = code.larger(start - image * count, 0), code.smaller(stop - image * count, count)
        number = (end - begin + bands.rows - 1) // bands.rows
        for band in code.loop(0, number):
            top, bottom = (begin + (end - begin) * each // number for each in (band, band + 1))
            # Of the image's rows from `low` to `high`, the last band had those before `new`, and the next wants `kept`.
            low, high, kept = on_image(top), on_image(bottom - 1, extent), on_image(bottom)
            new = code.choose(band.equals(0), low, code.larger(on_image(top - 1, extent), low))
            pixels = (image * height + new) * width, (image * height + high) * width
            for block in code.loop(*span(blocks, ~by_rows)):
                spare, target = (
                    bands.scratch + (bands.room + block * shared * pitch),
                    bands.scratch + (new - low) * pitch,
                )
                with code.when(low < new):
                    code.copy(bands.scratch, spare, (new - low) * pitch)
                columns = [tile.column(code, block, j, channels) for j in range(tile.vectors)]
                _fill(code, target, source, *pixels, block, columns, tile, first, channels)
                with code.when((kept < high) & (bottom < end)):
                    code.copy(spare, bands.scratch + (kept - low) * pitch, (high - kept) * pitch)
                origin = bands.scratch + (0 - low) * pitch
                for row in code.loop(top, bottom):
                    line, reach = y.start + image * y.steps[0] + row * y.steps[1], reach_of(code, sweep, 0, row)
                    slide_row(code, origin, zeros, sweep, [reach], line, y.steps[2], vectors(block), form, reduction)


def _fill(
    code: Code, target: Pointer, source: Any, start: Int, stop: Int, block: Int, columns: list[Int], tile: Tile,
    epilogue: Epilogue, channels: int,
) -> None:  # fmt: skip
    """Put one block of these pixels at `target`, which has room for a tile more."""
    if isinstance(source, Pointer):
        for pixel in code.loop(start, stop):
            for j, column in enumerate(columns):
                numbers = (source + column + pixel * channels).load(tile.lanes)
                (target + (pixel - start) * tile.width + j * tile.lanes).store(numbers)
        return
    for first, pixels, sums in multiply_pixels(code, source, source.x.pixels, block, start, stop, tile):
        place = target + (first - start) * tile.width
        for cell, total in enumerate(sums):
            pixel, column = pixels[cell // tile.vectors] * channels, columns[cell % tile.vectors]
            (place + cell * tile.lanes).store(finished(epilogue, source.operands, total, pixel, column))
