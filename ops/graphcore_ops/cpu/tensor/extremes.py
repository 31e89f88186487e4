"""Where the largest or smallest element is on an axis before the last, as of each pixel's classes."""

import math
from typing import Any

from graphcore_ops.cpu.elementwise.lanes import Lanes, select
from graphcore_ops.cpu.native.generating import Code, Pointer, generated, unravel
from graphcore_ops.cpu.tables.arrays import is_one
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import INDEX, is_single_or_double
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import searching

_WORK_PER_ELEMENT = 10
_LINE_BYTES = 64


def extreme_position(xp: ArrayModule, x: Array, axis: int, *, largest: bool = True) -> Any:
    before, after = x.shape[:axis], x.shape[axis:][1:]
    if not is_single_or_double(x.dtype) or all(map(is_one, after)) or not x.size:
        return searching.extreme_position.function(xp, x, axis, largest=largest)
    planes = xp.ascontiguousarray(x).reshape(math.prod(before), x.shape[axis], math.prod(after))
    y = xp.empty((*before, 1, *after), INDEX)
    xp.launch(_choose(largest=largest), planes, y.ravel(), tasks=task_count(_WORK_PER_ELEMENT * x.size, y.size))
    return y


@generated
def _choose(code: Code, x: Pointer, y: Pointer, *, largest: bool) -> None:
    """A vector holds neighbouring pixels. The first of equals wins, and so does the first NaN."""
    (count, choices, length), width = x.shape, _LINE_BYTES // x.itemsize
    vectors = (length + (width - 1)) // width
    for unit in code.loop(*code.share(count * vectors)):
        image, vector = unravel(unit, [vectors])
        source, left = x + image * choices * length + vector * width, code.smaller(length - vector * width, width)
        state: list[Lanes] = [source.load_first(width, left), y.filled(width, 0)]
        for k in code.loop(1, choices, carrying=state):
            own, best = (source + k * length).load_first(width, left), state[0]
            wins = ((own > best if largest else own < best) | (own != own)) & (best == best)
            state[:] = select(wins, own, best), select(wins, k.spread(width), state[1])
        (y + image * length + vector * width).store_first(left, state[1])
