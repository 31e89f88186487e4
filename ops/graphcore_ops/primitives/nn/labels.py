"""Primitives over a matrix of scores and one class label for each row. None builds a one-hot matrix."""

from typing import Any

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import may_match, require_dtype
from graphcore_ops.primitives.elementwise.basic import maximum
from graphcore_ops.primitives.nn.softmax import softmax, softmax_backward
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import check_indices
from graphcore_ops.primitives.tensor.shaping import expand_dims, reshape


def _labelled(xp: ArrayModule, scores: Array, labels: Array) -> tuple[Array, Array]:
    """The index of each row's labelled element."""
    require(len(labels) == len(scores), f"there are {len(labels)} labels for {len(scores)} rows")
    check_indices(labels, scores.shape[1], "label")
    return xp.arange(len(labels)), labels


def _one_for_each_row(scores: Value, labels: Value) -> TensorType:
    require_dtype("iu", labels)
    require(scores.ndim == 2 and may_match(labels.shape, scores.shape[:1]), "there must be one label for each row")
    return TensorType(scores.shape[:1], scores.dtype)


@primitive(infer=_one_for_each_row)
def pick_labelled(xp: ArrayModule, scores: Array, labels: Array) -> Any:
    """`scores[i, labels[i]]` for each row."""
    return scores[_labelled(xp, scores, labels)]


def _placed(values: Value, labels: Value, classes: Dim) -> TensorType:
    return TensorType((values.shape[0], classes), values.dtype)


@primitive(infer=_placed)
def place_labelled(xp: ArrayModule, values: Array, labels: Array, classes: int) -> Any:
    """Zeros, but for `values[i]` at `[i, labels[i]]`."""
    scores = xp.zeros((len(values), classes), values.dtype)
    scores[_labelled(xp, scores, labels)] = values
    return scores


pick_labelled.gradient(scores=lambda g, y, scores, labels: place_labelled(g, labels, scores.shape[1]))
place_labelled.gradient(values=lambda g, y, values, labels, classes: pick_labelled(g, labels))


def _loss_and_probabilities(logits: Value, labels: Value) -> tuple[TensorType, TensorType]:
    require_dtype("f", logits)
    return _one_for_each_row(logits, labels), logits.type


@primitive(infer=_loss_and_probabilities, several=True)
def softmax_loss(xp: ArrayModule, logits: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's `-log(softmax(logits)[label])`, exact even where that probability underflows, and the softmax."""
    top = logits.max(1, keepdims=True) if logits.size else 0
    shifted = xp.subtract(logits, top, out=xp.empty(logits.shape, logits.dtype))
    picked = shifted[_labelled(xp, logits, labels)]
    weights = xp.exp(shifted, out=shifted)
    total = weights.sum(1, keepdims=True)
    return xp.log(total[:, 0]) - picked, xp.divide(weights, total, out=weights)


@primitive(infer=lambda probabilities, labels, weights: probabilities.type)
def softmax_loss_slope(
    xp: ArrayModule, probabilities: Array, labels: Array, weights: Array, *, out: Array | None = None
) -> Any:
    """`weights[:, None] * (probabilities - one_hot(labels))`, in one pass. A row of weight zero is all zeros."""
    slope = xp.multiply(probabilities, weights[:, None], out=out)
    slope[xp.arange(len(labels)), labels] -= weights  # `softmax_loss` has checked the labels
    xp.copyto(slope, 0, where=weights[:, None] == 0)  # an ignored row may be padding, whose softmax is NaN
    return slope


softmax_loss_slope.gradient(
    probabilities=lambda g, y, probabilities, labels, weights: g * expand_dims(weights, 1),
    weights=lambda g, y, probabilities, labels, weights: (
        reshape(reduce_sum(g * probabilities, (1,)), weights.shape) - pick_labelled(g, labels)
    ),
)


@softmax_backward.rewrite
def _one_class_in_each_row(g: Value, y: Value, axis: int) -> Value | None:
    """The gradient that a cross entropy sends back needs one pass, and no matrix of zeros."""
    placed = g.node.args[0] if made_by(g, reshape) else g
    if not made_by(placed, place_labelled) or axis % y.ndim != y.ndim - 1 or placed.shape[1] != y.shape[-1]:
        return None
    (values, labels, _), rows = placed.node.args, reshape(y, placed.shape)
    weights = -values * pick_labelled(rows, labels)
    if made_by(y, maximum):  # only the weights need the floor of `floored`
        rows = reshape(y.node.args[0], placed.shape)
    return reshape(softmax_loss_slope(rows, labels, weights), y.shape)


@pick_labelled.rewrite
def _pick_before_flooring(scores: Value, labels: Value) -> Value | None:
    source = scores.node.args[0] if made_by(scores, reshape) else scores
    if not made_by(source, maximum) or not isinstance(floor := source.node.args[1], float):
        return None
    return maximum(pick_labelled(reshape(source.node.args[0], scores.shape), labels), floor)


@softmax_loss.joint_gradient
def _softmax_loss_gradient(
    g: tuple[Value | None, Value | None], results: tuple[Value, Value], logits: Value, labels: Value
) -> tuple[Value]:
    (g_loss, g_probabilities), probabilities = g, results[1]
    parts = [] if g_loss is None else [softmax_loss_slope(probabilities, labels, g_loss)]
    if g_probabilities is not None:
        parts.append(softmax.gradient_rules["x"](g_probabilities, probabilities, logits, 1))
    return (sum(parts[1:], parts[0]),)
