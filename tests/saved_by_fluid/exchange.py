"""Saves small models with one implementation of Fluid, and checks them with another.

python exchange.py save models                       with Python 3.7 and PaddlePaddle 1.8.5: makes the fixtures
graphcore run exchange.py save FOLDER
python exchange.py check FOLDER                      with PaddlePaddle: does it read what we write?
"""

import contextlib
import os
import sys
import traceback

import numpy as np

LENGTHS = [[4, 1, 3]]


def conv_norm(fluid, x, channels, size, stride=1, groups=1, act=None):
    x = fluid.layers.conv2d(x, channels, size, stride, size // 2, groups=groups, bias_attr=False)
    return fluid.layers.batch_norm(x, act=act)


def classify(fluid, x):
    pooled = fluid.layers.pool2d(x, pool_type="avg", global_pooling=True)
    scores = fluid.layers.fc(fluid.layers.reshape(pooled, [-1, x.shape[1]]), 5, act="softmax")
    return scores, fluid.layers.cross_entropy(scores, fluid.data("label", [None, 1], "int64"))


def mobilenet(fluid):
    """An inverted residual block with squeeze and excitation."""
    layers = fluid.layers
    stem = conv_norm(fluid, fluid.data("image", [None, 3, 12, 12]), 4, 3, 2, act="hard_swish")
    x = conv_norm(fluid, conv_norm(fluid, stem, 8, 1, act="relu6"), 8, 3, groups=8, act="relu6")
    gate = layers.hard_sigmoid(layers.conv2d(layers.pool2d(x, pool_type="avg", global_pooling=True), 8, 1))
    return classify(fluid, stem + conv_norm(fluid, layers.elementwise_mul(x, gate, axis=0), 4, 1))


def resnet(fluid):
    """A stem, and a bottleneck block with a projected shortcut."""
    stem = conv_norm(fluid, fluid.data("image", [None, 3, 12, 12]), 4, 5, act="relu")
    stem = fluid.layers.pool2d(stem, 3, "max", 2, 1)
    x = conv_norm(fluid, conv_norm(fluid, stem, 2, 1, act="relu"), 2, 3, 2, act="relu")
    shortcut = conv_norm(fluid, stem, 8, 1, 2)
    return classify(fluid, fluid.layers.elementwise_add(conv_norm(fluid, x, 8, 1), shortcut, act="relu"))


def tagger(fluid):
    layers = fluid.layers
    words = layers.embedding(fluid.data("words", [None, 1], "int64", 1), [9, 4], is_sparse=True)
    forward = layers.dynamic_gru(layers.fc(words, 9), 3)
    backward, _ = layers.dynamic_lstm(layers.fc(words, 12), 12, is_reverse=True)
    emission = layers.fc(layers.concat([forward, backward], 1), 5)
    cost = layers.linear_chain_crf(emission, fluid.data("tags", [None, 1], "int64", 1), "crf")
    return layers.crf_decoding(emission, fluid.ParamAttr("crf")), cost


# For each model: its input, and the name of its combined parameter file if it has one.
MODELS = {mobilenet: ("image", "params"), resnet: ("image", "params"), tagger: ("words", None)}


def batch(fluid, model):
    rng = np.random.RandomState(0)
    if model is tagger:
        columns = {"words": rng.randint(0, 9, (8, 1)), "tags": rng.randint(0, 5, (8, 1))}
        return {name: fluid.create_lod_tensor(ids, LENGTHS, fluid.CPUPlace()) for name, ids in columns.items()}
    return {"image": rng.randn(4, 3, 12, 12).astype("float32"), "label": rng.randint(0, 5, (4, 1))}


@contextlib.contextmanager
def training(fluid, model):
    """The model's prediction and loss, in fresh programs and a fresh scope."""
    with fluid.scope_guard(fluid.Scope()), fluid.program_guard(fluid.Program(), fluid.Program()):
        with fluid.unique_name.guard():
            prediction, costs = model(fluid)
            loss = fluid.layers.mean(costs)
            fluid.optimizer.Momentum(fluid.layers.exponential_decay(0.1, 2, 0.5), 0.9).minimize(loss)
        yield prediction, loss


def losses(fluid, exe, model, loss, program=None):
    return np.array([exe.run(program, batch(fluid, model), [loss.name])[0] for _ in range(3)])


def predict(fluid, exe, model, folder):
    name, combined = MODELS[model]
    with fluid.scope_guard(fluid.Scope()):
        program, feeds, targets = fluid.io.load_inference_model(folder, exe, params_filename=combined)
        assert feeds == [name]
        return np.array(exe.run(program, {name: batch(fluid, model)[name]}, targets, return_numpy=False)[0])


def save(fluid, exe, model, folder):
    """Train a little, save in every format, and record what comes next."""
    name, combined = MODELS[model]
    with training(fluid, model) as (prediction, loss):
        exe.run(fluid.default_startup_program())
        losses(fluid, exe, model, loss)
        fluid.save(fluid.default_main_program(), os.path.join(folder, "checkpoint"))
        fluid.io.save_persistables(exe, folder, filename="persistables")
        inference = os.path.join(folder, "inference")
        fluid.io.save_inference_model(inference, [name], [prediction], exe, params_filename=combined)
        expected = {"prediction": predict(fluid, exe, model, inference), "losses": losses(fluid, exe, model, loss)}
        np.savez(os.path.join(folder, "expected"), **expected)


def check(fluid, exe, model, folder):
    with np.load(os.path.join(folder, "expected.npz")) as recorded:
        expected = dict(recorded)
    prediction = predict(fluid, exe, model, os.path.join(folder, "inference"))
    np.testing.assert_allclose(prediction, expected["prediction"], rtol=1e-4, atol=1e-6)
    for load in (
        lambda: fluid.load(fluid.default_main_program(), os.path.join(folder, "checkpoint"), exe),
        lambda: fluid.io.load_persistables(exe, folder, filename="persistables"),
    ):
        with training(fluid, model) as (_, loss):
            load()
            np.testing.assert_allclose(losses(fluid, exe, model, loss), expected["losses"], rtol=2e-4)


if __name__ == "__main__":
    from paddle import fluid

    traceback.format_stack = lambda: []  # Fluid would write this machine's paths into every op
    for model in MODELS:
        action = {"save": save, "check": check}[sys.argv[1]]
        action(fluid, fluid.Executor(fluid.CPUPlace()), model, os.path.join(sys.argv[2], model.__name__))
        print(model.__name__, "ok")
