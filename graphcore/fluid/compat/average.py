"""A running weighted average, kept in Python."""

from typing import Any

from graphcore.errors import fail

__all__ = ["WeightedAverage"]


class WeightedAverage:
    """The average of numbers, or of arrays, each with its own weight."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.numerator: Any = 0
        self.denominator: Any = 0

    def add(self, value: Any, weight: Any) -> None:
        self.numerator, self.denominator = self.numerator + value * weight, self.denominator + weight

    def eval(self) -> Any:
        if not self.denominator:
            raise fail("the WeightedAverage has nothing to average")
        return self.numerator / self.denominator
