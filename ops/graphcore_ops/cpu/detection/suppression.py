"""Ranking candidates with a heap, and three ways to thin boxes that overlap: dropping, decaying and merging."""

import math

import numpy as np

from graphcore_ops.cpu.detection.overlaps import overlap_in_table, polygon_overlap, store_box
from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule

_BATCH = 32  # kept boxes are compared this many at a time, which fills vectors and still stops early


def rank_groups(
    xp: ArrayModule, scores: Array, offsets: Array, room: int, limits: Array, above: float
) -> tuple[Array, Array]:
    rows, bounds, keys = xp.zeros((room,), INDEX), xp.empty(offsets.shape, INDEX), xp.empty((room,), scores.dtype)
    operands = map(xp.ascontiguousarray, (scores, offsets, limits))
    xp.launch(_rank, *operands, scores.dtype.type(above), keys, rows, bounds)
    return rows, bounds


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
def _rank(
    scores: Array, offsets: Array, limits: Array, above: float, keys: Array, chosen: Array, bounds: Array
) -> None:
    count = bounds[0] = 0
    for group in range(len(offsets) - 1):
        rows, size, row, stop = chosen[count:], 0, offsets[group], offsets[group + 1]
        limit = limits[group % len(limits)]
        while row < stop and size != limit:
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


def thin_groups(
    xp: ArrayModule, boxes: Array, offsets: Array, room: int, limit: int, threshold: float, eta: float, normalized: bool
) -> tuple[Array, Array]:
    rows, bounds, kept = xp.zeros((room,), INDEX), xp.empty(offsets.shape, INDEX), xp.empty((5, room), boxes.dtype)
    settings = tuple(map(boxes.dtype.type, (threshold, min(eta, 1), not normalized)))
    xp.launch(_suppress, *map(xp.ascontiguousarray, (boxes, offsets)), settings, limit, kept, rows, bounds)
    return rows, bounds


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


@helper
def _polygon_clashes(polygons: Array, row: int, kept: Array, threshold: float) -> bool:
    for other in kept:  # noqa: SIM110 (Numba has no generators)
        if polygon_overlap(polygons[row], polygons[other]) > threshold:
            return True
    return False


@kernel
def _suppress(
    boxes: Array, offsets: Array, settings: tuple[float, ...], limit: int, kept: Array, rows: Array, bounds: Array
) -> None:
    count = bounds[0] = 0
    for group in range(len(offsets) - 1):
        size, threshold, eta, pixel = 0, settings[0], settings[1], settings[2]
        for row in range(offsets[group], offsets[group + 1]):
            if size == limit:
                break
            store_box(boxes[row], pixel, kept, size)
            if boxes.shape[1] == 4:
                clashes = _clashes(kept, size, pixel, threshold)
            else:
                clashes = _polygon_clashes(boxes, row, rows[count : count + size], threshold)
            if not clashes:
                rows[count + size] = row
                size += 1
                if threshold > 0.5:
                    threshold *= eta
        count = bounds[group + 1] = count + size


def score_decay(xp: ArrayModule, boxes: Array, offsets: Array, *, sigma: float | None, normalized: bool) -> Array:
    decay: Array = xp.empty(boxes.shape[:1], boxes.dtype)
    table, worst = xp.empty((5, boxes.shape[0]), boxes.dtype), xp.empty(decay.shape, boxes.dtype)
    settings = tuple(map(boxes.dtype.type, (sigma or 0, not normalized, 1)))
    xp.launch(_decay, *map(xp.ascontiguousarray, (boxes, offsets)), sigma is not None, settings, table, worst, decay)
    return decay


@kernel
def _decay(
    boxes: Array, offsets: Array, gaussian: bool, settings: tuple[float, ...], table: Array, worst: Array, decay: Array
) -> None:
    """Each box in turn lowers all later ones, which needs no matrix. A Gaussian's decay is kept as its log."""
    sigma, pixel, one = settings[0], settings[1], settings[2]
    for row in range(len(boxes)):
        store_box(boxes[row], pixel, table, row)
        worst[row], decay[row] = 0, 0 if gaussian else 1
    for group in range(len(offsets) - 1):
        for better in range(offsets[group], offsets[group + 1]):
            own = worst[better]
            for row in range(np.uint64(better + 1), np.uint64(offsets[group + 1])):
                shared = overlap_in_table(table, better, row, pixel)
                factor = (own * own - shared * shared) * sigma if gaussian else (one - shared) / (one - own)
                worst[row], decay[row] = max(worst[row], shared), min(decay[row], factor)
            if gaussian:
                decay[better] = math.exp(decay[better])


def merge_neighbours(
    xp: ArrayModule, boxes: Array, scores: Array, offsets: Array, *, threshold: float, normalized: bool
) -> tuple[Array, Array]:
    boxes, scores, settings = xp.copy(boxes), xp.copy(scores), tuple(map(boxes.dtype.type, (threshold, not normalized)))
    xp.launch(_merge, boxes, scores, xp.ascontiguousarray(offsets), settings, xp.empty((5, 2), boxes.dtype))
    return boxes, scores


@kernel
def _merge(boxes: Array, scores: Array, offsets: Array, settings: tuple[float, ...], pair: Array) -> None:
    threshold, pixel = settings[0], settings[1]
    for group in range(len(offsets) - 1):
        last = offsets[group]
        for row in range(last + 1, offsets[group + 1]):
            if boxes.shape[1] == 4:
                store_box(boxes[row], pixel, pair, 0)
                store_box(boxes[last], pixel, pair, 1)
                shared = overlap_in_table(pair, 0, 1, pixel)
            else:
                shared = polygon_overlap(boxes[row], boxes[last])
            if shared > threshold:
                total = scores[row] + scores[last]
                for k in range(boxes.shape[1]):
                    boxes[last, k] = (boxes[row, k] * scores[row] + boxes[last, k] * scores[last]) / total
                scores[last], scores[row] = total, -np.inf
            else:
                last = row
