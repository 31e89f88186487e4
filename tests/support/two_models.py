"""Two small models in training, each of which can check that its next step is right."""

import numpy as np

from graphcore import fluid
from graphcore.fluid import layers
from support import get, started
from support import sequences as lod
from support.crf_checks import (
    close,
    column,
    oracle,
)


class Tagger:
    """Embedding -> fc -> CRF on LoD input, trained with Adam."""

    lengths = (4, 2, 3)

    def __init__(self, tags=4, start=True):
        words = fluid.data("word_ids", [-1, 1], "int64", lod_level=1)
        gold = fluid.data("gold_tags", [-1, 1], "int64", lod_level=1)
        vectors = layers.embedding(words, [20, 5], param_attr=fluid.ParamAttr(name="word_table"))
        scores = layers.fc(vectors, tags, param_attr=fluid.ParamAttr(name="proj_w"), bias_attr=False)
        self.loss = layers.mean(layers.linear_chain_crf(scores, gold, param_attr=fluid.ParamAttr(name="chain_w")))
        fluid.optimizer.Adam(0.05).minimize(self.loss)
        self.words, self.gold = column([3, 9, 0, 19, 7, 7, 12, 1, 5]), column([0, 1, 2, 3, 3, 0, 2, 1, 1])
        self.exe = fluid.Executor(fluid.CPUPlace())
        if start:
            self.exe.run(fluid.default_startup_program())
            self.step()

    def step(self, program=None, fetch=(), **replaced):
        feed = dict({"word_ids": lod(self.words, self.lengths), "gold_tags": lod(self.gold, self.lengths)}, **replaced)
        return self.exe.run(program or fluid.default_main_program(), feed=feed, fetch_list=[self.loss, *list(fetch)])

    def assert_step(self, **kwargs):
        scores = get("word_table")[self.words.ravel()].dot(get("proj_w"))
        want = oracle(scores, self.gold, get("chain_w"), self.lengths)[0].mean()
        close(self.step(**kwargs)[0], [want])

    def spoiled(self, rows, value):
        rows = rows.copy()
        rows[5] = value
        return lod(rows, self.lengths)


class Dense:
    """Squared error of fc(features) + embedding(item_ids), trained with Momentum."""

    def __init__(self):
        features = fluid.data("features", [-1, 4], "float32")
        ids = fluid.data("item_ids", [-1, 1], "int64")
        out = layers.fc(features, 2, param_attr=fluid.ParamAttr(name="dense_w"), bias_attr=False)
        out = out + layers.embedding(ids, [10, 2], param_attr=fluid.ParamAttr(name="item_table"))
        self.loss = layers.mean(layers.square(out))
        fluid.optimizer.Momentum(0.05, 0.9).minimize(self.loss)
        self.features, self.ids = np.random.RandomState(0).randn(3, 4).astype("float32"), column([1, 8, 3])
        self.exe = started()
        self.step()

    def step(self, fetch=(), without=None, **replaced):
        feed = dict({"features": self.features, "item_ids": self.ids}, **replaced)
        feed.pop(without, None)
        return self.exe.run(fluid.default_main_program(), feed=feed, fetch_list=[self.loss, *list(fetch)])

    def assert_step(self, **kwargs):
        want = np.mean((self.features.dot(get("dense_w")) + get("item_table")[self.ids.ravel()]) ** 2)
        loss = self.step(**kwargs)[0]
        assert loss.dtype == np.float32
        close(loss, [want])
