"""The table of primitives. Each `cases_*.py` file beside this one adds rows with `case`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    build: Callable
    inputs: Callable
    order: int
    empty: bool


CASES = []


def case(name, build, inputs, *, order=2, empty=True):
    """`build(*values)` applies the primitive to values like the arrays from `inputs(draw, n)`.

    `n` is a batch size, and is also tried as 0 unless `empty` is false. Derivatives are checked up to
    `order`; with 1, the second must be refused.
    """
    CASES.append(Case(name, build, inputs, order, empty))


class Draw:
    """Seeded inputs."""

    def __init__(self):
        self.rng = np.random.default_rng(7)

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, shape)

    def ints(self, high, *shape):
        return self.rng.integers(0, high, shape)

    def bools(self, *shape):
        return self.rng.random(shape) < 0.5
