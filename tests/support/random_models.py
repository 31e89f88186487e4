"""Random programs, and all that training them gives."""

import numpy as np
from hypothesis import strategies as st

from graphcore import fluid
from graphcore.fluid import layers
from support import declare, fresh, get, started


def overwritten(a, b):
    copy = layers.assign(a)
    doubled = copy * 2.0
    layers.assign(b, copy)
    return copy + doubled


# Each takes two [batch, 4] variables to a third.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a - b * 1.0,
    lambda a, b: a / (layers.square(b) + 1.0),
    lambda a, b: layers.elementwise_max(a, b),
    lambda a, b: layers.relu(a),
    lambda a, b: layers.tanh(a),
    lambda a, b: layers.sigmoid(a) + 0.0,
    lambda a, b: layers.softmax(a),
    lambda a, b: layers.assign(a),
    lambda a, b: layers.fc(a, 4),
    lambda a, b: a * layers.create_parameter([4], "float64"),
    lambda a, b: a + layers.reduce_mean(b, 1, keep_dim=True),
    lambda a, b: a * layers.reduce_sum(b, 0, keep_dim=True),
    lambda a, b: a + layers.mean(b),
    lambda a, b: a * layers.cast(b > 0, "float64"),
    lambda a, b: a * layers.ones_like(b) + layers.zeros_like(b),
    lambda a, b: layers.fill_constant_batch_size_like(a, [-1, 4], "float64", 0.5),
    lambda a, b: a + layers.exp(layers.fill_constant([4], "float64", 0.25)),
    lambda a, b: layers.concat([a[:, :1], b[:, 1:]], 1),
    lambda a, b: a[::-1] + a,
    lambda a, b: layers.reshape(layers.transpose(layers.reshape(a, [-1, 2, 2]), [0, 2, 1]), [-1, 4]),
    lambda a, b: layers.transpose(layers.transpose(a, [1, 0]) * 3.0, [1, 0]),
    lambda a, b: layers.matmul(a, layers.matmul(a, b, transpose_x=True)) * 0.1,
    lambda a, b: layers.batch_norm(a),
    overwritten,
]

pick = st.integers(0, 1000)
recipes = st.lists(st.tuples(st.sampled_from(STEPS), pick, pick, st.booleans()), min_size=1, max_size=14)


def train(recipe, batches=(3, 1, 5)):
    """Everything fetched and stored over a few steps of a random program."""
    with fresh():
        fluid.default_startup_program().random_seed = 1
        variables, fetches = declare(x=np.zeros((1, 4)), y=np.zeros((1, 4))), ["x"]
        for step, first, second, fetched in recipe:
            variables.append(step(*[variables[-1 - index % len(variables)] for index in (first, second)]))
            fetches += variables[-1:] * fetched
        loss = layers.mean(layers.sin(layers.fc(variables[-1] + variables[0], 2)))
        _, pairs = fluid.optimizer.Momentum(0.1, 0.9).minimize(loss)
        fetches += [loss, "x@GRAD", *pairs[0]]
        exe, rng, results = started(), np.random.default_rng(0), []
        for batch in batches:
            feed = {"x": rng.standard_normal((batch, 4)), "y": rng.standard_normal((batch, 4))}
            untouched = {name: array.copy() for name, array in feed.items()}
            fetched = exe.run(feed=feed, fetch_list=fetches)
            results += [array.copy() for array in fetched]
            for array in fetched:  # each is the caller's own, so this must reach nothing else
                assert not np.isnan(array).any()
                array[...] = np.nan
            assert all(np.array_equal(feed[name], untouched[name]) for name in feed)
        return results + [get(v.name) for v in fluid.default_main_program().list_vars() if v.persistable]
