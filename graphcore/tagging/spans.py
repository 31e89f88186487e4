"""The chunks on a sentence's best path, each with its probability."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphcore.chunk_tags import joins, split_tags
from graphcore.tagging.pipeline import TRANSITIONS, Pipeline
from graphcore.tagging.schemes import Notation
from graphcore.tagging.sentences import Sentences, Tag

Doubles = NDArray[np.float64]


class Span(NamedTuple):
    """A chunk, `text[start:end]`. The probability is that of just these ends with this label."""

    text: str
    label: Tag
    start: int
    end: int
    probability: float


def find_spans(pipeline: Pipeline, sentences: Sentences) -> list[list[Span]]:
    """Each sentence's spans, counted in tokens and with no text. Where tags mark no chunks, each token is a span."""
    notation, names, allowed = Notation.of(pipeline.states.names), pipeline.states.names, pipeline.states.allowed
    tags = split_tags([None] * len(names) if notation.problem else names, notation.letter_last)
    joined = joins(tags.at(np.s_[:, None]), tags)
    labels = np.array(names if notation.problem else tags.type.tolist(), object)
    inside = np.array([name != "O" for name in names])
    weights = pipeline.weight(TRANSITIONS).astype(np.float64)
    if allowed is not None:
        weights[~allowed] = -np.inf
    chain = _Chain(weights, joined)

    best, scores = pipeline.best_states(sentences)
    spans = []
    for start, stop in zip(sentences.starts[:-1], sentences.starts[1:], strict=True):
        path = [names[number] for number in best[start:stop]]
        each_token = [(at, at + 1, tag) for at, tag in enumerate(path) if tag != "O"]
        chunks = each_token if notation.problem else notation.chunks(path)
        events = [(first, end, inside & (labels == label)) for first, end, label in chunks]
        chances = chain.probabilities(scores[start:stop].astype(np.float64), events) if chunks else []
        spans.append([Span("", label, a, b, chance) for (a, b, label), chance in zip(chunks, chances, strict=True)])
    return spans


class _Chain:
    """Sums over the paths that hold a chunk.

    The tokens' marginals cannot give that, since neighbours depend on each other, and `partial_label_crf` would pass
    over the whole sentence again for each chunk. This keeps the sums from both ends, so a chunk costs its own length.
    """

    def __init__(self, weights: Doubles, joined: NDArray[np.bool_]) -> None:
        self._first, self._last, self._moves = _exp(weights[0]), _exp(weights[1]), _exp(weights[2:], axis=None)
        self._within, self._between = self._moves * joined, self._moves * ~joined

    def probabilities(self, scores: Doubles, chunks: list[tuple[int, int, NDArray[np.bool_]]]) -> list[float]:
        """Each chunk is a start, an end, and the tags that have its label."""
        tokens = _exp(scores)
        forward, totals = _sweep(self._first, tokens, self._moves)
        backward = _sweep(self._last, tokens[::-1], self._moves.T)[0][::-1]
        chances = []
        for start, end, of_label in chunks:
            # The forward sweep over again, but only along moves that open a chunk here and then stay within it.
            reach = (forward[start - 1] @ self._between if start else self._first) * of_label
            for at in range(start, end):
                held = reach * tokens[at] / totals[at]
                reach = held @ self._within
            more = end < len(tokens)
            closed, anyhow = (moves @ backward[end] if more else self._last for moves in (self._between, self._moves))
            chances.append(min(float(held @ closed / (forward[end - 1] @ anyhow)), 1.0))
        return chances


def _exp(scores: Doubles, axis: int | None = -1) -> Doubles:
    """Up to a factor, which cancels. A floor keeps a tag possible when constraints rule out all that score higher."""
    shifted = scores - scores.max(axis, keepdims=True)
    return np.where(shifted == -np.inf, 0, np.exp(np.maximum(shifted, -200)))


def _sweep(first: Doubles, tokens: Doubles, moves: Doubles) -> tuple[Doubles, Doubles]:
    """The weight of the paths up to each token and tag, scaled to add up to 1 at each token, and those scales."""
    sums, totals, reach = np.empty_like(tokens), np.empty(len(tokens)), first
    for at, token in enumerate(tokens):
        totals[at] = reach @ token
        sums[at] = reach * token / totals[at]
        reach = sums[at] @ moves
    return sums, totals
