"""Rows of the table for the primitives behind the sequence layers."""

import numpy as np
from table import case

from graphcore_ops.primitives.sequence import offsets as sequence
from graphcore_ops.primitives.sequence import row_indices as sequence_rows
from graphcore_ops.primitives.sequence import scoring
from graphcore_ops.primitives.sequence.ctc import ctc_cost
from graphcore_ops.primitives.sequence.filters import lookahead, segment_softmax, step_windows
from graphcore_ops.primitives.sequence.segments import copy_rows, merge_rows, segment_max, sum_rows
from graphcore_ops.primitives.tensor.creation import constant


def offsets(n, lengths=(4, 0, 2)):
    return np.cumsum([0, *lengths[:n]])


def packed(*row):
    return lambda draw, n: [draw.normal(offsets(n)[-1], *row), offsets(n)]


def with_gaps(*row):
    return lambda draw, n: [draw.normal(n, *row), draw.ints(n + 1, 2 * n, 2) - 1]


case("copy_rows", copy_rows, with_gaps(2, 3))
case("copy_rows of numbers", lambda x, sources: copy_rows(x, sources, fill=constant(7, x.dtype)), with_gaps())
case("copy_rows with a number", lambda x, sources: copy_rows(x, sources, fill=constant(7, x.dtype)), with_gaps(2))
case("copy_rows with a row", lambda x, sources: copy_rows(x, sources, fill=constant([7, 8], x.dtype)), with_gaps(2))
case("sum_rows", lambda x, targets: sum_rows(x, targets, 2), lambda draw, n: [draw.normal(n, 3), draw.ints(3, n) - 1])
case(
    "merge_rows",
    lambda x, bounds: merge_rows((x, x * x), sequence_rows.joined_rows((bounds, bounds), x.shape[:1] * 2)[1:]),
    packed(2),
)
case("step_windows", lambda x, bounds: step_windows(x, bounds, -1, 4, fill=3), packed(2))
case("step_windows of numbers", lambda x, bounds: step_windows(x, bounds, 1, 2, fill=3), packed())
case("segment_max", segment_max, packed(2, 3))
case("segment_softmax", segment_softmax, packed())
case("lookahead", lookahead, lambda draw, n: [draw.normal(offsets(n)[-1], 19), draw.normal(3, 19), offsets(n)])


def rows_case(name, build):
    """`build(offsets, rows)` gives row indices, and perhaps offsets."""
    case(name, lambda x, bounds: build(bounds, x.shape[0]), packed(), order=0)


rows_case("sequence_lengths", lambda bounds, rows: sequence.sequence_lengths(bounds))
rows_case("row_owners", sequence.row_owners)
rows_case("end_rows", lambda bounds, rows: sequence_rows.end_rows(bounds, last=True))
rows_case("reversed_rows", sequence_rows.reversed_rows)
rows_case("padded_rows", lambda bounds, rows: [sequence_rows.padded_rows(bounds, width) for width in (None, 5)])
rows_case("neighbour_rows", lambda bounds, rows: sequence_rows.neighbour_rows(bounds, rows, -1, 3))
rows_case("repeated_rows", lambda bounds, rows: sequence_rows.repeated_rows(bounds, bounds))
case(
    "sliced_rows",
    sequence_rows.sliced_rows,
    lambda draw, n: [offsets(n), np.array([1, 0, 0])[:n], np.array([2, 0, 1])[:n]],
    order=0,
)
case(
    "kept_rows",
    lambda tokens, bounds: sequence_rows.kept_rows(tokens, bounds, dropped=(0,), merge=True),
    lambda draw, n: [draw.ints(3, offsets(n)[-1]), offsets(n)],
    order=0,
)
rows_case("as_offsets", sequence.as_offsets)
rows_case("rescaled_offsets", lambda bounds, rows: sequence.rescaled_offsets(bounds, 3, 2))
case(
    "patch_rows",
    lambda sizes: sequence_rows.patch_rows(
        sizes.shape[0], (4, 5), sizes, kernel=(2, 3), strides=(2, 1), padding=(1, 0, 0, 1)
    ),
    lambda draw, n: [2 + draw.ints(3, n, 2)],
    order=0,
)


def token_pairs(draw, n):
    guess_bounds = offsets(n, (1, 3, 2))
    return [draw.ints(3, guess_bounds[-1]), guess_bounds, draw.ints(3, offsets(n)[-1]), offsets(n)]


def alignments(draw, n):
    return [
        draw.normal(offsets(n)[-1], 3),
        offsets(n),
        np.array([2, 2, 1])[: offsets(n, (2, 0, 1))[-1]],
        offsets(n, (2, 0, 1)),
    ]


def areas(scores, labels):
    empty = constant(np.zeros(13, "int64"))
    counts = scoring.tally_scores(scores, labels, empty, empty, buckets=4, steps=2)
    return [*counts, *(scoring.curve_area(*counts, curve=curve) for curve in ("ROC", "PR"))]


case("ctc_cost", lambda *operands: ctc_cost(*operands, blank=0, per_step=False)[0], alignments, order=1)
case("edit_distances", scoring.edit_distances, token_pairs, order=0)
case(
    "score_chunks",
    lambda _, __, tags, bounds: scoring.score_chunks(tags, tags, bounds, scheme="IOB", types=1, excluded=()),
    token_pairs,
    order=0,
)
case("curve_area", areas, lambda draw, n: [draw.uniform(0, 1, 4 * n, 2), draw.ints(2, 4 * n)], order=0)
