"""The tagger as a scikit-learn estimator."""

import dataclasses
import io
import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from graphcore.errors import fail
from graphcore.tagging import archive
from graphcore.tagging.models import MODELS
from graphcore.tagging.pipeline import TRANSITIONS, Pipeline, Training
from graphcore.tagging.scoring import accuracy
from graphcore.tagging.sentences import Sentences, Tag, Token, tags_for
from graphcore.tagging.spans import Span

Sentence = Sequence[Token]


class Tagger(BaseEstimator):  # type: ignore[misc]
    """Gives each token of a sentence a tag, with a CRF on top of a "linear" or a "bilstm" model.

    A sentence is a list of words, of tuples of columns with the word first, or of feature dicts as sklearn-crfsuite
    takes them. `dropout` is the share of the features that each epoch hides, and `l1` a penalty on their weights.
    Those, `epochs` and `learning_rate` are left to the model if they are None. `batch_size` counts sentences.
    `verbose` shows a progress bar.
    """

    def __init__(
        self,
        model: str = "linear",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        l1: float | None = None,
        batch_size: int = 32,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.model, self.epochs, self.learning_rate, self.dropout, self.l1 = model, epochs, learning_rate, dropout, l1
        self.batch_size, self.random_state, self.verbose = batch_size, random_state, verbose

    def fit(self, X: Iterable[Sentence], y: Iterable[Sequence[Tag | None]]) -> Self:
        """Learn from sentences and their tags, afresh. A token whose tag is None may have had any."""
        settings, given = self._settings(), Sentences.of(X)
        paths = tags_for(given.lengths.tolist(), y)
        pipeline = Pipeline.untrained(self.model, given, paths)
        pipeline.train(given, paths, settings)
        self.pipeline_ = pipeline
        return self

    def predict(self, X: Iterable[Sentence]) -> list[list[Tag]]:
        """Each sentence's most likely tags."""
        return self._fitted.named(sentences := Sentences.of(X), self._fitted.best(sentences))

    def predict_marginals(self, X: Iterable[Sentence]) -> list[list[dict[Tag, float]]]:
        """For each token of each sentence, every tag's probability."""
        tags, sentences = self._fitted.tags, Sentences.of(X)
        return sentences.split(
            [dict(zip(tags, row, strict=True)) for row in self._fitted.marginals(sentences).tolist()]
        )

    def predict_nbest(self, X: Iterable[Sentence], k: int = 5) -> list[list[tuple[list[Tag], float]]]:
        """Each sentence's `k` most likely taggings with their probabilities, best first, or as many as there are."""
        if not _is_integer(k, 1):
            raise fail(f"k must be an integer of 1 or more, not {k!r}")
        paths, logs = self._fitted.nbest(sentences := Sentences.of(X), int(k))
        by_rank = [self._fitted.named(sentences, column) for column in paths.T]
        return [
            [(by_rank[rank][index], min(math.exp(log), 1.0)) for rank, log in enumerate(row) if log > -math.inf]
            for index, row in enumerate(logs.tolist())
        ]

    def predict_single(self, sentence: Sentence) -> list[Tag]:
        """`predict` for one sentence."""
        return self.predict([sentence])[0]

    def predict_marginals_single(self, sentence: Sentence) -> list[dict[Tag, float]]:
        """`predict_marginals` for one sentence."""
        return self.predict_marginals([sentence])[0]

    def spans(self, text: str | Sentence) -> list[Span]:
        """The chunks of a text with a sentence on each line, with their offsets in it and their probabilities.

        Given one sentence's tokens instead, the offsets count tokens.
        """
        if not isinstance(text, str):
            (spans,) = self._fitted.spans(sentences := Sentences.of([text]))
            if not self._fitted.features.width:  # feature dicts have no words to quote
                return spans
            words = [token if isinstance(token, str) else token[0] for token in sentences.tokens]
            return [Span(" ".join(words[span.start : span.end]), *span[1:]) for span in spans]
        lines = self._fitted.tokenizer.sentences(text)
        found = self._fitted.spans(Sentences.of([text[start:end] for start, end in line] for line in lines))
        spans = []
        for line, in_tokens in zip(lines, found, strict=True):
            for span in in_tokens:
                start, end = line[span.start][0], line[span.end - 1][1]
                spans.append(Span(text[start:end], span.label, start, end, span.probability))
        return spans

    def score(self, X: Iterable[Sentence], y: Iterable[Sequence[Tag | None]]) -> float:
        """The share of the labelled tokens that get the right tag."""
        return accuracy(y, self.predict(X))

    @property
    def classes_(self) -> list[Tag]:
        """The tags, sorted."""
        return list(self._fitted.tags)

    @property
    def transition_features_(self) -> dict[tuple[Tag, Tag], float]:
        """The weight of each move that decoding may make. Where IOB2 is learnt as IOBES, it has IOBES's names."""
        tags, allowed = self._fitted.states.names, self._fitted.states.allowed
        weights = self._fitted.weight(TRANSITIONS)[2:]
        moves = np.ndindex(weights.shape) if allowed is None else np.argwhere(allowed[2:])
        return {(tags[before], tags[after]): float(weights[before, after]) for before, after in moves}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tagger as one NumPy archive."""
        archive.save(self._fitted, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A tagger that `save` or `graphcore tag --save` wrote. Unlike unpickling, this runs no code from the file."""
        pipeline = archive.load(path)
        tagger = cls(pipeline.model, **dataclasses.asdict(pipeline.settings))
        tagger.pipeline_ = pipeline
        return tagger

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "pipeline_" in state:  # as an archive, since its programs and signatures belong to this process
            archive.write(self.pipeline_, file := io.BytesIO())
            state["pipeline_"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = dict(state)
        if "pipeline_" in state:
            self.pipeline_ = archive.read(io.BytesIO(state["pipeline_"]))

    def __sklearn_is_fitted__(self) -> bool:
        return "pipeline_" in vars(self)

    @property
    def _fitted(self) -> Pipeline:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.pipeline_

    def _settings(self) -> Training:
        """scikit-learn has parameters checked when they are used, not when they are set."""
        rate, dropout, l1 = self.learning_rate, self.dropout, self.l1
        checks = {
            "model": (isinstance(self.model, str) and self.model in MODELS, " or ".join(map(repr, MODELS))),
            "epochs": (self.epochs is None or _is_integer(self.epochs, 1), "an integer of 1 or more"),
            "learning_rate": (rate is None or (isinstance(rate, numbers.Real) and 0 < rate < math.inf), "above 0"),
            "dropout": (dropout is None or (isinstance(dropout, numbers.Real) and 0 <= dropout < 1), "in [0, 1)"),
            "l1": (l1 is None or (isinstance(l1, numbers.Real) and 0 <= l1 < math.inf), "0 or more"),
            "batch_size": (_is_integer(self.batch_size, 1), "an integer of 1 or more"),
            "random_state": (self.random_state is None or _is_integer(self.random_state, 0), "an integer of 0 or more"),
        }
        for name, (right, wanted) in checks.items():
            if not right:
                raise fail(f"{name} must be {wanted}, not {getattr(self, name)!r}")
        # A grid made with NumPy has NumPy's numbers, which JSON does not know.
        return Training(
            **{field.name: np.asarray(getattr(self, field.name)).item() for field in dataclasses.fields(Training)}
        )


def _is_integer(value: object, least: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= least
