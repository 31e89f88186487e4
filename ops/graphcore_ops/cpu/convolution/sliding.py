"""The loops of windows that stay within one channel, as in depthwise convolution and pooling.

A few neighbouring positions are done together, so that they share their loads. The window's last axis is unrolled, and
taps that fall on padding read a vector that stands for it. On the other axes such taps are simply left out.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphcore_ops.cpu.convolution.epilogue import Output
from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, lanes_for, unravel
from graphcore_ops.cpu.tables.integers import is_known
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.primitives.convolution.channels_last import WIDEST_UNROLLED
from graphcore_ops.primitives.convolution.windows import Sweep

# Positions in a tile. Fewer would wait for their own sums, and more would leave too few registers.
_TOGETHER = 7


class Unrolling(NamedTuple):
    """What is built into the code, so that a tile's loads are at fixed offsets from one address."""

    channels: int
    # These four are of the last axis.
    window: int
    stride: int
    dilation: int
    positions: int
    lanes: int


def unrolled(dtype: DType, sweep: Sweep, output: Output) -> tuple[Unrolling, Sweep, Output]:
    """A last axis that cannot be unrolled gets one more after it, of one pixel."""
    channels = int(output.shape[-1])
    lanes, last = lanes_for(channels, dtype), (sweep.window[-1], sweep.strides[-1], sweep.dilations[-1])
    if is_known(*last) and last[0] <= WIDEST_UNROLLED:
        count = sweep.positions[-1] if is_known(sweep.positions[-1]) else _TOGETHER
        tiles = -(-count // (_TOGETHER + 1))  # a row of known length is cut evenly
        return Unrolling(channels, *last, -(-count // tiles), lanes), sweep, output
    longer = Sweep(*[(*field, extra) for field, extra in zip(sweep, (1, 1, 1, 1, 1, 0), strict=True)])
    return Unrolling(channels, 1, 1, 1, 1, lanes), longer, output._replace(steps=(*output.steps, 0))


class Tap(NamedTuple):
    """One vector of channels, as a tile's positions meet it."""

    pixels: Lanes
    vector: Int  # its number among the vectors that cover the channels
    number: Int  # the pixel's, within its image
    is_inside: Int | None  # None if it surely is
    row: Int  # the number in the window of this row's first tap
    uses: list[tuple[int, int]]  # each position that reads it, and with which tap of the row


class Place(NamedTuple):
    """Where one of a tile's positions has its result."""

    pixel: Int
    channel: Int
    is_new: Int  # false if it is past the row's end, or the tile before had it too


class Reduction(NamedTuple):
    """`start` gives a tile's state, `take` updates it with each tap, and `store` writes it for each position."""

    start: Callable[[list[Place]], list[Lanes]]
    take: Callable[[list[Lanes], Tap], None]
    store: Callable[[list[Lanes], int, Place], None]


class Reach(NamedTuple):
    """A window on one axis: its first pixel, which may be padding, and the span of its taps that are on the image."""

    corner: Int
    first: Int
    last: Int


def reach_of(code: Code, sweep: Any, axis: int, position: Int) -> Reach:
    image, window, _, stride, dilation, before = (field[axis] for field in sweep)
    corner = position * stride - before
    first, last = ((code.larger(gap, 0) + dilation - 1) // dilation for gap in (0 - corner, image - corner))
    return Reach(corner, first, code.smaller(last, window))


def _row_taps(
    code: Code, sweep: Any, reaches: list[Reach], state: list[Lanes], axis: int = 0, pixel: Any = 0, tap: Any = 0
) -> Iterator[tuple[Any, Any]]:
    """Loops over the window's rows that are on the image, and gives their numbers there and in the window."""
    if axis == len(reaches):
        yield pixel, tap
        return
    for k in code.loop(reaches[axis].first, reaches[axis].last, carrying=state):
        row = pixel * sweep.image[axis] + reaches[axis].corner + k * sweep.dilations[axis]
        yield from _row_taps(code, sweep, reaches, state, axis + 1, row, tap * sweep.window[axis] + k)


def slide(
    code: Code, x: Pointer, padding: Pointer, sweep: Any, y: Output, form: Unrolling, reduction: Reduction
) -> None:
    channels, lanes = form.channels, form.lanes

    def vectors() -> Iterator[tuple[Int, Int, Int]]:
        for vector in code.loop(0, -(-channels // lanes)):
            channel = code.smaller(vector * lanes, channels - lanes) if channels % lanes else vector * lanes
            yield vector, channel, channel

    for unit in code.loop(*code.share(math.prod(sweep.positions[:-1], start=x.shape[0]))):
        indices = unravel(unit, sweep.positions[:-1])
        reaches = [reach_of(code, sweep, axis, index) for axis, index in enumerate(indices[1:])]
        image = x + math.prod(sweep.image, start=indices[0] * channels)
        line = sum((index * step for index, step in zip(indices, y.steps, strict=False)), y.start)
        slide_row(code, image, padding, sweep, reaches, line, y.steps[-1], vectors, form, reduction)


def slide_row(
    code: Code, image: Pointer, padding: Pointer, sweep: Any, reaches: list[Reach], line: Int, step: Any,
    vectors: Callable[[], Iterator[tuple[Int, Int, Int]]], form: Unrolling, reduction: Reduction,
) -> None:  # fmt: skip
    """One row of positions, whose results are `step` apart from `line` on.

    `vectors` loops over vectors of channels. It gives each one's number, and its offset in a pixel and in a result.
    """
    channels, width, count, columns = form.channels, sweep.image[-1], sweep.positions[-1], dict[int, Any]()
    for i in range(form.positions):
        for k in range(form.window):
            columns.setdefault(i * form.stride + k * form.dilation, []).append((i, k))
    # Usual padding reaches only the columns outside this span, so most tiles test only those.
    margin = form.window // 2 * form.dilation
    middle = range(margin, max(columns) - margin + 1)
    for wanted in code.loop(0, count, form.positions):
        position = code.larger(code.smaller(wanted, count - form.positions), 0)  # the last tile overlaps
        left = position * form.stride - sweep.before[-1]
        fits = (left + middle.start).is_index_of(width) & (left + middle.stop <= width)
        for is_usual in code.either(fits & (position + form.positions <= count)):
            inside = {j: None if is_usual and j in middle else (left + j).is_index_of(width) for j in columns}
            corner, first_target = image + left * channels, line + position * step
            news = [(position + i - wanted).is_index_of(count - wanted) for i in range(form.positions)]
            for vector, offset, channel in vectors():
                places = [Place(first_target + i * step, channel, is_new) for i, is_new in enumerate(news)]
                state = reduction.start(places)
                for row, tap in _row_taps(code, sweep, reaches, state):
                    base, number = corner + offset + row * (width * channels), row * width + left
                    for j, is_inside in sorted(inside.items()):
                        at = base + j * channels
                        pixels = (at if is_inside is None else code.choose(is_inside, at, padding)).load(form.lanes)
                        reduction.take(state, Tap(pixels, vector, number + j, is_inside, tap * form.window, columns[j]))
                for i, place in enumerate(places):
                    with contextlib.nullcontext() if is_usual else code.when(position + i < count):
                        reduction.store(state, i, place)
