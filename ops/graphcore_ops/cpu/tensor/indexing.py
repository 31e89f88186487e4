"""Reading and writing by index. The kernels check the indices as they go, and report one that is out of range."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.sequence.segments import as_bits
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.rows import add_up, can_add_up, spread_rows
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.control import validation
from graphcore_ops.primitives.nn import labels as portable_labels
from graphcore_ops.primitives.tensor import rows as portable

_WORK_PER_SLICE, _WORK_PER_ELEMENT = 20, 12


def gather(xp: ArrayModule, x: Array, ids: Array, result: Array, height: int, width: int, pitch: int) -> bool:
    """Each block of `x` has `height` places to choose from, `pitch` apart and `width` long."""
    slices = result.size // width
    operands = as_bits(xp.ascontiguousarray(x)), xp.ascontiguousarray(ids), as_bits(result), height, width, pitch
    tasks = task_count(_WORK_PER_SLICE * slices + _WORK_PER_ELEMENT * result.size, slices)
    return not xp.launch(_take, *operands, Span(slices), tasks=tasks)


def take_slices(xp: ArrayModule, x: Array, ids: Array, axis: int) -> Any:
    after = x.shape[axis + 1 :]
    result, width = xp.empty(x.shape[:axis] + ids.shape + after, x.dtype), math.prod(after)
    if result.size and x.size and gather(xp, x, ids, result, x.shape[axis], width, width):
        return result
    portable.check_indices(ids, x.shape[axis])
    return result


def take_rows(xp: ArrayModule, table: Array, ids: Array, *, sparse: bool = False) -> Any:
    return take_slices(xp, table, ids, 0)


@kernel
def _take(x: Array, ids: Array, out: Array, height: int, width: int, pitch: int, first: int, last: int) -> bool:
    count, size = len(ids), (height - 1) * pitch + width
    for block in range(first // count, (last + count - 1) // count):
        source, target = pointer(x) + block * size, pointer(out) + block * count * width
        for i in range(max(first - block * count, 0), min(last - block * count, count)):
            row = np.int64(pointer(ids)[i])
            if not 0 <= row < height:
                return True
            if width == 1:
                target[i] = source[row]
            else:
                for j in range(width):
                    target[i * width + j] = source[row * pitch + j]
    return False


def add_rows(xp: ArrayModule, table: Array, rows: Array, ids: Array) -> Any:
    if not (can_add_up(rows, ids, 0) and table.shape[0] and rows.shape[1:] == table.shape[1:]):
        return table + spread_rows(xp, rows, ids, len(table))
    result, width = xp.empty(table.shape, table.dtype), math.prod(table.shape[1:])
    if not add_up(xp, rows, ids, result, table.shape[0], width, width, table):
        portable.check_indices(ids, len(table))
    return result


def _by_labels(xp: ArrayModule, scores: Array, labels: Array, values: Array, placing: bool) -> bool:
    if not scores.size or labels.shape[0] != scores.shape[0]:
        return False
    task = as_bits(scores), xp.ascontiguousarray(labels), as_bits(values), scores.shape[1], placing
    return not xp.launch(_move_labelled, *task)


def pick_labelled(xp: ArrayModule, scores: Array, labels: Array) -> Any:
    values = xp.empty(labels.shape, scores.dtype)
    is_done = _by_labels(xp, xp.ascontiguousarray(scores), labels, values, False)
    return values if is_done else portable_labels.pick_labelled.function(xp, scores, labels)


def place_labelled(xp: ArrayModule, values: Array, labels: Array, classes: int) -> Any:
    scores = xp.empty((values.shape[0], classes), values.dtype)
    is_done = _by_labels(xp, scores, labels, xp.ascontiguousarray(values), True)
    return scores if is_done else portable_labels.place_labelled.function(xp, values, labels, classes)


@kernel
def _move_labelled(scores: Array, labels: Array, values: Array, classes: int, placing: bool) -> bool:
    for i in range(len(labels)):
        row, label = pointer(scores) + i * classes, np.int64(labels[i])
        if not 0 <= label < classes:
            return True
        if placing:
            for j in range(classes):
                row[j] = 0
            row[label] = values[i]
        else:
            values[i] = row[label]
    return False


def validated(xp: ArrayModule, x: Array, valid: Array, *, problem: str) -> Any:
    if not xp.launch(_any_false, as_bits(xp.ascontiguousarray(valid))):
        return x
    return validation.validated.function(xp, x, valid, problem=problem)


@kernel
def _any_false(flags: Array) -> bool:
    failed = False
    for i in range(len(flags)):
        failed |= pointer(flags)[i] == 0
    return failed
