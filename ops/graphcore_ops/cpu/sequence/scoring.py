"""Counting chunks, edits and scores."""

import functools
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.scoring import CHUNK_SCHEMES
from graphcore_ops.primitives.tensor.rows import check_indices

_OUTSIDE = -1


@functools.lru_cache(maxsize=16)
def _tag_table(scheme: str, types: int, excluded: tuple[int, ...]) -> Array:
    """For each tag: its chunk type, whether it must open a chunk, and whether it must close one."""
    roles = CHUNK_SCHEMES[scheme]
    tags = [(_OUTSIDE if kind in excluded else kind, r in "BS", r in "ES") for kind in range(types) for r in roles]
    return np.array([*tags, (_OUTSIDE, False, False)], INDEX)


def score_chunks(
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
    xp.launch(_count_chunks, *map(xp.ascontiguousarray, (guesses, labels, offsets)), table, found := np.empty(3, INDEX))
    counts = guessed, true, correct = found.tolist()
    shares = correct / max(guessed, 1), correct / max(true, 1), 2 * correct / max(guessed + true, 1)
    return *[np.array([share], np.float32) for share in shares], *[np.array([count], INDEX) for count in counts]


@inline
def _continues(table: Array, tags: Array, i: int) -> bool:
    """Whether token `i` is in the same chunk as the one before it, if it is in any."""
    before, tag = table[tags[i - 1]], table[tags[i]]
    continues: bool = (before[0] == tag[0]) & (before[2] == 0) & (tag[1] == 0)
    return continues


@kernel
def _count_chunks(guesses: Array, labels: Array, offsets: Array, table: Array, found: Array) -> None:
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
    found[0], found[1], found[2] = guessed, true, correct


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


def tally_scores(
    xp: ArrayModule, scores: Array, labels: Array, positives: Array, negatives: Array, *, buckets: int, steps: int
) -> tuple[Array, Array]:
    size = (steps + 1) * buckets + (steps > 0)
    if not positives.shape == negatives.shape == (size,):
        raise OperandError(f"the counters must hold {size} numbers, not {len(positives)} and {len(negatives)}")
    if scores.shape[1] not in (1, 2) or scores.shape[0] != labels.shape[0]:
        raise OperandError(f"the scores must be [{len(labels)}, 1 or 2], not {list(scores.shape)}")
    chances = xp.ascontiguousarray(scores[:, -1].astype(np.float64 if scores.itemsize == 8 else np.float32, copy=False))
    positives, negatives, scale = positives.copy(), negatives.copy(), chances.dtype.type(buckets - 1)
    if wrong := xp.launch(_tally, chances, scale, xp.ascontiguousarray(labels), positives, negatives, buckets, steps):
        raise OperandError(f"probability {chances[wrong - 1]} is outside [0, 1]")
    return positives, negatives


@kernel
def _tally(
    chances: Array, scale: float, labels: Array, positives: Array, negatives: Array, buckets: int, steps: int
) -> int:
    """Returns the first row that is no probability, counting from 1. `scale` has the precision of `chances`."""
    totals, newest = steps * buckets, positives[-1] % steps * buckets if steps else 0
    if steps:
        for counts in (positives, negatives):
            total, oldest = counts[totals:], counts[newest:]
            for bucket in range(buckets):
                total[bucket] -= oldest[bucket]
                oldest[bucket] = 0
            counts[-1] += 1
    for row in range(len(chances)):
        if not 0 <= chances[row] <= 1:
            return row + 1
        if labels[row] >= 0:
            counts, bucket = positives if labels[row] else negatives, min(int(chances[row] * scale), buckets - 1)
            counts[totals + bucket] += 1
            counts[newest + bucket] += steps > 0
    return 0


def curve_area(xp: ArrayModule, positives: Array, negatives: Array, *, curve: str) -> Any:
    xp.launch(_area, *map(xp.ascontiguousarray, (positives, negatives)), curve == "ROC", area := xp.empty((1,), DOUBLE))
    return area


@kernel
def _area(positives: Array, negatives: Array, is_roc: bool, out: Array) -> None:
    true, false, area = 0, 0, 0.0
    for bucket in range(len(positives) - 1, -1, -1):  # as the threshold falls
        hits, misses = positives[bucket], negatives[bucket]
        if hits | misses:
            true, false = true + hits, false + misses
            area += misses * (true - hits / 2) if is_roc else hits * (true / (true + false))
    out[0] = area / true / (false if is_roc else 1) if area else 0.0
