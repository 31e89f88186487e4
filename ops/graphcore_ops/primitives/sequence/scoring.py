"""Host primitives that compare predictions with labels: chunks, edits, and curves over thresholds."""

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.sequence.offsets import sequence_count

# The tags that each chunk type has, in order: begin, inside, end and single.
CHUNK_SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


def _chunk_scores(*_: Value, scheme: str, types: int, excluded: tuple[int, ...]) -> list[TensorType]:
    require(scheme in CHUNK_SCHEMES, f"the chunk scheme {scheme!r} is not one of {', '.join(CHUNK_SCHEMES)}")
    require(types > 0, f"there cannot be {types} chunk types")
    return [TensorType((1,), np.dtype("float32"))] * 3 + [TensorType((1,), INDEX)] * 3


@primitive(infer=_chunk_scores, several=True, host=True, abstract=True)
def score_chunks(
    xp: ArrayModule,
    guesses: Array,
    labels: Array,
    offsets: Array,
    *,
    scheme: str,
    types: int,
    excluded: tuple[int, ...],
) -> None:
    """Precision, recall and F1; then how many chunks the guesses have, the labels have, and both have."""


def _one_distance_each(guesses: Value, guess_offsets: Value, labels: Value, offsets: Value) -> TensorType:
    return TensorType((sequence_count(offsets),), INDEX)


@primitive(infer=_one_distance_each, host=True, abstract=True)
def edit_distances(xp: ArrayModule, guesses: Array, guess_offsets: Array, labels: Array, offsets: Array) -> None:
    """The fewest insertions, deletions and replacements that turn each guess into its label."""


def _tallies(scores: Value, labels: Value, positives: Value, negatives: Value, **_: int) -> tuple[TensorType, ...]:
    require_dtype("f", scores)
    require(positives.dtype == negatives.dtype == INDEX, "the counters must be int64")
    return positives.type, negatives.type


@primitive(infer=_tallies, several=True, host=True, abstract=True)
def tally_scores(
    xp: ArrayModule, scores: Array, labels: Array, positives: Array, negatives: Array, *, buckets: int, steps: int
) -> None:
    """Two histograms of each row's last score, with one more batch: the rows with a positive label, and with 0.

    With `steps`, they cover only that many batches. Each vector then holds one histogram for each of those
    batches, then their sum, then the number of batches so far.
    """


def require_curve(curve: str) -> None:
    require(curve in ("ROC", "PR"), f"the curve must be 'ROC' or 'PR', not {curve!r}")


def _one_area(positives: Value, negatives: Value, curve: str) -> TensorType:
    require_curve(curve)
    return TensorType((1,), np.dtype("float64"))


@primitive(infer=_one_area, host=True, abstract=True)
def curve_area(xp: ArrayModule, positives: Array, negatives: Array, *, curve: str) -> None:
    """The area under the ROC curve, by trapezoids, or the average precision. It is 0 where it is undefined."""
