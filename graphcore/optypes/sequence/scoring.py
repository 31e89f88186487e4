"""Layers that score predictions: chunks, edit distances and the area under a curve."""

from collections.abc import Sequence

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.sequence.padding import pack_tokens
from graphcore_ops.ir.dtypes import INDEX, SINGLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_equal, require_dtype
from graphcore_ops.primitives.elementwise.basic import cast, maximum
from graphcore_ops.primitives.sequence.offsets import same_offsets, sequence_count, sequence_lengths
from graphcore_ops.primitives.sequence.scoring import curve_area, edit_distances, score_chunks, tally_scores
from graphcore_ops.primitives.tensor.creation import from_sizes
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, narrow, reshape
from graphcore_runtime.computation import LoDValue

CHUNK_OUTPUTS = ("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks")


@fluid_op("chunk_eval")
def _chunk_eval(
    Inference: LoDValue,
    Label: LoDValue,
    SeqLength: Value | None = None,
    *,
    num_chunk_types: int,
    chunk_scheme: str = "IOB",
    excluded_chunk_types: Sequence[int] = (),
) -> dict[str, Value]:
    labels, bounds = pack_tokens(Label, SeqLength)
    guesses, guess_bounds = pack_tokens(Inference, SeqLength)
    tags = (cast(guesses, INDEX), cast(labels, INDEX), same_offsets(bounds, guess_bounds))
    scores = score_chunks(*tags, scheme=chunk_scheme, types=num_chunk_types, excluded=tuple(excluded_chunk_types))
    return dict(zip(CHUNK_OUTPUTS, scores, strict=True))


@fluid_op("edit_distance")
def _edit_distance(
    Hyps: LoDValue,
    Refs: LoDValue,
    HypsLength: Value | None = None,
    RefsLength: Value | None = None,
    *,
    normalized: bool = False,
) -> dict[str, Value]:
    (guesses, guess_bounds), (labels, bounds) = pack_tokens(Hyps, HypsLength), pack_tokens(Refs, RefsLength)
    distances = cast(edit_distances(cast(guesses, INDEX), guess_bounds, cast(labels, INDEX), bounds), SINGLE)
    if normalized:
        distances /= maximum(cast(sequence_lengths(bounds), SINGLE), 1)
    return {"Out": expand_dims(distances, 1), "SequenceNum": from_sizes((sequence_count(bounds),), INDEX)}


@fluid_op("auc")
def _auc(
    Predict: Value,
    Label: Value,
    StatPos: Value,
    StatNeg: Value,
    *,
    curve: str = "ROC",
    num_thresholds: int = 8191,
    slide_steps: int = 1,
) -> dict[str, Value]:
    require(num_thresholds > 0 and slide_steps >= 0, "num_thresholds must be positive, and slide_steps not negative")
    fits = Predict.ndim == 2 and any(may_equal(Predict.shape[1], width) for width in (1, 2))
    require(fits, "the input must be [batch, 1 or 2], with the positive class's probability last")
    require_dtype("iu", Label)
    buckets = num_thresholds + 1
    counters = (flatten(StatPos), flatten(StatNeg))
    stats = tally_scores(Predict, flatten(Label), *counters, buckets=buckets, steps=slide_steps)
    return {
        "AUC": curve_area(*[narrow(each, 0, slide_steps * buckets, buckets) for each in stats], curve=curve),
        "StatPosOut": reshape(stats[0], StatPos.shape),
        "StatNegOut": reshape(stats[1], StatNeg.shape),
    }
