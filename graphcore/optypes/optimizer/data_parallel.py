"""The ops with which the data-parallel pass combines gradients."""

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.graph import Value
from graphcore_runtime.distributed.collectives import sum_over_ranks
from graphcore_runtime.distributed.ranks import World


@fluid_op("exchange", effect=True)
def _exchange(X: list[Value], *, world: World, divisors: list[int], label: str) -> dict[str, list[Value]]:
    sums, effect = sum_over_ranks(world, X, label)
    return {"Out": [total / divisor for total, divisor in zip(sums, divisors, strict=True)], "Effect": [effect]}


@fluid_op("divide_among_places", lod="X")
def _divide_among_places(X: Value, *, places: int) -> Value:
    return X / places
