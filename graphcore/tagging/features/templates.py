"""Built-in features: templates that turn a word, or a tuple of columns, into a fixed number of ids.

Views are computed once for each different word. Combining and looking them up is left to NumPy.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphcore.tagging.sentences import Bags, Ids, Sentences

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


class TemplateFeatures:
    """The features of a training corpus, numbered below `count`. A token has one for each template.

    Each template has a spare id for what training never showed it. Combinations seen only once get that id
    too: they would fill most of the table, and teach next to nothing.
    """

    def __init__(
        self,
        templates: list[Template],
        strings: Iterable[Iterable[str]],
        kept: Iterable[ArrayLike],
        space_is_token: bool = False,
    ) -> None:
        """`strings` holds what each view has seen, and `kept` the sorted keys that each template has an id for."""
        self.templates, self.space_is_token = templates, space_is_token
        self._vocabularies = dict(zip(_views(templates), map(Vocabulary, strings), strict=True))
        self.width = 1 + max(view.column for view in self._vocabularies)
        self._kept = [np.asarray(keys, np.int64) for keys in kept]
        self._spare_ids = np.cumsum([len(keys) + 1 for keys in self._kept]) - 1
        self.count = sum(len(keys) + 1 for keys in self._kept)

    @classmethod
    def learn(cls, templates: list[Template], train: Sentences) -> "TemplateFeatures":
        views = _views(templates)
        different = [dict.fromkeys(column) for column in _split(train, 1 + max(view.column for view in views))]
        strings = [list(map(view.of, different[view.column])) for view in views]
        kept = []
        for template, keys in zip(templates, cls(templates, strings, [])._keys(train), strict=True):
            seen, counts = np.unique(keys, return_counts=True)
            kept.append(seen if len(template) == 1 else seen[counts > 1])
        return cls(templates, strings, kept, " " in different[0])

    def learned(self) -> dict[str, Any]:
        """The arguments besides the templates that rebuild these features, in types that JSON has."""
        strings = [vocabulary.strings for vocabulary in self._vocabularies.values()]
        kept = [keys.tolist() for keys in self._kept]
        return {"strings": strings, "kept": kept, "space_is_token": self.space_is_token}

    @property
    def words(self) -> list[str]:
        """The folded words of the training corpus."""
        return self._vocabularies[WORD].strings

    def encode(self, sentences: Sentences) -> Bags:
        ids = np.empty((len(sentences.tokens), len(self.templates)), np.int64)
        for column, keys, kept, spare in zip(ids.T, self._keys(sentences), self._kept, self._spare_ids, strict=True):
            ranks = np.searchsorted(kept, keys)
            known = kept.take(ranks, mode="clip") == keys if len(kept) else False
            column[:] = np.where(known, spare - len(kept) + ranks, spare)
        return Bags(ids.ravel(), np.arange(len(ids) + 1) * len(self.templates))

    def hide(self, bags: Bags, hidden: NDArray[np.bool_]) -> Bags:
        """`bags`, as if training had never seen the `hidden` features."""
        return bags._replace(ids=np.where(hidden, np.tile(self._spare_ids, len(bags.starts) - 1), bags.ids))

    def _keys(self, sentences: Sentences) -> Iterator[Ids]:
        """For each template, a number for each token that tells what the template sees there."""
        # Lay the sentences on one line with gaps between them, so that an offset never reaches the next one.
        lengths = sentences.lengths
        places = np.arange(len(sentences.tokens)) + REACH * np.repeat(np.arange(1, len(lengths) + 1), lengths)
        columns = [_factorize(column) for column in _split(sentences, self.width)]
        lines = {}
        for view, vocabulary in self._vocabularies.items():
            different, tokens = columns[view.column]
            lines[view] = np.full(len(places) + REACH * (len(lengths) + 1), BOUNDARY)
            lines[view][places] = vocabulary.encode(map(view.of, different))[tokens]
        for template in self.templates:
            seen = [lines[view][places + offset] for view, offset in template]
            yield np.ravel_multi_index(seen, [self._vocabularies[view].size for view, _ in template])


def _split(sentences: Sentences, width: int) -> list[list[str]]:
    """The tokens' `width` columns. A word alone may stand for a tuple of one."""
    rows = [(token,) if isinstance(token, str) else token for token in sentences.tokens]
    wanted = "a word" if width == 1 else f"a tuple of {width} strings"
    for index, row in enumerate(rows):
        if not isinstance(row, tuple | list | np.ndarray) or len(row) != width:
            raise sentences.error(index, f"this tagger reads {wanted} for each token")
    columns = [[row[column] for row in rows] for column in range(width)]
    for column in columns:
        if not all(issubclass(kind, str) for kind in set(map(type, column))):
            index = next(index for index, field in enumerate(column) if not isinstance(field, str))
            raise sentences.error(index, f"this tagger reads {wanted} for each token")
    return columns


def _factorize(strings: list[str]) -> tuple[list[str], Ids]:
    """The different strings, and each string's position among them."""
    positions: dict[str, int] = {}
    tokens = np.array([positions.setdefault(string, len(positions)) for string in strings], np.int64)
    return list(positions), tokens
