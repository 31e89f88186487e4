"""Gathering and scattering by index. An index outside its axis is an error."""

from collections.abc import Sequence

from graphcore.dtypes import VarType, numpy_type
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._convolution.image_layout import take_along
from graphcore.fluid.layers._tensor.creation import zeros
from graphcore.fluid.layers._tensor.runtime_integers import Integers, read_shape
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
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

__all__ = [
    "gather",
    "gather_nd",
    "index_select",
    "multiplex",
    "one_hot",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "shard_index",
]


def _vector(index: Value) -> Value:
    require_dtype("iu", index)
    require(index.ndim == 1 or (index.ndim == 2 and may_equal(index.shape[1], 1)), "the index must be [N] or [N, 1]")
    return reshape(index, index.shape[:1])


def _within(index: Value, limit: Dim | Value, problem: str) -> Value:
    require_dtype("iu", index)
    index = cast(index, INDEX)
    return validated(index, (index >= 0) & (index < limit), problem=problem)


@fluid_op("gather", inert=["overwrite"])
def _gather(X: Value, Index: Value) -> Value:
    return take_rows(X, _vector(Index))


def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """The rows of `input` at `index`. The gradients of a repeated row add up, whatever `overwrite` says."""
    return Layer("gather").op("gather", {"X": input, "Index": index}, overwrite=overwrite)


@fluid_op("index_select")
def _index_select(X: LoDValue, Index: Value, *, dim: int = 0) -> LoDValue:
    axis = positive_axis(dim, X.value.ndim)
    return LoDValue(take_along(X.value, _vector(Index), axis), X.lod if axis else ())


def index_select(input: Variable, index: Variable, dim: int = 0) -> Variable:
    """`gather` along any axis."""
    return Layer("index_select").op("index_select", {"X": input, "Index": index}, dim=dim)


def _addressed(x: Value, index: Value) -> tuple[Value, Value, tuple[Dim, ...]]:
    """`x` with the indexed axes merged, the row of that for each index, and the shape of what they select."""
    depth = index.shape[-1]
    require(isinstance(depth, int) and depth <= x.ndim, f"the last axis of the index must be at most {x.ndim} long")
    assert isinstance(depth, int)
    outer, inner = x.shape[:depth], x.shape[depth:]
    index = _within(index, from_sizes(outer, INDEX), "index {} is outside its axis")
    strides = from_sizes(tuple(product(outer[axis + 1 :]) for axis in range(depth)), INDEX)
    return reshape(x, (product(outer), *inner)), flatten(reduce_sum(index * strides, (-1,))), index.shape[:-1] + inner


@fluid_op("gather_nd", lod="X")
def _gather_nd(X: Value, Index: Value) -> Value:
    table, ids, shape = _addressed(X, Index)
    return reshape(take_rows(table, ids), shape)


def gather_nd(input: Variable, index: Variable, name: str | None = None) -> Variable:
    """`input[i, j, ...]` for each list of coordinates along the last axis of `index`."""
    return Layer("gather_nd", name).op("gather_nd", {"X": input, "Index": index})


@fluid_op("scatter")
def _scatter(X: Value, Ids: Value, Updates: Value, *, overwrite: bool = True) -> Value:
    ids, height = _vector(Ids), X.shape[0]
    updates, writers = expect_shape(Updates, (ids.shape[0], *X.shape[1:])), last_mentions(ids, height)
    written = copy_rows(updates, writers) if overwrite else spread_rows(updates, ids, height)
    return where(reshape(writers < 0, (height, *[1] * (X.ndim - 1))), X, written)


def scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None, overwrite: bool = True
) -> Variable:
    """`input` with its rows at `index` replaced: by the last update for each, or without `overwrite` by their sum."""
    return Layer("scatter", name).op("scatter", {"X": input, "Ids": index, "Updates": updates}, overwrite=overwrite)


@fluid_op("scatter_nd_add", lod="X")
def _scatter_nd_add(X: Value, Index: Value, Updates: Value) -> Value:
    table, ids, shape = _addressed(X, Index)
    rows = reshape(expect_shape(Updates, shape or (1,)), (ids.shape[0], *table.shape[1:]))
    require_dtype("", X, Updates)
    return reshape(add_rows(table, rows, ids), X.shape)


def scatter_nd_add(ref: Variable, index: Variable, updates: Variable, name: str | None = None) -> Variable:
    """`ref`, with `updates` added to what `gather_nd(ref, index)` would read."""
    return Layer("scatter_nd_add", name).op("scatter_nd_add", {"X": ref, "Index": index, "Updates": updates})


def scatter_nd(index: Variable, updates: Variable, shape: Integers, name: str | None = None) -> Variable:
    """`scatter_nd_add` into zeros."""
    require_variable("scatter_nd", updates=updates)
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


@fluid_op("multiplex")
def _multiplex(Ids: Value, X: list[Value]) -> Value:
    height = X[0].shape[0]
    choices = _within(expect_shape(_vector(Ids), (height,)), len(X), f"index {{}} is outside [0, {len(X)})")
    choices, chosen = reshape(choices, (height, *[1] * (X[0].ndim - 1))), X[0]
    for number, x in enumerate(X[1:], 1):
        chosen = where(equal(choices, number), expect_shape(x, X[0].shape), chosen)
    return chosen if len(X) > 1 else where(equal(choices, 0), chosen, chosen)  # reading the choices checks them


def multiplex(inputs: Sequence[Variable], index: Variable) -> Variable:
    """Row `i` of the result is row `i` of `inputs[index[i]]`."""
    return Layer("multiplex").op("multiplex", {"X": inputs, "Ids": index})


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
    ids = cast(X, INDEX) if allow_out_of_range else _within(X, classes, f"id {{}} is outside [0, {limit})")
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


def encode_one_hot(op_type: str, ids: Variable, depth: int | Variable, allow_out_of_range: bool) -> Variable:
    tensor, number = (depth, None) if isinstance(depth, Variable) else (None, depth)
    inputs = {"X": ids, "depth_tensor": tensor}
    result = Layer(op_type).op(op_type, inputs, depth=number, allow_out_of_range=allow_out_of_range)
    result.stop_gradient = True
    return result


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """Replace the ids' last axis, of size 1, by `depth` floats. An id out of range, if allowed, gives zeros."""
    return encode_one_hot("one_hot", input, depth, allow_out_of_range)


@fluid_op("shard_index", lod="X")
def _shard_index(X: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    require(0 <= shard_id < nshards, f"shard_id {shard_id} is outside [0, {nshards})")
    ids, size = _within(X, index_num, f"id {{}} is outside [0, {index_num})"), -(-index_num // nshards)
    return cast(where(equal(floor_divide(ids, size), shard_id), ids - shard_id * size, ignore_value), X.dtype)


def shard_index(input: Variable, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Variable:
    """Each id's position within one of `nshards` equal ranges, or `ignore_value` if it lies in another."""
    return Layer("shard_index").op(
        "shard_index", {"X": input}, index_num=index_num, nshards=nshards, shard_id=shard_id, ignore_value=ignore_value
    )
