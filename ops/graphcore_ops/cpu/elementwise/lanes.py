"""The primitives' scalar expressions, emitted as LLVM instructions on vectors of any length.

They follow NumPy, NaN and infinities included. The transcendental functions but erf are within three ulp.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from graphcore_ops.cpu.native.simd import (
    emit_exp_of_negative,
    emit_exp_parts,
    emit_fma,
    emit_intrinsic,
    filled,
    fold,
    limits,
    shuffle,
)
from graphcore_ops.ir.primitive import Primitive
from graphcore_ops.primitives.elementwise.special import ERF_CENTRE, ERF_SHIFT, erf_polynomial


def _arithmetic(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[["Lanes", Any], "Lanes"]:
    def emit(self: "Lanes", other: Any) -> "Lanes":
        operands = self.vector, self.like(other).vector
        instruction = getattr(self.builder, on_floats if self.is_float else on_integers)
        return Lanes(self.builder, instruction(*(operands[::-1] if reflected else operands)))

    return emit


def _comparison(symbol: str) -> Any:
    def emit(self: "Lanes", other: Any) -> "Lanes":
        builder = self.builder
        if self.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.vector.type.element.width > 8 else builder.icmp_unsigned
        return Lanes(builder, compare(symbol, self.vector, self.like(other).vector))

    return emit


class Lanes:
    """Floats, int64s or bools in the function that `builder` is writing. Its operators emit instructions."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector
        self.is_float = not isinstance(vector.type.element, ir.IntType)

    def like(self, other: "Lanes | float") -> "Lanes":
        if isinstance(other, Lanes):
            return other
        return Lanes(self.builder, filled(self.vector.type, float(other) if self.is_float else other))

    def converted(self, element: Any) -> "Lanes":
        """As `astype`, but for floats to int64."""
        own, builder = self.vector.type.element, self.builder
        if own == element or element == ir.IntType(1):
            result: Lanes = self if own == element else self != 0
            return result
        if self.is_float:
            convert = builder.fpext if isinstance(own, ir.FloatType) else builder.fptrunc
        else:
            convert = (
                builder.zext if isinstance(element, ir.IntType) else builder.sitofp if own.width > 1 else builder.uitofp
            )
        return Lanes(builder, convert(self.vector, ir.VectorType(element, self.vector.type.count)))

    def repeated(self, count: int) -> "Lanes":
        """Its first lane, in so many."""
        return Lanes(self.builder, shuffle(self.builder, self.vector, self.vector, [0] * count))

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.vector)) if self.is_float else 0 - self

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lt__, __le__, __gt__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", "==", "!="))


def _intrinsic(name: str, *operands: Lanes) -> Lanes:
    return Lanes(operands[0].builder, emit_intrinsic(operands[0].builder, name, *[x.vector for x in operands]))


def fma(a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
    return Lanes(a.builder, emit_fma(a.builder, a.vector, a.like(b).vector, a.like(c).vector))


def select(condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return Lanes(x.builder, x.builder.select(condition.vector, x.vector, y.vector))


def maximum(x: Lanes, y: Lanes) -> Lanes:
    return select(x != x, x, select(x > y, x, y))


def minimum(x: Lanes, y: Lanes) -> Lanes:
    return select(x != x, x, select(x < y, x, y))


def absolute(x: Lanes) -> Lanes:
    return _intrinsic("fabs", x) if x.is_float else select(x < 0, -x, x)


def sign(x: Lanes) -> Lanes:
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x == 0, x.like(0), x)))


def _divided(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """Integers' quotient and remainder as in C. The divisors that could trap give NumPy's results."""
    divisor = select((y == 0) | (y == -1), y.like(1), y)
    quotient = Lanes(x.builder, x.builder.sdiv(x.vector, divisor.vector))
    return select(divisor == y, quotient, select(y == 0, y, -x)), x - quotient * divisor


def fmod(x: Lanes, y: Lanes) -> Lanes:
    return _divided(x, y)[1]


def floor_divide(x: Lanes, y: Lanes) -> Lanes:
    quotient, rest = _divided(x, y)
    return select((rest != 0) & ((rest < 0) != (y < 0)), quotient - 1, quotient)


def _at_most(x: Lanes, bound: float) -> Lanes:
    return select(x > bound, x.like(bound), x)


def exp(x: Lanes) -> Lanes:
    """The power of two comes in two factors, so that results reach from the subnormal numbers to overflow."""
    info = limits(x.vector.type)
    vanishes, is_large = x < math.log(info.smallest_subnormal) - 1, x > 0
    bounded = _at_most(select(vanishes, x.like(0), x), math.log(info.max) + 1)
    bias, rest = select(is_large, x.like(-64), x.like(64)), select(is_large, x.like(2.0**64), x.like(2.0**-64))
    r, series, two_to_n = (Lanes(x.builder, part) for part in emit_exp_parts(x.builder, bounded.vector, bias.vector))
    return select(vanishes, x.like(0), fma(series, r, 1) * two_to_n * rest)


def _moderate_expm1(x: Lanes) -> Lanes:
    """exp(x) - 1 without cancellation, for x within ±40."""
    r, series, two_to_n = (Lanes(x.builder, part) for part in emit_exp_parts(x.builder, x.vector))
    return fma(r * series, two_to_n, two_to_n - 1)


def expm1(x: Lanes) -> Lanes:
    near = _moderate_expm1(select(x < -40, x.like(-40), x))
    return select(x > 40, exp(x), _intrinsic("copysign", near, x))


def tanh(x: Lanes) -> Lanes:
    """e / (e + 2), where e = exp(2 |x|) - 1."""
    e = _moderate_expm1(2 * _at_most(absolute(x), 20))
    return _intrinsic("copysign", e / (e + 2), x)


def _polynomial(coefficients: Sequence[float], x: Lanes) -> Lanes:
    return functools.reduce(lambda total, number: fma(total, x, number), coefficients[1:], x.like(coefficients[0]))


# In float32, erf(x) is x P(x²) / Q(x²) up to where it rounds to one. These minimise the largest relative error.
_ERF_LIMIT = 3.92
_ERF_P = 1.99242862e-08, -1.95782604e-06, 0.000141848141, 0.00370151456, 0.0505730286, 0.199922308, 1.12837911
_ERF_Q = 0.000956015894, 0.0143530117, 0.114997491, 0.51050818, 1.0


def erf(x: Lanes) -> Lanes:
    if limits(x.vector.type).bits == 32:
        size, square = absolute(x), x * x
        ratio = _at_most(size * _polynomial(_ERF_P, square) / _polynomial(_ERF_Q, square), 1)
        return _intrinsic("copysign", select(size > _ERF_LIMIT, x.like(1), ratio), x)
    limit, coefficients = erf_polynomial(True)
    size = _at_most(absolute(x), limit)
    total = _polynomial(coefficients, 1 / fma(size, size, ERF_SHIFT) - ERF_CENTRE)
    return _intrinsic("copysign", tanh(total * size), x)


def exp_of_negative(x: Lanes) -> Lanes:
    """Quicker than `exp`, as results that would be subnormal are zero."""
    return Lanes(x.builder, emit_exp_of_negative(x.builder, x.vector))


def across(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """All the lanes combined, in each lane."""
    return Lanes(x.builder, fold(x.builder, x.vector, lambda b, p, q: combine(Lanes(b, p), Lanes(b, q)).vector))


def log(x: Lanes) -> Lanes:
    """With x = 2 ** n * (1 + f) and 1 + f near one, log(1 + f) is 2 atanh(s), where s = f / (2 + f)."""
    builder, info = x.builder, limits(x.vector.type)
    integers = ir.VectorType(ir.IntType(info.bits), x.vector.type.count)
    is_tiny = x < float(info.tiny)
    bits = builder.bitcast(select(is_tiny, x * 2.0**64, x).vector, integers)
    lowest = builder.bitcast(x.like(math.sqrt(0.5)).vector, integers)
    exponent = builder.ashr(builder.sub(bits, lowest), filled(integers, info.nmant))
    f = (
        Lanes(
            builder,
            builder.bitcast(builder.sub(bits, builder.shl(exponent, filled(integers, info.nmant))), x.vector.type),
        )
        - 1
    )
    n = Lanes(
        builder, builder.sitofp(builder.trunc(exponent, ir.VectorType(ir.IntType(32), integers.count)), x.vector.type)
    )
    n -= select(is_tiny, x.like(64), x.like(0))
    s, series = f / (2 + f), x.like(0)
    for degree in range(9 if info.bits == 32 else 21, 1, -2):
        series = (series + 2 / degree) * (s * s)
    result = fma(n, math.log(2), fma(s, series - f, f))
    return select(
        (x > 0) & (x < math.inf), result, select(x == 0, x.like(-math.inf), select(x < 0, x.like(math.nan), x))
    )


def log1p(x: Lanes) -> Lanes:
    """The logarithm of 1 + x as rounded, corrected to first order for what the rounding lost."""
    rounded = 1 + x
    corrected = log(rounded) + select((rounded > 0) & (x < 2.0**53), (x - (rounded - 1)) / rounded, x.like(0))
    return _intrinsic("copysign", corrected, x)


def power(x: Lanes, y: Lanes) -> Lanes:
    """For float32 only: exp(y log |x|) is precise enough when it is computed in float64."""
    wide = exp(y.converted(ir.DoubleType()) * log(absolute(x).converted(ir.DoubleType())))
    size = select((y == 0) | (absolute(x) == 1), x.like(1), wide.converted(ir.FloatType()))
    is_whole, is_odd = _intrinsic("floor", y) == y, y - 2 * _intrinsic("floor", y / 2) == 1
    signed = select(is_whole & is_odd, _intrinsic("copysign", size, x), size)
    return select((is_whole == 0) & (x < 0) & (x > -math.inf), x.like(math.nan), signed)


def _angle(rise: Lanes, run: Lanes) -> Lanes:
    """atan(rise / run), where neither is negative. Turning by 45 or 90 degrees brings it within the series' reach."""
    is_flat, is_steep = rise < run * (math.sqrt(2) - 1), run < rise * (math.sqrt(2) - 1)
    t = select(is_flat, rise, select(is_steep, -run, rise - run)) / select(
        is_flat, run, select(is_steep, rise, rise + run)
    )
    series = t.like(0)
    for n in range(8 if limits(t.vector.type).bits == 32 else 20, 0, -1):
        series = fma(series, t * t, (-1) ** n / (2 * n + 1))
    turn = select(is_flat, t.like(0), select(is_steep, t.like(math.pi / 2), t.like(math.pi / 4)))
    return turn + fma(t, series * (t * t), t)


def atan(x: Lanes) -> Lanes:
    return _intrinsic("copysign", _angle(absolute(x), x.like(1)), x)


def asin(x: Lanes) -> Lanes:
    return _intrinsic("copysign", _angle(absolute(x), _intrinsic("sqrt", (1 - x) * (1 + x))), x)


def acos(x: Lanes) -> Lanes:
    angle = _angle(_intrinsic("sqrt", (1 - x) * (1 + x)), absolute(x))
    return select(x < 0, math.pi - angle, angle)


_FUNCTIONS: dict[str, Any] = {"pow": power, "abs": absolute}
_FUNCTIONS |= {function.__name__: function for function in (select, maximum, minimum, sign, fmod, floor_divide)}
_FUNCTIONS |= {function.__name__: function for function in (exp, expm1, tanh, erf, log, log1p, atan, asin, acos)}
_FUNCTIONS |= {name: functools.partial(_intrinsic, name) for name in ("sqrt", "floor", "ceil")}


def apply(primitive: Primitive[Any], operands: list[Lanes]) -> Lanes:
    """Emit an elementwise primitive."""
    result: Lanes = eval(primitive.traits["scalar"], _FUNCTIONS | dict(zip(primitive.operands, operands, strict=False)))
    return result
