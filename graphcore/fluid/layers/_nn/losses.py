"""Losses that compare a prediction with a target, element by element or row by row."""

from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._tensor.reductions import reduce_mean
from graphcore.program.variable import Variable


def sigmoid_cross_entropy_with_logits(
    x: Variable, label: Variable, ignore_index: int = -100, name: str | None = None, normalize: bool = False
) -> Variable:
    """The binary cross entropy of `sigmoid(x)` against labels in [0, 1], element by element.

    Elements labelled `ignore_index` cost nothing. `normalize` divides by the number of the others.
    """
    op_type = "sigmoid_cross_entropy_with_logits"
    return LayerCall(op_type, name).op(
        op_type, {"X": x, "Label": label}, ignore_index=ignore_index, normalize=normalize
    )


def log_loss(input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None) -> Variable:
    """`-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`."""
    inputs = {"Predicted": input, "Labels": label}
    return LayerCall("log_loss", name).op("log_loss", inputs, output="Loss", epsilon=float(epsilon))


def kldiv_loss(x: Variable, target: Variable, reduction: str = "mean", name: str | None = None) -> Variable:
    """`target * (log(target) - x)` for log-probabilities `x`, reduced by "none", "sum", "mean" or "batchmean"."""
    return LayerCall("kldiv_loss", name).op(
        "kldiv_loss", {"X": x, "Target": target}, output="Loss", reduction=reduction
    )


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """`(input - label) ** 2`, element by element."""
    layer = LayerCall("square_error_cost")
    return layer.op("square", {"X": layer.op("elementwise_sub", {"X": input, "Y": label}, axis=-1)})


def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `(input - label) ** 2`, with shape [1]."""
    return reduce_mean(square_error_cost(input, label))


def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Half the squared error where that error is within `delta`, and growing linearly beyond."""
    inputs = {"X": input, "Y": label}
    return LayerCall("huber_loss").multi_op("huber_loss", inputs, {"Residual": 1, "Out": 1}, delta=float(delta))[1]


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
    return LayerCall("smooth_l1_loss").multi_op("smooth_l1_loss", inputs, {"Diff": 1, "Out": 1}, sigma=sigma)[1]


def rank_loss(label: Variable, left: Variable, right: Variable, name: str | None = None) -> Variable:
    """RankNet's loss, where `label` is the probability that `left` should outscore `right`."""
    return LayerCall("rank_loss", name).op("rank_loss", {"Label": label, "Left": left, "Right": right})


def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """`max(0, margin - label * (left - right))`, for labels of 1 or -1."""
    inputs, outputs = {"Label": label, "X1": left, "X2": right}, {"Out": 1, "Activated": 1}
    return LayerCall("margin_rank_loss", name).multi_op("margin_rank_loss", inputs, outputs, margin=float(margin))[0]


def teacher_student_sigmoid_loss(
    input: Variable, label: Variable, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Variable:
    """The logistic loss against a click of 0 or 1, plus that against a teacher's score in [0, 1).

    The label is `click + score`, or `click - 2` if there is no score. Logits beyond the bounds take no gradient.
    """
    op_type = "teacher_student_sigmoid_loss"
    bounds = {"soft_max_up_bound": float(soft_max_up_bound), "soft_max_lower_bound": float(soft_max_lower_bound)}
    return LayerCall(op_type).multi_op(op_type, {"X": input, "Label": label}, {"Y": 1}, **bounds)[0]
