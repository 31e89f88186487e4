"""The jobs of layers.py for contrib's layers, the click-through ones, and datasets."""

import tempfile

import numpy as np
from layer_inputs import WIDTH

TREE_LAYERS = [2**level for level in range(1, 13)]


def recurrent(name, states, lengths=False, **options):
    def job(layers, b):
        x, length = b.floats(b.count, 40, WIDTH), b.numbers(b.lengths) if lengths else None
        return getattr(b.fluid.contrib.layers, name)(x, *[None] * states, WIDTH, 2, length, **options)[0]

    return job


def unit(name, states):
    def job(layers, b):
        step = getattr(b.fluid.contrib.layers, name)("unit", WIDTH)
        results, program = step(*[b.dense(WIDTH) for _ in range(1 + states)]), b.fluid.default_main_program()
        by_name = sorted(program.all_parameters(), key=lambda each: each.name)
        program.all_parameters = lambda: by_name  # so that both engines give each the same values
        return results

    return job


def data_norm(layers, b):
    y = layers.data_norm(b.dense(400))
    b.initialise = lambda: (b.exe.run(b.fluid.default_startup_program()), y.block.all_parameters())[1]
    return y


def hash_op(layers, b):
    """Fluid's own layer fails in checking its arguments."""
    block = b.fluid.default_main_program().global_block()
    inputs, outputs = {"X": b.tokens(10**6)}, {"Out": block.create_var(dtype="int64")}
    block.append_op(type="hash", inputs=inputs, outputs=outputs, attrs={"num_hash": 2, "mod_by": 10**5})
    return outputs["Out"]


def with_tables(b, results, *tables):
    """Give the layer's parameters these integers, in place of random weights."""

    def initialise():
        b.exe.run(b.fluid.default_startup_program())
        for parameter, table in zip(b.fluid.default_main_program().all_parameters(), tables):
            b.tensor(parameter).set(table.astype("int32"), b.fluid.CPUPlace())
        return []

    b.initialise = initialise
    return results


def tdm_child(layers, b):
    nodes = np.arange(2 * TREE_LAYERS[-1] - 1)
    children = (2 * nodes[:, None] + [1, 2]) * (nodes < TREE_LAYERS[-1] - 1)[:, None]
    tree = np.column_stack([nodes * (children[:, 0] == 0), nodes, nodes, children])
    return with_tables(b, b.fluid.contrib.layers.tdm_child(b.integers(len(nodes), 50), len(nodes), 2), tree)


def tdm_sampler(layers, b):
    items, counts = TREE_LAYERS[-1], [min(size - 1, 5) for size in TREE_LAYERS]
    travel = np.column_stack([size - 1 + np.arange(items) * size // items for size in TREE_LAYERS])
    results = b.fluid.contrib.layers.tdm_sampler(b.integers(items, 1), counts, TREE_LAYERS, items, output_list=False)
    return with_tables(b, results, travel, 1 + np.arange(sum(TREE_LAYERS))[:, None])


def contrib(name, arguments):
    return lambda layers, b: getattr(b.fluid.contrib.layers, name)(*arguments(b))


JOBS = {
    "basic_gru": recurrent("basic_gru", 1),
    "basic_gru both ways, with lengths": recurrent("basic_gru", 1, True, bidirectional=True),
    "basic_lstm": recurrent("basic_lstm", 2),
    "basic_lstm both ways, with lengths": recurrent("basic_lstm", 2, True, bidirectional=True),
    "BasicGRUUnit": unit("BasicGRUUnit", 1),
    "BasicLSTMUnit": unit("BasicLSTMUnit", 2),
    "continuous_value_model": lambda layers, b: layers.continuous_value_model(
        b.vectors(11), b.floats(b.count, 2, gradient=False)
    ),
    "data_norm": data_norm,
    "filter_by_instag": lambda layers, b: layers.filter_by_instag(
        b.dense(400), b.tokens(20, 10), b.numbers(np.arange(5)), False
    ),
    "hash": hash_op,
    "tdm_child": tdm_child,
    "tdm_sampler random": tdm_sampler,
    "shuffle_batch random": contrib("shuffle_batch", lambda b: [b.dense(400)]),
    "partial_concat": contrib("partial_concat", lambda b: [[b.dense(WIDTH) for _ in range(8)], 2]),
    "partial_sum": contrib("partial_sum", lambda b: [[b.dense(WIDTH) for _ in range(8)], 2]),
    "fused_embedding_seq_pool": contrib("fused_embedding_seq_pool", lambda b: [b.tokens(10000), [10000, WIDTH]]),
    "ctr_metric_bundle": contrib("ctr_metric_bundle", lambda b: [b.floats(b.count, 1, gradient=False) for _ in "py"]),
}


def dataset(kind, train=False):
    """A pass over 40 batches like Criteo's: 13 floats, 26 ids and a label on each line."""

    def job(layers, b):
        fluid, folder = b.fluid, tempfile.TemporaryDirectory()
        with open(folder.name + "/part", "w") as file:
            for _ in range(40 * b.count):
                ids = "".join(" 1 %d" % each for each in b.rng.randint(1, 10**5, 26))
                print(13, *b.rng.rand(13).tolist(), ids.lstrip(), 1, b.rng.randint(2), file=file)
        dense, label = fluid.data("dense", [-1, 13]), fluid.data("label", [-1, 1], "int64")
        slots = [fluid.data("slot%d" % n, [-1, 1], "int64", 1) for n in range(26)]
        vectors = [layers.embedding(each, [10**5, 10], True, param_attr="table") for each in slots]
        scores = layers.fc(layers.fc(layers.concat([*vectors, dense], 1), WIDTH, act="relu"), 2)
        fluid.optimizer.SGD(0.01).minimize(layers.mean(layers.softmax_with_cross_entropy(scores, label)))
        weights = b.initialise()[-1]
        b.exe._dump_debug_info = lambda **_: None  # or Fluid leaves a file in the working folder on each pass

        def one_pass():
            data = fluid.DatasetFactory().create_dataset(kind)
            data.set_use_var([dense, *slots, label])
            data.set_batch_size(b.count)
            data.set_filelist([folder.name + "/part"])
            if kind == "InMemoryDataset":
                data.load_into_memory()
            if train:
                b.exe.train_from_dataset(fluid.default_main_program(), data)
                return [b.tensor(weights)]
            for (feed,) in fluid.io.DataLoader.from_dataset(data, [fluid.CPUPlace()]):
                last = feed
            return [last["dense"], last["slot25"]]

        return one_pass

    return job


JOBS["QueueDataset"], JOBS["InMemoryDataset"] = dataset("QueueDataset"), dataset("InMemoryDataset")
JOBS["train_from_dataset"] = dataset("QueueDataset", train=True)
