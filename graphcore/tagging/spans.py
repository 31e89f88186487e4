"""The chunks on a sentence's best path, each with its probability."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphcore.chunk_tags import joins, split_tags
from graphcore.tagging.schemes import Notation
from graphcore.tagging.sentences import Floats, Ids, Sentences, Tag, offsets
from graphcore.tagging.states import States

Doubles = NDArray[np.float64]

_GROUP = 128  # sentences that are worked on together


class Span(NamedTuple):
    """A chunk, `text[start:end]`. The probability is that of just these ends with this label."""

    text: str
    label: Tag
    start: int
    end: int
    probability: float


class SpanFinder:
    """Finds the chunks of a path, and sums over all paths that hold each. Where tags mark none, each token is a chunk.

    The tokens' marginals cannot give that sum, since neighbours depend on each other, and `partial_label_crf` would
    pass over the whole sentence again for each chunk. This keeps the sums from both ends, so a chunk costs its length.
    """

    def __init__(self, states: States, transitions: Floats) -> None:
        notation, names = Notation.of(states.names), states.names
        tags = split_tags([None] * len(names) if notation.problem else names, notation.letter_last)
        self._labels = np.array(names if notation.problem else tags.type.tolist(), object)
        self._joined, self._inside = joins(tags.at(np.s_[:, None]), tags), np.array([name != "O" for name in names])
        self._same_label = (self._labels[:, None] == self._labels) & self._inside
        weights = transitions.astype(np.float64)
        if states.allowed is not None:
            weights[~states.allowed] = -np.inf
        self._ends, moves = _exp(weights[:2]), _exp(weights[2:], axis=None)
        self._moves = np.stack([moves, moves.T])  # forwards and backwards
        self._within, self._between = moves * self._joined, moves * ~self._joined

    def find(self, sentences: Sentences, best: Ids, scores: Floats) -> list[list[Span]]:
        """Each sentence's spans, counted in tokens and with no text, from each token's best state and its scores."""
        spans: list[list[Span]] = [[] for _ in sentences.starts[1:]]
        for first in range(0, len(spans), _GROUP):
            bounds = sentences.starts[first : first + _GROUP + 1]
            if bounds[0] == bounds[-1]:
                continue
            rows, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
            starts, ends = self._chunks(path := best[rows], bounds)
            owners = bounds.searchsorted(starts, "right") - 1
            chances = self._probabilities(scores[rows], bounds, starts, ends, owners, self._same_label[path[starts]])
            fields = first + owners, self._labels[path[starts]], starts - bounds[owners], ends - bounds[owners], chances
            for owner, *span in zip(*(field.tolist() for field in fields), strict=True):
                spans[owner].append(Span("", *span))
        return spans

    def _chunks(self, path: Ids, bounds: Ids) -> tuple[Ids, Ids]:
        """Their starts and their ends, where sentences lie between `bounds`."""
        is_cut = np.ones(len(path) + 1, bool)
        is_cut[1:-1] = ~self._joined[path[:-1], path[1:]]
        is_cut[bounds] = True
        inside = self._inside[path]
        return (inside & is_cut[:-1]).nonzero()[0], (inside & is_cut[1:]).nonzero()[0] + 1

    def _probabilities(
        self, scores: Floats, bounds: Ids, starts: Ids, ends: Ids, owners: Ids, of_label: NDArray[np.bool_]
    ) -> Doubles:
        """`owners` are the chunks' sentences, and `of_label` the states that have each one's label."""
        tokens = _exp(scores.astype(np.float64))
        (forward, backward), (totals, _) = self._sweep(tokens, bounds)
        tokens /= totals
        # The forward sweep over again, but only along moves that open a chunk here and then stay within it.
        opens, closes = (starts == bounds[owners])[:, None], (ends == bounds[owners + 1])[:, None]
        held = np.where(opens, self._ends[0], forward[starts - 1] @ self._between) * of_label * tokens[starts]
        lengths, step, longer = ends - starts, 1, np.arange(len(starts))
        while len(longer := longer[lengths[longer] > step]):
            held[longer] = held[longer] @ self._within * tokens[starts[longer] + step]
            step += 1
        after = backward.take(ends, axis=0, mode="clip")
        closed, anyhow = (np.where(closes, self._ends[1], after @ moves) for moves in (self._between.T, self._moves[1]))
        chances: Doubles = np.vecdot(held, closed) / np.vecdot(forward[ends - 1], anyhow)
        return np.minimum(chances, 1.0)

    def _sweep(self, tokens: Doubles, bounds: Ids) -> tuple[Doubles, Doubles]:
        """The weight of the paths up to each token and state, from either end of its sentence, as [2, tokens, states].

        The weights are scaled to add up to 1 at each token. The second result has those scales.
        """
        lengths = bounds[1:] - bounds[:-1]
        owners = np.arange(len(lengths)).repeat(lengths)
        steps = np.arange(len(tokens)) - bounds[owners]
        # Step by step, and the longest sentences first, so that those which go on are the first rows of each step.
        order = np.lexsort((-lengths[owners], steps))
        rows = np.stack([order, (bounds[owners + 1] - 1 - steps)[order]])
        sums, totals, reach = tokens[rows], np.empty((2, len(tokens), 1)), self._ends[:, None]
        for start, stop in itertools.pairwise(offsets(np.bincount(steps)).tolist()):
            here = sums[:, start:stop]
            here *= reach[:, : stop - start]
            here /= np.add.reduce(here, axis=2, keepdims=True, out=totals[:, start:stop])
            reach = here @ self._moves
        in_place = np.arange(2)[:, None], rows.argsort()
        return sums[in_place], totals[in_place]


def _exp(scores: Doubles, axis: int | None = -1) -> Doubles:
    """Up to a factor, which cancels. A floor keeps a tag possible when constraints rule out all that score higher."""
    shifted = scores - scores.max(axis, keepdims=True)
    return np.where(shifted == -np.inf, 0, np.exp(np.maximum(shifted, -200)))
