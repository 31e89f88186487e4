"""Ranking candidates with a heap, and greedy non-maximum suppression."""

from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule

_BATCH = 32  # kept boxes are compared this many at a time, which fills vectors and still stops early


def best_in_groups(
    xp: ArrayModule, scores: Array, offsets: Array, *, above: float = -np.inf, limit: int = -1
) -> tuple[Array, Array]:
    limit = len(scores) if limit < 0 else limit
    rows, bounds = xp.empty((min(len(scores), limit * len(offsets)),), INDEX), xp.empty(offsets.shape, INDEX)
    keys = xp.empty((min(limit, len(scores)),), scores.dtype)
    floor = float(scores.dtype.type(above))
    count = _rank(xp.ascontiguousarray(scores), xp.ascontiguousarray(offsets), floor, keys, rows, bounds)
    return rows[:count], bounds


@inline
def _is_worse(key: float, row: int, other_key: float, other_row: int) -> bool:
    return (key < other_key) | ((key == other_key) & (row > other_row))


@helper
def _sink(keys: Array, rows: Array, size: int, hole: int, key: float, row: int) -> None:
    """Put an entry at or below `hole`, in a heap that has its worst entry on top."""
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        other = min(child + 1, size - 1)
        child += _is_worse(keys[other], rows[other], keys[child], rows[child])
        if _is_worse(key, row, keys[child], rows[child]):
            break
        keys[hole], rows[hole], hole = keys[child], rows[child], child
    keys[hole], rows[hole] = key, row


@kernel
def _rank(scores: Array, offsets: Array, above: float, keys: Array, chosen: Array, bounds: Array) -> int:
    count = bounds[0] = 0
    for group in range(len(offsets) - 1):
        rows, size, row, stop = chosen[count:], 0, offsets[group], offsets[group + 1]
        while row < stop and size < len(keys):
            if scores[row] > above:
                keys[size], rows[size] = scores[row], row
                size += 1
            row += 1
        for hole in range(size // 2 - 1, -1, -1):
            _sink(keys, rows, size, hole, keys[hole], rows[hole])
        for later in range(row, stop if size else row):
            if scores[later] > keys[0]:
                _sink(keys, rows, size, 0, scores[later], later)
        for last in range(size - 1, 0, -1):
            worst = rows[0]
            _sink(keys, rows, last, 0, keys[last], rows[last])
            rows[last] = worst
        count = bounds[group + 1] = count + size
    return count


def suppress_overlaps(
    xp: ArrayModule,
    boxes: Array,
    offsets: Array,
    *,
    threshold: float,
    eta: float = 1.0,
    normalized: bool = True,
    limit: int = -1,
) -> tuple[Array, Array]:
    rows, bounds = xp.empty((len(boxes),), INDEX), xp.empty(offsets.shape, INDEX)
    settings = np.array([threshold, min(eta, 1), not normalized], np.float32).astype(boxes.dtype)
    kept = xp.empty((5, len(boxes)), boxes.dtype)
    operands = map(xp.ascontiguousarray, (boxes, offsets))
    count = _suppress(*operands, settings, len(boxes) if limit < 0 else limit, kept, rows, bounds)
    return rows[:count], bounds


@inline
def box_area(box: Array, pixel: float) -> Any:
    """`pixel` is 1 if both ends are inside a box, else 0. A box that is inside out has no area."""
    is_proper = (box[2] >= box[0]) & (box[3] >= box[1])
    area: Any = (box[2] - box[0] + pixel) * (box[3] - box[1] + pixel) if is_proper else np.float32(0)
    return area


@inline
def store_box(box: Array, pixel: float, table: Array, column: int) -> None:
    """A table has a row for each coordinate and one for the areas, so that vectors run along boxes."""
    for k in range(4):
        table[k, column] = box[k]
    table[4, column] = box_area(box, pixel)


@inline
def overlap_in_table(table: Array, i: int, j: int, pixel: float) -> Any:
    """Intersection over union. Boxes with any gap between them have none, even if it is less than a pixel."""
    first, second = np.uint64(i), np.uint64(j)  # which spares checks for negative indices
    width = min(table[2, first], table[2, second]) - max(table[0, first], table[0, second])
    height = min(table[3, first], table[3, second]) - max(table[1, first], table[1, second])
    shared = (width + pixel) * (height + pixel)
    ratio = shared / (table[4, first] + table[4, second] - shared)
    result: Any = ratio if (width >= 0) & (height >= 0) else np.float32(0)
    return result


@helper
def _clashes(kept: Array, size: int, pixel: float, threshold: float) -> bool:
    """Whether the box in column `size` overlaps an earlier one too much. Two coinciding points (0 / 0) do."""
    for start in range(0, size, _BATCH):
        clashes = 0
        for other in range(start, min(start + _BATCH, size)):
            clashes += not overlap_in_table(kept, size, other, pixel) <= threshold
        if clashes:
            return True
    return False


@kernel
def _suppress(
    boxes: Array, offsets: Array, settings: Array, limit: int, kept: Array, rows: Array, bounds: Array
) -> int:
    count = bounds[0] = 0
    for group in range(len(offsets) - 1):
        size, threshold, eta, pixel = 0, settings[0], settings[1], settings[2]
        for row in range(offsets[group], offsets[group + 1]):
            if size == limit:
                break
            store_box(boxes[row], pixel, kept, size)
            if not _clashes(kept, size, pixel, threshold):
                rows[count + size] = row
                size += 1
                if threshold > 0.5:
                    threshold *= eta
        count = bounds[group + 1] = count + size
    return count
