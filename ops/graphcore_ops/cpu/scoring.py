"""Counting chunks and edits."""

import functools
from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import inline, kernel
from graphcore_ops.errors import require
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX, check_indices
from graphcore_ops.scoring import CHUNK_SCHEMES

_OUTSIDE = -1


@functools.lru_cache(maxsize=16)
def _tag_table(scheme: str, types: int, excluded: tuple[int, ...]) -> Array:
    """For each tag: its chunk type, whether it must open a chunk, and whether it must close one."""
    roles = CHUNK_SCHEMES[scheme]
    tags = [(_OUTSIDE if kind in excluded else kind, r in "BS", r in "ES") for kind in range(types) for r in roles]
    return np.array([*tags, (_OUTSIDE, False, False)], INDEX)


def count_chunks(
    xp: ArrayModule,
    guesses: Array,
    labels: Array,
    offsets: Array,
    *,
    scheme: str,
    types: int,
    excluded: tuple[int, ...],
) -> Any:
    table = _tag_table(scheme, types, excluded)
    check_indices(guesses, len(table), "tag")
    check_indices(labels, len(table), "tag")
    return np.array(_count_chunks(*map(xp.ascontiguousarray, (guesses, labels, offsets)), table), INDEX)


@inline
def _continues(table: Array, tags: Array, i: int) -> bool:
    """Whether token `i` is in the same chunk as the one before it, if it is in any."""
    before, tag = table[tags[i - 1]], table[tags[i]]
    continues: bool = (before[0] == tag[0]) & (before[2] == 0) & (tag[1] == 0)
    return continues


@kernel
def _count_chunks(guesses: Array, labels: Array, offsets: Array, table: Array) -> tuple[int, int, int]:
    """Logic stands in for branches, which noisy tags would make unpredictable."""
    guessed = true = correct = 0
    for sequence in range(len(offsets) - 1):
        start, matching = offsets[sequence], False  # whether the two open chunks agree so far
        for i in range(start, offsets[sequence + 1]):
            guess_type, label_type = table[guesses[i], 0], table[labels[i], 0]
            guess_breaks = i == start or not _continues(table, guesses, i)
            label_breaks = i == start or not _continues(table, labels, i)
            guessed += guess_breaks & (guess_type != _OUTSIDE)
            true += label_breaks & (label_type != _OUTSIDE)
            both_break = guess_breaks & label_breaks
            correct += matching & both_break
            opens_alike = both_break & (guess_type == label_type) & (label_type != _OUTSIDE)
            matching = opens_alike | (matching & (not guess_breaks) & (not label_breaks))
        correct += matching
    return guessed, true, correct


def edit_distances(xp: ArrayModule, guesses: Array, guess_offsets: Array, labels: Array, offsets: Array) -> Any:
    count = len(offsets) - 1
    require(len(guess_offsets) - 1 == count, f"there are {len(guess_offsets) - 1} sequences for {count} labels")
    distances, row = xp.empty((count,), INDEX), xp.empty((len(labels),), INDEX)
    _edit(*map(xp.ascontiguousarray, (guesses, guess_offsets, labels, offsets)), row, distances)
    return distances


@kernel
def _edit(guesses: Array, guess_offsets: Array, labels: Array, offsets: Array, row: Array, distances: Array) -> None:
    """`row[j]` is the distance from the guess so far to the label's first `j + 1` tokens."""
    for sequence in range(len(distances)):
        guess = guesses[guess_offsets[sequence] : guess_offsets[sequence + 1]]
        label = labels[offsets[sequence] : offsets[sequence + 1]]
        for j in range(len(label)):
            row[j] = j + 1
        left = len(label)
        for i in range(len(guess)):
            token, diagonal, left = guess[i], i, i + 1
            for j in range(len(label)):
                above = row[j]
                left = min(left + 1, min(above + 1, diagonal + (token != label[j])))
                row[j], diagonal = left, above
        distances[sequence] = left
