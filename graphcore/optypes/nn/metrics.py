"""Layers that measure a model."""

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.reductions import any_along
from graphcore_ops.ir.dtypes import INDEX, INT32, SINGLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_equal, product, require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor.creation import from_sizes
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import spread_rows
from graphcore_ops.primitives.tensor.shaping import expand_dims, expect_shape, flatten


def _share(part: Value, whole: Value) -> Value:
    """A share of nothing is zero."""
    return ew.cast(part, SINGLE) / ew.cast(ew.maximum(whole, 1), SINGLE)


@fluid_op("accuracy", inert=["Out"])
def _accuracy(Indices: Value, Label: Value) -> dict[str, Value]:
    require_dtype("iu", Label)
    guesses = flatten(Indices, Indices.ndim - 1)
    require(may_equal(product(Label.shape), guesses.shape[0]), "there must be one label for each row of scores")
    labels = ew.cast(expect_shape(flatten(Label), guesses.shape[:1]), guesses.dtype)
    labels = validated(labels, labels >= 0, problem="label {} is negative")
    hits = any_along(ew.equal(guesses, expand_dims(labels, 1)), (1,))
    correct, total = reduce_sum(ew.cast(flatten(hits), INT32), (0,)), from_sizes(labels.shape, INT32)
    return {"Accuracy": _share(correct, total), "Correct": correct, "Total": total}


@fluid_op("mean_iou")
def _mean_iou(Predictions: Value, Labels: Value, *, num_classes: int) -> dict[str, Value]:
    require_dtype("iu", Predictions, Labels)
    require(num_classes > 0, f"num_classes must be positive, not {num_classes}")
    guesses = ew.cast(flatten(Predictions), INDEX)
    labels = ew.cast(expect_shape(flatten(Labels), guesses.shape), INDEX)
    # One sum keeps two counts: hits in its lower half, and misses in its upper.
    marks = 1 + ew.cast(ew.not_equal(guesses, labels), INDEX) * (2**32 - 1)
    by_label, by_guess = (spread_rows(marks, ids, num_classes) for ids in (labels, guesses))
    correct, wrong = ew.fmod(by_label, 2**32), ew.floor_divide(by_label, 2**32) + ew.floor_divide(by_guess, 2**32)
    union = correct + wrong
    mean = _share(reduce_sum(_share(correct, union), (0,)), reduce_sum(ew.sign(union), (0,)))
    return {"OutMeanIou": mean, "OutWrong": ew.cast(wrong, INT32), "OutCorrect": ew.cast(correct, INT32)}
