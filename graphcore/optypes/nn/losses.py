"""Losses that compare a prediction with a target, element by element or row by row."""

from graphcore.optypes.nn.class_losses import constant_like
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import product, require_dtype
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise.special import clamp, logistic_loss
from graphcore_ops.primitives.tensor.reduction import all_axes, reduce_sum
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten, reshape, stop_gradient


def _difference(x: Value, y: Value) -> Value:
    """`x - y` without broadcasting, which would quietly compare every row with every other."""
    require_dtype("f", x, y)
    return x - expect_shape(y, x.shape)


@fluid_op("sigmoid_cross_entropy_with_logits", lod="X")
def _sigmoid_cross_entropy(X: Value, Label: Value, *, ignore_index: int = -100, normalize: bool = False) -> Value:
    label = constant_like(X, Label)
    counted = ew.not_equal(label, ignore_index)
    loss = ew.keep(counted, logistic_loss(X, label))
    if not normalize:
        return loss
    return loss / ew.cast(ew.maximum(reduce_sum(ew.cast(counted, INDEX), all_axes(X)), 1), X.dtype)


@fluid_op("log_loss", output="Loss", lod="Predicted")
def _log_loss(Predicted: Value, Labels: Value, *, epsilon: float = 1e-4) -> Value:
    label = constant_like(Predicted, Labels)
    return -label * ew.log(Predicted + epsilon) - (1 - label) * ew.log(1 - Predicted + epsilon)


@fluid_op("bce_loss", lod="X")
def _bce_loss(X: Value, Label: Value) -> Value:
    label, (yes, no) = constant_like(X, Label), (ew.maximum(ew.log(p), -100) for p in (X, 1 - X))
    return -label * yes - (1 - label) * no


@fluid_op("kldiv_loss", output="Loss")
def _kldiv_loss(X: Value, Target: Value, *, reduction: str = "mean") -> Value:
    target = constant_like(X, Target)
    loss = ew.where(target <= 0, 0, target * (ew.log(target) - X))
    if reduction == "none":
        return loss
    divisors = {"sum": 1, "mean": product(X.shape), "batchmean": X.shape[0]}
    require(reduction in divisors, f"reduction is 'none', 'sum', 'mean' or 'batchmean', not {reduction!r}")
    return reshape(reduce_sum(loss, all_axes(loss)), (1,)) / divisors[reduction]


def _huber(residual: Value, delta: float) -> Value:
    near = clamp(residual, -delta, delta)
    return near * (residual - 0.5 * near)


@fluid_op("huber_loss", lod="X")
def _huber_loss(X: Value, Y: Value, *, delta: float) -> Value:
    require(delta >= 0, f"delta cannot be negative, but is {delta:.7g}")
    return _huber(_difference(X, Y), delta)


@fluid_op("smooth_l1_loss")
def _smooth_l1_loss(
    X: Value, Y: Value, InsideWeight: Value | None = None, OutsideWeight: Value | None = None, *, sigma: float = 1.0
) -> Value:
    def weighted(x: Value, weight: Value | None) -> Value:
        return x if weight is None else x * constant_like(x, weight)

    require(sigma != 0, "sigma cannot be zero")
    errors = _huber(weighted(_difference(X, Y), InsideWeight), sigma**-2)
    return reduce_sum(flatten(weighted(errors, OutsideWeight), 1), (1,)) * sigma**2


@fluid_op("rank_loss")
def _rank_loss(Label: Value, Left: Value, Right: Value) -> Value:
    return logistic_loss(_difference(Left, Right), constant_like(Left, Label))


@fluid_op("margin_rank_loss")
def _margin_rank_loss(Label: Value, X1: Value, X2: Value, *, margin: float = 0.0) -> Value:
    return ew.maximum(margin - constant_like(X1, Label) * _difference(X1, X2), 0)


@fluid_op("teacher_student_sigmoid_loss", output="Y", lod="X")
def _teacher_student_sigmoid_loss(
    X: Value, Label: Value, *, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Value:
    label = constant_like(X, Label)
    clicked = ew.cast(ew.where(label < 0, label >= -1, label >= 1), X.dtype)
    x = ew.where(ew.equal(clamp(X, soft_max_lower_bound, soft_max_up_bound), X), X, stop_gradient(X))
    return logistic_loss(x, clicked) + ew.keep(label >= 0, logistic_loss(x, label - clicked))
