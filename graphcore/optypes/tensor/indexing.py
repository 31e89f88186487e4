"""Gathering and scattering by index. An index outside its axis is an error."""

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.convolution.image_layout import take_along
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_shape
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_equal, positive_axis, product, require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, equal, floor_divide, where
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, from_sizes
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import add_rows, spread_rows, take_rows
from graphcore_ops.primitives.tensor.searching import last_mentions
from graphcore_ops.primitives.tensor.shaping import expand_dims, expect_shape, flatten, reshape
from graphcore_runtime.computation import LoDValue


def _vector(index: Value) -> Value:
    require_dtype("iu", index)
    require(index.ndim == 1 or (index.ndim == 2 and may_equal(index.shape[1], 1)), "the index must be [N] or [N, 1]")
    return reshape(index, index.shape[:1])


def within(index: Value, limit: Dim | Value, problem: str) -> Value:
    require_dtype("iu", index)
    index = cast(index, INDEX)
    return validated(index, (index >= 0) & (index < limit), problem=problem)


@fluid_op("gather", inert=["overwrite"])
def _gather(X: Value, Index: Value) -> Value:
    return take_rows(X, _vector(Index))


@fluid_op("index_select")
def _index_select(X: LoDValue, Index: Value, *, dim: int = 0) -> LoDValue:
    axis = positive_axis(dim, X.value.ndim)
    return LoDValue(take_along(X.value, _vector(Index), axis), X.lod if axis else ())


def _addressed(x: Value, index: Value) -> tuple[Value, Value, tuple[Dim, ...]]:
    """`x` with the indexed axes merged, the row of that for each index, and the shape of what they select."""
    depth = index.shape[-1]
    require(isinstance(depth, int) and depth <= x.ndim, f"the last axis of the index must be at most {x.ndim} long")
    assert isinstance(depth, int)
    outer, inner = x.shape[:depth], x.shape[depth:]
    index = within(index, from_sizes(outer, INDEX), "index {} is outside its axis")
    strides = from_sizes(tuple(product(outer[axis + 1 :]) for axis in range(depth)), INDEX)
    return reshape(x, (product(outer), *inner)), flatten(reduce_sum(index * strides, (-1,))), index.shape[:-1] + inner


@fluid_op("gather_nd", lod="X")
def _gather_nd(X: Value, Index: Value) -> Value:
    table, ids, shape = _addressed(X, Index)
    return reshape(take_rows(table, ids), shape)


@fluid_op("scatter")
def scatter(X: Value, Ids: Value, Updates: Value, *, overwrite: bool = True) -> Value:
    ids, height = _vector(Ids), X.shape[0]
    updates, writers = expect_shape(Updates, (ids.shape[0], *X.shape[1:])), last_mentions(ids, height)
    written = copy_rows(updates, writers) if overwrite else spread_rows(updates, ids, height)
    return where(reshape(writers < 0, (height, *[1] * (X.ndim - 1))), X, written)


@fluid_op("scatter_nd_add", lod="X")
def _scatter_nd_add(X: Value, Index: Value, Updates: Value) -> Value:
    table, ids, shape = _addressed(X, Index)
    rows = reshape(expect_shape(Updates, shape or (1,)), (ids.shape[0], *table.shape[1:]))
    require_dtype("", X, Updates)
    return reshape(add_rows(table, rows, ids), X.shape)


@fluid_op("multiplex")
def _multiplex(Ids: Value, X: list[Value]) -> Value:
    height = X[0].shape[0]
    choices = within(expect_shape(_vector(Ids), (height,)), len(X), f"index {{}} is outside [0, {len(X)})")
    choices, chosen = reshape(choices, (height, *[1] * (X[0].ndim - 1))), X[0]
    for number, x in enumerate(X[1:], 1):
        chosen = where(equal(choices, number), expect_shape(x, X[0].shape), chosen)
    return chosen if len(X) > 1 else where(equal(choices, 0), chosen, chosen)  # reading the choices checks them


@fluid_op("one_hot_v2", lod="X")
def _one_hot_v2(
    X: Value,
    depth_tensor: Value | None = None,
    *,
    depth: int = -1,
    dtype: int = VarType.FP32,
    allow_out_of_range: bool = False,
) -> Value:
    require_dtype("iu", X)
    (classes,) = read_shape([depth], depth_tensor)
    limit = classes if isinstance(classes, int) else "depth"
    ids = cast(X, INDEX) if allow_out_of_range else within(X, classes, f"id {{}} is outside [0, {limit})")
    return cast(equal(expand_dims(ids, -1), arange(classes, INDEX)), numpy_type(dtype))


@fluid_op("one_hot", lod="X")
def _one_hot(
    X: Value,
    depth_tensor: Value | None = None,
    *,
    depth: int = -1,
    dtype: int = VarType.FP32,
    allow_out_of_range: bool = False,
) -> Value:
    require(
        X.ndim > 1 and may_equal(X.shape[-1], 1), "the ids need a last axis of size 1; fluid.one_hot takes any shape"
    )
    ids = reshape(X, X.shape[:-1])
    return _one_hot_v2(ids, depth_tensor, depth=depth, dtype=dtype, allow_out_of_range=allow_out_of_range)


@fluid_op("shard_index", lod="X")
def _shard_index(X: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    require(0 <= shard_id < nshards, f"shard_id {shard_id} is outside [0, {nshards})")
    ids, size = within(X, index_num, f"id {{}} is outside [0, {index_num})"), -(-index_num // nshards)
    return cast(where(equal(floor_divide(ids, size), shard_id), ids - shard_id * size, ignore_value), X.dtype)
