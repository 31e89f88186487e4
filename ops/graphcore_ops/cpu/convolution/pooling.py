"""Max pooling. A vector holds the same pixel of several channels, so comparisons need no branches."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.convolution.epilogue import Output
from graphcore_ops.cpu.convolution.sliding import Place, Reduction, Tap, Unrolling, slide, unrolled
from graphcore_ops.cpu.elementwise.lanes import Lanes, select
from graphcore_ops.cpu.native.generating import Code, Pointer, generated
from graphcore_ops.cpu.native.simd import spread
from graphcore_ops.cpu.tables.integers import is_known
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.errors import require_gradient
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.pooling import Ints, choice_type
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions

_WORK_PER_TAP, _WORK_PER_ELEMENT = 4, 12


def max_pool_last(
    xp: ArrayModule, x: Array, size: Ints, *, window: Ints, strides: Ints, before: Ints, unused: Ints = ()
) -> Any:
    require_positions(x.shape[1:-1], window, size)
    y = xp.empty((x.shape[0], *size, x.shape[-1]), x.dtype)
    choices = () if 1 in unused else (xp.empty(y.shape, choice_type(x.dtype)),)
    if y.size:
        sweep = Sweep(x.shape[1:-1], window, size, strides, (1,) * len(size), before)
        form, sweep, output = unrolled(x.dtype, sweep, Output.filling(xp, y, choices))
        form = form._replace(positions=1) if choices or not is_known(*window) else form
        tasks = task_count(y.size * (_WORK_PER_TAP * math.prod(window) + _WORK_PER_ELEMENT), y.size)
        padding = np.full(form.lanes, -math.inf, x.dtype)
        xp.launch(_pool(form=form), xp.ascontiguousarray(x), padding, sweep, output, tasks=tasks)
    return y, choices[0] if choices else None


@generated
def _pool(code: Code, x: Pointer, padding: Pointer, sweep: Sweep, y: Output, *, form: Unrolling) -> None:
    """The state has each position's maximum, and then its choice if `y.operands` has an array for those."""
    count = form.positions
    firsts = [x.filled(form.lanes, -math.inf), *[choices.filled(form.lanes, -1) for choices in y.operands]]

    def take(state: list[Lanes], tap: Tap) -> None:
        pixels, is_nan = tap.pixels, tap.pixels != tap.pixels
        for i, _ in tap.uses:
            if y.operands:
                number = tap.number if tap.is_inside is None else code.choose(tap.is_inside, tap.number, -1)
                narrowed = code.builder.trunc(number.value, y.operands[0].element)
                wins = (pixels > state[i]) | is_nan | (state[count + i] < 0)
                state[count + i] = select(
                    wins, Lanes(code.builder, spread(code.builder, narrowed, form.lanes)), state[count + i]
                )
            state[i] = select(is_nan, pixels, select(pixels > state[i], pixels, state[i]))

    def store(state: list[Lanes], position: int, place: Place) -> None:
        for array, vector in zip((y.array, *y.operands), state[position::count], strict=True):
            (array + place.pixel + place.channel).store(vector)

    slide(
        code,
        x,
        padding,
        sweep,
        y,
        form,
        Reduction(lambda _: [first for first in firsts for _ in range(count)], take, store),
    )


def spread_chosen_last(xp: ArrayModule, y: Array, choice: Array, size: Ints) -> Any:
    require_gradient(y, choice)
    batch, *_, channels = y.shape
    x = xp.empty((batch, *size, channels), y.dtype)
    arrays = [xp.ascontiguousarray(a).reshape(batch, math.prod(a.shape[1:-1]), channels) for a in (x, y, choice)]
    xp.launch(_spread(), *arrays, tasks=task_count(_WORK_PER_ELEMENT * x.size, batch))
    return x


@generated
def _spread(code: Code, x: Pointer, y: Pointer, choice: Pointer) -> None:
    (batch, pixels, channels), count = x.shape, y.shape[1]
    for n in code.loop(*code.share(batch)):
        code.clear(image := x + n * pixels * channels, pixels * channels)
        for position in code.loop(n * count, (n + 1) * count):
            values, chosen = y + position * channels, choice + position * channels
            for channel in code.loop(0, channels):
                with code.when((pixel := chosen[channel]).is_index_of(pixels)):
                    (at := image + (pixel * channels + channel)).store(at.load(1) + (values + channel).load(1))
