"""Rows for the primitives that rank, thin and match boxes."""

import numpy as np
from table import case

from graphcore_ops.primitives.detection import matching, precision, suppression
from graphcore_ops.primitives.tensor.shaping import flatten, narrow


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
    "best_in_groups-limits",
    lambda scores, offsets, limits: suppression.best_in_groups(scores, offsets, limit=limits),
    lambda draw, n: [draw.normal(4 * n), halves(4 * n), np.arange(len(halves(4 * n)) - 1) + 1],
    order=0,
)
case(
    "unstable_best_in_groups",
    lambda *operands: suppression.unstable_best_in_groups(*operands, algorithm="heap", above=-0.5, limit=3),
    lambda draw, n: [draw.normal(4 * n), halves(4 * n)],
    order=0,
)
case(
    "suppress_overlaps",
    lambda *operands: suppression.suppress_overlaps(*operands, threshold=0.2),
    lambda draw, n: [boxes(draw, 4 * n), halves(4 * n)],
    order=0,
)
case(
    "score_decay",
    lambda *operands: suppression.score_decay(*operands, sigma=2.0, normalized=True),
    lambda draw, n: [boxes(draw, 4 * n), halves(4 * n)],
    order=0,
)
case(
    "merge_neighbours",
    lambda *operands: suppression.merge_neighbours(*operands, threshold=0.2, normalized=True)[0],
    lambda draw, n: [boxes(draw, 4 * n), draw.uniform(0.1, 1, 4 * n), halves(4 * n)],
    order=0,
)
case("marked_if_empty", suppression.marked_if_empty, lambda draw, n: [draw.normal(n, 6), halves(n)], order=0)


def assigned(affinities, offsets):
    rows, matched = matching.match_greedily(affinities, offsets, enough=0.6)
    return matched, matching.assigned_rows(rows, offsets, 5, None)[0]


def judged(*batch):
    counts, verdicts, offsets = precision.judge_detections(*batch, None, classes=2, threshold=0.2, count_difficult=True)
    return precision.mean_average_precision(
        counts, flatten(narrow(verdicts, 1, 1, 1)), offsets, eleven_points=False, skipped=-1
    )


def found_and_true(draw, n):
    found = np.hstack([draw.ints(2, 4 * n, 1), draw.normal(4 * n, 1), boxes(draw, 4 * n)])
    return [found, halves(4 * n), np.hstack([draw.ints(2, 2 * n, 1), boxes(draw, 2 * n)]), halves(2 * n)]


case("match_and_assign", assigned, lambda draw, n: [draw.uniform(0, 1, n, 5), halves(n)], order=0)
case("mean_average_precision", judged, found_and_true, order=0)
case(
    "rank_groups",
    lambda scores, offsets, limits: suppression.rank_groups(scores, offsets, scores.shape[0], limits, 0.0),
    lambda draw, n: [draw.normal(4 * n), halves(4 * n), np.array([1, -1])],
    order=0,
)
case(
    "thin_groups",
    lambda rows, offsets: suppression.thin_groups(rows, offsets, rows.shape[0], 2, 0.6, 0.9, True),
    lambda draw, n: [boxes(draw, 4 * n), halves(4 * n)],
    order=0,
)
