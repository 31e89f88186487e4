"""Reductions within each sequence: pooling it into one row, and softmax over its rows."""

from graphcore.optypes.registry import fluid_op, offsets
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import cast, maximum, sqrt, where
from graphcore_ops.primitives.sequence.filters import segment_softmax
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count, sequence_lengths
from graphcore_ops.primitives.sequence.row_indices import end_rows
from graphcore_ops.primitives.sequence.segments import copy_rows, segment_max, sum_rows
from graphcore_ops.primitives.tensor.creation import constant
from graphcore_ops.primitives.tensor.shaping import expect_shape, reshape
from graphcore_runtime.computation import LoDValue

_POOL_TYPES = ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")


@fluid_op("sequence_pool")
def _sequence_pool(X: LoDValue, *, pooltype: str = "AVERAGE", pad_value: float = 0.0) -> LoDValue:
    require(pooltype in _POOL_TYPES, f"the pool type {pooltype!r} is not one of {', '.join(_POOL_TYPES)}")
    x, bounds = X.value, offsets(X)
    fill = constant(pad_value, x.dtype) if pad_value else None
    if pooltype in ("FIRST", "LAST"):
        pooled = copy_rows(x, end_rows(bounds, last=pooltype == "LAST"), fill=fill)
    elif pooltype == "MAX":
        pooled = segment_max(x, bounds, fill)
    else:
        pooled = sum_rows(x, row_owners(bounds, x.shape[0]), sequence_count(bounds))
        lengths = reshape(sequence_lengths(bounds), (pooled.shape[0], *[1] * (x.ndim - 1)))
        if pooltype != "SUM":
            divisor = maximum(cast(lengths, x.dtype), 1)
            pooled /= sqrt(divisor) if pooltype == "SQRT" else divisor
        if fill is not None:
            pooled = where(lengths > 0, pooled, fill)
    return LoDValue(pooled, X.lod[:-1])


@fluid_op("sequence_softmax", lod="X", inert=["data_format"])
def _sequence_softmax(X: LoDValue) -> Value:
    rows, *row = X.value.shape
    scores = reshape(expect_shape(X.value, (rows, *[1] * len(row))), (rows,))
    return reshape(segment_softmax(scores, offsets(X)), X.value.shape)
