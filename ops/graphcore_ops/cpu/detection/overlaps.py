"""Intersection over union of two boxes or two polygons, for kernels to call."""

from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import helper, inline
from graphcore_ops.ir.primitive import Array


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
    # Masking by arithmetic leaves no branch in the callers' loops: boxes that do not meet give 0 / (areas + 1).
    meet = np.float32((width >= 0) & (height >= 0))
    shared = max(width + pixel, np.float32(0)) * max(height + pixel, np.float32(0)) * meet
    return shared / (table[4, first] + table[4, second] - shared + (np.float32(1) - meet))


@inline
def _edge(polygon: Array, k: int) -> tuple[float, float, float, float]:
    """The corner at `k` and the next, in double precision."""
    after = k + 2 if k + 2 < len(polygon) else 0
    return (
        np.float64(polygon[k]),
        np.float64(polygon[k + 1]),
        np.float64(polygon[after]),
        np.float64(polygon[after + 1]),
    )


@inline
def _are_apart(first: Array, second: Array, axis: int) -> bool:
    low, high, other_low, other_high = first[axis], first[axis], second[axis], second[axis]
    for k in range(axis + 2, len(first), 2):
        low, high = min(low, first[k]), max(high, first[k])
        other_low, other_high = min(other_low, second[k]), max(other_high, second[k])
    return bool(high <= other_low or other_high <= low)


@inline
def _under_both(first: tuple[float, ...], second: tuple[float, ...]) -> float:
    """The integral of the lower of two edges over the x that they share, negated if they run opposite ways."""
    (x0, y0, x1, y1), (u0, v0, u1, v1) = first, second
    left, right = max(min(x0, x1), min(u0, u1)), min(max(x0, x1), max(u0, u1))
    if not left < right:
        return 0.0
    slope, other_slope = (y1 - y0) / (x1 - x0), (v1 - v0) / (u1 - u0)
    start, stop = y0 + slope * (left - x0), y0 + slope * (right - x0)
    a, b = start - (v0 + other_slope * (left - u0)), stop - (v0 + other_slope * (right - u0))
    # By how much the first edge is above the second, on average. If they cross, that part is a triangle.
    excess = max(a + b, 0.0) / 2 if a * b >= 0 else max(a, b) ** 2 / (2 * abs(a - b))
    area = ((start + stop) / 2 - excess) * (right - left)
    return area if (x1 > x0) == (u1 > u0) else -area


@helper
def polygon_overlap(first: Array, second: Array) -> float:
    """A polygon is a signed sum of the areas under its edges, so an intersection is one over pairs of edges.

    The polygons need not be convex, but must not cross themselves.
    """
    if _are_apart(first, second, 0) or _are_apart(first, second, 1):
        return 0.0
    shared = area = other_area = 0.0
    for k in range(0, len(first), 2):
        edge, other = _edge(first, k), _edge(second, k)
        area += (edge[2] - edge[0]) * (edge[1] + edge[3]) / 2
        other_area += (other[2] - other[0]) * (other[1] + other[3]) / 2
        for j in range(0, len(second), 2):
            shared += _under_both(edge, _edge(second, j))
    shared, total = abs(shared), abs(area) + abs(other_area)
    return shared / (total - shared) if area and other_area and shared > 1e-9 * total else 0.0
