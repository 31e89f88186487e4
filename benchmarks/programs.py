#!/usr/bin/env python3
"""Time whole programs beside Fluid, each in its own process.

Run it with the Python that has graphcore, after peers.sh. Fluid's time is the better of one thread and all.
Both start from the same weights and inputs, so their first results must agree.
"""

import argparse
import importlib
import math
import os
import sys

import numpy as np

sys.dont_write_bytecode = True
TARGET, VOCABULARY, BATCHES = 2.0, 20000, 4


def text_cnn(fluid, feed, batch):
    """Filters of three lengths over word vectors, then the maximum over time."""
    layers = fluid.layers
    words = layers.embedding(feed.sentences(batch), [VOCABULARY, 128], is_sparse=True)
    pooled = [fluid.nets.sequence_conv_pool(words, 128, length, act="tanh") for length in (3, 4, 5)]
    scores = layers.fc(layers.concat(pooled, 1), 2)
    return layers.softmax_with_cross_entropy(scores, feed.ids(2, batch, 1)), fluid.optimizer.Adagrad(0.002)


def transformer(fluid, feed, batch, length=64, width=128, heads=4):
    """Two encoder blocks, and a class for the whole text."""
    layers = fluid.layers

    def dense(x, size, act=None):
        return layers.fc(x, size, num_flatten_dims=2, act=act)

    def by_head(x):
        return layers.transpose(layers.reshape(dense(x, width), [0, 0, heads, width // heads]), [0, 2, 1, 3])

    h = fluid.embedding(feed.ids(2000, batch, length), [2000, width])
    h = h + layers.create_parameter([length, width], "float32")
    for _ in range(2):
        scores = layers.matmul(by_head(h), by_head(h), transpose_y=True, alpha=(width // heads) ** -0.5)
        mixed = layers.transpose(layers.matmul(layers.softmax(scores), by_head(h)), [0, 2, 1, 3])
        h = layers.layer_norm(h + dense(layers.reshape(mixed, [0, 0, width]), width), begin_norm_axis=2)
        h = layers.layer_norm(h + dense(dense(h, 4 * width, "relu"), width), begin_norm_axis=2)
    scores = layers.fc(layers.reduce_mean(h, 1), 4)
    return layers.softmax_with_cross_entropy(scores, feed.ids(4, batch, 1)), fluid.optimizer.Adam(1e-4)


def _convolved(layers, x, filters, side, stride=1, groups=1, act="relu"):
    y = layers.conv2d(x, filters, side, stride, side // 2, groups=groups, bias_attr=False, use_cudnn=groups == 1)
    return layers.batch_norm(y, act=act)


def _classified(fluid, feed, x, batch, classes):
    scores = fluid.layers.fc(fluid.layers.pool2d(x, pool_type="avg", global_pooling=True), classes)
    loss = fluid.layers.softmax_with_cross_entropy(scores, feed.ids(classes, batch, 1))
    return loss, fluid.optimizer.Momentum(1e-3, 0.9)


def mobilenet(fluid, feed, batch):
    """MobileNet v1 at its full size."""
    h = _convolved(fluid.layers, feed.images(batch, 224), 32, 3, 2)
    for filters, stride in zip(
        [64, 128, 128, 256, 256] + [512] * 6 + [1024] * 2, [1, 2, 1, 2, 1, 2] + [1] * 5 + [2, 1]
    ):
        h = _convolved(fluid.layers, h, h.shape[1], 3, stride, groups=h.shape[1])
        h = _convolved(fluid.layers, h, filters, 1)
    return _classified(fluid, feed, h, batch, 1000)


def resnet(fluid, feed, batch):
    """A 7x7 stem and three stages of two residual blocks."""
    layers = fluid.layers
    h = layers.pool2d(_convolved(layers, feed.images(batch, 96), 32, 7, 2), 3, "max", 2, 1)
    for filters, stride in [(32, 1), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1)]:
        shortcut = h if stride == 1 else _convolved(layers, h, filters, 1, stride, act=None)
        h = _convolved(layers, _convolved(layers, h, filters, 3, stride), filters, 3, act=None)
        h = layers.relu(h + shortcut)
    return _classified(fluid, feed, h, batch, 100)


def word2vec(fluid, feed, batch, width=128, negatives=5):
    """Skip-gram with negative sampling."""
    layers = fluid.layers
    centre = fluid.embedding(feed.ids(VOCABULARY, batch, 1), [VOCABULARY, width], is_sparse=True)
    context = fluid.embedding(feed.ids(VOCABULARY, batch, 1 + negatives), [VOCABULARY, width], is_sparse=True)
    scores = layers.reshape(layers.matmul(centre, context, transpose_y=True), [-1, 1 + negatives])
    labels = feed.input(lambda: np.tile(np.eye(1, 1 + negatives, dtype="float32"), (batch, 1)))
    return layers.sigmoid_cross_entropy_with_logits(scores, labels), fluid.optimizer.SGD(0.1)


# A name, then the model, its batch size and whether it trains.
PROGRAMS = {
    "text_cnn train": ("text_cnn", 64, True),
    "transformer train": ("transformer", 16, True),
    "transformer infer 1": ("transformer", 1, False),
    "transformer infer 16": ("transformer", 16, False),
    "mobilenet infer 1": ("mobilenet", 1, False),
    "mobilenet infer 8": ("mobilenet", 8, False),
    "resnet train": ("resnet", 16, True),
    "word2vec train": ("word2vec", 512, True),
}


class Feed:
    """Declares inputs, and draws a few seeded batches of them."""

    def __init__(self, fluid):
        self.fluid, self.rng, self.batches = fluid, np.random.RandomState(0), [{} for _ in range(BATCHES)]

    def input(self, draw):
        name = "input%d" % len(self.batches[0])
        for batch in self.batches:
            batch[name] = example = draw()
        lod_level = 0 if isinstance(example, np.ndarray) else 1
        return self.fluid.data(name, [-1, *np.array(example).shape[1:]], str(np.array(example).dtype), lod_level)

    def ids(self, high, *shape):
        return self.input(lambda: self.rng.randint(0, high, shape).astype("int64"))

    def images(self, batch, side):
        return self.input(lambda: self.rng.rand(batch, 3, side, side).astype("float32"))

    def sentences(self, batch):
        def draw():
            lengths = self.rng.randint(10, 60, batch)
            words = self.rng.randint(0, VOCABULARY, (lengths.sum(), 1)).astype("int64")
            return self.fluid.create_lod_tensor(words, [lengths.tolist()], self.fluid.CPUPlace())

        return self.input(draw)


def prepare(model, batch, trains):
    """A step, and the batches to give it."""
    fluid = importlib.import_module(os.environ["FLUID_MODULE"])
    feed, exe, program = Feed(fluid), fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    losses, optimizer = globals()[model](fluid, feed, batch)
    loss = fluid.layers.mean(losses)
    if trains:
        optimizer.minimize(loss)
    exe.run(fluid.default_startup_program())
    for parameter in sorted(program.all_parameters(), key=lambda each: each.name):
        shape = parameter.shape
        if len(shape) > 1:
            spread = math.sqrt(6 / (np.prod(shape[1:]) if len(shape) > 2 else shape[0]))
            weights = feed.rng.uniform(-spread, spread, shape).astype("float32")
            fluid.global_scope().find_var(parameter.name).get_tensor().set(weights, fluid.CPUPlace())
    program = program if trains else program.clone(for_test=True)
    return lambda batch: exe.run(program, feed=batch, fetch_list=[loss], use_program_cache=True)[0], feed.batches


def main():
    from run import ENGINES, launch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", metavar="NAME", help="only programs whose name holds this (repeatable)")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing (default: %(default)s)")
    args = parser.parse_args()
    names = [name for name in PROGRAMS if not args.k or any(text in name for text in args.k)]
    if not names:
        parser.error("no program matches; they are " + ", ".join(PROGRAMS))

    table = {name: (ENGINES[name][0], "programs", ENGINES[name][2]) for name in ("graphcore", "paddle", "paddle-mt")}
    problems = []
    print("%-22s" % "ms a step" + "".join("%11s" % engine for engine in table))
    for name in names:
        job = dict(zip(("model", "batch", "trains"), PROGRAMS[name]))
        results = [launch(table, engine, "prepare", job, args.seconds) for engine in table]
        if not all(results):
            problems.append("%s: failed" % name)
            continue
        steps, values = ([result[key] for result in results] for key in ("step", "value"))
        ratio = min(steps[1:]) / steps[0]
        print("%-22s" % name + "".join("%11.3f" % (1e3 * step) for step in steps) + "%8.2fx" % ratio, flush=True)
        if not np.allclose(values, values[0], rtol=1e-4):
            problems.append("%s: results differ, %s" % (name, values))
        if ratio < TARGET:
            problems.append("%s: less than %g times Fluid's speed" % (name, TARGET))
    print("\n".join(problems) or "every program agrees with Fluid, and is at least %g times as fast" % TARGET)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
