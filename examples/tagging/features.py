"""Turning each token into a fixed number of feature ids.

Views are computed once for each different word. Combining and looking them up is left to NumPy.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tagging.corpus import Corpus

Ids = NDArray[np.int64]

REACH = 2  # how far a template may look to either side
UNKNOWN, BOUNDARY = 0, 1


class Vocabulary:
    """Numbers for some strings, leaving room for UNKNOWN and BOUNDARY."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._ids = {string: index for index, string in enumerate(dict.fromkeys(strings), BOUNDARY + 1)}
        self.size = BOUNDARY + 1 + len(self._ids)

    def encode(self, strings: Iterable[str]) -> Ids:
        return np.array([self._ids.get(string, UNKNOWN) for string in strings], np.int64)


class View(NamedTuple):
    """One way to look at a token: a function of one of its columns."""

    column: int
    of: Callable[[str], str]


Template = list[tuple[View, int]]  # views to be taken together, each at an offset from the token


def fold(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()


def shape(word: str) -> str:
    """Runs of Unicode categories: `Paris` and `Москва` are both LuLl, and `3.14` is NdPoNd."""
    return "".join(category for category, _ in groupby(map(unicodedata.category, word)))


def affix(part: slice) -> View:
    return View(0, lambda word: fold(word)[part])


def ngrams(view: View, n: int, reach: int = REACH) -> list[Template]:
    """Every run of `n` neighbours that lies within `reach` of the token."""
    return [[(view, first + step) for step in range(n)] for first in range(-reach, reach - n + 2)]


def templates(width: int) -> list[Template]:
    """What the linear model sees of a corpus with `width` columns before the tag."""
    columns = [View(0, fold), *(View(column, str) for column in range(1, width))]
    context = [template for view in columns for n in (1, 2, 3) for template in ngrams(view, n)]
    shapes = ngrams(View(0, shape), 1, reach=1)
    prefixes = [[(affix(slice(n)), 0)] for n in (1, 2, 3)]
    suffixes = [[(affix(slice(-n, None)), 0)] for n in (1, 2, 3, 4)]
    return context + shapes + prefixes + suffixes


class Features:
    """The features of a training corpus, numbered below `count`. A token has one for each template.

    Each template has a spare id for what training never showed it. Combinations seen only once get that id
    too: they would fill most of the table, and teach next to nothing.
    """

    def __init__(self, train: Corpus) -> None:
        self.templates = templates(train.width)
        different = [dict.fromkeys(train.column(column)) for column in range(train.width)]
        views = dict.fromkeys(view for template in self.templates for view, _ in template)
        self._vocabularies = {view: Vocabulary(map(view.of, different[view.column])) for view in views}
        self._kept: list[Ids] = []
        for template, keys in zip(self.templates, self._keys(train), strict=True):
            seen, counts = np.unique(keys, return_counts=True)
            self._kept.append(seen if len(template) == 1 else seen[counts > 1])
        self.count = sum(len(kept) + 1 for kept in self._kept)

    def encode(self, corpus: Corpus) -> Ids:
        """Feature ids, with shape [tokens, templates]."""
        ids, first = [], 0
        for keys, kept in zip(self._keys(corpus), self._kept, strict=True):
            different, tokens = np.unique_inverse(keys)
            ranks = np.where(np.isin(different, kept), np.searchsorted(kept, different), len(kept))
            ids.append(first + ranks[tokens])
            first += len(kept) + 1
        return np.stack(ids, axis=1)

    def _keys(self, corpus: Corpus) -> Iterator[Ids]:
        """For each template, a number for each token that tells what the template sees there."""
        # Lay the sentences on one line with gaps between them, so that an offset never reaches the next one.
        lengths = corpus.lengths
        places = np.arange(sum(lengths)) + REACH * np.repeat(np.arange(1, len(lengths) + 1), lengths)
        columns = [_factorize(corpus.column(column)) for column in range(corpus.width)]
        lines = {}
        for view, vocabulary in self._vocabularies.items():
            different, tokens = columns[view.column]
            lines[view] = np.full(places[-1] + REACH + 1, BOUNDARY)
            lines[view][places] = vocabulary.encode(map(view.of, different))[tokens]
        for template in self.templates:
            seen = [lines[view][places + offset] for view, offset in template]
            yield np.ravel_multi_index(seen, [self._vocabularies[view].size for view, _ in template])


def _factorize(strings: list[str]) -> tuple[list[str], Ids]:
    """The different strings, and each string's position among them."""
    positions: dict[str, int] = {}
    tokens = np.array([positions.setdefault(string, len(positions)) for string in strings])
    return list(positions), tokens
