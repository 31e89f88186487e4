"""The click-through layers, and contrib's layers and helpers for recommenders."""

import numpy as np
from probe import case

# Item, layer, parent and children of each node.
TREE = [[0, 0, 0, 1, 2], [0, 1, 0, 3, 4], [0, 1, 0, 5, 0], [7, 2, 1, 0, 0], [0, 2, 1, 0, 0], [9, 2, 2, 0, 0]]


def _table(fluid, rows):
    initializer = fluid.initializer.NumpyArrayInitializer(np.array(rows, "int32"))
    return fluid.ParamAttr(initializer=initializer, trainable=False)


@case
def cvm_of_sequences(fluid, t):
    x, seen = t.input("x", t.uniform(0, 9, 5, 4), lod=[[2, 3]]), t.input("seen", t.uniform(0, 2, 2, 2), grad=False)
    return t.run(fluid.layers.continuous_value_model(x, seen))


@case
def cvm_dropped(fluid, t):
    x, seen = t.input("x", t.uniform(0, 9, 3, 5)), t.input("seen", t.uniform(0, 2, 3, 2), grad=False)
    return t.run(fluid.layers.continuous_value_model(x, seen, False))


def _data_norm(fluid, t, x, **options):
    starts = {"batch_size": 4, "batch_sum": 1, "batch_square": 9, "scale_w": 1.5, "bias": 0.25}
    y = fluid.layers.data_norm(t.input("x", x), param_attr=starts, epsilon=0.0005, **options)
    t.start = lambda: t.exe.run(fluid.default_startup_program())  # random statistics could be negative
    return dict(t.run(y), later_name=fluid.unique_name.generate("_generated_var"))


@case
def data_norm(fluid, t):
    return _data_norm(fluid, t, t.normal(5, 3), act="tanh")


@case
def data_norm_of_slots_with_scale_and_shift(fluid, t):
    x = t.normal(4, 6)
    x[1, 0] = x[2, 2] = x[:, 4] = 0
    result = _data_norm(fluid, t, x, slot_dim=2, enable_scale_and_shift=True, name="n")
    return {
        key: result[key] for key in result if key not in ("grad:n.scale_w", "grad:n.bias")
    }  # Fluid never zeroes them


def _filtered(fluid, t, x, is_lod, wanted):
    tags = t.input("tags", np.array([[1], [2], [3], [2], [4]], "int64"), lod=[[2, 1, 2]])
    out, weight = fluid.layers.filter_by_instag(x, tags, t.input("wanted", np.array(wanted, "int64")), is_lod, 7)
    return t.run(out, weight)


@case
def filter_rows_by_tag(fluid, t):
    return _filtered(fluid, t, t.input("x", t.normal(3, 2)), False, [2, 9])


@case
def filter_sequences_by_tag(fluid, t):
    return _filtered(fluid, t, t.input("x", t.normal(6, 2), lod=[[1, 2, 3]]), True, [4, 3])


@case
def filter_keeps_nothing(fluid, t):
    return _filtered(fluid, t, t.input("x", t.normal(3, 2)), False, [9])


@case
def hash_op(fluid, t):
    """Fluid's own layer fails in checking its arguments, so this appends the op."""
    block, outputs = fluid.default_main_program().global_block(), []
    for dtype, width, modulus in (("int32", 1, 1000), ("int32", 11, 2**31 - 1), ("int64", 1, 2**40), ("int64", 5, 97)):
        x = t.input("x%d" % len(outputs), t.ints(2**31, 4, width, dtype=dtype) - 2**20, lod=[[1, 3]])
        outputs.append(block.create_var(dtype=dtype))
        block.append_op(
            type="hash", inputs={"X": x}, outputs={"Out": outputs[-1]}, attrs={"num_hash": 3, "mod_by": modulus}
        )
    return t.run(*outputs, grad=False)


@case
def tdm_child(fluid, t):
    x = t.input("x", np.array([[0, 1], [2, 3]], "int64"), lod=[[1, 1]])
    return t.run(*fluid.contrib.layers.tdm_child(x, 6, 2, _table(fluid, TREE)), grad=False)


@case
def tdm_sampler_taking_every_node(fluid, t):
    x = t.input("x", np.array([[0], [3], [1]], "int64"))
    tables = _table(fluid, [[1, 3], [1, 4], [2, 5], [2, 0]]), _table(fluid, [[1], [2], [3], [4], [5]])
    nodes, labels, masks = fluid.contrib.layers.tdm_sampler(x, [1, 2], [2, 3], 4, *tables, dtype="int64")
    result = t.run(nodes[1], nodes[0], *(list(labels) + list(masks)), grad=False)
    result["out0"][:, 1:].sort(axis=1)
    return result


@case
def shuffle_batch_keeps_the_rows(fluid, t):
    result = t.run(fluid.contrib.layers.shuffle_batch(t.input("x", t.normal(3, 2, 4), lod=[[1, 2]]), 1))
    return dict(result, out0=np.unique(result["out0"].reshape(6, 4), axis=0))


@case
def partial_concat(fluid, t):
    x, y = t.input("x", t.normal(3, 5), lod=[[1, 2]]), t.input("y", t.normal(3, 5))
    return t.run(fluid.contrib.layers.partial_concat([x, y], -3, 2), fluid.contrib.layers.partial_concat([y, x], 1))


@case
def partial_sum(fluid, t):
    x, y = t.input("x", t.normal(3, 5)), t.input("y", t.normal(3, 5))
    return t.run(fluid.contrib.layers.partial_sum([x, y], 1, 2), fluid.contrib.layers.partial_sum([x, y], 3))


@case
def fused_embedding_seq_pool(fluid, t):
    ids = t.input("ids", t.ints(4, 5, 2, 1), lod=[[2, 3]])
    return t.run(fluid.contrib.layers.fused_embedding_seq_pool(ids, [4, 3], padding_idx=-1))


@case
def ctr_metric_bundle(fluid, t):
    totals = fluid.contrib.layers.ctr_metric_bundle(t.input("p", t.uniform(0, 1, 4, 1)), t.input("y", t.normal(4, 1)))
    t.start()
    t.exe.run(feed=t.feed)
    result = dict(zip([each.name for each in totals], t.exe.run(feed=t.feed, fetch_list=list(totals))))
    return dict(result, order=[each.name for each in totals], later_name=fluid.unique_name.generate("_generated_var"))


@case
def decoupled_weight_decay(fluid, t):
    loss = fluid.layers.mean(fluid.layers.fc(t.input("x", t.normal(4, 3)), 2, act="tanh"))
    AdamW = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.Adam)
    AdamW(0.2, lambda name: ".w" in name, learning_rate=0.1).minimize(loss)
    t.start()
    for _ in range(3):
        t.exe.run(feed=t.feed)
    return t.state()


@case
def memory_usage(fluid, t):
    fluid.layers.fc(fluid.data("x", [None, 30]), 50, act="relu")
    low, high, unit = fluid.contrib.memory_usage(fluid.default_main_program(), 8)
    return {"bounds": [low, high], "unit": unit}
