"""Straightening quadrilaterals of an image, as text recognisers do.

The edge of the result lies exactly on the quadrilateral's, where rounding decides what is inside. So the order
of the arithmetic matters, and is the one that Fluid's masks follow.
"""

import numpy as np

from graphcore.optypes.detection.roi_pooling import bilinear_taps, pool_bins, roi_offsets
from graphcore.optypes.elementwise.activations import rounded
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import DOUBLE, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import cast, fmod, logical_not, maximum, minimum, sqrt, square, where
from graphcore_ops.primitives.tensor.creation import constant, full
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import concatenate, expect_shape, narrow, reshape, split, stop_gradient
from graphcore_runtime.computation import LoDValue

# Coordinates this close count as equal.
_NEAR = 1e-4


def _next_corners(corners: Value) -> Value:
    return concatenate((narrow(corners, 1, 1, 3), narrow(corners, 1, 0, 1)), 1)


def _homography(xs: Value, ys: Value, height: int, width: int) -> list[Value]:
    """The nine entries of the matrix from a result's pixel to the image's. It keeps the quadrilateral's aspect."""
    sides = split(sqrt(square(xs - _next_corners(xs)) + square(ys - _next_corners(ys))), 1, (1,) * 4)
    down = max(height - 1, 1)
    natural = rounded((sides[0] + sides[2]) * down / (sides[1] + sides[3]))
    across = where(natural >= 1, minimum(natural, max(width - 1, 1)), 1)
    x, y = split(xs, 1, (1,) * 4), split(ys, 1, (1,) * 4)
    (dx1, dx2, dx3), (dy1, dy2, dy3) = ((c[1] - c[2], c[3] - c[2], c[0] - c[1] + c[2] - c[3]) for c in (x, y))
    determinant = cast(dx1 * dy2 - dx2 * dy1, DOUBLE) + 1e-5
    g = cast(cast(dx3 * dy2 - dx2 * dy3, DOUBLE) / determinant / cast(across, DOUBLE), xs.dtype)
    h = cast(cast(dx1 * dy3 - dx3 * dy1, DOUBLE) / determinant / down, xs.dtype)
    rows = [((c[1] - c[0] + g * across * c[1]) / across, (c[3] - c[0] + h * down * c[3]) / down, c[0]) for c in (x, y)]
    return [*rows[0], *rows[1], g, h, full(g.shape, 1, g.dtype)]


def _in_quadrilateral(x: Value, y: Value, xs: Value, ys: Value) -> Value:
    """Whether each point is on an edge, or has an odd number of edges to its right."""

    def between(point: Value, a: Value, b: Value) -> Value:
        return (minimum(a, b) - point < _NEAR) & (point - maximum(a, b) < _NEAR)

    x_end, y_end = _next_corners(xs), _next_corners(ys)
    level = abs(ys - y_end) < _NEAR
    sloped, ahead = logical_not(level), (y - ys) * (x_end - xs) / (y_end - ys) + xs - x
    on_level = level & (abs(y - ys) < _NEAR) & (abs(y - y_end) < _NEAR) & between(x, xs, x_end)
    on_sloped = sloped & (abs(ahead) < _NEAR) & between(y, ys, y_end)
    crossed = sloped & (ahead > _NEAR) & (y - minimum(ys, y_end) >= _NEAR) & (y - maximum(ys, y_end) <= _NEAR)
    # Touching an edge counts for more than crossing all four.
    count = reduce_sum(where(on_level | on_sloped, 5, cast(crossed, x.dtype)), (1,))
    return (count > 4) | (fmod(count, 2) > 0)


@fluid_op("roi_perspective_transform")
def _roi_perspective_transform(
    X: Value, ROIs: LoDValue, *, transformed_height: int = 1, transformed_width: int = 1, spatial_scale: float = 1.0
) -> dict[str, Value | LoDValue]:
    starts, count, grid = roi_offsets(X, ROIs, 8), ROIs.value.shape[0], (transformed_height, transformed_width)
    require(min(grid) > 0, f"the transformed height and width must be positive, not {list(grid)}")
    corners = expect_shape(stop_gradient(ROIs.value), (count, 8)) * spatial_scale
    xs, ys = split(reshape(corners, (count, 4, 2)), 2, (1, 1))
    matrix = _homography(xs, ys, *grid)
    down, across = (constant(each.ravel(), X.dtype) for each in np.indices(grid))
    u, v, w = (matrix[k] * across + matrix[k + 1] * down + matrix[k + 2] for k in (0, 3, 6))
    x, y = u / w, v / w
    inside = _in_quadrilateral(x, y, xs, ys)
    for position, pixels in ((y, X.shape[2]), (x, X.shape[3])):
        inside = inside & (position + 0.5 >= _NEAR) & (pixels - position - 0.5 >= _NEAR)
    x, y, shares = (reshape(each, (count, *grid, 1)) for each in (x, y, cast(inside, X.dtype)))
    pooled = pool_bins(X, starts, bilinear_taps(y, shares, X.shape[2]), bilinear_taps(x, shares, X.shape[3]))
    return {
        "Out": LoDValue(pooled, ROIs.lod),
        "Mask": reshape(cast(inside, INT32), (count, 1, *grid)),
        "TransformMatrix": reshape(concatenate(tuple(matrix), 1), (count, 9)),
    }
