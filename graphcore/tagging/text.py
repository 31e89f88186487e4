"""Cutting running text into tokens, the way that the training corpus was cut."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import groupby

from graphcore.tagging.features.templates import fold

Offsets = tuple[int, int]


class Tokenizer:
    """Cuts at spaces and around punctuation, or into characters if the training words nearly all are."""

    def __init__(self, words: Iterable[str], space_is_token: bool = False) -> None:
        """`words` are the training corpus's, folded."""
        self._known = set(words)
        self._by_character = sum(len(word) == 1 for word in self._known) > 0.9 * len(self._known)
        self._space_is_token = space_is_token

    def sentences(self, text: str) -> list[list[Offsets]]:
        """Where the tokens of each line start and end. Blank lines are left out."""
        lines = re.finditer(r"\S(?:[^\r\n]*\S)?", text)
        return [self._tokens(line[0], line.start()) for line in lines]

    def _tokens(self, line: str, start: int) -> list[Offsets]:
        tokens = []
        for chunk in re.finditer(r"\S+| " if self._space_is_token else r"\S+", line):
            at = start + chunk.start()
            for piece in chunk[0] if self._by_character else _pieces(chunk[0], self._known):
                tokens.append((at, at + len(piece)))
                at += len(piece)
        return tokens


def _pieces(chunk: str, known: Collection[str]) -> list[str]:
    """A word, and the punctuation around it. `U.S.` keeps its last stop if training had it so."""
    if chunk.isalnum():
        return [chunk]
    runs = ["".join(run) for _, run in groupby(chunk, lambda character: _is_mark(character) and character)]
    inner = [index for index, run in enumerate(runs) if not _is_mark(run[0])]
    if not inner:
        return [chunk] if fold(chunk) in known else runs
    start, stop = inner[0], inner[-1] + 1
    if runs[stop : stop + 1] == ["."] and fold("".join(runs[start : stop + 1])) in known:
        stop += 1
    return [*runs[:start], "".join(runs[start:stop]), *runs[stop:]]


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
