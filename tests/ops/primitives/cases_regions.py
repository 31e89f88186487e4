"""The primitives of two-stage detectors."""

import numpy as np
from table import case

from graphcore_ops.primitives.detection.roi_pooling import bin_argmax, pool_taps
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.shaping import flatten


def three_images(rows):
    return np.array([0, rows // 2, rows // 2, rows])


def taps(draw, high, *shape):
    return [draw.ints(high, *shape), draw.normal(*shape)]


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
