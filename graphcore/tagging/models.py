"""Models: each turns a token's features into a score for every tag. The CRF on top is the pipeline's."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

import graphcore.fluid as fluid
from graphcore.tagging.features.templates import Template, token_templates, window_templates
from graphcore.tagging.sentences import Ids

VECTORS = "embedding_0.w_0"  # the parameter with a row for each feature


class Inputs(NamedTuple):
    """The tokens' features in a program. The LoD of `ids` has two levels: sentences of tokens, tokens of features."""

    ids: fluid.Variable
    values: fluid.Variable | None
    features: int  # how many different ids there are

    def summed(self, width: int, initializer: fluid.initializer.Initializer) -> fluid.Variable:
        """Give each feature a vector, and each token the sum of its features' vectors."""
        attr = fluid.ParamAttr(VECTORS, initializer)
        vectors = fluid.embedding(self.ids, size=[self.features, width], is_sparse=True, param_attr=attr)
        return fluid.layers.sequence_pool(vectors if self.values is None else vectors * self.values, "sum")


class Defaults(NamedTuple):
    """The settings that suit a model, for where the user gives none."""

    learning_rate: float
    dropout: float = 0.0
    l1: float = 0.0


class Model(Protocol):
    defaults: Defaults
    marks_ends: bool  # whether it gains from learning IOB2 as IOBES

    def templates(self, width: int) -> list[Template]:
        """What the network sees of tokens with `width` columns."""

    def scores(self, inputs: Inputs, tags: int) -> fluid.Variable:
        """Add the network to the current program. Its result has shape [tokens, tags], and the sentences' LoD."""

    def epochs(self, batches: int) -> int:
        """How often to pass over a corpus of this many batches."""

    def optimizer(self, learning_rate: fluid.Variable) -> fluid.optimizer.Optimizer:
        """What trains this network well."""

    def forgetting(self, ids: Ids) -> NDArray[np.float64] | float:
        """The chance that an epoch hides each of the training corpus's features."""


class BiLSTM:
    """A token is the sum of its features' vectors. In each layer, an LSTM reads the tokens from either end."""

    EMBEDDING, HIDDEN, LAYERS, DROPOUT = 128, 96, 2, 0.4
    defaults, marks_ends = Defaults(learning_rate=0.008), False

    def templates(self, width: int) -> list[Template]:
        return token_templates(width)

    def scores(self, inputs: Inputs, tags: int) -> fluid.Variable:
        tokens = self._dropout(inputs.summed(self.EMBEDDING, fluid.initializer.Normal(scale=0.05)))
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

    def optimizer(self, learning_rate: fluid.Variable) -> fluid.optimizer.Optimizer:
        return fluid.optimizer.Adam(learning_rate, beta2=0.99, lazy_mode=True)

    def forgetting(self, ids: Ids) -> NDArray[np.float64]:
        """The rarer the more often, so that the network learns what to make of unknown words."""
        return 1 / (1.0 + np.bincount(ids)[ids])


class Linear:
    """A weight for each feature and tag. A tag's score is the sum of its weights over the token's features."""

    defaults, marks_ends = Defaults(learning_rate=0.6, dropout=0.05, l1=0.15), True

    def templates(self, width: int) -> list[Template]:
        return window_templates(width)

    def scores(self, inputs: Inputs, tags: int) -> fluid.Variable:
        return inputs.summed(tags, fluid.initializer.Constant(0.0))

    def epochs(self, batches: int) -> int:
        return min(max(1000 // batches, 6), 20)

    def optimizer(self, learning_rate: fluid.Variable) -> fluid.optimizer.Optimizer:
        # Adagrad takes long steps for rare features and short ones for common features.
        return fluid.optimizer.Adagrad(learning_rate, initial_accumulator_value=1.0)

    def forgetting(self, ids: Ids) -> float:
        return 0.0


MODELS: dict[str, Model] = {"bilstm": BiLSTM(), "linear": Linear()}
