"""A small model in training, and every way to save and load it."""

import numpy as np

from graphcore import fluid
from graphcore.fluid import io, layers
from support import get, started

FEED = {"x": np.random.default_rng(0).standard_normal((6, 3), "float32")}


class Model:
    """Seeded dropout, a schedule and Adam: each keeps state of its own."""

    def __init__(self, width=4, name="w"):
        self.program = fluid.default_main_program()
        self.program.random_seed = 5
        self.out = layers.fc(layers.dropout(fluid.data("x", [-1, 3]), 0.5), width, param_attr=name, bias_attr="b")
        self.loss = layers.mean(layers.square(self.out - 1))
        fluid.optimizer.Adam(layers.exponential_decay(0.1, 2, 0.5)).minimize(self.loss)
        self.exe = started()

    def train(self, steps=1):
        return [self.exe.run(self.program, FEED, [self.loss])[0].item() for _ in range(steps)]

    def state(self):
        return {v.name: get(v.name).tobytes() for v in io.get_program_persistable_vars(self.program)}


def _load_state(model, path):
    fluid.set_program_state(model.program, fluid.load_program_state(path))


# For each: how to save a model into a folder, and how to load it from there.
CHECKPOINTS = {
    "separate": (lambda m, d: io.save_persistables(m.exe, d), lambda m, d: io.load_persistables(m.exe, d)),
    "combined": (
        lambda m, d: io.save_persistables(m.exe, d, filename="all"),
        lambda m, d: io.load_persistables(m.exe, d, filename="all"),
    ),
    "pickled": (lambda m, d: fluid.save(m.program, d / "model"), lambda m, d: fluid.load(m.program, d / "model")),
    "folder": (lambda m, d: io.save_persistables(m.exe, d), lambda m, d: fluid.load(m.program, d, m.exe)),
    "state of a folder": (lambda m, d: io.save_persistables(m.exe, d), _load_state),
    "state of pickles": (
        lambda m, d: fluid.save(m.program, d / "model"),
        lambda m, d: _load_state(m, d / "model.pdparams"),
    ),
}
