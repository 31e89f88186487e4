"""A model with a CRF on top: the programs that train it and decode with it, and the loops that run them."""

import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import graphcore.fluid as fluid
from graphcore.fluid import distributed
from tagging.corpus import Corpus, CorpusError
from tagging.features import Features, Ids
from tagging.models import MODELS
from tagging.schemes import find_scheme

BATCH_SIZE = 32  # sentences, for each rank under mpiexec
PLACE = fluid.CPUPlace()


class Tagger:
    """Gives every token one of `tags`, from its first `width` columns. `untrained` and `load` make one."""

    def __init__(self, model: str, width: int, tags: list[str], features: Features, scheme: str | None) -> None:
        """With a chunking `scheme`, it gives only well-formed chunks."""
        self.model, self.width, self.tags, self.features, self.scheme = model, width, tags, features, scheme
        self._training, self._startup = fluid.Program(), fluid.Program()
        with fluid.program_guard(self._training, self._startup), fluid.unique_name.guard():
            ids = fluid.data("ids", [None, len(features.templates)], "int64", lod_level=1)
            scores = MODELS[model].scores(ids, features.count, len(tags))
            gold = fluid.data("gold", [None, 1], "int64", lod_level=1)
            # Every token's gradient reaches the transitions, which would make their steps too short.
            transitions = fluid.ParamAttr("transitions", fluid.initializer.Constant(0.0), learning_rate=3.0)
            self._cost = fluid.layers.reduce_sum(fluid.layers.linear_chain_crf(scores, gold, transitions))
            allowed = fluid.layers.crf_allowed_transitions(tags, scheme) if scheme else None
            self._best_path = fluid.layers.crf_decoding(scores, transitions, allowed_transitions=allowed)
            marginals = fluid.layers.crf_marginals(scores, transitions, allowed_transitions=allowed)
            self._confidence = fluid.layers.reduce_sum(marginals * fluid.layers.one_hot(self._best_path, len(tags)), 1)
        self._decoding = self._training.clone(for_test=True)
        self._executor, self._scope = fluid.Executor(PLACE), fluid.Scope()

    @classmethod
    def untrained(cls, model: str, corpus: Corpus) -> "Tagger":
        features = Features.learn(MODELS[model].templates(corpus.width), corpus)
        tags = sorted(set(corpus.column(-1)))
        return cls(model, corpus.width, tags, features, find_scheme(corpus, tags))

    def train(self, corpus: Corpus, epochs: int | None, seed: int) -> None:
        """Start from new weights, and pass over the corpus `epochs` times, or as often as suits the model."""
        model, random = MODELS[self.model], np.random.default_rng(seed)
        size = BATCH_SIZE * distributed.world_size()
        batches = math.ceil(len(corpus.sentences) / size)
        epochs = epochs or model.epochs(batches)
        # Drawn rather than copied, since Fluid takes a seed of 0 to mean "unseeded".
        self._training.random_seed = self._startup.random_seed = int(random.integers(1, 2**31))
        with fluid.program_guard(self._training, self._startup), fluid.unique_name.guard("training/"):
            model.optimizer(epochs * batches).minimize(self._cost)
        self._executor.run(self._startup, scope=self._scope)
        # The cost is a sum over sentences, so the sum of the ranks' gradients is that of the whole batch.
        summing = fluid.BuildStrategy(gradient_scale_strategy=fluid.BuildStrategy.GradientScaleStrategy.One)
        training = fluid.CompiledProgram(self._training, summing).with_data_parallel(self._cost.name)

        numbers = {tag: number for number, tag in enumerate(self.tags)}
        labels = np.array([numbers[tag] for tag in corpus.column(-1)], np.int64)[:, None]
        encoded, gold = self.features.encode(corpus), _by_sentence(labels, corpus)
        lengths = np.array(corpus.lengths)
        with tqdm(total=epochs * batches, desc="training", unit="batch", disable=distributed.rank() > 0) as progress:
            for epoch in range(1, epochs + 1):
                ids, total = _by_sentence(model.disguise(encoded, self.features, random), corpus), 0.0
                for batch in _batches(random.permutation(len(ids)), size):
                    share = _share(batch, lengths)
                    feed = {"ids": _pack(ids, share), "gold": _pack(gold, share)}
                    (cost,) = self._executor.run(training, feed, [self._cost], scope=self._scope)
                    total += cost.item()
                    progress.update()
                progress.set_postfix(epoch=epoch, loss=sum(distributed.all_gather(total)) / len(ids))

    def tag(self, corpus: Corpus) -> list[list[str]]:
        """The most likely tags for each sentence."""
        return [[self.tags[number] for number in path] for path in self._decode(corpus, self._best_path)]

    def confidences(self, corpus: Corpus) -> list[list[float]]:
        """The probability of each tag that `tag` gives, over all ways to tag its sentence."""
        return [chances.tolist() for chances in self._decode(corpus, self._confidence)]

    def _decode(self, corpus: Corpus, wanted: fluid.Variable) -> list[Any]:
        ids = _by_sentence(self.features.encode(corpus), corpus)
        parts = []
        for batch in _batches(np.arange(len(ids))):
            feed = {"ids": _pack(ids, batch)}
            parts += self._executor.run(self._decoding, feed, [wanted], scope=self._scope, return_numpy=False)
        return _by_sentence(np.concatenate([np.array(part).ravel() for part in parts]), corpus)

    def save(self, path: Path) -> None:
        """Write the weights and the vocabulary as one NumPy archive. An old file lasts until the new one is whole."""
        about = {"model": self.model, "width": self.width, "tags": self.tags, "features": self.features.learned()}
        about["scheme"] = self.scheme
        arrays: dict[str, Any] = {p.name: np.array(self._tensor(p)) for p in self._decoding.all_parameters()}
        partial = path.with_name(path.name + ".partial")
        try:
            with partial.open("wb") as file:
                np.savez(file, about=json.dumps(about).encode(), **arrays)
            partial.replace(path)
        except OSError as error:
            raise CorpusError(f"{path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: Path) -> "Tagger":
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                about = json.loads(arrays["about"].item())
                features = Features(MODELS[about["model"]].templates(about["width"]), **about["features"])
                tagger = cls(about["model"], about["width"], about["tags"], features, about["scheme"])
                for parameter in tagger._decoding.all_parameters():
                    tagger._tensor(parameter).set(arrays[parameter.name].reshape(parameter.shape), PLACE)
        except OSError as error:
            raise CorpusError(f"{path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise CorpusError(f"{path}: this is not a whole tagger as --save writes it") from None
        return tagger

    def _tensor(self, parameter: fluid.Variable) -> fluid.LoDTensor:
        return self._scope.var(parameter.name).get_tensor()


def _by_sentence(rows: Ids, corpus: Corpus) -> list[Ids]:
    return np.split(rows, np.cumsum(corpus.lengths)[:-1])


def _batches(order: Ids, size: int = BATCH_SIZE) -> Iterator[Ids]:
    return (order[start : start + size] for start in range(0, len(order), size))


def _share(batch: Ids, lengths: Ids) -> Ids:
    """This rank's sentences, which may be none. Dealing them by length gives each rank about as much work."""
    places = lengths[batch].argsort(kind="stable").argsort()
    return batch[places % distributed.world_size() == distributed.rank()]


def _pack(sentences: list[Ids], batch: Ids) -> fluid.LoDTensor:
    """Some sentences end to end, with no padding: the LoD records where each one stops."""
    chosen = [sentences[index] for index in batch]
    joined = np.concatenate(chosen or [sentences[0][:0]])
    return fluid.create_lod_tensor(joined, [[len(rows) for rows in chosen]], PLACE)
