"""Built-in features: templates that turn a word, or a tuple of columns, into a fixed number of ids.

A word's views are remembered. NumPy combines and looks them up for all templates at once, so that one sentence takes
only a few calls.
"""

import functools
import math
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphcore.errors import fail
from graphcore.tagging.sentences import Bags, Ids, Sentences, offsets

REACH = 2  # how far a template may look to either side
UNKNOWN, BOUNDARY = 0, 1
_ROWS = tuple, list, np.ndarray  # what may hold a token's columns
_REMEMBERED = 2**15  # different strings of a column
_BLOCK = 2048  # tokens whose keys fit in the processor's cache


class Vocabulary:
    """Numbers for some strings, leaving room for UNKNOWN and BOUNDARY."""

    def __init__(self, strings: Iterable[str]) -> None:
        self.strings = list(dict.fromkeys(strings))
        self.ids = {string: index for index, string in enumerate(self.strings, BOUNDARY + 1)}
        self.size = BOUNDARY + 1 + len(self.ids)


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


class _Keys:
    """Gives each template and token a number, which tells what the template sees there.

    A key's digits are the ids of the template's views. Template `t` has the keys from `firsts[t]` on, and one to spare.
    """

    def __init__(self, templates: list[Template], strings: Iterable[Iterable[str]]) -> None:
        """`strings` holds what each view has seen."""
        self.vocabularies = dict(zip(_views(templates), map(Vocabulary, strings), strict=True))
        views = sorted(self.vocabularies, key=lambda view: view.column)
        self.width = 1 + views[-1].column
        self._readers = {
            column: _reader([(view.of, self.vocabularies[view].ids) for view in group])
            for column, group in groupby(views, lambda view: view.column)
        }
        sizes = [[self.vocabularies[view].size for view, _ in template] for template in templates]
        if sum(counts := [math.prod(each) + 1 for each in sizes]) >= 2**63:
            raise fail("there are too many different words to number their combinations")
        self.firsts = offsets(counts)
        # For each digit and template: where its id lies, counting from the token's own row of ids, and its weight.
        self._steps, self._weights = np.zeros((2, max(map(len, templates)), len(templates), 1), np.int64)
        for index, template in enumerate(templates):
            for digit, (view, offset) in enumerate(template):
                self._steps[digit, index] = offset * len(views) + views.index(view)
                self._weights[digit, index] = math.prod(sizes[index][digit + 1 :])

    def blocks(self, sentences: Sentences) -> Iterator[Ids]:
        """The keys, as [templates, tokens], for some tokens at a time."""
        if not (count := len(sentences.tokens)):
            return
        columns, lengths = _split(sentences, self.width), sentences.lengths
        seen = [b"".join(map(read, columns[column])) for column, read in self._readers.items()]
        # The sentences lie on one line with gaps between them, so that an offset never reaches the next one.
        places = np.arange(count) + np.arange(REACH, REACH * (len(lengths) + 1), REACH).repeat(lengths)
        line = np.full((count + REACH * (len(lengths) + 1), len(self.vocabularies)), BOUNDARY, np.intc)
        line[places] = np.concatenate([np.frombuffer(ids, np.intc).reshape(count, -1) for ids in seen], axis=1)
        rows = places * line.shape[1]
        for first in range(0, count, _BLOCK):
            digits = line.take(rows[first : first + _BLOCK] + self._steps)
            yield (digits * self._weights).sum(0) + self.firsts[:-1, None]


def _reader(views: list[tuple[Callable[[str], str], dict[str, int]]]) -> Callable[[str], bytes]:
    """From a string to the ids of its views. They are packed as C ints, which join much faster than lists do."""

    @functools.lru_cache(_REMEMBERED)
    def read(string: str) -> bytes:
        return array("i", [ids.get(view(string), UNKNOWN) for view, ids in views]).tobytes()

    return read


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
        """`strings` holds what each view has seen, and `kept` the sorted keys that each template has an id for,
        counted from that template's first."""
        self.templates, self.space_is_token = templates, space_is_token
        self._keys = _Keys(templates, strings)
        self._kept = [np.asarray(keys, np.int64) for keys in kept]
        # A feature's id is its key's position in this sorted array, where each template ends with its spare key.
        ranges = zip(self._kept, self._keys.firsts[:-1], self._keys.firsts[1:], strict=True)
        self._known = np.concatenate([np.append(first + keys, stop - 1) for keys, first, stop in ranges])
        self._spare_ids = np.cumsum([len(keys) + 1 for keys in self._kept]) - 1
        self.width, self.count = self._keys.width, len(self._known)

    @classmethod
    def learn(cls, templates: list[Template], train: Sentences) -> "TemplateFeatures":
        views = _views(templates)
        different = [dict.fromkeys(column) for column in _split(train, 1 + max(view.column for view in views))]
        strings = [list(map(view.of, different[view.column])) for view in views]
        keys, kept = _Keys(templates, strings), []
        blocks = list(keys.blocks(train))
        for index, template in enumerate(templates):
            seen, counts = np.unique(np.concatenate([block[index] for block in blocks]), return_counts=True)
            kept.append((seen if len(template) == 1 else seen[counts > 1]) - keys.firsts[index])
        return cls(templates, strings, kept, " " in different[0])

    def learned(self) -> dict[str, Any]:
        """The arguments besides the templates that rebuild these features, in types that JSON has."""
        strings = [vocabulary.strings for vocabulary in self._keys.vocabularies.values()]
        kept = [keys.tolist() for keys in self._kept]
        return {"strings": strings, "kept": kept, "space_is_token": self.space_is_token}

    @property
    def words(self) -> list[str]:
        """The folded words of the training corpus."""
        return self._keys.vocabularies[WORD].strings

    def encode(self, sentences: Sentences) -> Bags:
        ids = np.empty((len(sentences.tokens), len(self.templates)), np.int64)
        for first, keys in zip(range(0, len(ids), _BLOCK), self._keys.blocks(sentences), strict=True):
            found = self._known.searchsorted(keys)
            is_known = self._known.take(found, mode="clip") == keys
            ids[first : first + _BLOCK] = np.where(is_known.T, found.T, self._spare_ids)
        return Bags(ids.ravel(), np.arange(0, ids.size + 1, len(self.templates)))

    def hide(self, bags: Bags, hidden: NDArray[np.bool_]) -> Bags:
        """`bags`, as if training had never seen the `hidden` features."""
        shape = -1, len(self.templates)
        return bags._replace(ids=np.where(hidden.reshape(shape), self._spare_ids, bags.ids.reshape(shape)).ravel())


def _split(sentences: Sentences, width: int) -> Sequence[Sequence[str]]:
    """The tokens' `width` columns. A word alone may stand for a tuple of one."""
    if width == 1 and _are_all(sentences.tokens, str):
        return [sentences.tokens]
    rows = [(token,) if isinstance(token, str) else token for token in sentences.tokens]
    if _are_all(rows, _ROWS) and set(map(len, rows)) == {width}:
        columns = [[row[column] for row in rows] for column in range(width)]
        if all(_are_all(column, str) for column in columns):
            return columns
    fits = [isinstance(row, _ROWS) and len(row) == width and _are_all(row, str) for row in rows]
    wanted = "a word" if width == 1 else f"a tuple of {width} strings"
    raise sentences.error(fits.index(False), f"this tagger reads {wanted} for each token")


def _are_all(items: Iterable[object], kind: Any) -> bool:
    return all(issubclass(each, kind) for each in set(map(type, items)))
