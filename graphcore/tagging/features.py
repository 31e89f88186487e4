"""Turning each token into a fixed number of feature ids.

Views are computed once for each different word. Combining and looking them up is left to NumPy.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tagging.corpus import Corpus

Ids = NDArray[np.int64]

REACH = 2  # how far a template may look to either side
UNKNOWN, BOUNDARY = 0, 1


class Vocabulary:
    """Numbers for some strings, leaving room for UNKNOWN and BOUNDARY."""

    def __init__(self, strings: Iterable[str]) -> None:
        self.strings = list(dict.fromkeys(strings))
        self._ids = {string: index for index, string in enumerate(self.strings, BOUNDARY + 1)}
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


WORD, SHAPE = View(0, fold), View(0, shape)
AFFIXES = [*(affix(slice(n)) for n in (1, 2, 3)), *(affix(slice(-n, None)) for n in (1, 2, 3, 4))]


def _columns(width: int) -> list[View]:
    return [WORD, *(View(column, str) for column in range(1, width))]


def token_templates(width: int) -> list[Template]:
    """Each view of the token alone, in a corpus with `width` columns before the tag."""
    return [[(view, 0)] for view in (*_columns(width), SHAPE, *AFFIXES)]


def window_templates(width: int) -> list[Template]:
    """The token together with its neighbours, for a model that cannot see them otherwise."""
    context = [template for view in _columns(width) for n in (1, 2, 3) for template in ngrams(view, n)]
    return context + ngrams(SHAPE, 1, reach=1) + [[(view, 0)] for view in AFFIXES]


def _views(templates: list[Template]) -> list[View]:
    return list(dict.fromkeys(view for template in templates for view, _ in template))


class Features:
    """The features of a training corpus, numbered below `count`. A token has one for each template.

    Each template has a spare id for what training never showed it. Combinations seen only once get that id
    too: they would fill most of the table, and teach next to nothing.
    """

    def __init__(self, templates: list[Template], strings: Iterable[Iterable[str]], kept: Iterable[ArrayLike]) -> None:
        """`strings` holds what each view has seen, and `kept` the keys that each template has an id for."""
        self.templates = templates
        self._vocabularies = dict(zip(_views(templates), map(Vocabulary, strings), strict=True))
        self._kept = [np.asarray(keys, np.int64) for keys in kept]
        self.spare_ids = np.cumsum([len(keys) + 1 for keys in self._kept]) - 1
        self.count = sum(len(keys) + 1 for keys in self._kept)

    @classmethod
    def learn(cls, templates: list[Template], train: Corpus) -> "Features":
        different = [dict.fromkeys(train.column(column)) for column in range(train.width)]
        strings = [list(map(view.of, different[view.column])) for view in _views(templates)]
        kept = []
        for template, keys in zip(templates, cls(templates, strings, [])._keys(train), strict=True):
            seen, counts = np.unique(keys, return_counts=True)
            kept.append(seen if len(template) == 1 else seen[counts > 1])
        return cls(templates, strings, kept)

    def learned(self) -> dict[str, Any]:
        """The arguments besides the templates that rebuild these features, in types that JSON has."""
        strings = [vocabulary.strings for vocabulary in self._vocabularies.values()]
        return {"strings": strings, "kept": [keys.tolist() for keys in self._kept]}

    @property
    def words(self) -> list[str]:
        """The folded words of the training corpus."""
        return self._vocabularies[WORD].strings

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
