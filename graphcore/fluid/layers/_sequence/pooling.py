"""Reductions within each sequence: pooling it into one row, and softmax over its rows."""

from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer
from graphcore.optypes.registry import fluid_op, offsets
from graphcore.program.variable import Variable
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

__all__ = ["sequence_first_step", "sequence_last_step", "sequence_pool", "sequence_softmax"]

_POOL_TYPES = ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")


@fluid_op("sequence_pool", inert=["is_test"])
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


def sequence_pool(input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0) -> Variable:
    """One row for each innermost sequence, or `pad_value` if it is empty. Outer LoD levels remain.

    `pool_type` is "sum", "average", "sqrt" (the sum over the root of the length), "max", "first" or "last".
    """
    if not isinstance(pool_type, str):
        raise fail(f"sequence_pool: pool_type must be a name such as 'max', not {pool_type!r}")
    return Layer("sequence_pool").op(
        "sequence_pool", {"X": input}, pooltype=pool_type.upper(), is_test=is_test, pad_value=float(pad_value)
    )


def sequence_first_step(input: Variable) -> Variable:
    """Each sequence's first row, or zeros if it is empty."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Variable) -> Variable:
    """Each sequence's last row, or zeros if it is empty."""
    return sequence_pool(input, "last")


@fluid_op("sequence_softmax", lod="X", inert=["data_format"])
def _sequence_softmax(X: LoDValue) -> Value:
    rows, *row = X.value.shape
    scores = reshape(expect_shape(X.value, (rows, *[1] * len(row))), (rows,))
    return reshape(segment_softmax(scores, offsets(X)), X.value.shape)


def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """The softmax over each innermost sequence of scores, which have shape [rows] or [rows, 1]."""
    return Layer("sequence_softmax", name).op("sequence_softmax", {"X": input})
