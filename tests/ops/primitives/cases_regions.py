"""The primitives of two-stage detectors."""

import numpy as np
from table import case

from graphcore_ops.primitives.detection import assignment, grouping
from graphcore_ops.primitives.detection.roi_pooling import bin_argmax, pool_taps
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.shaping import flatten


def three_images(rows):
    return np.array([0, rows // 2, rows // 2, rows])


def taps(draw, high, *shape):
    return [draw.ints(high, *shape), draw.normal(*shape)]


def boxes(draw, count):
    return np.sort(draw.uniform(0, 20, count, 2, 2), 1).reshape(count, 4)


def spans(draw, high, *shape):
    return np.sort(draw.ints(high + 1, *shape, 2))


case(
    "pool_taps",
    lambda x, offsets, *given: pool_taps(x, offsets, given[:2], given[2:]),
    lambda draw, n: [
        0.3 * draw.normal(3, 19, 9),
        three_images(n),
        *taps(draw, 5, n, 2, 1, 2),
        *taps(draw, 5, n, 2, 3, 3),
    ],
)
case(
    "bin_argmax",
    lambda x, *bounds: copy_rows(flatten(x), bin_argmax(x, *bounds)),
    lambda draw, n: [draw.normal(3, 19, 4, 5), three_images(n), spans(draw, 4, n, 2), spans(draw, 5, n, 3)],
)
case("rows_where", grouping.rows_where, lambda draw, n: [draw.bools(3 * n), three_images(3 * n)], order=0)
case("sort_into_groups", lambda x: grouping.sort_into_groups(x, 4), lambda draw, n: [draw.ints(4, 3 * n)], order=0)
case(
    "closest_truths",
    assignment.closest_truths,
    lambda draw, n: [boxes(draw, 7 * n), three_images(7 * n), boxes(draw, n), three_images(n)],
    order=0,
)
case(
    "sample_boxes",
    lambda *operands: assignment.sample_boxes(*operands, total=4, most_positive=2),
    lambda draw, n: [draw.ints(3, 7 * n), *draw.bools(2, 7 * n), three_images(7 * n), draw.uniform(0, 1, 7 * n)],
    order=0,
)
case(
    "draw_masks",
    lambda *operands: assignment.draw_masks(*operands, classes=3, resolution=6),
    lambda draw, n: [
        boxes(draw, n),
        1 + draw.ints(2, n),
        np.arange(n) - 1,
        draw.uniform(0, 20, 12, 2),
        np.array([0, 2, 3]),
        np.arange(4) * 4,
    ],
    order=0,
)
case(
    "split_by_level",
    lambda *operands: grouping.split_by_level(*operands, count=3),
    lambda draw, n: [boxes(draw, 3 * n), draw.ints(3, 3 * n), three_images(3 * n)],
    order=0,
)
case("rows_at", grouping.rows_at, lambda draw, n: [boxes(draw, 4), draw.ints(4, n)], order=0)
