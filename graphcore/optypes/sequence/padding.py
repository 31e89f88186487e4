"""Between the two forms of a batch: packed rows with a LoD, and a padded grid with lengths. Also setting a LoD."""

from collections.abc import Sequence

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_match, require_dtype, static_size, to_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.sequence.offsets import (
    as_offsets,
    covering,
    sequence_count,
    sequence_lengths,
    unpadded_rows,
)
from graphcore_ops.primitives.sequence.row_indices import padded_rows
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.reduction import reduce_max
from graphcore_ops.primitives.tensor.shaping import (
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    stop_gradient,
)
from graphcore_runtime.computation import LoDValue


def pack(x: LoDValue, length: Value | None) -> tuple[Value, Value]:
    """The real rows of a batch and their offsets. With a `length`, the batch is [sequences, steps, ...]."""
    if length is None:
        return x.value, offsets(x)
    require(x.value.ndim >= 2, f"with lengths, the input must be [sequences, steps, ...], not {x.value}")
    count, steps, *row = x.value.shape
    rows, bounds = unpadded_rows(flatten(length), count, steps)
    return copy_rows(reshape(x.value, (count * steps, *row)), rows), bounds


def pack_tokens(x: LoDValue, length: Value | None = None) -> tuple[Value, Value]:
    """`pack` for a batch with one integer at each step, which become a vector."""
    require_dtype("iu", x.value)
    rows, bounds = pack(x, length)
    require(may_match(rows.shape[1:], (1,) * (rows.ndim - 1)), f"expected one integer for each step, not {x.value}")
    return flatten(expect_shape(rows, (rows.shape[0], *[1] * (rows.ndim - 1)))), bounds


@fluid_op("sequence_pad")
def _sequence_pad(X: LoDValue, PadValue: Value, *, padded_length: int = -1) -> dict[str, Value | LoDValue]:
    require(padded_length >= -1, f"maxlen cannot be {padded_length}")
    row, bounds = X.value.shape[1:], offsets(X)
    is_number = static_size(PadValue.shape) == 1
    require(is_number or may_match(PadValue.shape, row), f"pad_value must be one number or a row of shape {list(row)}")
    fill = stop_gradient(reshape(PadValue, ()) if is_number else expect_shape(PadValue, row))
    padded = copy_rows(X.value, padded_rows(bounds, None if padded_length == -1 else padded_length), fill=fill)
    return {"Out": LoDValue(padded, X.lod[:-1]), "Length": sequence_lengths(bounds)}


@fluid_op("sequence_unpad")
def _sequence_unpad(X: LoDValue, Length: Value) -> LoDValue:
    rows, bounds = pack(X, Length)
    return LoDValue(expand_dims(rows, 1) if rows.ndim == 1 else rows, (bounds,))


@fluid_op("sequence_mask", output="Y")
def _sequence_mask(
    X: Value, MaxLenTensor: Value | None = None, *, maxlen: int = -1, out_dtype: int = VarType.INT64
) -> Value:
    require_dtype("iuf", X)
    width: Dim = maxlen
    if MaxLenTensor is not None:
        width = to_size(validated(MaxLenTensor, MaxLenTensor >= 0, problem="maxlen cannot be {}"), 0)
    elif maxlen < 0:
        width = to_size(reduce_max(concatenate((flatten(X), constant([0], X.dtype)), 0), (0,)), 0)
    lengths = X if is_float(X.dtype) else cast(X, INDEX)
    return cast(arange(width, lengths.dtype) < expand_dims(lengths, -1), numpy_type(out_dtype))


@fluid_op("lod_reset")
def _lod_reset(
    X: LoDValue,
    Y: LoDValue | None = None,
    *,
    target_lod: Sequence[int] = (),
    append: bool = False,
    lod_replaces: bool = False,
) -> LoDValue:
    rows = X.value.shape[0]
    if Y is None:
        require(target_lod and all(type(each) is int for each in target_lod), f"{target_lod} is not a list of offsets")
        levels: tuple[Value, ...] = (as_offsets(constant(target_lod, INDEX), rows),)
    elif Y.lod or (isinstance(Y, Declared) and is_float(Y.value.dtype)):
        levels = (*Y.lod[:-1], covering(Y.lod[-1] if Y.lod else offsets(Y), rows))
    else:
        levels = (as_offsets(flatten(Y.value), rows),)
    is_replaced = lod_replaces and Y is not None and Y.lod
    if append and X.lod and not is_replaced:  # the old innermost level now counts the new sequences, and no longer rows
        levels = (*X.lod[:-1], covering(X.lod[-1], sequence_count(levels[0])), *levels)
    return LoDValue(X.value, levels)
