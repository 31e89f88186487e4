"""What the CRF's recurrences share: stepping several sequences together, and centred scores.

One step of one sequence is a vector-matrix product, and waits on the step before. So a group of
sequences advances together, longest first, and a step is one matrix product over those still going.
"""

import math
from typing import Any

from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    Vector,
    all_max,
    difference,
    first_lane,
    lanes,
    load,
    load_first,
    lowest_finite,
    maximum,
    pointer,
    store,
    zero,
)
from graphcore_ops.cpu.tables.integers import Integer
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule

GROUP = 16


def longest_first(xp: ArrayModule, offsets: Array, wanted: Integer = 1) -> Any:
    """The numbers of the sequences in that order, if `wanted` is 1."""
    xp.launch(_sort_by_length, offsets, order := xp.empty((offsets.shape[0] - 1,), INDEX), tasks=wanted)
    return order


@kernel
def _sort_by_length(offset_array: Array, order_array: Array) -> None:
    """Shell's sort, longest first."""
    offsets, order, gap = pointer(offset_array), pointer(order_array), len(order_array)
    for place in range(len(order_array)):
        order[place] = place
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for place in range(gap, len(order_array)):
            sequence = order[place]
            while place >= gap and length(offsets, order[place - gap]) < length(offsets, sequence):
                order[place] = order[place - gap]
                place -= gap
            order[place] = sequence


@helper
def share_of(offsets: Array, task: int, tasks: int) -> tuple[int, int]:
    """The range of sequences whose middles lie in this task's part of the rows."""
    first = last = 0
    count = len(offsets) - 1
    for sequence in range(count):
        middle = (offsets[sequence] + offsets[sequence + 1]) * tasks
        first += middle < 2 * offsets[count] * task
        last += middle < 2 * offsets[count] * (task + 1)
    return first, last if task + 1 < tasks else count


@helper
def form_group(offsets: Pointer, first: int, last: int, members: Pointer) -> int:
    """List the non-empty sequences among the next GROUP, longest first, and count them."""
    count = 0
    for sequence in range(first, min(first + GROUP, last)):
        if length(offsets, sequence):
            slot = count
            while slot and length(offsets, members[slot - 1]) < length(offsets, sequence):
                members[slot] = members[slot - 1]
                slot -= 1
            members[slot] = sequence
            count += 1
    return count


@inline
def length(offsets: Pointer, sequence: int) -> Any:
    return offsets[sequence + 1] - offsets[sequence]


@inline
def row_maximum(row: Pointer, tags: int) -> Vector:
    """The largest of a row's scores, in every lane. Never -inf, so that it is safe to subtract."""
    lowest = zero(row) - math.inf
    top = lowest
    for j in range(0, tags, lanes(row)):
        top = maximum(load_first(row + j, tags - j, lowest), top)
    return all_max(maximum(top, lowest_finite(row)))


@helper
def centre_weights(transition: Pointer, tags: int, width: int, weights: Pointer) -> tuple[float, float, float]:
    """Fill `weights` with tags + 3 padded rows, none above zero: start, entry, end, and the moves.

    Each column of moves gives up its maximum to `entry`, a score for entering that tag from anywhere.
    So a tag that is nearly forbidden looks like a poor emission, and does not make the moves underflow.
    Returns what was subtracted from start, entry and end.
    """
    lowest = zero(transition) - math.inf
    for j in range(0, tags, lanes(transition)):
        top = lowest
        for i in range(tags):
            top = maximum(load_first(transition + (2 + i) * tags + j, tags - j, lowest), top)
        store(weights + j, load_first(transition + j, tags - j, lowest))
        store(weights + width + j, top)
        store(weights + 2 * width + j, load_first(transition + tags + j, tags - j, lowest))
        for i in range(tags):
            move = load_first(transition + (2 + i) * tags + j, tags - j, lowest)
            store(weights + (3 + i) * width + j, difference(move, top))
    return _centre(weights, width), _centre(weights + width, width), _centre(weights + 2 * width, width)


@inline
def _centre(row: Pointer, width: int) -> float:
    top = row_maximum(row, width)
    for j in range(0, width, lanes(row)):
        store(row + j, load(row + j) - top)
    return float(first_lane(top))
