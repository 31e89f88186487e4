"""contrib's layers for recommenders."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec, numpy_type, var_type
from graphcore.errors import fail
from graphcore.fluid import layers
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._nn.embeddings import padding_row
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program import names
from graphcore.program.rollback import all_or_nothing
from graphcore.program.variable import Variable


def _integer_type(dtype: DTypeSpec) -> DTypeSpec:
    if numpy_type(dtype) not in ("int32", "int64"):
        raise fail(f"a tree's nodes are int32 or int64, not {numpy_type(dtype)}")
    return var_type(dtype)


@all_or_nothing
def tdm_child(
    x: Variable, node_nums: int, child_nums: int, param_attr: AttrSpec = None, dtype: DTypeSpec = "int32"
) -> tuple[Variable, Variable]:
    """The children of the nodes `x` along a new last axis, with 0 for none, and 1 for each child that is an item.

    The parameter has a row for each node: its item or 0, its layer, its parent, and its children.
    """
    layer, dtype = LayerCall("tdm_child"), _integer_type(dtype)
    inputs = {"X": x, "TreeInfo": layer.parameter(param_attr, [node_nums, 3 + child_nums], dtype)}
    children, mask = layer.multi_op(
        "tdm_child", inputs, {"Child": 1, "LeafMask": 1}, child_nums=child_nums, dtype=dtype
    )
    return children, mask


@all_or_nothing
def tdm_sampler(
    x: Variable,
    neg_samples_num_list: Sequence[int],
    layer_node_num_list: Sequence[int],
    leaf_node_num: int,
    tree_travel_attr: AttrSpec = None,
    tree_layer_attr: AttrSpec = None,
    output_positive: bool = True,
    output_list: bool = True,
    seed: int = 0,
    tree_dtype: DTypeSpec = "int32",
    dtype: DTypeSpec = "int32",
) -> tuple[Any, ...]:
    """For each item of `x` and each layer of a tree: the item's node there, then distinct other nodes there.

    Returns the nodes, labels of 1 for the item's own, and a mask that is 0 below its depth. Each is
    [items, all samples], or with `output_list` a list of one [items, samples, 1] for each layer.
    """
    layer, bounds = LayerCall("tdm_sampler"), [0, *itertools.accumulate(map(int, layer_node_num_list))]
    travel = layer.parameter(tree_travel_attr, [leaf_node_num, len(bounds) - 1], _integer_type(tree_dtype))
    results = layer.multi_op(
        "tdm_sampler",
        {"X": x, "Travel": travel, "Layer": layer.parameter(tree_layer_attr, [bounds[-1], 1], tree_dtype)},
        {"Out": 1, "Labels": 1, "Mask": 1},
        neg_samples_num_list=list(map(int, neg_samples_num_list)),
        layer_offset_lod=bounds,
        output_positive=bool(output_positive),
        seed=seed,
        dtype=_integer_type(dtype),
    )
    if not output_list:
        return tuple(results)
    widths = [int(count) + bool(output_positive) for count in neg_samples_num_list]
    return tuple(layers.split(layers.unsqueeze(each, [2]), widths, dim=1) for each in results)


@all_or_nothing
def shuffle_batch(x: Variable, seed: int | Variable | None = None) -> Variable:
    """The rows of `x`, taken along its last axis, in a new order on each run. A Variable as `seed` is advanced."""
    layer, start = LayerCall("shuffle_batch"), 0
    if not isinstance(seed, Variable):
        start = int(layer.program.random_seed or np.random.randint(1 << 31) if seed is None else seed)
        seed = layers.create_global_var([1], 0, "int64", True, name=names.generate("shuffle_batch_seed"))
    outputs: dict[str, int | Variable] = {"Out": 1, "SeedOut": seed}
    return layer.multi_op("shuffle_batch", {"X": x, "Seed": seed}, outputs, startup_seed=start)[0]


@all_or_nothing
def partial_concat(input: Variable | Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """`length` columns of each matrix, from `start_index` on, side by side. A negative length takes the rest."""
    return LayerCall("partial_concat").op(
        "partial_concat", {"X": listed(input)}, start_index=start_index, length=length
    )


@all_or_nothing
def partial_sum(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """The sum of the columns that `partial_concat` would join."""
    return LayerCall("partial_sum").op("partial_sum", {"X": listed(input)}, start_index=start_index, length=length)


@all_or_nothing
def fused_embedding_seq_pool(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: AttrSpec = None,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """The sum of each sequence's embeddings: [sequences, ids in a row * width]."""
    layer, padding = LayerCall("fused_embedding_seq_pool"), padding_row(size, padding_idx)
    inputs = {"Ids": input, "W": layer.parameter(param_attr, size, dtype)}
    return layer.op("fused_embedding_seq_pool", inputs, combiner=combiner, is_sparse=is_sparse, padding_idx=padding)


@all_or_nothing
def ctr_metric_bundle(input: Variable, label: Variable) -> tuple[Variable, ...]:
    """Totals over all runs: of squared errors, absolute errors, predictions, their sigmoids, labels, and samples."""
    require_variable("ctr_metric_bundle", input=input, label=label)
    if input.shape != label.shape:
        raise fail(f"ctr_metric_bundle: {input.describe()} and {label.describe()} differ in shape")
    # Checkpoints hold the totals by these names. Fluid takes nine more, which shifts the names of later state.
    own = [names.generate("_generated_var") for _ in range(15)][:6]
    totals = [layers.create_global_var([1], 0, "float32", True, name=name) for name in own]
    error, ones = input - label, layers.fill_constant_batch_size_like(label, [-1, 1], "float32", 1)
    terms = layers.abs(error), layers.square(error), input, layers.sigmoid(input), label, ones
    for total, term in zip(totals, terms, strict=True):
        layers.assign(total + layers.reduce_sum(term), total)
    return totals[1], totals[0], *totals[2:]
