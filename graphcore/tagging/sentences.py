"""Sentences and tags as callers give them, checked and laid end to end, and the feature ids that they become."""

import itertools
import numbers
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from graphcore.errors import ProgramError, fail

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]
Tag = str | int
Token = Any  # a word, a tuple of columns, or a dict or list of features
Item = TypeVar("Item")


def offsets(lengths: Sequence[int] | Ids) -> Ids:
    """Where each of some runs starts when they lie end to end, and where the last one stops."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


class Sentences(NamedTuple):
    """All tokens in one list. Sentence `i` is `tokens[starts[i] : starts[i + 1]]`."""

    tokens: list[Token]
    starts: Ids

    @classmethod
    def of(cls, X: Iterable[Iterable[Token]]) -> "Sentences":
        sentences = _nested(X, "X", "tokens")
        return cls(list(itertools.chain.from_iterable(sentences)), offsets(list(map(len, sentences))))

    @property
    def lengths(self) -> Ids:
        return self.starts[1:] - self.starts[:-1]

    def split(self, items: list[Item]) -> list[list[Item]]:
        """One item for each token, as a list for each sentence."""
        return [items[start:stop] for start, stop in itertools.pairwise(self.starts.tolist())]

    def error(self, token: int, problem: str) -> ProgramError:
        sentence = int(np.searchsorted(self.starts, token, side="right")) - 1
        place = f"X[{sentence}][{token - self.starts[sentence]}]"
        return fail(f"{place} is {reprlib.repr(self.tokens[token])}, but {problem}")


class Bags(NamedTuple):
    """Each token's features. Those of token `i` are `ids[starts[i] : starts[i + 1]]`."""

    ids: Ids
    starts: Ids
    values: Floats | None = None  # what each feature counts for, unless all count for 1


def tags_for(lengths: Sequence[int], y: Iterable[Iterable[Any]]) -> list[list[Tag | None]]:
    """`y` as plain lists, checked to have a tag or None for each token of sentences of these lengths."""
    paths = _nested(y, "y", "tags")
    if len(paths) != len(lengths):
        raise fail(f"there are {len(lengths)} sentences, but y has tags for {len(paths)}")
    for index, (path, length) in enumerate(zip(paths, lengths, strict=True)):
        if len(path) != length:
            raise fail(f"sentence {index} has {length} tokens, but y[{index}] has {len(path)} tags")
        if not {str, type(None)}.issuperset(map(type, path)):
            paths[index] = [_plain_tag(tag, f"y[{index}][{at}]") for at, tag in enumerate(path)]
    return paths


def _plain_tag(tag: object, place: str) -> Tag | None:
    if isinstance(tag, numbers.Integral):
        return int(tag)
    if tag is not None and not isinstance(tag, str):
        raise fail(f"{place} is {reprlib.repr(tag)}, but a tag is a string, an integer or None")
    return None if tag is None else str.__str__(tag)


def _nested(outer: Iterable[Iterable[Item]], name: str, items: str) -> list[list[Item]]:
    """A list of lists. A string could be iterated too, but is nearly always a sentence that was not cut up."""

    def listed(value: Iterable[Any], place: str, wanted: str) -> list[Any]:
        if type(value) is list:
            return value
        if isinstance(value, str | bytes | Mapping | Set) or not isinstance(value, Iterable):
            raise fail(f"{place} is {reprlib.repr(value)}, but it must be a list of {wanted}")
        if hasattr(value, "columns"):  # iterating would give its columns, not its rows
            raise fail(
                f"{place} is a data frame, but it must be a list of {wanted}: give one column, or a list of rows"
            )
        return list(value)

    return [
        inner if type(inner) is list else listed(inner, f"{name}[{index}]", f"one sentence's {items}")
        for index, inner in enumerate(listed(outer, name, "sentences"))
    ]
