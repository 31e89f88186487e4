"""Finishes a vector of a convolution's sums, and stores it. Every convolution's kernel ends here."""

from typing import Any, NamedTuple

from graphcore_ops.cpu.elementwise.lanes import Lanes, apply, select
from graphcore_ops.cpu.native.generating import Int
from graphcore_ops.cpu.tables.arrays import dense_steps
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_ops.primitives.elementwise.basic import divide, maximum, minimum


class Output(NamedTuple):
    """Where results go: position p of image n is at `start + steps[0] * n + steps[1:] @ p` in `array`."""

    array: Any
    start: Any
    steps: tuple[Any, ...]
    operands: tuple[Any, ...] = ()  # the epilogue's

    @classmethod
    def filling(cls, array: Any, operands: tuple[Any, ...] = ()) -> "Output":
        return cls(array, 0, dense_steps(array.shape)[:-1], operands)


def finish(epilogue: Epilogue, output: Output, sums: Lanes, pixel: Int, channel: Int) -> None:
    """`pixel` is the offset of the pixel's first channel."""
    lanes, element, values = sums.vector.type.count, pixel + channel, [sums]
    for kind, operand in zip(epilogue.operands, output.operands, strict=True):
        at = element if kind == "element" else channel
        values.append(operand.spread(lanes) if kind == "one" else (operand + at).load(lanes))
    for primitive, arguments in epilogue.terms:
        given = [sums.like(each) if isinstance(each, float) else values[each] for each in arguments]
        if primitive in (maximum, minimum) and isinstance(arguments[1], float):
            x, bound = given  # this way round, one instruction keeps a NaN
            values.append(select(bound > x if primitive is maximum else bound < x, bound, x))
        elif primitive is divide and isinstance(arguments[1], float) and 1 <= arguments[1] < 1e6:
            values.append(given[0] * (1 / arguments[1]))  # as in hard swish; it rounds far less than the sums did
        else:
            values.append(apply(primitive, given))
    (output.array + element).store(values[-1])
