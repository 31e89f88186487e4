"""Models: each turns a token's feature ids into a score for every tag. The CRF on top is the tagger's."""

from typing import Protocol

import numpy as np

import graphcore.fluid as fluid
from tagging.features import Features, Ids, Template, token_templates, window_templates


class Model(Protocol):
    def templates(self, width: int) -> list[Template]:
        """What the network sees of a corpus with `width` columns before the tag."""

    def scores(self, ids: fluid.Variable, features: int, tags: int) -> fluid.Variable:
        """Add the network to the current program. Its result has shape [tokens, tags], and the LoD of `ids`."""

    def epochs(self, batches: int) -> int:
        """How often to pass over a corpus of this many batches."""

    def optimizer(self, steps: int) -> fluid.optimizer.Optimizer:
        """What trains this network well in that many steps."""

    def disguise(self, ids: Ids, features: Features, random: np.random.Generator) -> Ids:
        """The training corpus's ids as one epoch shows them."""


class BiLSTM:
    """A token is the sum of its features' vectors. In each layer, an LSTM reads the tokens from either end."""

    EMBEDDING, HIDDEN, LAYERS, DROPOUT = 128, 96, 2, 0.4

    def templates(self, width: int) -> list[Template]:
        return token_templates(width)

    def scores(self, ids: fluid.Variable, features: int, tags: int) -> fluid.Variable:
        small = fluid.ParamAttr(initializer=fluid.initializer.Normal(scale=0.05))
        vectors = fluid.embedding(ids, size=[features, self.EMBEDDING], is_sparse=True, param_attr=small)
        tokens = self._dropout(fluid.layers.reduce_sum(vectors, dim=1))
        for _ in range(self.LAYERS):
            both = [self._read(tokens, backwards) for backwards in (False, True)]
            tokens = self._dropout(fluid.layers.concat(both, axis=1))
        return fluid.layers.fc(tokens, tags)

    def _read(self, tokens: fluid.Variable, backwards: bool) -> fluid.Variable:
        gates = fluid.layers.fc(tokens, 4 * self.HIDDEN, bias_attr=False)
        hidden, _ = fluid.layers.dynamic_lstm(gates, 4 * self.HIDDEN, use_peepholes=False, is_reverse=backwards)
        return hidden

    def _dropout(self, x: fluid.Variable) -> fluid.Variable:
        return fluid.layers.dropout(x, self.DROPOUT, dropout_implementation="upscale_in_train")

    def epochs(self, batches: int) -> int:
        return max(250 // batches, 12)

    def optimizer(self, steps: int) -> fluid.optimizer.Optimizer:
        # A rate that falls to nothing lets the last weights be used as they are, with no data spent on choosing.
        rate = fluid.layers.polynomial_decay(0.008, steps, end_learning_rate=0.0)
        return fluid.optimizer.Adam(rate, beta2=0.99, lazy_mode=True)

    def disguise(self, ids: Ids, features: Features, random: np.random.Generator) -> Ids:
        """Hide features, the rarer the more often, so that the network learns what to make of unknown words."""
        counts = np.bincount(ids.ravel())[ids]
        return np.where(random.random(ids.shape) < 1 / (1 + counts), features.spare_ids, ids)


class Linear:
    """A weight for each feature and tag. A tag's score is the sum of its weights over the token's features."""

    def templates(self, width: int) -> list[Template]:
        return window_templates(width)

    def scores(self, ids: fluid.Variable, features: int, tags: int) -> fluid.Variable:
        zeros = fluid.ParamAttr(initializer=fluid.initializer.Constant(0.0))
        weights = fluid.embedding(ids, size=[features, tags], is_sparse=True, param_attr=zeros)
        return fluid.layers.reduce_sum(weights, dim=1)

    def epochs(self, batches: int) -> int:
        return min(max(1000 // batches, 4), 20)

    def optimizer(self, steps: int) -> fluid.optimizer.Optimizer:
        # Adagrad takes long steps for rare features and short ones for common features.
        return fluid.optimizer.Adagrad(learning_rate=0.1, initial_accumulator_value=0.1)

    def disguise(self, ids: Ids, features: Features, random: np.random.Generator) -> Ids:
        return ids


MODELS: dict[str, Model] = {"bilstm": BiLSTM(), "linear": Linear()}
