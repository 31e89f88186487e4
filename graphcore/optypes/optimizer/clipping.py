"""Gradient clipping. The gradient of an embedding stays a few rows throughout."""

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.tensor.rows import sum_of_squares


@fluid_op("squared_l2_norm")
def _squared_l2_norm(X: Value) -> Value:
    return sum_of_squares(X)
