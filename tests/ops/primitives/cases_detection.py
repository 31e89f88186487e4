"""Rows for the primitives that rank, thin and match boxes."""

import numpy as np
from table import case

from graphcore_ops.primitives.detection import suppression


def boxes(draw, n):
    corners = draw.uniform(0, 0.5, n, 2)
    return np.concatenate([corners, corners + draw.uniform(0.2, 0.5, n, 2)], 1)


def halves(rows):
    return np.array([0, rows // 2, rows])


case(
    "best_in_groups",
    lambda *operands: suppression.best_in_groups(*operands, above=-0.5, limit=3),
    lambda draw, n: [draw.normal(4 * n), halves(4 * n)],
    order=0,
)
case(
    "suppress_overlaps",
    lambda *operands: suppression.suppress_overlaps(*operands, threshold=0.2),
    lambda draw, n: [boxes(draw, 4 * n), halves(4 * n)],
    order=0,
)
