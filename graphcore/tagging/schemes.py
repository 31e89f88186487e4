"""What a corpus's tags say about chunks: how they are spelt, and which scheme, if any, they keep to."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphcore.chunk_tags import SCHEMES, joins, spelling, split_tags
from graphcore.fluid.layers import crf_allowed_transitions
from graphcore.tagging.sentences import Tag


class Notation(NamedTuple):
    """How a set of tags marks chunks, or else the `problem` with reading it so."""

    letter_last: bool = False
    problem: str | None = None

    @classmethod
    def of(cls, tags: Iterable[Tag]) -> "Notation":
        names = sorted(set(tags) - {"O"}, key=str)
        if not names:
            return cls(problem="there is no tag but O")
        readings = [spelling(names, scheme.letters) for scheme in SCHEMES.values()]
        letter_last, misfits = min(readings, key=lambda reading: len(reading[1]))
        if not misfits:
            return cls(letter_last)
        if len(misfits) == len(names):
            return cls(problem=f"tags such as {misfits[0]!r} do not mark chunks, as B-PER, B_PER and PER-B do")
        return cls(problem=f"the tag {misfits[0]!r} is not in the scheme or the spelling of the others")

    def chunks(self, tags: Sequence[Tag]) -> list[tuple[int, int, str]]:
        """The start, end and type of each chunk. A tag that cannot continue a chunk starts one."""
        names = {name: number for number, name in enumerate(dict.fromkeys(["O", *tags]))}
        line = split_tags(list(names), self.letter_last).at([0, *map(names.__getitem__, tags), 0])
        joined, inside = joins(line.at(np.s_[:-1]), line.at(np.s_[1:])), line.letter[1:-1] != "O"
        starts, lasts = np.flatnonzero(inside & ~joined[:-1]), np.flatnonzero(inside & ~joined[1:])
        return list(zip(starts.tolist(), (lasts + 1).tolist(), line.type[starts + 1].tolist(), strict=True))


def find_scheme(paths: Sequence[Sequence[Tag | None]], tags: list[Tag]) -> tuple[str | None, list[Tag]]:
    """The scheme that all labelled moves keep to, and the tags with any that it needs besides.

    Names are not enough: IOB1 and IOB2 have the same. Partial labels may show an I, say, and never its B.
    """
    numbers = {tag: number for number, tag in enumerate(tags)}
    filled = [path for path in paths if path]
    pairs = set(itertools.chain.from_iterable(map(itertools.pairwise, filled)))
    moves = {(2 + numbers[a], numbers[b]) for a, b in pairs if a is not None and b is not None}
    moves |= {(row, numbers[tag]) for path in filled for row, tag in enumerate([path[0], path[-1]]) if tag is not None}
    for name, scheme in SCHEMES.items():
        letter_last, misfits = spelling(tags, scheme.letters)
        if misfits:
            continue
        allowed = crf_allowed_transitions(names := list(map(str, tags)), name)
        if not all(allowed[move] for move in moves):
            continue
        first, last, between = allowed[0], allowed[1], allowed[2:]
        if stranded := list(itertools.compress(names, ~((first | first @ between) & (last | between @ last)))):
            more = {tag[:-1] + new if letter_last else new + tag[1:] for tag in stranded for new in scheme.letters}
            return find_scheme(paths, sorted({*tags, *more}))
        if (first & last & between.diagonal()).any():  # so that a sentence of any length can be tagged
            return name, tags
    return None, tags
