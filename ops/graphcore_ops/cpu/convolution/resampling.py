"""Resizing in one pass, along all axes at once."""

import functools
import itertools
import math
import operator
from typing import Any

from graphcore_ops.cpu.convolution.epilogue import Into, Output, finish, result_array
from graphcore_ops.cpu.elementwise.lanes import Lanes, fma
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, lanes_for, unravel
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import Epilogue

_WORK_PER_ELEMENT, _WORK_PER_PIXEL = 12, 60


def resample(xp: ArrayModule, x: Array, firsts: Any, weights: Any) -> Any:
    planes = x.reshape(x.shape[0] * x.shape[1], *x.shape[2:], 1)
    y = resample_last(xp, planes, firsts, weights, (), epilogue=Epilogue())
    return y.reshape(*x.shape[:2], *y.shape[1:-1])


def resample_last(
    xp: ArrayModule, x: Array, firsts: Any, weights: Any, operands: Any, *, epilogue: Epilogue, into: Into = None
) -> Any:
    size, channels, dense = [each.shape[0] for each in firsts], int(x.shape[-1]), xp.ascontiguousarray
    y = result_array(xp, (x.shape[0], *size, channels), x, into)
    if y.size:
        require(bool(x.size), "an image with no pixels cannot be resized")
        rows, taps = math.prod(y.shape[:-2]), tuple(tuple(map(dense, each)) for each in weights)
        tasks = task_count(rows * size[-1] * (_WORK_PER_PIXEL + _WORK_PER_ELEMENT * channels), rows)
        kernel = _resample(channels=channels, lanes=lanes_for(channels, x.dtype), epilogue=epilogue)
        xp.launch(kernel, dense(x), tuple(map(dense, firsts)), taps, Output.filling(xp, y, operands), tasks=tasks)
    return y


@generated
def _resample(
    code: Code, x: Pointer, firsts: Any, weights: Any, y: Output, *, channels: int, lanes: int, epilogue: Epilogue
) -> None:
    def taps(axis: int, index: Int) -> list[tuple[Int, list[Lanes]]]:
        """Each one's offset, and its weight if it has one."""
        first, last, step = firsts[axis].whole(index), x.shape[axis + 1] - 1, math.prod(x.shape[axis + 2 :])
        shares = [[(each + index).spread(lanes)] for each in weights[axis]] or [[]]
        return [(code.smaller(code.larger(first + k, 0), last) * step, share) for k, share in enumerate(shares)]

    def crossed(a: list[Any], b: list[Any]) -> list[Any]:
        pairs = [(at + offset, [*own, *other]) for (at, own), (offset, other) in itertools.product(a, b)]
        return [(at, [functools.reduce(operator.mul, shares)] if shares else []) for at, shares in pairs]

    for row in code.loop(*code.share(math.prod(y.shape[:-2]))):
        image, *indices = unravel(row, y.shape[1:-2])
        start: list[Any] = [(x + image * math.prod(x.shape[1:]), [])]
        rows = functools.reduce(crossed, itertools.starmap(taps, enumerate(indices)), start)
        for column in code.loop(0, y.shape[-2]):
            (head, share), *rest = crossed(rows, taps(len(indices), column))
            pixel = (row * y.shape[-2] + column) * y.steps[-1]
            for channel in code.vectors(channels, lanes):
                total = math.prod(share, start=(head + channel).load(lanes))
                for source, (weight,) in rest:
                    total = fma((source + channel).load(lanes), weight, total)
                finish(epilogue, y, total, pixel, channel)
