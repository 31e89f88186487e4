"""Matching boxes to ground truths, sampling them, and drawing polygons as masks."""

import numpy as np

from graphcore_ops.cpu.native.jit import helper, inline, kernel
from graphcore_ops.ir.dtypes import BOOL, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.segments import GAP

# Overlaps this close to a truth's best tie with it.
_TIE = 1e-5
# A mask's pixel is this many steps wide on the grid that edges run on.
_FINE = 5

_FOREGROUND, _BACKGROUND = 1, 2
_NO_DRAWS = np.zeros(0, np.float32)


def closest_truths(
    xp: ArrayModule, boxes: Array, offsets: Array, truths: Array, truth_offsets: Array
) -> tuple[Array, ...]:
    images = offsets.shape[0] - 1, truth_offsets.shape[0] - 1
    require(images[0] == images[1], f"there are boxes for {images[0]} images, but ground truth for {images[1]}")
    results = tuple(xp.empty((boxes.shape[0],), dtype) for dtype in (INDEX, boxes.dtype, BOOL))
    operands = map(xp.ascontiguousarray, (boxes, offsets, truths, truth_offsets))
    xp.launch(_match, *operands, xp.empty((5, boxes.shape[0]), boxes.dtype), *results)
    return results


@kernel
def _match(
    boxes: Array, offsets: Array, truths: Array, truth_offsets: Array, table: Array,
    closest: Array, overlaps: Array, is_best: Array,
) -> None:  # fmt: skip
    nothing, pixel = np.float32(0), np.float32(1)
    for image in range(len(offsets) - 1):
        start, stop = offsets[image], offsets[image + 1]
        first, last = truth_offsets[image], truth_offsets[image + 1]
        for row in range(start, stop):
            closest[row], overlaps[row], is_best[row] = first if first < last else GAP, 0, False
            for k in range(4):
                table[k, row] = boxes[row, k]  # so that vectors run along the boxes
        lefts, tops, rights = table[0, start:stop], table[1, start:stop], table[2, start:stop]
        bottoms, ratios = table[3, start:stop], table[4, start:stop]
        winners, most, marks = closest[start:stop], overlaps[start:stop], is_best[start:stop]
        for truth in range(first, last):
            left, top, right, bottom = truths[truth, 0], truths[truth, 1], truths[truth, 2], truths[truth, 3]
            area = (right - left + pixel) * (bottom - top + pixel)
            for i in range(len(ratios)):
                width = max(min(rights[i], right) - max(lefts[i], left) + pixel, nothing)
                shared = width * max(min(bottoms[i], bottom) - max(tops[i], top) + pixel, nothing)
                own = (rights[i] - lefts[i] + pixel) * (bottoms[i] - tops[i] + pixel)
                ratios[i] = shared / (own + area - shared) if shared > 0 else nothing
            best = nothing
            for i in range(len(ratios)):
                if ratios[i] > nothing:
                    best = max(best, ratios[i])
                    if ratios[i] > most[i]:
                        winners[i], most[i] = truth, ratios[i]
            for i in range(len(ratios)):
                marks[i] |= best - ratios[i] < np.float32(_TIE)


def sample_boxes(
    xp: ArrayModule,
    closest: Array,
    positive: Array,
    negative: Array,
    offsets: Array,
    draws: Array | None,
    *,
    total: int,
    most_positive: int,
) -> tuple[Array, ...]:
    lists, bounds = xp.empty((4, len(closest)), INDEX), np.empty((2, len(offsets)), INDEX)
    operands = map(xp.ascontiguousarray, (closest, positive, negative, offsets, _NO_DRAWS if draws is None else draws))
    _sample(*operands, total, min(most_positive, total), xp.zeros((len(closest),), np.dtype("uint8")), lists, bounds)
    scored, moved = bounds[:, -1].tolist()
    return lists[0, :scored], lists[1, :scored], bounds[0], lists[2, :moved], lists[3, :moved], bounds[1]


@helper
def _mark(eligible: Array, draws: Array, start: int, stop: int, quota: int, marks: Array, mark: int) -> int:
    """Selection sampling: each row's chance is the number still wanted over the number still to come."""
    remaining = taken = 0
    for row in range(start, stop):
        remaining += eligible[row]
    for row in range(start, stop):
        if taken == quota:
            break
        if eligible[row]:
            if not len(draws) or np.float64(draws[row]) * remaining < quota - taken:
                marks[row] |= mark
                taken += 1
            remaining -= 1
    return taken


@kernel
def _sample(
    closest: Array, positive: Array, negative: Array, offsets: Array, draws: Array, total: int, most_positive: int,
    marks: Array, lists: Array, bounds: Array,
) -> None:  # fmt: skip
    scored = moved = bounds[0, 0] = bounds[1, 0] = 0
    for image in range(len(offsets) - 1):
        start, stop = offsets[image], offsets[image + 1]
        has_truth = start < stop and closest[start] != GAP
        drawn = _mark(positive, draws, start, stop, most_positive if has_truth else 0, marks, _FOREGROUND)
        _mark(negative, draws, start, stop, total - drawn, marks, _BACKGROUND)
        first, before = GAP, scored
        for row in range(start, stop):
            if marks[row] & _FOREGROUND:
                first = row if first == GAP else first
                if marks[row] & _BACKGROUND:
                    lists[2, moved], lists[3, moved] = first, -1 - closest[first]
                    moved += 1
                else:
                    lists[0, scored], lists[1, scored] = row, closest[row]
                    scored += 1
        for entry in range(before, scored):
            lists[2, moved], lists[3, moved] = lists[0, entry], lists[1, entry]
            moved += 1
        for row in range(start, stop):
            if marks[row] & _BACKGROUND:
                lists[0, scored], lists[1, scored] = row, GAP
                scored += 1
        bounds[0, image + 1], bounds[1, image + 1] = scored, moved


def draw_masks(
    xp: ArrayModule,
    boxes: Array,
    labels: Array,
    objects: Array,
    points: Array,
    polygons: Array,
    corners: Array,
    *,
    classes: int,
    resolution: int,
) -> Array:
    masks: Array = xp.empty((boxes.shape[0], classes, resolution, resolution), np.dtype("int32"))
    masks.fill(-1)
    operands = map(xp.ascontiguousarray, (boxes, labels, objects, points, polygons, corners))
    xp.launch(_draw, *operands, xp.empty((resolution + 1, resolution), np.dtype("uint8")), masks)
    return masks.reshape(boxes.shape[0], classes * resolution * resolution)


@inline
def _on_fine_grid(points: Array, point: int, box: Array, axis: int, side: int) -> int:
    extent = max(box[axis + 2] - box[axis], np.float32(1))
    position = _FINE * ((points[point, axis] - box[axis]) * np.float32(side) / extent) + 0.5
    return int(min(position, 1e9) if position > -1e9 else -1e9)


@inline
def _along(start: int, slope: float, steps: int) -> int:
    return int(start + slope * steps + 0.5)


@inline
def _crossing(x: int, y: int, dx: int, dy: int, line: int) -> int:
    """The height at which an edge passes between `line` and the next. The longer of `dx` and `dy` is positive."""
    if abs(dx) >= abs(dy):
        return int(min(_along(y, dy / dx, line - x), _along(y, dy / dx, line + 1 - x)))
    before, after = 0, dy
    while after - before > 1:
        middle = (before + after) // 2
        if (_along(x, dx / dy, middle) > line) == (dx > 0):
            after = middle
        else:
            before = middle
    return y + before


@kernel
def _draw(
    boxes: Array,
    labels: Array,
    objects: Array,
    points: Array,
    polygons: Array,
    corners: Array,
    flips: Array,
    masks: Array,
) -> None:
    """Going down a column of pixels, each edge that crosses its middle flips between outside and inside."""
    side, middle = masks.shape[2], _FINE // 2
    for roi in range(len(boxes)):
        if not 0 < labels[roi] < masks.shape[1]:
            continue
        mask = masks[roi, labels[roi]]
        mask[:] = 0
        if objects[roi] == GAP:
            continue
        for polygon in range(polygons[objects[roi]], polygons[objects[roi] + 1]):
            flips[:] = 0
            first, stop = corners[polygon], corners[polygon + 1]
            for point in range(first, stop):
                following = point + 1 if point + 1 < stop else first
                x, y = (
                    _on_fine_grid(points, point, boxes[roi], 0, side),
                    _on_fine_grid(points, point, boxes[roi], 1, side),
                )
                dx = _on_fine_grid(points, following, boxes[roi], 0, side) - x
                dy = _on_fine_grid(points, following, boxes[roi], 1, side) - y
                if (dx if abs(dx) >= abs(dy) else dy) < 0:
                    x, y, dx, dy = x + dx, y + dy, -dx, -dy
                left, right = (min(x, x + dx) + middle) // _FINE, (max(x, x + dx) + middle) // _FINE
                for column in range(max(left, 0), min(right, side)):
                    row = (_crossing(x, y, dx, dy, column * _FINE + middle) + middle) // _FINE
                    flips[min(max(row, 0), side), column] ^= 1
            for row in range(side):
                for column in range(side):
                    mask[row, column] |= flips[row, column]
                    flips[row + 1, column] ^= flips[row, column]
