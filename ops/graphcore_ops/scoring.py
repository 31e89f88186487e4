"""Host primitives that compare predictions with labels: chunks, edits, and curves over thresholds."""

from typing import Any

import numpy as np

from graphcore_ops.errors import OperandError, require
from graphcore_ops.graph import TensorType, Value
from graphcore_ops.primitive import Array, ArrayModule, primitive
from graphcore_ops.rows import INDEX
from graphcore_ops.sequence import sequence_count
from graphcore_ops.sizes import require_dtype, same_type

# The tags that each chunk type has, in order: begin, inside, end and single.
CHUNK_SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


def _chunk_counts(*_: Value, scheme: str, types: int, excluded: tuple[int, ...]) -> TensorType:
    require(scheme in CHUNK_SCHEMES, f"the chunk scheme {scheme!r} is not one of {', '.join(CHUNK_SCHEMES)}")
    require(types > 0, f"there cannot be {types} chunk types")
    return TensorType((3,), INDEX)


@primitive(infer=_chunk_counts, tuned="scoring", host=True)
def count_chunks(
    xp: ArrayModule,
    guesses: Array,
    labels: Array,
    offsets: Array,
    *,
    scheme: str,
    types: int,
    excluded: tuple[int, ...],
) -> None:
    """How many chunks the guessed tags have, how many the labels have, and how many they have in common."""


def _one_distance_each(guesses: Value, guess_offsets: Value, labels: Value, offsets: Value) -> TensorType:
    return TensorType((sequence_count(offsets),), INDEX)


@primitive(infer=_one_distance_each, tuned="scoring", host=True)
def edit_distances(xp: ArrayModule, guesses: Array, guess_offsets: Array, labels: Array, offsets: Array) -> None:
    """The fewest insertions, deletions and replacements that turn each guess into its label."""


def _histograms(scores: Value, labels: Value, buckets: int) -> tuple[TensorType, TensorType]:
    require_dtype("f", scores)
    return TensorType((buckets,), INDEX), TensorType((buckets,), INDEX)


@primitive(infer=_histograms, several=True, host=True)
def score_histogram(xp: ArrayModule, scores: Array, labels: Array, *, buckets: int) -> tuple[Array, Array]:
    """How many rows with a positive label, and how many with label 0, have their last score in each bucket."""
    require(scores.shape[1] in (1, 2), f"there must be 1 or 2 scores in each row, not {scores.shape[1]}")
    chances = scores[:, -1]
    if not (valid := (chances >= 0) & (chances <= 1)).all():
        raise OperandError(f"probability {chances[~valid][0]} is outside [0, 1]")
    places = (chances.astype(np.promote_types(chances.dtype, np.float32)) * (buckets - 1)).astype(INDEX)
    return np.bincount(places[labels > 0], minlength=buckets), np.bincount(places[labels == 0], minlength=buckets)


@primitive(infer=same_type, host=True)
def slide_counts(xp: ArrayModule, state: Array, counts: Array, *, steps: int) -> Any:
    """Put `counts` in place of the oldest. The state is the last `steps` of them, their sum, and a run counter."""
    size = (steps + 1) * len(counts) + 1
    require(len(state) == size, f"the counters must hold {size} numbers, not {len(state)}")
    state = xp.copy(state)
    table, oldest = state[:-1].reshape(steps + 1, -1), state[-1] % steps
    table[steps] += counts - table[oldest]
    table[oldest] = counts
    state[-1] += 1
    return state


def require_curve(curve: str) -> None:
    require(curve in ("ROC", "PR"), f"the curve must be 'ROC' or 'PR', not {curve!r}")


def _one_area(positives: Value, negatives: Value, curve: str) -> TensorType:
    require_curve(curve)
    return TensorType((1,), np.dtype("float64"))


@primitive(infer=_one_area, host=True)
def curve_area(xp: ArrayModule, positives: Array, negatives: Array, *, curve: str) -> Any:
    """The area under the ROC curve, by trapezoids, or the average precision. It is 0 where it is undefined."""
    true, false = positives[::-1], negatives[::-1]  # as the threshold falls
    found = true.cumsum()
    if curve == "ROC":
        area, whole = np.vdot(false, found - 0.5 * true), float(found[-1]) * false.sum()
    else:
        area, whole = np.vdot(true, found / np.maximum(found + false.cumsum(), 1)), found[-1]
    return np.array([area / whole if whole else 0.0])
