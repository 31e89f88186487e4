"""Tags that mark chunks: their schemes, their spellings, and which of them join into one chunk."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class ChunkTags(NamedTuple):
    """Tags such as B-PER, taken apart. A type may be empty."""

    letter: NDArray[np.str_]
    type: NDArray[np.str_]

    def at(self, index: Any) -> "ChunkTags":
        return ChunkTags(self.letter[index], self.type[index])


class Scheme(NamedTuple):
    letters: str  # besides O
    joins_previous: str = ""  # the letters that cannot start a chunk
    joins_next: str = ""  # the letters that cannot end one
    separates: str = ""  # the letters that are only used to part two chunks of one type


SCHEMES = {
    "IOB2": Scheme("BI", "I"),
    "IOB1": Scheme("BI", separates="B"),
    "IOBES": Scheme("BIES", "IE", "BI"),
    "BILOU": Scheme("BILU", "IL", "BI"),
    "BMES": Scheme("BMES", "ME", "BM"),
}
ALIASES = {"BIO": "IOB2", "BIOES": "IOBES", "BILUO": "BILOU"}

_LETTER_FIRST = re.compile(r"(?P<letter>[BIMESLU])(?:[-_](?P<type>.+))?", re.DOTALL)
_LETTER_LAST = re.compile(r"(?:(?P<type>.+)[-_])?(?P<letter>[BIMESLU])", re.DOTALL)


def split_tags(names: Sequence[object], letter_last: bool = False) -> ChunkTags:
    """The letter and type of tags such as B-PER, or else PER-B. Any other name is read as O."""
    pattern = _LETTER_LAST if letter_last else _LETTER_FIRST
    matches = [pattern.fullmatch(name) if isinstance(name, str) else None for name in names]
    letters = np.array([match["letter"] if match else "O" for match in matches], str)
    types = np.array([match["type"] or "" if match else "" for match in matches], str)
    return ChunkTags(letters, types)


def spelling(names: Sequence[object], letters: str) -> tuple[bool, list[object]]:
    """Whether the letter comes last, and the names that do not fit. It is one choice for all: S-B could be either."""
    misfits = {}
    for letter_last in (False, True):
        found = split_tags(names, letter_last).letter.tolist()
        misfits[letter_last] = [
            name for name, letter in zip(names, found, strict=True) if name != "O" and letter not in letters
        ]
    letter_last = len(misfits[True]) < len(misfits[False])
    return letter_last, misfits[letter_last]


def joins(before: ChunkTags, after: ChunkTags) -> NDArray[np.bool_]:
    """Whether two neighbours lie in one chunk. As in conlleval, this holds in every scheme, well formed or not."""
    return np.asarray(has_letter(before, "BIM") & has_letter(after, "IMEL") & (before.type == after.type))


def has_letter(tags: ChunkTags, letters: str) -> NDArray[np.bool_]:
    return np.isin(tags.letter, list(letters))
