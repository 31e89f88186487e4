"""The jobs of layers.py that take several layers, and those that make their own step: optimizers, feeding, files."""

import os
import tempfile

import numpy as np
from layer_cases import VOCABULARY, WIDE
from layer_inputs import CLASSES, WIDTH


def chain(layers, b):
    return layers.linear_chain_crf(b.vectors(CLASSES), b.tokens(CLASSES), b.fluid.ParamAttr("transitions"))


def best_path(layers, b):
    layers.create_parameter([CLASSES + 2, CLASSES], "float32", "transitions")
    return layers.crf_decoding(b.vectors(CLASSES, False), b.fluid.ParamAttr("transitions"))


def _branches(layers, b):
    x = b.floats(b.count, WIDE, gradient=False)
    return lambda: layers.relu(x), lambda: layers.square(x)


def _truth(b):
    return b.input(np.array([True]), shape=[1])


def counted_loop(layers, b):
    start = [layers.zeros([1], "int64"), b.floats(b.count, WIDTH, gradient=False)]
    return layers.while_loop(lambda i, x: i < 30, lambda i, x: [i + 1, layers.tanh(x)], start)[1]


def through_an_array(layers, b):
    array, first = layers.create_array("float32"), layers.zeros([1], "int64")
    for index in range(4):
        layers.array_write(b.floats(b.count, 250, gradient=False), first + index, array)
    return layers.tensor_array_to_tensor(array)[0], layers.array_read(array, first), layers.array_length(array)


def by_rows(layers, b):
    x, mask = b.floats(b.count, WIDE), b.integers(2, 1, dtype="bool")
    return layers.control_flow.merge_lod_tensor(*layers.control_flow.split_lod_tensor(x, mask), x, mask)


def by_steps(layers, b):
    x, flow = b.vectors(gradient=False), layers.control_flow
    table = flow.lod_rank_table(x)
    return flow.array_to_lod_tensor(flow.lod_tensor_to_array(x, table), table), flow.max_sequence_len(table)


def by_rank(layers, b):
    return layers.reorder_lod_tensor_by_rank(b.vectors(), layers.control_flow.lod_rank_table(b.tokens(2)))


PROGRAMS = {
    "linear_chain_crf": chain,
    "crf_decoding": best_path,
    "sequence_first_step": lambda layers, b: layers.sequence_first_step(b.vectors()),
    "sequence_last_step": lambda layers, b: layers.sequence_last_step(b.vectors()),
    "lod_append": lambda layers, b: layers.lod_append(b.floats(b.count, WIDE, gradient=False), [0, b.count]),
    "cond": lambda layers, b: layers.cond(_truth(b), *_branches(layers, b)),
    "case": lambda layers, b: layers.case([(_truth(b), branch) for branch in _branches(layers, b)]),
    "switch_case": lambda layers, b: layers.switch_case(layers.cast(_truth(b), "int32"), list(_branches(layers, b))),
    "while_loop": counted_loop,
    "tensor_array_to_tensor": through_an_array,
    "merge_lod_tensor": by_rows,
    "array_to_lod_tensor": by_steps,
    "reorder_lod_tensor_by_rank": by_rank,
}


def _weights(layers, b):
    """Four matrices and their biases, as in a small network."""
    return [layers.create_parameter(shape, "float32") for shape in [[b.count, 250], [250]] * 4]


def _updating(b, weight):
    b.initialise()
    step, result = b.step([]), [b.tensor(weight)]
    return lambda: step() or result


def optimizer(name, *arguments):
    def job(layers, b):
        pairs = list(zip(_weights(layers, b), _weights(layers, b)))  # the second set stands for gradients
        getattr(b.fluid.optimizer, name)(0.01, *arguments).apply_gradients(pairs)
        return _updating(b, pairs[0][0])

    return job


def sparse(name):
    def job(layers, b):
        vectors = layers.embedding(b.integers(VOCABULARY, 25, 1), [VOCABULARY, WIDTH], is_sparse=True)
        _, pairs = getattr(b.fluid.optimizer, name)(0.01).minimize(layers.mean(layers.square(vectors)))
        return _updating(b, pairs[0][0])

    return job


def averaging(start):
    def job(layers, b):
        weights = _weights(layers, b)
        start(b.fluid.optimizer, layers.sums([layers.mean(layers.square(each)) for each in weights]))
        return _updating(b, weights[0])

    return job


OPTIMIZERS = {
    **{name: optimizer(name) for name in ("SGD", "Adagrad", "DecayedAdagrad", "Adadelta", "RMSProp", "Ftrl")},
    **{name: optimizer(name) for name in ("Adam", "Adamax", "Lamb")},
    **{name: optimizer(name, 0.9) for name in ("Momentum", "LarsMomentum")},
    **{name + " sparse": sparse(name) for name in ("SGD", "Adagrad", "Adam")},
    "ExponentialMovingAverage": averaging(lambda module, loss: module.ExponentialMovingAverage().update()),
    "ModelAverage": averaging(lambda module, loss: (module.SGD(0.01).minimize(loss), module.ModelAverage(0.15))),
    "LookaheadOptimizer": averaging(lambda module, loss: module.LookaheadOptimizer(module.SGD(0.01)).minimize(loss)),
}


def feeding(shape, dtype, lod_level, sample):
    def job(layers, b):
        variables = [layers.data("x", shape, dtype=dtype, lod_level=lod_level), layers.data("y", [1], dtype="int64")]
        feeder = b.fluid.DataFeeder(variables, b.fluid.CPUPlace())
        samples = [(sample(b.rng, length), int(length)) for length in b.lengths]
        return lambda: list(feeder.feed(samples).values())

    return job


def files(save, load, loading):
    def job(layers, b):
        x = y = b.floats(b.count, WIDE)
        for _ in range(4):
            y = layers.fc(y, b.count)
        result, folder = [b.tensor(b.initialise()[0])], tempfile.TemporaryDirectory()

        def run(action):
            action(b.fluid, b.exe, os.path.join(folder.name, "model"), x, y)
            return result

        run(save)
        return lambda: run(load if loading else save)

    return job


FORMATS = {
    "persistables": (
        lambda fluid, exe, path, x, y: fluid.io.save_persistables(exe, path),
        lambda fluid, exe, path, x, y: fluid.io.load_persistables(exe, path),
    ),
    "inference_model": (
        lambda fluid, exe, path, x, y: fluid.io.save_inference_model(path, [x.name], [y], exe),
        lambda fluid, exe, path, x, y: fluid.io.load_inference_model(path, exe),
    ),
    "program": (
        lambda fluid, exe, path, x, y: fluid.save(fluid.default_main_program(), path),
        lambda fluid, exe, path, x, y: fluid.load(fluid.default_main_program(), path, exe),
    ),
}

DATA = {
    "DataFeeder arrays": feeding([1, 28, 28], "float32", 0, lambda rng, length: rng.rand(784).astype("float32")),
    "DataFeeder lists": feeding([WIDTH], "float32", 0, lambda rng, length: rng.rand(WIDTH).tolist()),
    "DataFeeder sentences": feeding([1], "int64", 1, lambda rng, length: rng.randint(0, WIDE, length).tolist()),
    **{"save " + name: files(*pair, loading=False) for name, pair in FORMATS.items()},
    **{"load " + name: files(*pair, loading=True) for name, pair in FORMATS.items()},
}
