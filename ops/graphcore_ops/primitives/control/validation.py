"""Checks on data that only a run can make."""

from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import same_type

# Looking at a device's data would stall it. A run there sets a function that takes `(values, low, high)`,
# and finds out later whether all were in [low, high). Kernels must then survive bad indices.
postponed: ContextVar[Callable[[Array, int, int], None] | None] = ContextVar("postponed", default=None)
# Tells whether a postponed check has failed, for kernels that must not act on the results of bad data.
check_failed: ContextVar[Callable[[], bool]] = ContextVar("check_failed", default=lambda: False)


def all_within(values: Array, low: int, high: int) -> bool:
    """Whether every integer is in [low, high), or may be taken to be for now."""
    if not values.size:
        return True
    if type(values) is not np.ndarray and low < high and (watch := postponed.get()):
        watch(values, low, high)
        return True
    return bool(values.min() >= low and values.max() < high)


@primitive(infer=same_type, view=True)
def validated(xp: ArrayModule, x: Array, valid: Array, *, problem: str) -> Array:
    """`x`, if `valid` holds for each element. Otherwise the run fails, with the culprit in place of `{}`."""
    if not all_within(valid, 1, 2):
        raise OperandError(problem.format(x[~valid][0]))
    return x


validated.gradient(x=lambda g, y, x, valid, problem: g)
