"""CTC's forward recursion, and its reverse, one sequence at a time.

A label of n tokens has 2n + 1 states: the tokens, with a blank before and after each. A state is reached
from itself, from the one before, or across a blank between two different tokens.

Each state's total probability is `paths * exp(best)`: its best path's log-probability, and how many such
paths the total is worth. That cannot underflow, and needs no logarithm on the way. The forward pass keeps
the share that each predecessor had in each total, so the reverse pass only multiplies and adds.
"""

import math

import numpy as np

from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.nn.softmax import softmax_row
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.ctc import require_blank
from graphcore_ops.primitives.tensor.rows import check_indices

_WORK_PER_STATE = 500
_MOST_PATHS = 1e100


def ctc_cost(
    xp: ArrayModule,
    scores: Array,
    offsets: Array,
    labels: Array,
    label_offsets: Array,
    *,
    blank: int,
    per_step: bool,
) -> tuple[Array, Array]:
    count = len(offsets) - 1
    require(len(label_offsets) - 1 == count, f"there are {len(label_offsets) - 1} labels for {count} sequences")
    require_blank(blank, scores.shape[1])
    check_indices(labels, scores.shape[1], "label")
    require(blank not in labels, f"a label holds the blank, {blank}")
    states = 2 * (label_offsets[1:] - label_offsets[:-1]) + 1
    cells = states * (offsets[1:] - offsets[:-1])
    costs, slopes = xp.empty((count,), scores.dtype), xp.empty(scores.shape, scores.dtype)
    operands = (*map(xp.ascontiguousarray, (scores, offsets, labels, label_offsets)), blank, per_step, costs, slopes)
    widest, largest = int(states.max(initial=0)) + 2, int(cells.max(initial=0))
    tasks = task_count(_WORK_PER_STATE * int(cells.sum()), count)
    symbols, totals = xp.empty((tasks, widest), INDEX), xp.empty((tasks, 2, widest), DOUBLE)
    shares = xp.empty((tasks, largest, 3), scores.dtype)
    xp.launch(_align, *operands, Each(symbols), Each(totals), Each(shares), Span(count), tasks=tasks)
    return costs, slopes


@kernel
def _align(
    scores: Array,
    offsets: Array,
    labels: Array,
    label_offsets: Array,
    blank: int,
    per_step: bool,
    costs: Array,
    slopes: Array,
    symbols: Array,
    totals: Array,
    shares: Array,
    first: int,
    last: int,
) -> None:
    """The states are numbered from 2, after two that are never reached, so that each has two before it."""
    for sequence in range(first, last):
        label = labels[label_offsets[sequence] : label_offsets[sequence + 1]]
        start, stop, states = offsets[sequence], offsets[sequence + 1], symbols[: 2 * len(label) + 3]
        for s in range(len(states)):
            states[s] = label[(s - 3) // 2] if s % 2 and s > 2 else blank
        best, paths = totals[0], totals[1]
        _forward(scores[start:stop], slopes[start:stop], states, best, paths, shares)

        end = len(states) - 1
        top = max(best[end], best[end - 1])
        in_blank, in_token = _worth(best, paths, end, top), _worth(best, paths, end - 1, top)
        total = in_blank + in_token
        costs[sequence] = 0 - top - math.log(total)
        for s in range(end):
            paths[s] = 0
        paths[end], paths[end - 1] = in_blank / total, in_token / total
        scale = 0.0 if top == -np.inf else 1 / (stop - start) if per_step else 1.0
        _backward(slopes[start:stop], scale, states, paths, shares)


@inline
def _worth(best: Array, paths: Array, s: int, top: float) -> float:
    """A state's total probability over `exp(top)`."""
    worth: float = paths[s] if best[s] == top else paths[s] * math.exp(best[s] - top)
    return worth


@inline
def _live_states(step: int, steps: int, count: int) -> tuple[int, int]:
    """The range of states that a path from the start can be in at `step`, and still reach the end."""
    return max(2, count - 2 * (steps - step)), min(count, 2 * step + 4)


@helper
def _forward(scores: Array, softmax: Array, states: Array, best: Array, paths: Array, shares: Array) -> None:
    for s in range(len(states)):
        best[s], paths[s] = 0 if s == 2 else -np.inf, 1
    for step in range(len(scores)):
        peak, weight = softmax_row(pointer(scores[step]), pointer(softmax[step]), scores.shape[1], False)
        log_total = np.float64(peak) + math.log(weight)
        low, high = _live_states(step, len(scores), len(states))
        for s in range(high - 1, low - 1, -1):  # downwards, so that the states before are still the last step's
            can_skip = states[s] != states[s - 2]
            top = max(best[s], best[s - 1], best[s - 2] if can_skip else -np.inf)
            stay, move = _worth(best, paths, s, top), _worth(best, paths, s - 1, top)
            skip = _worth(best, paths, s - 2, top) if can_skip else 0.0
            total = stay + move + skip
            share, inverse = shares[step * (len(states) - 2) + s - 2], 1 / total
            share[0], share[1], share[2] = stay * inverse, move * inverse, skip * inverse
            if total > _MOST_PATHS:
                top, total = top + math.log(total), 1.0
            best[s], paths[s] = top + (scores[step, states[s]] - log_total), total


@helper
def _backward(slopes: Array, scale: float, states: Array, chances: Array, shares: Array) -> None:
    """Hand each state's chance of being on the path back to its predecessors. `slopes` starts as the softmax."""
    for step in range(len(slopes) - 1, -1, -1):
        low, high = _live_states(step, len(slopes), len(states))
        for s in range(low, high):
            chance, share = chances[s], shares[step * (len(states) - 2) + s - 2]
            slopes[step, states[s]] -= chance
            chances[s] = chance * share[0]
            chances[s - 1] += chance * share[1]
            chances[s - 2] += chance * share[2]
        if scale != 1:
            for j in range(slopes.shape[1]):
                slopes[step, j] *= scale
