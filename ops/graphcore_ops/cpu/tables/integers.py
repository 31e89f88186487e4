"""Integers that a call table works out on each run, from the shapes of the arrays that it is given.

Each is kept as a polynomial, so that most of a kernel's checks on shapes are settled when the table is built.
Python may ask whether two are equal, or whether one is not zero. The answer is yes, and the table gets a guard for it.
"""

from __future__ import annotations

import collections
import enum
import itertools
import math
from typing import Any, NoReturn, TypeAlias

from graphcore_ops.backend import NeedsValues as NeedsValues

_serials = itertools.count()


class Op(enum.IntEnum):
    """The driver's instructions. Each has two operands, and puts its result in the next register."""

    ADD, MULTIPLY, DIVIDE, SMALLER, LARGER = range(5)
    # Of the array with this number: its address if it has these flags, its length on an axis, and an element.
    DATA, DIMENSION, ELEMENT = range(5, 8)
    # These stop the run unless a == b, a <= b, the arena has a bytes, and the pool a threads.
    EQUAL, AT_MOST, ROOM, THREADS = range(8, 12)


class Atom:
    """A factor of a polynomial: an instruction's result. `typical` is a guess, used only to plan memory."""

    def __init__(self, typical: float, op: Op | None = None, *operands: Any) -> None:
        self.serial, self.typical, self.op, self.operands = next(_serials), typical, op, operands


Terms: TypeAlias = dict[tuple[Atom, ...], int]


class Arithmetic:
    """The atoms and guards of one table."""

    def __init__(self) -> None:
        self.guards: dict[object, tuple[Op, Integer, Integer]] = {}
        self._atoms: dict[object, Atom] = {}

    def unknown(self, atom: Atom) -> Staged:
        return Staged(self, {(atom,): 1})

    def apply(self, op: Op, a: Integer, b: Integer, typical: float) -> Staged:
        return self.unknown(self._atoms.setdefault((op, key_of(a), key_of(b)), Atom(typical, op, a, b)))

    def guard(self, op: Op, a: Integer, b: Integer) -> None:
        self.guards[op, key_of(a), key_of(b)] = op, a, b


def _terms(x: Any) -> Terms:
    if type(x) is Staged:
        return x.terms
    if isinstance(x, float):
        raise NeedsValues
    return {(): int(x)}


class Staged:
    """An integer that depends on a run's sizes."""

    __slots__ = ("arithmetic", "terms")
    __array_ufunc__ = None

    def __init__(self, arithmetic: Arithmetic, terms: Terms) -> None:
        self.arithmetic, self.terms = arithmetic, terms

    def _sum(self, pairs: Any) -> Any:
        total: Terms = collections.defaultdict(int)
        for atoms, factor in pairs:
            total[atoms] += factor
        terms = {atoms: factor for atoms, factor in total.items() if factor}
        return Staged(self.arithmetic, terms) if any(terms) else terms.get((), 0)

    def __add__(self, other: Any) -> Any:
        return self._sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Any) -> Any:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return self._sum((tuple(sorted(a + b, key=_serial)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        if len(divisor := _terms(other)) == 1:
            ((atoms, factor),) = divisor.items()
            quotients = [(_without(own, atoms), *divmod(n, factor)) for own, n in self.terms.items()]
            if all(own is not None and not rest for own, _, rest in quotients):
                return self._sum((own, n) for own, n, _ in quotients)
        return self.arithmetic.apply(Op.DIVIDE, self, other, typical(self) / (typical(other) or 1))

    def __rfloordiv__(self, other: Any) -> Any:
        return self.arithmetic.apply(Op.DIVIDE, other, self, other / (typical(self) or 1))

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __bool__(self) -> bool:
        self.arithmetic.guard(Op.AT_MOST, 1, self)
        return True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Staged | int):
            return False
        if type(gap := self - other) is int:
            return gap == 0
        if type(other) is int and other <= 0:
            return not self
        if type(other) is int and other == 1:  # a batch may be one or not, and both are common
            raise NeedsValues
        self.arithmetic.guard(Op.EQUAL, self, other)
        return True

    def _unknown(self, *_: Any) -> NoReturn:
        raise NeedsValues

    __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = __hash__ = __truediv__ = __array__ = _unknown

    def __repr__(self) -> str:
        return "-1"


Integer: TypeAlias = Any  # an int, or while a table is being built perhaps a Staged


def _serial(atom: Atom) -> int:
    return atom.serial


def _without(atoms: tuple[Atom, ...], factors: tuple[Atom, ...]) -> tuple[Atom, ...] | None:
    own, taken = collections.Counter(atoms), collections.Counter(factors)
    return tuple((own - taken).elements()) if taken <= own else None


def key_of(x: Integer) -> object:
    """Equal for two integers that are surely equal. Comparing keys adds no guard."""
    return frozenset(x.terms.items()) if type(x) is Staged else x


def is_known(*numbers: Integer) -> bool:
    """Whether Python can compare these, and branch on them."""
    return not any(type(x) is Staged for x in numbers)


def typical(x: Integer) -> float:
    return sum(factor * math.prod(atom.typical for atom in atoms) for atoms, factor in _terms(x).items())


def _extreme(op: Op, choose: Any, a: Integer, b: Integer) -> Integer:
    if type(gap := a - b) is not Staged:
        return a if choose(gap, 0) == gap else b
    return gap.arithmetic.apply(op, a, b, choose(typical(a), typical(b)))


def smaller(a: Integer, b: Integer) -> Integer:
    return _extreme(Op.SMALLER, min, a, b)


def larger(a: Integer, b: Integer) -> Integer:
    return _extreme(Op.LARGER, max, a, b)


def at_least(a: Integer, b: Integer) -> Integer:
    """1 if `a >= b`, else 0. As a factor of a number of tasks, it makes a call depend on a run's sizes."""
    return smaller(1, larger(0, a - b + 1))


def expect_equal(a: Integer, b: Integer) -> None:
    """Like `a == b`, where 1 is as likely as any other number."""
    if type(gap := a - b) is Staged:
        gap.arithmetic.guard(Op.EQUAL, a, b)
    elif gap:
        raise NeedsValues
