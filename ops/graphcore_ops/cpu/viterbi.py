"""The best path of a CRF.

The forward sweep keeps each step's best scores but no back-pointers, so it is all vector maxima. The
argmax is taken afterwards, and only along the winning path.
"""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.chains import GROUP, centre_weights, form_group, length, row_maximum, sequence_ranges
from graphcore_ops.cpu.jit import inline, kernel
from graphcore_ops.cpu.product import max_plus, transpose
from graphcore_ops.cpu.simd import (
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
from graphcore_ops.cpu.threads import run_tasks
from graphcore_ops.crf import require_chain
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX


def viterbi(xp: ArrayModule, emission: Array, transition: Array, offsets: Array) -> Any:
    rows, tags = emission.shape
    if transition.shape != (tags + 2, tags) or not tags:
        require_chain(emission, transition)
    width, path = padded(tags, emission.dtype), xp.empty((rows, 1), INDEX)
    operands = (xp.ascontiguousarray(emission), xp.ascontiguousarray(transition), xp.ascontiguousarray(offsets), path)
    tasks = []
    for first, last in sequence_ranges(offsets, rows, 2 * (tags + 30) * width):
        own_rows = offsets.item(last) - offsets.item(first)
        tasks.append((*operands, xp.empty((own_rows + 2 * (tags + GROUP) + 4, width), emission.dtype), first, last))
    run_tasks(_decode, tasks)
    return path


@kernel
def _decode(
    emission: Array, transition: Array, offset_array: Array, path_array: Array, scratch: Array, first: int, last: int
) -> None:
    tags, width = emission.shape[1], scratch.shape[1]
    x, offsets, path, members = pointer(emission), pointer(offset_array), pointer(path_array), on_stack(GROUP, np.int64)
    weights = aligned(scratch)
    moves = weights + 3 * width
    moves_into = moves + tags * width
    arriving = moves_into + tags * width
    best = arriving + GROUP * width  # each step's scores, packed step by step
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
                row, scores = x + (offsets[members[slot]] + t) * tags, now + slot * width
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
            before, now = now, now + active * width
            while active and length(offsets, members[active - 1]) == t:
                active -= 1
            max_plus(arriving, width, before, width, 1, moves, width, active, tags, tags)

        while t:
            continuing = active
            while active < count and length(offsets, members[active]) == t:
                active += 1
            t -= 1
            now += -active * width
            for slot in range(active):
                at = offsets[members[slot]] + t
                onward = moves_into + path[at + 1] * width if slot < continuing else weights + 2 * width
                path[at] = _best_tag(now + slot * width, onward, tags)


@inline
def _best_tag(scores: Pointer, onward: Pointer, tags: int) -> int:
    """The first tag that maximizes `scores + onward`, or 0 if all are NaN."""
    highest = zero(scores) - math.inf
    for j in range(0, tags, lanes(scores)):
        highest = maximum(load(scores + j) + load(onward + j), highest)
    highest = all_max(highest)
    tag = tags
    for j in range(0, tags, lanes(scores)):
        lane = find_equal(load(scores + j) + load(onward + j), highest)
        tag = min(tag, j + lane if lane < 64 else tags)
    return tag if tag < tags else 0
