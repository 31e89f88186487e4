"""Finishes a vector of a convolution's sums, and stores it. Every convolution's kernel ends here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphcore_ops.cpu.elementwise.lanes import Lanes, apply, select
from graphcore_ops.cpu.native.generating import Int, Pointer
from graphcore_ops.cpu.tables.arrays import strided
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_ops.primitives.elementwise.basic import divide, maximum, minimum

# Gives the array for a result of this shape. It may be some channels of a wider one.
Into = Callable[[tuple[Any, ...]], Array] | None


class Output(NamedTuple):
    """Where results go: position p of image n is at `start + steps[0] * n + steps[1:] @ p` in `array`."""

    array: Any
    start: Any
    steps: tuple[Any, ...]
    shape: tuple[Any, ...]
    operands: tuple[Any, ...] = ()  # the epilogue's

    @classmethod
    def filling(cls, xp: ArrayModule, y: Array, operands: tuple[Any, ...] = ()) -> "Output":
        first, steps = strided(y)
        return cls(first, 0, steps[:-1], y.shape, tuple(xp.ascontiguousarray(each).ravel() for each in operands))


def result_array(xp: ArrayModule, shape: tuple[Any, ...], like: Array, into: Into) -> Any:
    return into(shape) if into else xp.empty(shape, like.dtype)


def finish(epilogue: Epilogue, output: Output, sums: Lanes, pixel: Int, channel: Int) -> None:
    """`pixel` is the offset of the pixel's first channel."""
    (output.array + pixel + channel).store(finished(epilogue, output.operands, sums, pixel, channel))


def finished(epilogue: Epilogue, operands: tuple[Pointer, ...], sums: Lanes, pixel: Int, channel: Int) -> Lanes:
    lanes, values = sums.vector.type.count, [sums]
    for kind, operand in zip(epilogue.operands, operands, strict=True):
        row = operand + pixel if kind == "element" else operand
        values.append(operand.spread(lanes) if kind == "one" else (row + channel).load(lanes))
    for primitive, arguments in epilogue.terms:
        given = [sums.like(each) if isinstance(each, float) else values[each] for each in arguments]
        if primitive in (maximum, minimum) and isinstance(arguments[1], float):
            x, bound = given  # this way round, one instruction keeps a NaN
            values.append(select(bound > x if primitive is maximum else bound < x, bound, x))
        elif primitive is divide and isinstance(arguments[1], float) and 1 <= arguments[1] < 1e6:
            values.append(given[0] * (1 / arguments[1]))  # as in hard swish; it rounds far less than the sums did
        else:
            values.append(apply(primitive, given))
    return values[-1]
