"""Sorting and searching. Among equal elements the earlier comes first, unless an op names Paddle's `algorithm`."""

from collections.abc import Sequence

import numpy as np

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.registry import Declared, fluid_op
from graphcore.optypes.tensor.runtime_integers import read_shape
from graphcore_ops.ir.dtypes import DOUBLE, INDEX, INT32, SINGLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import positive_axis, product, require_dtype, to_size
from graphcore_ops.primitives.elementwise.basic import cast, equal, maximum, minimum, not_equal, where
from graphcore_ops.primitives.tensor.creation import arange, constant, full, literal
from graphcore_ops.primitives.tensor.reduction import reduce_max
from graphcore_ops.primitives.tensor.rows import spread_rows, take_rows, take_slices
from graphcore_ops.primitives.tensor.scan import running_sum
from graphcore_ops.primitives.tensor.searching import (
    extreme_position,
    first_appearances,
    greedy_matching,
    require_enough,
    sorted_positions,
    take_positions,
    true_coordinates,
    unstable_positions,
)
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    concatenate,
    expect_shape,
    flatten,
    reshape,
    swap_axes,
    transpose,
)
from graphcore_runtime.computation import LoDValue


def _register_extreme(op_type: str, largest: bool) -> None:
    @fluid_op(op_type)
    def lowering(X: Value, *, axis: int = 0, keepdims: bool = False, dtype: int = -1) -> Value:
        axis = positive_axis(axis, X.ndim)
        found = cast(extreme_position(X, axis, largest=largest), INDEX if dtype == -1 else numpy_type(dtype))
        return found if keepdims else reshape(found, X.shape[:axis] + X.shape[axis + 1 :])


_register_extreme("arg_max", largest=True)
_register_extreme("arg_min", largest=False)


@fluid_op("top_k", lod="X")
def _top_k(
    X: LoDValue, K: Value | None = None, *, k: int = 1, axis: int = -1, largest: bool = True, algorithm: str = "stable"
) -> dict[str, Value]:
    (count,) = read_shape([k], K)
    if isinstance(X, Declared):
        require_enough(count, X.value.shape[positive_axis(axis, X.value.ndim)])
    return _first(X.value, count, axis, largest, algorithm)


def _first(x: Value, count: Dim, axis: int, descending: bool, algorithm: str) -> dict[str, Value]:
    rows = swap_axes(x, positive_axis(axis, x.ndim), -1)
    if algorithm == "stable" or (algorithm, count) == ("heap", 1):
        positions = sorted_positions(rows, count, descending=descending)
    else:
        require(algorithm in ("sort", "heap", "select", "partition"), f"there is no algorithm {algorithm!r}")
        positions = unstable_positions(rows, count, descending=descending, algorithm=algorithm)
    return {"Out": swap_axes(take_positions(rows, positions), axis, -1), "Indices": swap_axes(positions, axis, -1)}


@fluid_op("argsort", lod="X")
def _argsort(X: Value, *, axis: int = -1, descending: bool = False, algorithm: str = "stable") -> dict[str, Value]:
    return _first(X, X.shape[positive_axis(axis, X.ndim)], axis, descending, algorithm)


@fluid_op("searchsorted")
def searchsorted(SortedSequence: Value, Values: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """Bisection, with as many steps as the longest axis could need."""
    length, low = SortedSequence.shape[-1], full(Values.shape, 0, INDEX)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else 31)):
        tried = minimum(low + 2**bit, length)
        positions = flatten(tried) if SortedSequence.ndim == 1 else tried
        last = reshape(take_positions(SortedSequence, positions - 1), Values.shape)
        low = where(last > Values if right else last >= Values, low, tried)
    return cast(low, INT32) if out_int32 else low


@fluid_op("where_index")
def _where_index(Condition: Value) -> Value:
    return true_coordinates(Condition)


@fluid_op("unique")
@fluid_op("unique_with_counts")
def _unique(X: Value, *, dtype: int = VarType.INT32) -> dict[str, Value]:
    firsts, groups = first_appearances(X)
    counts, index_type = _tally(groups, firsts.shape[0]), numpy_type(dtype)
    return {"Out": take_rows(X, firsts), "Index": cast(groups, index_type), "Count": cast(counts, index_type)}


@fluid_op("sorted_unique")
def _sorted_unique(X: Value, *, dtype: int = VarType.INT64) -> dict[str, Value]:
    firsts, groups = first_appearances(x := flatten(X))
    found, index_type = _unique(x, dtype=dtype), numpy_type(dtype)
    order = sorted_positions(found["Out"], firsts.shape[0])
    inverse = cast(take_rows(sorted_positions(order, order.shape[0]), groups), index_type)
    listed = {"Out": found["Out"], "Indices": cast(firsts, index_type), "Counts": found["Count"]}
    return {"Index": inverse} | {slot: take_rows(each, order) for slot, each in listed.items()}


@fluid_op("unique_consecutive")
def _unique_consecutive(X: Value, *, dtype: int = VarType.INT64) -> dict[str, Value]:
    x, places = flatten(X), arange(product(X.shape), INDEX)
    is_first = not_equal(x, take_rows(x, maximum(places - 1, 0))) | equal(places, 0)
    runs, firsts = running_sum(cast(is_first, INDEX), 0) - 1, flatten(true_coordinates(is_first))
    counts, index_type = _tally(runs, firsts.shape[0]), numpy_type(dtype)
    return {"Out": take_rows(x, firsts), "Index": cast(runs, index_type), "Counts": cast(counts, index_type)}


@fluid_op("bincount")
def _bincount(X: Value, Weights: Value | None = None, *, minlength: int = 0) -> Value:
    require_dtype("iu", X)
    ids = cast(flatten(X), INDEX)
    count = to_size(reduce_max(concatenate((ids + 1, constant([minlength], INDEX)), 0), (0,)), 0)
    if Weights is None:
        return _tally(ids, count)
    weights = Weights if Weights.dtype == SINGLE else cast(Weights, DOUBLE)
    return spread_rows(expect_shape(weights, ids.shape), ids, count)


def _tally(ids: Value, count: Dim) -> Value:
    return spread_rows(full(ids.shape, 1, INDEX), ids, count)


@fluid_op("similarity_focus", lod="X")
def _similarity_focus(X: Value, *, axis: int, indexes: Sequence[int]) -> Value:
    require_dtype("f", X)
    require(X.ndim == 4 and axis in (1, 2, 3), "the input must have 4 axes, and the axis must be 1, 2 or 3")
    require(indexes, "indexes must not be empty")
    picked = take_slices(X, literal(np.array(indexes, INDEX)), axis)
    slices = transpose(picked, (0, axis, *[other for other in (1, 2, 3) if other != axis]))
    marks = greedy_matching(reshape(slices, (product(slices.shape[:2]), *slices.shape[2:])))
    mask = reduce_max(cast(reshape(marks, slices.shape), X.dtype), (1,))
    return broadcast_to(reshape(mask, (*X.shape[:axis], 1, *X.shape[axis + 1 :])), X.shape)
