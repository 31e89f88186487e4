"""Small models whose gradients are known, for testing what is done with them."""

import numpy as np

from graphcore import fluid
from graphcore.fluid import layers
from support import fresh, get, started


def parameter(name, start, **attr):
    start = np.asarray(start)
    initializer = fluid.initializer.NumpyArrayInitializer(start)
    return layers.create_parameter(start.shape, start.dtype, attr=fluid.ParamAttr(name, initializer, **attr))


def linear_loss(*parameters):
    """A loss whose gradient for the parameter `w` is whatever is fed as `w_slope`."""
    terms = [layers.reduce_sum(p * fluid.data(p.name + "_slope", p.shape, p.dtype)) for p in parameters]
    return layers.sums([term.astype("float64") for term in terms])


def step(exe, **slopes):
    exe.run(feed={name + "_slope": slope for name, slope in slopes.items()})


def persistables():
    return {v.name for v in fluid.default_main_program().list_vars() if v.persistable}


# Ids repeat within a batch and come and go between batches. Row 6 is never used.
BATCHES = np.array([[0, 1, 1, 2], [3, 3, 3, 4], [5, 0, 4, 4], [2, 2, 5, 3]]).reshape(4, 4, 1)
TABLE = np.random.default_rng(0).standard_normal((7, 3))


def train_table(make_optimizer, lookup="sparse", padding_idx=None):
    """The table after each batch, and the plan's source. Two lookups share it: sparse, dense, or by one-hot product."""
    with fresh():
        table = parameter("table", TABLE)

        def vectors(name):
            if lookup == "product":
                return layers.matmul(fluid.data(name, [-1, 7], "float64"), table)
            ids = fluid.data(name, [-1, 1], "int64")
            return layers.embedding(ids, [7, 3], lookup == "sparse", False, padding_idx, "table", "float64")

        def fed(ids):
            return np.eye(7)[ids.ravel()] * (ids != padding_idx) if lookup == "product" else ids

        make_optimizer().minimize(layers.reduce_sum(layers.square(vectors("a") - 0.5 * vectors("b") - 1)))
        exe, history = started(), []
        for ids in BATCHES:
            exe.run(feed={"a": fed(ids), "b": fed(ids[::-1])})
            history.append(get("table"))
        (job,) = fluid.default_main_program().compiled.values()
        return np.array(history), job.latest.source
