"""Cutting running text into tokens, the way that the training corpus was cut."""

import unicodedata
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

from tagging.corpus import NO_TAG, Corpus, gather, read_lines
from tagging.features import fold


def read_text(path: Path, words: Collection[str], encoding: str = "utf-8") -> Corpus:
    """A sentence from each line. If the folded training `words` are nearly all characters, so are the tokens."""
    known = set(words)
    by_character = sum(len(word) == 1 for word in known) > 0.9 * len(known)
    sentences = (
        [token for chunk in line.split() for token in (chunk if by_character else _pieces(chunk, known))]
        for line in read_lines(path, encoding)
    )
    return gather(path, (token for sentence in sentences for token in [*((word, NO_TAG) for word in sentence), ()]))


def _pieces(chunk: str, known: Collection[str]) -> list[str]:
    """A word, and the punctuation around it. `U.S.` keeps its last stop if training had it so."""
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
