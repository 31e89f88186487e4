"""The best paths of many sequences with few tags: each lane of a vector follows one sequence.

Across tags, most lanes would be padding, and each step would wait for two maxima across them. The arithmetic is that
of `viterbi`, operation for operation, so a sequence has the same best path in any batch.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.native.emitting import I8, I32
from graphcore_ops.cpu.native.jit import instruction, kernel
from graphcore_ops.cpu.native.simd import (
    aligned,
    emit_store,
    lanes,
    load,
    lowest_finite,
    maximum,
    on_stack,
    padded,
    pointer,
    store,
    zero,
)
from graphcore_ops.cpu.sequence.chains import centre_weights, length, longest_first
from graphcore_ops.cpu.tables.arguments import TASK, Each
from graphcore_ops.cpu.tables.integers import Integer, at_least
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

_MOST_TAGS, _MOST_LANES = 20, 16
_BYTE = np.dtype("uint8")


def suits_lanes(emission: Array, sequences: Integer) -> Integer:
    """1 if it pays. The sequences must fill a few vectors, or the longest would run nearly alone."""
    return at_least(_MOST_TAGS, emission.shape[1]) * at_least(sequences, 2 * padded(1, emission.dtype))


def decode_in_lanes(
    xp: ArrayModule, emission: Array, transition: Array, offsets: Array, path: Array, wanted: Integer
) -> Any:
    """Fill `path`, if `wanted` is 1. True if a sequence has no legal path."""
    (rows, tags), step, order = emission.shape, padded(1, emission.dtype), longest_first(xp, offsets, wanted)
    tasks, width = task_count(rows * (tags + 16) * tags * 3, order.shape[0] // step), padded(tags, emission.dtype)
    scratch = xp.empty((tasks, (tags + 3) * width + (4 * tags + 2) * step), emission.dtype)
    # Only the first task's sequences can be longer than `rows // step`, since `step` of them are at least as long.
    choices = xp.empty((wanted * (rows + tasks * (rows // step)) + 1, tags * step), _BYTE)
    return xp.launch(
        _decode,
        emission,
        transition,
        offsets,
        order,
        path,
        Each(scratch),
        width,
        choices,
        TASK,
        tasks,
        tasks=tasks * wanted,
    )


@instruction("vector")
def _where_greater(builder: Any, a: Any, b: Any, chosen: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), chosen, other)


@instruction("void")
def _store_bytes(builder: Any, at: Any, vector: Any) -> None:
    integers = builder.fptosi(vector, ir.VectorType(I32, vector.type.count))
    emit_store(builder, at, builder.trunc(integers, ir.VectorType(I8, vector.type.count)))


@kernel
def _decode(
    emission: Array,
    transition: Array,
    offset_array: Array,
    order_array: Array,
    path_array: Array,
    scratch: Array,
    width: int,
    choice_array: Array,
    task: int,
    tasks: int,
) -> bool:
    (rows, tags), x, offsets, path = emission.shape, pointer(emission), pointer(offset_array), pointer(path_array)
    weights, step, order = aligned(scratch), lanes(x), pointer(order_array)
    moves, blank = weights + 3 * width, zero(x)
    emitted = moves + tags * width  # these three have a vector for each tag
    scores, arriving = emitted + tags * step, emitted + 2 * tags * step
    choices = pointer(choice_array) + (rows + (task - 1) * (rows // step) if task else 0) * tags * step
    starts, lengths, ends = (
        on_stack(_MOST_LANES, np.int64),
        on_stack(_MOST_LANES, np.int64),
        on_stack(_MOST_LANES, np.int64),
    )
    centre_weights(pointer(transition), tags, width, weights)
    for group in range(task * step, len(order_array), tasks * step):
        count = active = min(step, len(order_array) - group)
        for lane in range(count):
            starts[lane], lengths[lane] = offsets[order[group + lane]], length(offsets, order[group + lane])
        while active and not lengths[active - 1]:
            active -= 1
        for j in range(0, tags * step, step):
            store(emitted + j, blank)
            store(arriving + j, blank)
        for t in range(lengths[0]):
            for lane in range(active):
                row = x + (starts[lane] + t) * tags
                for j in range(tags):
                    emitted[j * step + lane] = row[j]
            top = highest = lowest_finite(x)
            for j in range(0, tags * step, step):
                top = maximum(load(emitted + j), top)
            for j in range(tags):
                score = load(emitted + j * step) - top + weights[j + (width if t else 0)] + load(arriving + j * step)
                store(scores + j * step, score)
                highest = maximum(score, highest)
            for j in range(0, tags * step, step):
                store(scores + j, load(scores + j) - highest)
            while active and lengths[active - 1] == t + 1:
                active -= 1
                best, ends[active] = -math.inf, -1
                for j in range(tags):
                    if scores[j * step + active] + weights[2 * width + j] > best:
                        best, ends[active] = scores[j * step + active] + weights[2 * width + j], j
                if ends[active] < 0:
                    return True
            # Two tags at a time share the loads, and hide each other's waits. The last may be done twice.
            for j in range(0, tags, 2):
                k = min(j + 1, tags - 1)
                into_j = into_k = blank - math.inf
                from_j = from_k = number = blank
                for i in range(tags):
                    score = load(scores + i * step)
                    to_j, to_k = score + moves[i * width + j], score + moves[i * width + k]
                    from_j, into_j = _where_greater(to_j, into_j, number, from_j), maximum(to_j, into_j)
                    from_k, into_k = _where_greater(to_k, into_k, number, from_k), maximum(to_k, into_k)
                    number += 1
                store(arriving + j * step, into_j)
                store(arriving + k * step, into_k)
                _store_bytes(choices + (t * tags + j) * step, from_j)
                _store_bytes(choices + (t * tags + k) * step, from_k)
        for t in range(lengths[0] - 1, -1, -1):
            for lane in range(count):
                if t < lengths[lane]:
                    tag = ends[lane] if t + 1 == lengths[lane] else choices[(t * tags + ends[lane]) * step + lane]
                    path[starts[lane] + t] = ends[lane] = tag
    return False
