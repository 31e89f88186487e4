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
from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.convolution.windows import Sweep

# Positions in a tile. Fewer would wait for their own sums, and more would leave too few registers.
_TOGETHER = 7
_WIDEST_UNROLLED = 11


class Unrolling(NamedTuple):
    """What is built into the code, so that a tile's loads are at fixed offsets from one address."""

    channels: int
    # These four are of the last axis.
    window: int
    stride: int
    dilation: int
    positions: int
    lanes: int


def unrolled(x: Array, sweep: Sweep, output: Output) -> tuple[Unrolling, Sweep, Output]:
    """A last axis that cannot be unrolled gets one more after it, of one pixel."""
    channels = int(x.shape[-1])
    lanes, last = lanes_for(channels, x.dtype), (sweep.window[-1], sweep.strides[-1], sweep.dilations[-1])
    if is_known(*last) and last[0] <= _WIDEST_UNROLLED:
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


def _row_taps(
    code: Code, axes: list[Any], state: list[Lanes], pixel: Any = 0, tap: Any = 0
) -> Iterator[tuple[Any, Any]]:
    """Loops over the window's rows that are on the image, and gives their numbers there and in the window."""
    if not axes:
        yield pixel, tap
        return
    (corner, first, last, image, window, dilation), *inner = axes
    for k in code.loop(first, last, carrying=state):
        yield from _row_taps(code, inner, state, pixel * image + corner + k * dilation, tap * window + k)


def slide(
    code: Code, x: Pointer, padding: Pointer, sweep: Any, y: Output, form: Unrolling,
    start: Callable[[], list[Lanes]],
    take: Callable[[list[Lanes], Tap], None],
    store: Callable[[list[Lanes], int, Int, Int], None],
) -> None:  # fmt: skip
    """`start` gives a tile's state, `take` updates it with each tap, and `store` writes it for each position."""
    channels, width, count, columns = form.channels, sweep.image[-1], sweep.positions[-1], dict[int, Any]()
    for i in range(form.positions):
        for k in range(form.window):
            columns.setdefault(i * form.stride + k * form.dilation, []).append((i, k))
    # Usual padding reaches only the columns outside this span, so most tiles test only those.
    reach = form.window // 2 * form.dilation
    middle = range(reach, max(columns) - reach + 1)
    for unit in code.loop(*code.share(math.prod(sweep.positions[:-1], start=x.shape[0]))):
        indices, axes = unravel(unit, sweep.positions[:-1]), []
        for index, image, window, _, stride, dilation, before in zip(indices[1:], *sweep, strict=False):
            corner = index * stride - before
            first, last = ((code.larger(gap, 0) + dilation - 1) // dilation for gap in (0 - corner, image - corner))
            axes.append((corner, first, code.smaller(last, window), image, window, dilation))
        source = x + math.prod(sweep.image, start=indices[0] * channels)
        line = sum((index * step for index, step in zip(indices, y.steps, strict=False)), y.start)
        for wanted in code.loop(0, count, form.positions):
            position = code.larger(code.smaller(wanted, count - form.positions), 0)  # the last tile overlaps
            left = position * form.stride - sweep.before[-1]
            fits = (
                (left + middle.start).is_index_of(width)
                & (left + middle.stop <= width)
                & (position + form.positions <= count)
            )
            for is_usual in code.either(fits):
                inside = {j: None if is_usual and j in middle else (left + j).is_index_of(width) for j in columns}
                corner, first_target = source + left * channels, line + position * y.steps[-1]
                for vector in code.loop(0, -(-channels // form.lanes)):
                    channel, state = vector * form.lanes, start()
                    channel = code.smaller(channel, channels - form.lanes) if channels % form.lanes else channel
                    for row, tap in _row_taps(code, axes, state):
                        base, number = corner + channel + row * (width * channels), row * width + left
                        for j, is_inside in sorted(inside.items()):
                            at = base + j * channels
                            pixels = (at if is_inside is None else code.choose(is_inside, at, padding)).load(form.lanes)
                            take(state, Tap(pixels, vector, number + j, is_inside, tap * form.window, columns[j]))
                    for i in range(form.positions):
                        with contextlib.nullcontext() if is_usual else code.when(position + i < count):
                            store(state, i, first_target + i * y.steps[-1], channel)
