"""contrib's ops for recommenders: walking and sampling a tree of items, shuffling rows, and joining columns."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.registry import OP_TYPES, fluid_op, offsets
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import require_dtype, to_size
from graphcore_ops.primitives.elementwise.basic import absolute, cast, equal, keep, not_equal, where
from graphcore_ops.primitives.nn.recommendation import distinct_choices, tree_children
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count
from graphcore_ops.primitives.sequence.segments import copy_rows, merge_rows, sum_rows
from graphcore_ops.primitives.tensor.creation import constant
from graphcore_ops.primitives.tensor.random import Key, uniform
from graphcore_ops.primitives.tensor.rows import take_rows, take_slices
from graphcore_ops.primitives.tensor.searching import shuffled_positions
from graphcore_ops.primitives.tensor.shaping import concatenate, expect_shape, flatten, narrow, reshape
from graphcore_runtime.computation import LoDValue


@fluid_op("tdm_child", lod="X")
def _tdm_child(X: Value, TreeInfo: Value, *, child_nums: int = 1, dtype: int = VarType.INT32) -> dict[str, Value]:
    found = tree_children(TreeInfo, flatten(X), count=child_nums)
    children, is_leaf = (reshape(cast(each, numpy_type(dtype)), (*X.shape, child_nums)) for each in found)
    return {"Child": children, "LeafMask": is_leaf}


@fluid_op("tdm_sampler", inert=["seed"])
def _tdm_sampler(
    X: Value,
    Travel: Value,
    Layer: Value,
    *,
    key: Key,
    neg_samples_num_list: Sequence[int],
    layer_offset_lod: Sequence[int],
    output_positive: bool = True,
    dtype: int = VarType.INT32,
) -> dict[str, Value]:
    """`Travel` has each item's node in each layer, or 0 past its depth. `Layer` lists the nodes, layer by layer."""
    counts, bounds = np.array(neg_samples_num_list), np.array(layer_offset_lod)
    require(len(counts) == len(bounds) - 1 == Travel.shape[-1], "there must be one number of samples for each layer")
    for layer, (count, size) in enumerate(zip(counts, np.diff(bounds), strict=True)):
        require(0 <= count < size, f"layer {layer} has {size} nodes, so it cannot give {count} negative samples")
    # For each column of the result: its layer, and how many negatives of that layer come before it, or -1.
    layers = np.arange(len(counts)).repeat(counts + output_positive)
    ranks = np.concatenate([np.arange(-output_positive, count) for count in counts])
    first, last = bounds[layers], bounds[layers + 1] - 1
    nodes, items = expect_shape(flatten(Layer), (int(bounds[-1]),)), expect_shape(flatten(X), X.shape[:1])

    own = take_slices(take_rows(Travel, items), constant(layers, INDEX), 1)
    # Negatives are drawn from all of a layer's nodes but the last, which steps in where the item's own was drawn.
    sizes = constant((last - first).clip(1), INDEX)
    places = distinct_choices(uniform(key, own.shape, DOUBLE), sizes, constant(ranks.clip(0), INDEX))
    drawn = copy_rows(nodes, places + constant(first, INDEX))
    negatives = where(equal(drawn, own), copy_rows(nodes, constant(last, INDEX)), drawn)
    is_positive, is_real = constant(ranks < 0), not_equal(own, 0)
    results = {
        "Out": keep(is_real, where(is_positive, own, negatives)),
        "Labels": is_real & is_positive,
        "Mask": is_real,
    }
    return {name: cast(x, numpy_type(dtype)) for name, x in results.items()}


@fluid_op("shuffle_batch", lod="X")
def _shuffle_batch(X: Value, Seed: Value, *, startup_seed: int = 0) -> dict[str, Value | LoDValue]:
    require_dtype("iu", Seed)
    require(X.ndim >= 2, f"the input must have rows, not be {X}")
    rows, key = flatten(X, X.ndim - 1), Key((abs(startup_seed), to_size(absolute(Seed), 0)))
    order = shuffled_positions(uniform(key, rows.shape[:1], DOUBLE))
    return {
        "Out": reshape(merge_rows((rows,), (order,)), X.shape),
        "SeedOut": LoDValue(Seed + 1),
    }


@fluid_op("fused_embedding_seq_pool", inert=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def _fused_embedding_seq_pool(
    W: Value, Ids: LoDValue, *, combiner: str = "sum", is_sparse: bool = False, padding_idx: int = -1
) -> Value:
    require(combiner == "sum", f"the combiner must be 'sum', not {combiner!r}")
    vectors = OP_TYPES["lookup_table"].function(W, Ids.value, is_sparse=is_sparse, padding_idx=padding_idx)
    starts = offsets(Ids)
    return sum_rows(flatten(vectors, 1), row_owners(starts, vectors.shape[0]), sequence_count(starts))


def _columns(parts: list[Value], start: int, length: int) -> tuple[Value, ...]:
    first = parts[0]
    require(first.ndim == 2, f"the inputs must be matrices, not {first}")
    width = first.shape[1]
    if isinstance(width, int):
        require(-width <= start < width and start % width + length <= width, f"{first} lacks some of those columns")
    begin = start + width if start < 0 else start
    return tuple(narrow(expect_shape(x, first.shape), 1, begin, width - begin if length < 0 else length) for x in parts)


@fluid_op("partial_concat", lod="X")
def _partial_concat(X: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return concatenate(_columns(X, start_index, length), 1)


@fluid_op("partial_sum", lod="X")
def _partial_sum(X: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return functools.reduce(operator.add, _columns(X, start_index, length))
