"""Averages of the parameters over training: to evaluate with, or to pull the parameters back to."""

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import SINGLE
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import cast, equal, floor, fmod, minimum, where

# A running sum is set aside this often, so that it never grows large enough to round off its next term.
_STEPS_PER_SUM = 16384


@fluid_op("average_accumulates")
def _average_accumulates(
    param: Value,
    in_sum_1: Value,
    in_sum_2: Value,
    in_sum_3: Value,
    in_num_accumulates: Value,
    in_old_num_accumulates: Value,
    in_num_updates: Value,
    *,
    average_window: float = 0.0,
    min_average_window: int = 10000,
    max_average_window: int,
) -> dict[str, Value]:
    """Sums 1 and 2 cover the open window, and sum 3 the last one that closed."""
    updates, length, latest = in_num_updates + 1, in_num_accumulates + 1, in_sum_1 + param
    longest = minimum(floor(cast(updates, SINGLE) * average_window), max_average_window)
    closes = (length >= min_average_window) & (length >= cast(longest, length.dtype))
    spills, total = equal(fmod(updates, _STEPS_PER_SUM), 0), latest + in_sum_2
    return {
        "out_sum_1": where(closes | spills, 0, latest),
        "out_sum_2": where(closes, 0, where(spills, total, in_sum_2)),
        "out_sum_3": where(closes, total, in_sum_3),
        "out_num_accumulates": where(closes, 0, length),
        "out_old_num_accumulates": where(closes, length, in_old_num_accumulates),
        "out_num_updates": updates,
    }
