"""Losses over classes: the cross entropies, and others that take one label for each row of scores.

A label is a constant: no gradient reaches it, even if it is soft.
"""

import math

import numpy as np

from graphcore.optypes.elementwise.activations import within_range
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import is_integer
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_match, positive_axis, product, require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise.special import softplus
from graphcore_ops.primitives.nn.labels import pick_labelled, softmax_loss
from graphcore_ops.primitives.nn.softmax import exact_logarithm, log_softmax, past_the_floor, refined
from graphcore_ops.primitives.tensor.creation import arange, full
from graphcore_ops.primitives.tensor.reduction import reduce_mean, reduce_sum
from graphcore_ops.primitives.tensor.rows import spread_rows, take_rows
from graphcore_ops.primitives.tensor.shaping import (
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    stop_gradient,
    swap_axes,
)

_IMPOSSIBLE = 1e20  # what Fluid charges for a probability of zero


def constant_like(x: Value, label: Value) -> Value:
    """A label that must have the shape of `x`, and takes no gradient."""
    require_dtype("f", x, label)
    return stop_gradient(expect_shape(label, x.shape))


def _rows(scores: Value, label: Value, axis: int = -1) -> tuple[Value, Value]:
    """The scores as a matrix with a column for each class, and a vector of their labels."""
    require_dtype("f", scores)
    require(is_integer(label.dtype), f"class labels are integers, not {label.dtype}; distributions need soft_label")
    axis = positive_axis(axis, scores.ndim)
    shape = (*scores.shape[:axis], 1, *scores.shape[axis + 1 :])
    if label.ndim == scores.ndim - 1:
        label = expand_dims(label, axis)
    require(may_match(label.shape, shape), f"expected one label for each row of scores, in shape {list(shape)}")
    labels = flatten(swap_axes(expect_shape(label, shape), axis, -1))
    return flatten(swap_axes(scores, axis, -1), scores.ndim - 1), labels


def _unflattened(rows: Value, scores: Value, axis: int = -1) -> Value:
    """Undo `_rows`. A vector gives the class axis size one."""
    leading = swap_axes(scores, axis, -1).shape[:-1]
    return swap_axes(reshape(rows, (*leading, rows.shape[1] if rows.ndim == 2 else 1)), axis, -1)


def _no_lower_than(logarithm: Value, bound: float) -> Value:
    return ew.maximum(logarithm, max(bound, float(np.finfo(logarithm.dtype).min)))


def _log_probability(p: Value) -> Value:
    """A logarithm that stays finite, and has no slope where `1 / p` would overflow."""
    vanishing = p < float(np.finfo(p.dtype).tiny)
    return _no_lower_than(ew.log(ew.where(vanishing, stop_gradient(p), p)), -_IMPOSSIBLE)


@fluid_op("cross_entropy2", output="Y", lod="X")
def _cross_entropy2(X: Value, Label: Value, *, ignore_index: int = -100) -> Value:
    probabilities, labels = _rows(X, Label)
    counted = ew.not_equal(labels, ignore_index)
    labels = ew.keep(counted, labels)
    logarithms = _log_probability(ew.where(counted, pick_labelled(probabilities, labels), 1))
    if (logs := exact_logarithm(probabilities)) is not None:
        logarithms = refined(logarithms, ew.keep(counted, _no_lower_than(pick_labelled(logs, labels), -_IMPOSSIBLE)))
    loss = _unflattened(0 - logarithms, X)
    return loss if Label.ndim == X.ndim else reshape(loss, X.shape[:-1])


@fluid_op("cross_entropy", output="Y", lod="X")
def _cross_entropy(X: Value, Label: Value, *, soft_label: bool = False, ignore_index: int = -100) -> Value:
    if not soft_label:
        return _cross_entropy2(X, Label, ignore_index=ignore_index)
    return -reduce_sum(constant_like(X, Label) * past_the_floor(_log_probability(X), X), (X.ndim - 1,))


@fluid_op("softmax_with_cross_entropy", lod="Logits", inert=["numeric_stable_mode"])
def _softmax_with_cross_entropy(
    Logits: Value,
    Label: Value,
    *,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
    logit_range: float = 0.0,
) -> dict[str, Value]:
    Logits = within_range(Logits, axis, logit_range)
    if soft_label:
        logs = log_softmax(Logits, axis)
        terms = constant_like(Logits, Label) * _no_lower_than(logs, -math.inf)  # 0 * -inf would be NaN
        return {"Softmax": ew.exp(logs), "Loss": -reduce_sum(terms, (axis,))}
    logits, labels = _rows(Logits, Label, axis)
    counted = ew.not_equal(labels, ignore_index)
    loss, probabilities = softmax_loss(logits, ew.keep(counted, labels))
    return {
        "Softmax": _unflattened(probabilities, Logits, axis),
        "Loss": _unflattened(ew.keep(counted, loss), Logits, axis),
    }


@fluid_op("nll_loss")
def _nll_loss(
    X: Value, Label: Value, Weight: Value | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Value:
    require(reduction in ("none", "sum", "mean"), f"reduction is 'none', 'sum' or 'mean', not {reduction!r}")
    logs, labels = _rows(X, Label, 1)
    labels = ew.keep(counted := ew.not_equal(labels, ignore_index), labels)
    weights = ew.cast(counted, X.dtype) if Weight is None else ew.keep(counted, take_rows(Weight, labels))
    losses = ew.keep(counted, -pick_labelled(logs, labels) * weights)
    if reduction == "none":
        return flatten(_unflattened(losses, X, 1), *[1, *range(3, X.ndim)][: X.ndim - 2])
    total = reduce_sum(weights, (0,))
    return reduce_sum(losses, (0,)) / (ew.where(ew.equal(total, 0), 1, total) if reduction == "mean" else 1)


@fluid_op("bpr_loss", output="Y", lod="X")
def _bpr_loss(X: Value, Label: Value) -> Value:
    scores, labels = _rows(X, Label)
    require(scores.shape[1] != 1, "ranking needs at least two classes")
    total = reduce_sum(softplus(scores - expand_dims(pick_labelled(scores, labels), 1)), (1,))
    return _unflattened((total - math.log(2)) / (scores.shape[1] - 1), X)  # the label against itself costs log 2


@fluid_op("dice_loss")
def _dice_loss(X: Value, Label: Value, *, epsilon: float = 1e-5) -> Value:
    require(X.ndim >= 2, "the input needs a batch axis and a class axis")
    overlap = reduce_sum(flatten(_unflattened(pick_labelled(*_rows(X, Label)), X), 1), (1,))
    sizes = reduce_sum(flatten(X, 1), (1,)) + product(X.shape[1:-1])
    return reshape(reduce_mean(1 - 2 * overlap / (sizes + epsilon), (0,)), (1,))


@fluid_op("label_smooth", lod="X")
def _label_smooth(X: Value, PriorDist: Value | None = None, *, epsilon: float = 0.0) -> Value:
    require_dtype("f", X)
    require(0 <= epsilon <= 1, f"epsilon must be between 0 and 1, not {epsilon:.7g}")
    if PriorDist is None:
        return (1 - epsilon) * X + ew.as_tensor(epsilon, X) / X.shape[-1]
    return (1 - epsilon) * X + epsilon * stop_gradient(expect_shape(flatten(PriorDist), X.shape[-1:]))


@fluid_op("sigmoid_focal_loss", lod="X")
def _sigmoid_focal_loss(X: Value, Label: Value, FgNum: Value, *, gamma: float = 2.0, alpha: float = 0.25) -> Value:
    logits, labels = _rows(X, Label)
    known = (labels >= -1) & (labels <= logits.shape[1])
    labels = expand_dims(validated(labels, known, problem="label {} is not -1, 0 or the number of a class"), 1)
    is_labelled = ew.equal(labels, arange(logits.shape[1], labels.dtype) + 1)
    margin = ew.where(is_labelled, logits, -logits)
    weight = ew.where(is_labelled, ew.as_tensor(alpha, X), 1 - alpha) * ew.exp(-gamma * softplus(margin))
    loss = ew.keep(labels >= 0, weight * softplus(-margin))
    return reshape(loss, X.shape) / ew.cast(ew.maximum(reshape(FgNum, ()), 1), X.dtype)


@fluid_op("npair_loss")
def _npair_loss(Anchor: Value, Positive: Value, Labels: Value, *, l2_reg: float) -> Value:
    require(Anchor.ndim == 2, "the embeddings must be [batch, features]")
    positive, labels = expect_shape(Positive, Anchor.shape), expect_shape(flatten(Labels), Anchor.shape[:1])
    alike = ew.cast(ew.equal(labels, expand_dims(labels, 1)), Anchor.dtype)
    entropies = -alike / reduce_sum(alike, (1,)) * log_softmax(Anchor @ swap_axes(positive), 1)
    penalty = 0.25 * l2_reg * reduce_sum(ew.square(Anchor) + ew.square(positive), (1,))
    return reshape(reduce_mean(reduce_sum(entropies, (1,)) + penalty, (0,)), (1,))


@fluid_op("center_loss", inert=["cluster_num"])
def _center_loss(
    X: Value, Label: Value, Centers: Value, CenterUpdateRate: Value, *, need_update: bool
) -> dict[str, Value]:
    require(X.ndim == 2, "the input must be [batch, features]")
    (x, labels), centers = _rows(X, Label), stop_gradient(Centers)
    offsets = x - take_rows(centers, labels)
    if need_update:
        members = spread_rows(full((x.shape[0], 1), 1, x.dtype), labels, centers.shape[0])
        pull = spread_rows(stop_gradient(offsets), labels, centers.shape[0]) / (members + 1)
        centers = centers + ew.cast(reshape(CenterUpdateRate, ()), x.dtype) * pull
    return {"Loss": 0.5 * reduce_sum(ew.square(offsets), (1,)), "CentersOut": centers}
