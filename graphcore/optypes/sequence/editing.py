"""Layers that repeat, join, cut and reorder sequences. They work on the innermost level, and keep the others."""

from collections.abc import Sequence

from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore.optypes.sequence.padding import pack_tokens
from graphcore.optypes.tensor.indexing import within
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import product, to_size
from graphcore_ops.primitives.sequence.offsets import rescaled_offsets, row_owners, same_offsets, sequence_count
from graphcore_ops.primitives.sequence.row_indices import (
    joined_rows,
    kept_rows,
    repeated_rows,
    reversed_rows,
    sliced_rows,
)
from graphcore_ops.primitives.sequence.segments import copy_rows, merge_rows, sum_rows
from graphcore_ops.primitives.tensor.creation import placeholder
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten, reshape
from graphcore_runtime.computation import LoDValue


def rearranged(x: LoDValue, rows: Value, bounds: Value) -> LoDValue:
    """Those `rows` of `x`, with `bounds` as the innermost level of its LoD."""
    return LoDValue(copy_rows(x.value, rows), (*x.lod[:-1], bounds))


def _one_row_each(x: Value, bounds: Value) -> Value:
    return expect_shape(x, (sequence_count(bounds), *x.shape[1:]))


@fluid_op("sequence_expand")
def _sequence_expand(X: LoDValue, Y: LoDValue, *, ref_level: int = -1) -> LoDValue:
    require(len(X.lod) <= 1, f"x may have one LoD level at most, not {len(X.lod)}")
    if ref_level in (-1, len(Y.lod) - 1):
        groups, members = offsets(Y), Y.value.shape[0]
    elif isinstance(Y, Declared) and ref_level >= 0:
        groups, members = placeholder((None,), INDEX), Y.value.shape[0]
    else:
        require(0 <= ref_level < len(Y.lod), f"ref_level is {ref_level}, but y has {len(Y.lod)} LoD levels")
        groups, members = Y.lod[ref_level], sequence_count(Y.lod[ref_level + 1])
    if X.lod:
        return rearranged(X, *repeated_rows(offsets(X), groups))
    return LoDValue(copy_rows(_one_row_each(X.value, groups), row_owners(groups, members)))


@fluid_op("sequence_expand_as")
def _sequence_expand_as(X: Value, Y: LoDValue) -> LoDValue:
    bounds = offsets(Y)
    return rearranged(LoDValue(_one_row_each(X, bounds), Y.lod), row_owners(bounds, Y.value.shape[0]), bounds)


@fluid_op("sequence_concat")
def _sequence_concat(X: list[LoDValue]) -> LoDValue:
    parts, outer = tuple(part.value for part in X), X[0].lod[:-1]
    for part in X[1:]:
        if not isinstance(part, Declared):
            require(len(part.lod) == len(X[0].lod), "the inputs must have equally many LoD levels")
            outer = tuple(map(same_offsets, outer, part.lod))
    bounds, *targets = joined_rows(tuple(map(offsets, X)), tuple(part.shape[0] for part in parts))
    return LoDValue(merge_rows(parts, tuple(targets)), (*outer, bounds))


@fluid_op("sequence_slice")
def _sequence_slice(X: LoDValue, Offset: Value, Length: Value) -> LoDValue:
    return rearranged(X, *sliced_rows(offsets(X), Offset, Length))


@fluid_op("sequence_reverse", output="Y", lod="X")
def _sequence_reverse(X: LoDValue) -> Value:
    return copy_rows(X.value, reversed_rows(offsets(X), X.value.shape[0]))


@fluid_op("sequence_reshape")
def _sequence_reshape(X: LoDValue, *, new_dim: int) -> LoDValue:
    require(new_dim > 0, f"new_dim must be positive, not {new_dim}")
    bounds = rescaled_offsets(offsets(X), product(X.value.shape[1:]), new_dim)
    # The height comes from the offsets, so that their check runs even if nothing reads the new LoD.
    return LoDValue(reshape(X.value, (to_size(bounds, -1), new_dim)), (*X.lod[:-1], bounds))


@fluid_op("sequence_erase")
def _sequence_erase(X: LoDValue, *, tokens: Sequence[int] = ()) -> LoDValue:
    return rearranged(X, *kept_rows(*pack_tokens(X), dropped=tuple(tokens)))


@fluid_op("sequence_scatter")
def _sequence_scatter(X: Value, Ids: LoDValue, Updates: LoDValue) -> Value:
    ids, bounds = pack_tokens(Ids)
    if Updates.lod:
        bounds = same_offsets(bounds, Updates.lod[-1])
    x, width = _one_row_each(X, bounds), product(X.shape[1:])
    ids = within(ids, width, "index {} is outside its row of the input")
    targets = row_owners(bounds, ids.shape[0]) * width + ids
    return x + reshape(sum_rows(expect_shape(flatten(Updates.value), ids.shape), targets, product(x.shape)), x.shape)
