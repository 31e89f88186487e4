"""What a product's kernels do to its sums before they store them: add a bias, and hold the result within bounds."""

from typing import Any, NamedTuple

from graphcore_ops.cpu.elementwise.lanes import Lanes, select


class Bias(NamedTuple):
    numbers: Any
    # How far it moves on for each row and for each column, or -1 if there is none.
    row_step: Any
    column_step: Any
    bounds: Any  # the lower and the upper


def within(bias: Bias, total: Lanes) -> Lanes:
    """NaN stays NaN."""
    low, high = ((bias.bounds + side).spread(total.vector.type.count) for side in (0, 1))
    total = select(low > total, low, total)
    return select(high < total, high, total)
