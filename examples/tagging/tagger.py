"""A model with a CRF on top: the programs that train it and decode with it, and the loops that run them."""

import math
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

import graphcore.fluid as fluid
from tagging.corpus import Corpus
from tagging.features import Ids
from tagging.models import Model

BATCH_SIZE = 32  # sentences
PLACE = fluid.CPUPlace()


class Tagger:
    """Learns to give every token one of `tags`."""

    def __init__(self, model: Model, tags: list[str], seed: int) -> None:
        self._model, self._tags = model, tags
        self._random = np.random.default_rng(seed)
        self._training, startup = fluid.Program(), fluid.Program()
        # Drawn rather than copied, since Fluid takes a seed of 0 to mean "unseeded".
        self._training.random_seed = startup.random_seed = int(self._random.integers(1, 2**31))

        with fluid.program_guard(self._training, startup), fluid.unique_name.guard():
            ids = fluid.data("ids", [None, model.ids_per_token], "int64", lod_level=1)
            scores = model.scores(ids, len(tags))
            gold = fluid.data("gold", [None, 1], "int64", lod_level=1)
            # Every token's gradient reaches the transitions, which would make their steps too short.
            transitions = fluid.ParamAttr("transitions", fluid.initializer.Constant(0.0), learning_rate=3.0)
            self._cost = fluid.layers.reduce_sum(fluid.layers.linear_chain_crf(scores, gold, transitions))
            self._best_path = fluid.layers.crf_decoding(scores, transitions)
            self._decoding = self._training.clone(for_test=True)
            model.optimizer().minimize(self._cost)

        self._executor, self._scope = fluid.Executor(PLACE), fluid.Scope()
        self._executor.run(startup, scope=self._scope)

    def train(self, corpus: Corpus, epochs: int | None = None) -> None:
        """Pass over the corpus `epochs` times: by default 4, or up to 20 if it is small."""
        batches = math.ceil(len(corpus.sentences) / BATCH_SIZE)
        epochs = epochs or min(max(1000 // batches, 4), 20)
        numbers = {tag: number for number, tag in enumerate(self._tags)}
        labels = np.array([numbers[tag] for tag in corpus.column(-1)], np.int64)[:, None]
        ids, gold = _by_sentence(self._model.encode(corpus), corpus), _by_sentence(labels, corpus)

        with tqdm(total=epochs * batches, desc="training", unit="batch") as progress:
            for epoch in range(1, epochs + 1):
                total = 0.0
                for batch in _batches(self._random.permutation(len(ids))):
                    feed = {"ids": _pack(ids, batch), "gold": _pack(gold, batch)}
                    (cost,) = self._executor.run(self._training, feed, [self._cost], scope=self._scope)
                    total += cost.item()
                    progress.update()
                progress.set_postfix(epoch=epoch, loss=total / len(ids))

    def tag(self, corpus: Corpus) -> list[list[str]]:
        """The most likely tags for each sentence."""
        ids = _by_sentence(self._model.encode(corpus), corpus)
        paths = []
        for batch in _batches(np.arange(len(ids))):
            feed = {"ids": _pack(ids, batch)}
            paths += self._executor.run(self._decoding, feed, [self._best_path], scope=self._scope, return_numpy=False)
        numbers = np.concatenate([np.array(path).ravel() for path in paths])
        return [[self._tags[number] for number in path] for path in _by_sentence(numbers, corpus)]


def _by_sentence(rows: Ids, corpus: Corpus) -> list[Ids]:
    return np.split(rows, np.cumsum(corpus.lengths)[:-1])


def _batches(order: Ids) -> Iterator[Ids]:
    return (order[start : start + BATCH_SIZE] for start in range(0, len(order), BATCH_SIZE))


def _pack(sentences: list[Ids], batch: Ids) -> fluid.LoDTensor:
    """Some sentences end to end, with no padding: the LoD records where each one stops."""
    chosen = [sentences[index] for index in batch]
    return fluid.create_lod_tensor(np.concatenate(chosen), [[len(rows) for rows in chosen]], PLACE)
