"""The best path of a CRF.

The forward sweep keeps each step's best scores but no back-pointers, so it is all vector maxima. The
argmax is taken afterwards, and only along the winning path.
"""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    aligned,
    all_max,
    find_equal,
    lanes,
    load,
    load_first,
    lowest_finite,
    maximum,
    on_stack,
    padded,
    pointer,
    store,
    zero,
)  # fmt: skip
from graphcore_ops.cpu.native.tiles import max_plus
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.sequence.chains import GROUP, centre_weights, form_group, length, row_maximum, share_of
from graphcore_ops.cpu.sequence.viterbi_lanes import decode_in_lanes, suits_lanes
from graphcore_ops.cpu.tables.arguments import TASK
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.crf import NO_PATH, require_chain

_NO_PLACES = np.empty(0, INDEX)


def _sweep(xp: ArrayModule, emission: Array, transition: Array, offsets: Array, places: Array) -> Any:
    """The best path, and what a search for more needs. If `places` has room, it learns where each row's scores are."""
    rows, tags = emission.shape
    if transition.shape != (tags + 2, tags) or not tags:
        require_chain(emission, transition)
    dtype, dense, path = emission.dtype, xp.ascontiguousarray, xp.empty((rows, 1), INDEX)
    width, operands = padded(tags, dtype), (dense(emission), dense(transition), dense(offsets), path, places)
    tasks = task_count(rows * 2 * (tags + 30) * width, offsets.shape[0] - 1)
    in_lanes = suits_lanes(emission, offsets.shape[0] - 1) if places is _NO_PLACES else 0
    scratch = xp.empty(((1 - in_lanes) * rows + tasks * (2 * tags + GROUP + 3) + 1, width), dtype)
    failed = xp.launch(_decode, *operands, scratch, TASK, tasks, tasks=tasks * (1 - in_lanes))
    if failed or decode_in_lanes(xp, *operands[:4], in_lanes):
        raise OperandError(NO_PATH)
    return path, (*operands[2:], scratch, TASK, tasks)


def viterbi(xp: ArrayModule, emission: Array, transition: Array, offsets: Array) -> Any:
    return _sweep(xp, emission, transition, offsets, _NO_PLACES)[0]


def best_paths(xp: ArrayModule, emission: Array, transition: Array, offsets: Array, k: int) -> tuple[Array, Array]:
    rows, tags = emission.shape
    _, swept = _sweep(xp, emission, transition, offsets, xp.empty((rows,), INDEX))
    paths, lags, tasks = xp.empty((k, rows), INDEX), xp.empty((offsets.shape[0] - 1, k), DOUBLE), swept[-1]
    offers, choices = (xp.empty((k, rows + tasks), dtype) for dtype in (DOUBLE, INDEX))
    xp.launch(_search, tags, *swept, paths, lags, offers, choices, tasks=tasks)
    return xp.copy(paths.T), lags


@inline
def _own_part(scratch: Array, tags: int, task: int, first_row: int) -> Pointer:
    """A task has room for the weights and their transpose, for a group's step, and for each of its rows."""
    return aligned(scratch) + (task * (2 * tags + GROUP + 3) + first_row) * scratch.shape[1]


@kernel
def _decode(
    emission: Array,
    transition: Array,
    offset_array: Array,
    path_array: Array,
    places: Array,
    scratch: Array,
    task: int,
    tasks: int,
) -> bool:
    """True if a sequence has no legal path."""
    tags, width, (first, last) = emission.shape[1], scratch.shape[1], share_of(offset_array, task, tasks)
    x, offsets, path, members = pointer(emission), pointer(offset_array), pointer(path_array), on_stack(GROUP, np.int64)
    weights = _own_part(scratch, tags, task, offsets[first])
    moves = weights + 3 * width
    moves_into = moves + tags * width
    arriving = moves_into + tags * width
    best = (3 + 2 * tags + GROUP) * width  # where each step's scores start, packed step by step
    lowest, step = zero(x) - math.inf, lanes(x)
    centre_weights(pointer(transition), tags, width, weights)
    for j in range(0, tags * width, step):
        store(moves_into + j, lowest)
    transpose(moves_into, width, moves, width, tags, tags)

    for group in range(first, last, GROUP):
        active = form_group(offsets, group, last, members)
        count, now = active, best
        for j in range(0, active * width, step):
            store(arriving + j, zero(x))
        t = 0
        while active:
            prior = weights + (width if t else 0)
            for slot in range(active):
                row, scores = x + (offsets[members[slot]] + t) * tags, weights + now + slot * width
                # Both subtractions keep the numbers small, so that rounding never grows with the length.
                top, highest = row_maximum(row, tags), lowest_finite(x)
                for j in range(0, tags, step):
                    score = load_first(row + j, tags - j, lowest) - top + load(prior + j)
                    score += load(arriving + slot * width + j)
                    store(scores + j, score)
                    highest = maximum(score, highest)
                highest = all_max(highest)
                for j in range(0, tags, step):
                    store(scores + j, load(scores + j) - highest)
            t += 1
            before, now = weights + now, now + active * width
            while active and length(offsets, members[active - 1]) == t:
                active -= 1
            max_plus(arriving, width, before, width, 1, moves, width, active, tags, tags)

        following = now if len(places) else best
        while t:
            continuing = active
            while active < count and length(offsets, members[active]) == t:
                active += 1
            t -= 1
            now -= active * width
            for slot in range(active):
                at = offsets[members[slot]] + t
                onward = moves_into + path[at + 1] * width if slot < continuing else weights + 2 * width
                path[at] = _best_tag(weights + now + slot * width, onward, tags)
                if path[at] < 0:
                    return True
                if len(places):
                    places[at] = now + slot * width
        best = following
    return False


@inline
def _best_tag(scores: Pointer, onward: Pointer, tags: int) -> int:
    """The first tag that maximizes `scores + onward`, or -1 if all are -inf or NaN."""
    highest = lowest_finite(scores)
    for j in range(0, tags, lanes(scores)):
        highest = maximum(load(scores + j) + load(onward + j), highest)
    highest = all_max(highest)
    tag = tags
    for j in range(0, tags, lanes(scores)):
        lane = find_equal(load(scores + j) + load(onward + j), highest)
        tag = min(tag, j + lane if lane < 64 else tags)
    return tag if tag < tags else -1


@inline
def _next_tag(scores: Pointer, onward: Pointer, tags: int, taken: int) -> tuple[int, float]:
    """The tag that ranks next after `taken`, and by how much, which is infinite if there is none."""
    own, highest, tag = scores[taken] + onward[taken], -math.inf, taken
    for j in range(tags):
        score = scores[j] + onward[j]
        if (score > highest) & ((score < own) | ((score == own) & (j > taken))):
            highest, tag = score, j
    return tag, own - highest


@inline
def _note_best_offer(offers: Array, choices: Array, rank: int, start: int, end: int) -> None:
    """The column at `end` says at which step a path's best candidate is, and how far behind."""
    least, where = math.inf, 0
    for t in range(end - start):
        if offers[rank, start + t] < least:
            least, where = offers[rank, start + t], t
    offers[rank, end], choices[rank, end] = least, where


@kernel
def _search(
    tags: int,
    offsets: Array,
    best: Array,
    places: Array,
    scratch: Array,
    task: int,
    tasks: int,
    paths: Array,
    lags: Array,
    offers: Array,
    choices: Array,
) -> None:
    """`offers[rank, own + t]` is the lag of that path's candidate at step t, and `choices` has its tag there."""
    first, last = share_of(offsets, task, tasks)
    width, weights = scratch.shape[1], _own_part(scratch, tags, task, offsets[first])
    moves_into = weights + (3 + tags) * width
    k, own = len(paths), offsets[first] + task
    for sequence in range(first, last):
        head, steps = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        end, departure, exhausted, lags[sequence, 0] = own + steps, steps - 1, False, 0.0
        for row in range(head, head + steps):
            paths[0, row] = pointer(best)[row]
        for rank in range(1, k):
            lags[sequence, rank] = math.inf
            latest, path, parent = pointer(paths[rank - 1]) + head, pointer(paths[rank]) + head, 0
            if not exhausted:
                for t in range(steps):
                    offers[rank - 1, own + t] = math.inf
                for t in range(departure + 1):
                    onward = moves_into + latest[t + 1] * width if t + 1 < steps else weights + 2 * width
                    choices[rank - 1, own + t], gap = _next_tag(weights + places[head + t], onward, tags, latest[t])
                    offers[rank - 1, own + t] = lags[sequence, rank - 1] + gap
                _note_best_offer(offers, choices, rank - 1, own, end)
                for earlier in range(rank):
                    parent = earlier if offers[earlier, end] < offers[parent, end] else parent
                exhausted = offers[parent, end] == math.inf
            for t in range(steps):
                path[t] = paths[parent, head + t]
            if not exhausted:
                departure, lags[sequence, rank] = choices[parent, end], offers[parent, end]
                path[departure], offers[parent, own + departure] = choices[parent, own + departure], math.inf
                _note_best_offer(offers, choices, parent, own, end)
                for t in range(departure - 1, -1, -1):
                    path[t] = _best_tag(weights + places[head + t], moves_into + path[t + 1] * width, tags)
                    if path[t] == paths[parent, head + t]:  # from here back, the parent took the best way too
                        break
