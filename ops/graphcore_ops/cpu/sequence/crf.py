"""The CRF's cost and gradient, by the forward-backward algorithm on scaled probabilities.

With M = exp(moves), each step computes `predicted = alpha @ M` and `alpha = predicted * exp(emission)`,
scaled to add up to one. Underflow changes an entry of alpha by at most the smallest normal number, which
is harmless when no entry of the next `predicted` is itself tiny. Forbidden moves do make some zero, which is
as good if nothing underflowed. That is checked at each step, and a sequence that fails is redone in log space.

The backward sweep needs no emissions. With gamma the marginals, `ratio = gamma / predicted` at one step
gives `gamma = alpha * (ratio @ M.T)` at the step before, and the moves' marginals are M * (alpha.T @ ratio).
"""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import helper, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    aligned,
    all_at_least,
    all_sum,
    exp_of_negative,
    first_lane,
    lanes,
    load,
    load_first,
    maximum,
    minimum,
    on_stack,
    padded,
    pointer,
    store,
    store_first,
    zero,
)  # fmt: skip
from graphcore_ops.cpu.native.tiles import multiply
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.sequence import crf_log_space
from graphcore_ops.cpu.sequence.chains import GROUP, centre_weights, form_group, length, row_maximum, share_of
from graphcore_ops.cpu.sequence.crf_log_space import TRUSTED
from graphcore_ops.cpu.tables.arguments import TASK, Each
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DOUBLE, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.crf import require_chain, workspace_size
from graphcore_ops.primitives.tensor.rows import check_indices

# The moves' marginals are summed this many rows at a time, and those sums in double precision.
_RUN = 256
# With no allowed move below this, and no entry of alpha below the trusted, their products cannot underflow.
_SMALLEST_MOVE = math.log(1e-8)
_NO_LABELS = np.empty(0, INDEX)
# The bits of a status.
_BAD_LABEL, _NEEDS_LOG_SPACE = 1, 2


def _work(rows: int, tags: int, width: int) -> int:
    return rows * (tags + 60) * width


def _to_redo(workspace: Array, rows: int, width: int, count: int) -> Array:
    """The workspace holds alpha and `predicted`, each [rows, width], then a flag for each sequence."""
    return workspace[2 * rows * width :][:count].nonzero()[0]


def crf_cost(xp: ArrayModule, emission: Array, transition: Array, labels: Any, offsets: Array) -> tuple[Array, Array]:
    (rows, tags), dtype, count = emission.shape, emission.dtype, offsets.shape[0] - 1
    if transition.shape != (tags + 2, tags) or (labels is not None and labels.shape[0] != rows) or not tags:
        require_chain(emission, transition, labels)
    width = padded(tags, dtype)
    dense = xp.ascontiguousarray
    operands = (dense(emission), dense(transition), _NO_LABELS if labels is None else dense(labels), dense(offsets))
    cost = xp.empty((count,), DOUBLE if labels is None else dtype)
    workspace = xp.empty((workspace_size(emission, count),), dtype)
    tasks = task_count(_work(rows, tags, width), count)
    scratch = Each(xp.empty((tasks, tags + 2 * GROUP + 4, width), dtype))
    if status := xp.launch(
        _forward, *operands, cost, workspace, TRUSTED[dtype.itemsize], scratch, TASK, tasks, tasks=tasks
    ):
        if status & _BAD_LABEL:
            check_indices(labels, tags, "label")
        crf_log_space.fill_costs(*operands, _to_redo(workspace, rows, width, count), cost)
    return cost, workspace


def crf_cost_backward(
    xp: ArrayModule,
    g: Array,
    emission: Array,
    transition: Array,
    labels: Any,
    offsets: Array,
    workspace: Array,
    *,
    unused: tuple[int, ...] = (),
) -> tuple[Any, Any]:
    (rows, tags), dtype = emission.shape, emission.dtype
    require(g.shape[0] == offsets.shape[0] - 1, "there must be one gradient for each sequence")
    width, dense = padded(tags, dtype), xp.ascontiguousarray
    tasks = task_count(2 * _work(rows, tags, width), g.shape[0])
    g, transition, offsets = dense(g), dense(transition), dense(offsets)
    labels = _NO_LABELS if labels is None else dense(labels)
    d_emission, parts = xp.empty(emission.shape, dtype), xp.empty((tasks, tags + 2, tags), DOUBLE)
    ratio, d_transition = xp.empty((rows, width), dtype), xp.empty(transition.shape, dtype)
    shared = (g, transition, labels, offsets, workspace, ratio, d_emission, 1 not in unused, parts)
    scratch = Each(xp.empty((tasks, 3 * tags + 2 * GROUP + 4, width), dtype))
    if xp.launch(_backward, *shared, scratch, TASK, tasks=tasks):
        operands = (dense(emission), transition, labels, offsets, _to_redo(workspace, rows, width, len(g)))
        crf_log_space.fill_gradients(*operands, g, d_emission, parts[0])
    xp.launch(_add_up, parts, d_transition)
    return d_emission, d_transition


@kernel
def _add_up(parts: Array, total: Array) -> None:
    size = total.size
    for j in range(size):
        exact = 0.0
        for part in range(len(parts)):
            exact += pointer(parts)[part * size + j]
        pointer(total)[j] = exact


@helper
def _exponentiate_moves(transition: Pointer, tags: int, width: int, weights: Pointer) -> Any:
    """Returns the shifts of `centre_weights`, and whether all the allowed moves are of moderate size."""
    shifts, least = centre_weights(transition, tags, width, weights), zero(weights)
    for j in range(3 * width, (3 + tags) * width, lanes(weights)):
        move = load(weights + j)
        least = minimum(move - move + move, least)  # -inf turns to NaN, which `minimum` passes over
        store(weights + j, exp_of_negative(move))
    return shifts, all_at_least(least, _SMALLEST_MOVE)


@helper
def _nothing_underflowed(
    alpha: Pointer, predicted: Pointer, x: Pointer, prior: Pointer, tags: int, floor: float
) -> bool:
    """Whether each entry of one step's alpha is either trusted, or zero because its tag is impossible."""
    for j in range(tags):
        if not (alpha[j] >= floor or x[j] == -math.inf or prior[j] == -math.inf or predicted[j] == 0):
            return False
    return True


@kernel
def _forward(
    emission: Array,
    transition: Array,
    label_array: Array,
    offset_array: Array,
    cost: Array,
    workspace: Array,
    trusted: float,
    scratch: Array,
    task: int,
    tasks: int,
) -> int:
    (rows, tags), width, (first, last) = emission.shape, scratch.shape[1], share_of(offset_array, task, tasks)
    x, w, labels, offsets = pointer(emission), pointer(transition), pointer(label_array), pointer(offset_array)
    all_alpha = pointer(workspace)
    all_predicted, redo = all_alpha + rows * width, all_alpha + 2 * rows * width
    weights = aligned(scratch)
    alpha = weights + (3 + tags) * width
    predicted = alpha + GROUP * width
    members, totals = on_stack(GROUP, np.int64), on_stack(GROUP, np.float64)
    scales, floors = on_stack(GROUP, np.float64), on_stack(GROUP, np.float64)
    lowest, step, status = zero(x) - math.inf, lanes(x), 0
    labelled = len(label_array) > 0
    for row in range(offsets[first], offsets[last] if labelled else 0):
        if not 0 <= labels[row] < tags:
            return _BAD_LABEL
    for sequence in range(first, last):
        cost[sequence] = redo[sequence] = 0
    (start_shift, entry_shift, end_shift), moderate = _exponentiate_moves(w, tags, width, weights)

    for group in range(first, last, GROUP):
        active = form_group(offsets, group, last, members)
        for slot in range(active):
            totals[slot], scales[slot], floors[slot] = 0.0, 1.0, trusted
        for j in range(0, active * width, step):
            store(predicted + j, zero(x) + 1)
        t = 0
        while active:
            prior = weights + (width if t else 0)
            for slot in range(active):
                sequence = members[slot]
                row, now, expected = offsets[sequence] + t, alpha + slot * width, predicted + slot * width
                ends = row + 1 == offsets[sequence + 1]
                top, total, least = row_maximum(x + row * tags, tags), zero(x), zero(x) + 1
                for j in range(0, tags, step):
                    score = load_first(x + row * tags + j, tags - j, lowest) - top + load(prior + j)
                    if ends:
                        score += load(weights + 2 * width + j)
                    chance = load(expected + j)
                    store(all_predicted + row * width + j, chance)
                    least = minimum(least, chance)
                    chance *= exp_of_negative(score)
                    store(now + j, chance)
                    total += chance
                total = all_sum(total)
                inverse = 1 / total
                for j in range(0, tags, step):
                    chance = load(now + j) * inverse
                    store(now + j, chance)
                    store(all_alpha + row * width + j, chance)
                is_exact = all_at_least(least, floors[slot])
                if not is_exact and t and moderate:
                    at, earlier = (row - 1) * width, weights + (width if t > 1 else 0)
                    scores = x + (row - 1) * tags
                    is_exact = _nothing_underflowed(
                        all_alpha + at, all_predicted + at, scores, earlier, tags, floors[slot]
                    )
                if not (is_exact and first_lane(total) >= trusted):
                    redo[sequence] = 1
                floors[slot] = trusted * max(first_lane(inverse), 1)

                # The cost is log Z less the labels' score. Scales are multiplied up, to save logarithms.
                emitted = move = end = 0.0
                if labelled:
                    label = labels[row]
                    emitted, end = x[row * tags + label], w[tags + label]
                    move = w[(2 + labels[row - 1] if t else 0) * tags + label]
                totals[slot] += (first_lane(top) - emitted) - (move - (entry_shift if t else start_shift))
                scales[slot] *= first_lane(total)
                if ends or not 1e-20 < scales[slot] < 1e20:
                    totals[slot] += math.log(scales[slot])
                    scales[slot] = 1.0
                if ends:
                    exact = totals[slot] - (end - end_shift)
                    cost[sequence] = 0.0 if labelled and exact < 0 else exact
                    status |= _NEEDS_LOG_SPACE * (redo[sequence] != 0)
            t += 1
            while active and length(offsets, members[active - 1]) == t:
                active -= 1
            multiply(predicted, width, alpha, width, 1, weights + 3 * width, width, active, tags, tags)
    return status


@kernel
def _backward(
    g: Array,
    transition: Array,
    label_array: Array,
    offset_array: Array,
    workspace: Array,
    ratio_array: Array,
    d_emission: Array,
    counts_moves: bool,
    parts: Array,
    scratch: Array,
    task: int,
) -> int:
    """Leaves out the sequences that were redone in log space, and returns how many there are."""
    (rows, tags), width, (first, last) = d_emission.shape, scratch.shape[1], share_of(offset_array, task, len(parts))
    dx, labels, offsets = pointer(d_emission), pointer(label_array), pointer(offset_array)
    dw = pointer(parts) + task * (tags + 2) * tags
    all_alpha, all_ratio = pointer(workspace), pointer(ratio_array)
    all_predicted, redo = all_alpha + rows * width, all_alpha + 2 * rows * width
    weights = aligned(scratch)
    moves = weights + 3 * width
    moves_back = moves + tags * width
    counts = moves_back + tags * width
    ratio = counts + tags * width
    onward = ratio + GROUP * width
    members, step, skipped, tiny = on_stack(GROUP, np.int64), lanes(dx), 0, np.finfo(g.dtype).tiny
    _exponentiate_moves(pointer(transition), tags, width, weights)
    for j in range(0, tags * width, step):
        store(moves_back + j, zero(dx))
    transpose(moves_back, width, moves, width, tags, tags)
    for j in range((tags + 2) * tags):
        dw[j] = 0
    largest = 1e-30  # ratios can be huge, so they are weighted by g / largest, which cannot overflow them
    for sequence in range(first, last):
        largest = max(largest, abs(g[sequence]))

    for group in range(first, last, GROUP):
        count, active = form_group(offsets, group, last, members), 0
        t = length(offsets, members[0]) if count else 0
        while t:
            multiply(onward, width, ratio, width, 1, moves_back, width, active, tags, tags)
            while active < count and length(offsets, members[active]) == t:
                for j in range(0, tags, step):
                    store(onward + active * width + j, zero(dx) + 1)
                active += 1
            t -= 1
            for slot in range(active):
                sequence = members[slot]
                row, gamma = offsets[sequence] + t, onward + slot * width
                if redo[sequence]:
                    continue
                total = zero(dx)
                for j in range(0, tags, step):
                    chance = load(all_alpha + row * width + j) * load(gamma + j)
                    store(gamma + j, chance)
                    total += chance
                inverse, weight = 1 / all_sum(total), zero(dx) + g[sequence]
                share = zero(dx) + (g[sequence] / largest if t else 0.0)  # no move leads to a first row
                for j in range(0, tags, step):
                    chance = load(gamma + j) * inverse
                    store_first(dx + row * tags + j, tags - j, chance * weight)
                    chance /= maximum(load(all_predicted + row * width + j), tiny)
                    store(ratio + slot * width + j, chance)
                    store(all_ratio + row * width + j, chance * share)

        for slot in range(count):
            sequence = members[slot]
            head, tail = offsets[sequence], offsets[sequence + 1] - 1
            if redo[sequence]:
                skipped += 1
                continue
            for row in range(head, tail + 1 if len(label_array) else 0):
                dx[row * tags + labels[row]] -= g[sequence]
                if row > head:
                    dw[(2 + labels[row - 1]) * tags + labels[row]] -= g[sequence]
            for j in range(tags):
                dw[j] += dx[head * tags + j]
                dw[tags + j] += dx[tail * tags + j]

        # Sum over each stretch of rows between redone sequences, whose workspace may hold anything.
        row, stop = offsets[group], min(group + GROUP, last)
        for sequence in range(group, stop + 1 if counts_moves else 0):
            if sequence == stop or redo[sequence]:
                for run in range(row, offsets[sequence] - 1, _RUN):
                    depth = min(_RUN, offsets[sequence] - 1 - run)
                    before, after = all_alpha + run * width, all_ratio + (run + 1) * width
                    multiply(counts, width, before, 1, width, after, width, tags, tags, depth)
                    for i in range(tags):
                        for j in range(tags):
                            dw[(2 + i) * tags + j] += largest * (counts[i * width + j] * moves[i * width + j])
                row = offsets[min(sequence + 1, stop)]
    return skipped
