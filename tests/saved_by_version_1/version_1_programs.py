"""The programs whose files are kept here. The tests build them again, as the scripts that saved them would."""

import numpy as np

from graphcore import fluid
from graphcore.fluid import layers

TAGS = ["O", "B-X", "I-X"]
# For each kind of checkpoint: how to save it into a folder, and how to load it.
CHECKPOINTS = {
    "pickles": (
        lambda exe, folder: fluid.save(fluid.default_main_program(), f"{folder}/run"),
        lambda exe, folder: fluid.load(fluid.default_main_program(), f"{folder}/run"),
    ),
    "separate": (fluid.io.save_persistables, fluid.io.load_persistables),
    "combined": (
        lambda exe, folder: fluid.io.save_persistables(exe, folder, filename="state"),
        lambda exe, folder: fluid.io.load_persistables(exe, folder, filename="state"),
    ),
}


def normal(*shape):
    return 2 * np.random.RandomState(1).standard_normal(shape).astype("float32")


def training():
    """A seeded program with dropout, a schedule and Adam. Returns a function that takes a step and gives the loss."""
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 7
    loss = layers.mean(layers.square(layers.fc(layers.dropout(fluid.data("x", [None, 6]), 0.5), 2) - 1))
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 2, 0.5)).minimize(loss)
    return lambda exe: exe.run(feed={"x": normal(5, 6)}, fetch_list=[loss])[0]


def toolkit():
    """A lambda layer under every CRF layer. Each pixel is a token."""
    image = layers.lambda_layer(fluid.data("image", [None, 2, 2, 3]), 4, 2, r=3, num_heads=2, name="local")
    image = layers.lambda_layer(image, 4, 2, n=6, num_heads=2, name="global")
    scores = layers.fc(layers.transpose(layers.reshape(image, [0, 4, 6]), [0, 2, 1]), 3, num_flatten_dims=2)
    tags, length = fluid.data("tags", [None, 6], "int64"), fluid.data("length", [None], "int64")
    mask, candidates = fluid.data("mask", [None, 6], "bool"), fluid.data("candidates", [None, 6, 3], "bool")
    legal = {"allowed_transitions": layers.crf_allowed_transitions(TAGS, "IOB2")}
    return [
        layers.linear_chain_crf(scores, tags, "crfw", length, **legal),
        layers.partial_label_crf(scores, candidates, "crfw", length, **legal),
        layers.crf_decoding(scores, "crfw", length=length, **legal),
        layers.crf_decoding(scores - 9 * layers.assign(np.float32([1, 1, 0])), "crfw", length=length),  # unconstrained
        layers.crf_marginals(scores, "crfw", mask=mask, **legal),
        *layers.crf_nbest(scores, "crfw", 3, length, **legal),
    ]


def toolkit_feed():
    tags = np.array([[1, 2, 0, 1, 1, 2], [0, 1, 2, 2, 0, 0]])
    candidates = (np.arange(3) == tags[..., None]) | (np.arange(6) % 2 == 0)[:, None]
    feed = {"image": normal(2, 2, 2, 3), "tags": tags, "length": np.array([6, 4]), "candidates": candidates}
    return feed | {"mask": normal(2, 6) > -2}


def _lstm_cell(x):
    cell = layers.LSTMCell(4, gate_activation=layers.tanh, activation=layers.relu)
    return cell(x, [layers.fc(x, 4), layers.fc(x, 4)])[0]


def _patches(x):
    image, size = layers.reshape(layers.fc(x, 4), [1, 1, 5, 4]), layers.assign(np.float32([[3, 3]]))
    return layers.im2sequence(image, 2, input_image_size=size)


# Layers that version 1 computed otherwise than Fluid. Each takes [5, 6] rows of one sequence.
QUIRKS = {
    "swish": lambda x: layers.swish(layers.fc(x, 4), beta=1.7),
    "clamp": lambda x: layers.clamp(layers.fc(x, 4), max=1.0),
    "gru_unit": lambda x: layers.gru_unit(layers.fc(x, 6), layers.fc(x, 2), 6, activation="relu")[0],
    "lstm_cell": _lstm_cell,
    "proj_activation": lambda x: layers.dynamic_lstmp(layers.fc(x, 8), 8, 2, proj_activation="relu")[0],
    "cell_activation": lambda x: layers.dynamic_lstmp(layers.fc(x, 8), 8, 2, cell_activation="relu")[0],
    "squeeze": lambda x: layers.squeeze(layers.unsqueeze(layers.sequence_pool(layers.fc(x, 4), "sum"), [2]), []),
    "hsigmoid": lambda x: layers.hsigmoid(x, layers.assign(np.arange(5)[:, None]), 5),
    "trace": lambda x: layers.trace(layers.fc(x, 4), 1, 1, 0),
    "im2sequence": _patches,
}


def quirk(name):
    return QUIRKS[name](fluid.data("x", [None, 6], lod_level=1))


def quirk_feed():
    return {"x": fluid.create_lod_tensor(normal(5, 6), [[5]], fluid.CPUPlace())}


def answers(exe, program, feed, targets):
    return [np.array(each) for each in exe.run(program, feed, targets, return_numpy=False)]
