"""Models: each turns tokens into ids, and ids into a score for every tag. The CRF on top is the tagger's."""

from collections.abc import Callable
from typing import Protocol

import graphcore.fluid as fluid
from tagging.corpus import Corpus
from tagging.features import Features, Ids


class Model(Protocol):
    ids_per_token: int

    def encode(self, corpus: Corpus) -> Ids:
        """The network's input, with shape [tokens, ids_per_token]."""

    def scores(self, ids: fluid.Variable, tags: int) -> fluid.Variable:
        """Add the network to the current program. Its result has shape [tokens, tags], and the LoD of `ids`."""

    def optimizer(self) -> fluid.optimizer.Optimizer:
        """What trains this network well."""


class Linear:
    """A weight for each feature and tag. A tag's score is the sum of its weights over the token's features."""

    def __init__(self, train: Corpus) -> None:
        self._features = Features(train)
        self.ids_per_token = len(self._features.templates)

    def encode(self, corpus: Corpus) -> Ids:
        return self._features.encode(corpus)

    def scores(self, ids: fluid.Variable, tags: int) -> fluid.Variable:
        zeros = fluid.ParamAttr(initializer=fluid.initializer.Constant(0.0))
        weights = fluid.embedding(ids, size=[self._features.count, tags], is_sparse=True, param_attr=zeros)
        return fluid.layers.reduce_sum(weights, dim=1)

    def optimizer(self) -> fluid.optimizer.Optimizer:
        # Adagrad takes long steps for rare features and short ones for common features.
        return fluid.optimizer.Adagrad(learning_rate=0.1, initial_accumulator_value=0.1)


MODELS: dict[str, Callable[[Corpus], Model]] = {"linear": Linear}
