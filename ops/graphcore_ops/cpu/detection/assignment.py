"""Matching boxes to ground truths, and drawing polygons as masks."""

import numpy as np

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.ir.dtypes import BOOL, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.segments import GAP

# Overlaps this close to a truth's best tie with it.
_TIE = 1e-5
# A mask's pixel is this many steps wide on the grid that edges run on.
_FINE = 5


def closest_truths(
    xp: ArrayModule, boxes: Array, offsets: Array, truths: Array, truth_offsets: Array
) -> tuple[Array, ...]:
    images = len(offsets) - 1, len(truth_offsets) - 1
    require(images[0] == images[1], f"there are boxes for {images[0]} images, but ground truth for {images[1]}")
    results = tuple(xp.empty((len(boxes),), dtype) for dtype in (INDEX, boxes.dtype, BOOL))
    operands = map(xp.ascontiguousarray, (boxes, offsets, truths, truth_offsets))
    _match(*operands, xp.empty((5, len(boxes)), boxes.dtype), *results)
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


def draw_masks(
    xp: ArrayModule, boxes: Array, objects: Array, points: Array, polygons: Array, corners: Array, *, resolution: int
) -> Array:
    masks: Array = xp.zeros((len(boxes), resolution, resolution), np.dtype("int32"))
    operands = map(xp.ascontiguousarray, (boxes, objects, points, polygons, corners))
    _draw(*operands, np.empty((resolution + 1, resolution), np.uint8), masks)
    return masks.reshape(len(boxes), resolution * resolution)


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
    boxes: Array, objects: Array, points: Array, polygons: Array, corners: Array, flips: Array, masks: Array
) -> None:
    """Going down a column of pixels, each edge that crosses its middle flips between outside and inside."""
    side, middle = masks.shape[1], _FINE // 2
    for roi in range(len(boxes)):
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
                    masks[roi, row, column] |= flips[row, column]
                    flips[row + 1, column] ^= flips[row, column]
