"""Between the two forms of a batch: packed rows with a LoD, and a padded grid with lengths. Also setting a LoD."""

from collections.abc import Iterable, Sequence

from graphcore.dtypes import DTypeSpec, VarType, numpy_type, var_type
from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore.program.variable import Variable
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

__all__ = ["lod_append", "lod_reset", "sequence_mask", "sequence_pad", "sequence_unpad"]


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


def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: int | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """The innermost sequences as [sequences, maxlen, ...], and their lengths.

    `pad_value` is one number or one row, and takes no gradient. `maxlen` defaults to the longest length.
    """
    inputs, width = {"X": x, "PadValue": pad_value}, -1 if maxlen is None else maxlen
    out, length = Layer("sequence_pad", name).multi_op(
        "sequence_pad", inputs, {"Out": 1, "Length": 1}, padded_length=width
    )
    length.stop_gradient = True
    return out, length


@fluid_op("sequence_unpad")
def _sequence_unpad(X: LoDValue, Length: Value) -> LoDValue:
    rows, bounds = pack(X, Length)
    return LoDValue(expand_dims(rows, 1) if rows.ndim == 1 else rows, (bounds,))


def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """The first `length[i]` steps of each `x[i]`, packed with a LoD. [sequences, steps] becomes [rows, 1]."""
    return Layer("sequence_unpad", name).op("sequence_unpad", {"X": x, "Length": length})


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


def sequence_mask(
    x: Variable, maxlen: int | Variable | None = None, dtype: DTypeSpec = "int64", name: str | None = None
) -> Variable:
    """For each length in `x`, that many ones and then zeros, along a new last axis of `maxlen` or the longest."""
    tensor, number = (maxlen, None) if isinstance(maxlen, Variable) else (None, maxlen)
    mask = Layer("sequence_mask", name).op(
        "sequence_mask", {"X": x, "MaxLenTensor": tensor}, output="Y", maxlen=number, out_dtype=var_type(dtype)
    )
    mask.stop_gradient = True
    return mask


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


def lod_reset(x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None) -> Variable:
    """`x` with the LoD of `y`; or, if `y` has none, with the offsets that `y` or else `target_lod` holds."""
    if y is None and target_lod is None:
        raise fail("lod_reset needs y or target_lod")
    given = None if y is not None or target_lod is None else list(target_lod)
    return Layer("lod_reset").op("lod_reset", {"X": x, "Y": y}, target_lod=given)


def lod_append(x: Variable, level: Variable | Iterable[int]) -> Variable:
    """`x` with a new innermost LoD level: a list of offsets, or a variable as for `lod_reset`."""
    if not isinstance(level, Variable | Iterable):
        raise fail(f"lod_append: level must be a list of offsets or a Variable, not {level!r}")
    y, given = (level, None) if isinstance(level, Variable) else (None, list(level))
    has_lod = y is not None and (y.lod_level > 0 or is_float(y.layout.dtype))
    replaces = has_lod and follows_fluid("replaces the LoD in lod_append if level has one")
    inputs = {"X": x, "Y": y}
    return Layer("lod_append").op("lod_reset", inputs, target_lod=given, append=True, lod_replaces=replaces or None)
