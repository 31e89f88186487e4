"""Losses that compare a prediction with a target, element by element or row by row."""

from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._nn.class_losses import constant_like
from graphcore.fluid.layers._tensor.reductions import reduce_mean
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import product, require_dtype
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise.special import clamp, logistic_loss
from graphcore_ops.primitives.tensor.reduction import all_axes, reduce_sum
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten, reshape, stop_gradient

__all__ = [
    "huber_loss",
    "kldiv_loss",
    "log_loss",
    "margin_rank_loss",
    "mse_loss",
    "rank_loss",
    "sigmoid_cross_entropy_with_logits",
    "smooth_l1",
    "square_error_cost",
    "teacher_student_sigmoid_loss",
]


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


def sigmoid_cross_entropy_with_logits(
    x: Variable, label: Variable, ignore_index: int = -100, name: str | None = None, normalize: bool = False
) -> Variable:
    """The binary cross entropy of `sigmoid(x)` against labels in [0, 1], element by element.

    Elements labelled `ignore_index` cost nothing. `normalize` divides by the number of the others.
    """
    op_type = "sigmoid_cross_entropy_with_logits"
    return Layer(op_type, name).op(op_type, {"X": x, "Label": label}, ignore_index=ignore_index, normalize=normalize)


@fluid_op("log_loss", output="Loss", lod="Predicted")
def _log_loss(Predicted: Value, Labels: Value, *, epsilon: float = 1e-4) -> Value:
    label = constant_like(Predicted, Labels)
    return -label * ew.log(Predicted + epsilon) - (1 - label) * ew.log(1 - Predicted + epsilon)


def log_loss(input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None) -> Variable:
    """`-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`."""
    inputs = {"Predicted": input, "Labels": label}
    return Layer("log_loss", name).op("log_loss", inputs, output="Loss", epsilon=float(epsilon))


@fluid_op("kldiv_loss", output="Loss")
def _kldiv_loss(X: Value, Target: Value, *, reduction: str = "mean") -> Value:
    target = constant_like(X, Target)
    loss = ew.where(target <= 0, 0, target * (ew.log(target) - X))
    if reduction == "none":
        return loss
    divisors = {"sum": 1, "mean": product(X.shape), "batchmean": X.shape[0]}
    require(reduction in divisors, f"reduction is 'none', 'sum', 'mean' or 'batchmean', not {reduction!r}")
    return reshape(reduce_sum(loss, all_axes(loss)), (1,)) / divisors[reduction]


def kldiv_loss(x: Variable, target: Variable, reduction: str = "mean", name: str | None = None) -> Variable:
    """`target * (log(target) - x)` for log-probabilities `x`, reduced by "none", "sum", "mean" or "batchmean"."""
    return Layer("kldiv_loss", name).op("kldiv_loss", {"X": x, "Target": target}, output="Loss", reduction=reduction)


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """`(input - label) ** 2`, element by element."""
    layer = Layer("square_error_cost")
    return layer.op("square", {"X": layer.op("elementwise_sub", {"X": input, "Y": label}, axis=-1)})


def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `(input - label) ** 2`, with shape [1]."""
    return reduce_mean(square_error_cost(input, label))


def _huber(residual: Value, delta: float) -> Value:
    near = clamp(residual, -delta, delta)
    return near * (residual - 0.5 * near)


@fluid_op("huber_loss", lod="X")
def _huber_loss(X: Value, Y: Value, *, delta: float) -> Value:
    require(delta >= 0, f"delta cannot be negative, but is {delta:.7g}")
    return _huber(_difference(X, Y), delta)


def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Half the squared error where that error is within `delta`, and growing linearly beyond."""
    inputs = {"X": input, "Y": label}
    return Layer("huber_loss").multi_op("huber_loss", inputs, {"Residual": 1, "Out": 1}, delta=float(delta))[1]


@fluid_op("smooth_l1_loss")
def _smooth_l1_loss(
    X: Value, Y: Value, InsideWeight: Value | None = None, OutsideWeight: Value | None = None, *, sigma: float = 1.0
) -> Value:
    def weighted(x: Value, weight: Value | None) -> Value:
        return x if weight is None else x * constant_like(x, weight)

    require(sigma != 0, "sigma cannot be zero")
    errors = _huber(weighted(_difference(X, Y), InsideWeight), sigma**-2)
    return reduce_sum(flatten(weighted(errors, OutsideWeight), 1), (1,)) * sigma**2


def smooth_l1(
    x: Variable,
    y: Variable,
    inside_weight: Variable | None = None,
    outside_weight: Variable | None = None,
    sigma: float | None = None,
) -> Variable:
    """Each sample's total smooth L1 error, as [batch, 1]: quadratic below `1 / sigma ** 2`, then of slope one.

    `inside_weight` scales the differences, and `outside_weight` their costs.
    """
    inputs = {"X": x, "Y": y, "InsideWeight": inside_weight, "OutsideWeight": outside_weight}
    sigma = 1.0 if sigma is None else float(sigma)
    return Layer("smooth_l1_loss").multi_op("smooth_l1_loss", inputs, {"Diff": 1, "Out": 1}, sigma=sigma)[1]


@fluid_op("rank_loss")
def _rank_loss(Label: Value, Left: Value, Right: Value) -> Value:
    return logistic_loss(_difference(Left, Right), constant_like(Left, Label))


def rank_loss(label: Variable, left: Variable, right: Variable, name: str | None = None) -> Variable:
    """RankNet's loss, where `label` is the probability that `left` should outscore `right`."""
    return Layer("rank_loss", name).op("rank_loss", {"Label": label, "Left": left, "Right": right})


@fluid_op("margin_rank_loss")
def _margin_rank_loss(Label: Value, X1: Value, X2: Value, *, margin: float = 0.0) -> Value:
    return ew.maximum(margin - constant_like(X1, Label) * _difference(X1, X2), 0)


def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """`max(0, margin - label * (left - right))`, for labels of 1 or -1."""
    inputs, outputs = {"Label": label, "X1": left, "X2": right}, {"Out": 1, "Activated": 1}
    return Layer("margin_rank_loss", name).multi_op("margin_rank_loss", inputs, outputs, margin=float(margin))[0]


@fluid_op("teacher_student_sigmoid_loss", output="Y", lod="X")
def _teacher_student_sigmoid_loss(
    X: Value, Label: Value, *, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Value:
    label = constant_like(X, Label)
    clicked = ew.cast(ew.where(label < 0, label >= -1, label >= 1), X.dtype)
    x = ew.where(ew.equal(clamp(X, soft_max_lower_bound, soft_max_up_bound), X), X, stop_gradient(X))
    return logistic_loss(x, clicked) + ew.keep(label >= 0, logistic_loss(x, label - clicked))


def teacher_student_sigmoid_loss(
    input: Variable, label: Variable, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Variable:
    """The logistic loss against a click of 0 or 1, plus that against a teacher's score in [0, 1).

    The label is `click + score`, or `click - 2` if there is no score. Logits beyond the bounds take no gradient.
    """
    op_type = "teacher_student_sigmoid_loss"
    bounds = {"soft_max_up_bound": float(soft_max_up_bound), "soft_max_lower_bound": float(soft_max_lower_bound)}
    return Layer(op_type).multi_op(op_type, {"X": input, "Label": label}, {"Y": 1}, **bounds)[0]
