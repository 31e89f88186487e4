"""Checks the numbers that steer training, where the user gives them."""

import math
import numbers

from graphcore.errors import ProgramError, WrongType, fail


def number(name: str, given: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`given` as a float, if it is a number from `low` to `high`."""
    if not isinstance(given, numbers.Real) or not low <= float(given) <= high:
        bounds = f" from {low} to {high}" if high < math.inf else f" of at least {low}" if low > -math.inf else ""
        kind = ProgramError if isinstance(given, numbers.Real) else WrongType
        raise fail(f"{name} must be a number{bounds}, not {given!r}", kind)
    return float(given)


def positive(name: str, given: object) -> float:
    if (value := number(name, given)) <= 0:
        raise fail(f"{name} must be above 0, not {given!r}")
    return value


def fraction(name: str, given: object) -> float:
    """A decay rate whose bias correction divides by `1 - given`."""
    if not 0 <= (value := number(name, given)) < 1:
        raise fail(f"{name} must be at least 0 and below 1, not {given!r}")
    return value
