"""The primitives' scalar expressions, emitted as LLVM instructions on vectors of any length."""

import math
from collections.abc import Callable
from typing import Any

from graphcore_ops.cpu.simd import emit_exp_parts, emit_fma, emit_intrinsic, filled, limits
from graphcore_ops.graph import Node


def _arithmetic(name: str, reflected: bool = False) -> Callable[["Lanes", Any], "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        operands = self.vector, self.like(other).vector
        return Lanes(self.builder, getattr(self.builder, name)(*(operands[::-1] if reflected else operands)))

    return apply


def _comparison(symbol: str) -> Callable[["Lanes", Any], "Lanes"]:
    return lambda self, other: Lanes(
        self.builder, self.builder.fcmp_ordered(symbol, self.vector, self.like(other).vector)
    )


class Lanes:
    """A vector in the function that `builder` is writing. Its operators emit instructions."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def like(self, other: "Lanes | float") -> "Lanes":
        return other if isinstance(other, Lanes) else Lanes(self.builder, filled(self.vector.type, float(other)))

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.vector))

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)
    __lt__, __le__, __gt__ = _comparison("<"), _comparison("<="), _comparison(">")


def select(condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return Lanes(x.builder, x.builder.select(condition.vector, x.vector, y.vector))


def _is_nan(x: Lanes) -> Lanes:
    return Lanes(x.builder, x.builder.fcmp_unordered("uno", x.vector, x.vector))


def maximum(x: Lanes, y: Lanes) -> Lanes:
    return select(_is_nan(x), x, select(x > y, x, y))


def minimum(x: Lanes, y: Lanes) -> Lanes:
    return select(_is_nan(x), x, select(x < y, x, y))


def _at_most(x: Lanes, bound: float) -> Lanes:
    return select(x > bound, x.like(bound), x)


def exp(x: Lanes) -> Lanes:
    """For sigmoids, to which it matters little that it overflows a factor of √2 early and never reaches zero."""
    info = limits(x.vector.type)
    lowest = math.log(info.tiny) + 1
    bounded = _at_most(select(x < lowest, x.like(lowest), x), info.maxexp * math.log(2))
    r, series, two_to_n = emit_exp_parts(x.builder, bounded.vector)
    return Lanes(x.builder, emit_fma(x.builder, series, r, x.like(1).vector)) * Lanes(x.builder, two_to_n)


def tanh(x: Lanes) -> Lanes:
    """e / (e + 2), where e = exp(2 |x|) - 1 is found without cancellation."""
    builder = x.builder
    size = _at_most(Lanes(builder, emit_intrinsic(builder, "fabs", x.vector)), 20)
    r, series, two_to_n = (Lanes(builder, part) for part in emit_exp_parts(builder, (size + size).vector))
    e = Lanes(builder, emit_fma(builder, (r * series).vector, two_to_n.vector, (two_to_n - 1).vector))
    return Lanes(builder, emit_intrinsic(builder, "copysign", (e / (e + 2)).vector, x.vector))


_FUNCTIONS = {function.__name__: function for function in (select, maximum, minimum, exp, tanh)}


def evaluate(node: Node, operands: list[Lanes]) -> Lanes:
    """Emit an elementwise node."""
    names = _FUNCTIONS | dict(zip(node.primitive.operands, operands, strict=True))
    result: Lanes = eval(node.primitive.traits["scalar"], names)
    return result
