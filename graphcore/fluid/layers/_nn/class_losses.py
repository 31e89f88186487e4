"""Losses over classes: the cross entropies, and others that take one label for each row of scores.

A label is a constant: no gradient reaches it, even if it is soft.
"""

from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._tensor.creation import named_state
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable


def cross_entropy(input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100) -> Variable:
    """`-log(input[label])` for probabilities along the last axis, in the shape of `label`.

    Rows labelled `ignore_index` cost nothing. With `soft_label`, labels are distributions and that axis has size 1.
    """
    inputs = {"X": input, "Label": label}
    if soft_label:
        return LayerCall("cross_entropy").op(
            "cross_entropy", inputs, output="Y", soft_label=True, ignore_index=ignore_index
        )
    outputs = {"Y": 1, "XShape": 1, "MatchX": 1}
    return LayerCall("cross_entropy2").multi_op("cross_entropy2", inputs, outputs, ignore_index=ignore_index)[0]


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Variable | tuple[Variable, Variable]:
    """`cross_entropy(softmax(logits), label)` along `axis`, always computed stably.

    With `return_softmax`, the result is (loss, softmax).
    """
    probabilities, loss = LayerCall("softmax_with_cross_entropy").multi_op(
        "softmax_with_cross_entropy",
        {"Logits": logits, "Label": label},
        {"Softmax": 1, "Loss": 1},
        soft_label=soft_label,
        ignore_index=ignore_index,
        numeric_stable_mode=numeric_stable_mode,
        axis=axis,
    )
    return (loss, probabilities) if return_softmax else loss


def bpr_loss(input: Variable, label: Variable, name: str | None = None) -> Variable:
    """Bayesian personalised ranking: the mean of `-log(sigmoid(input[label] - input[j]))` over the other classes."""
    return LayerCall("bpr_loss", name).op("bpr_loss", {"X": input, "Label": label}, output="Y")


def dice_loss(input: Variable, label: Variable, epsilon: float = 1e-5, name: str | None = None) -> Variable:
    """One minus the Dice overlap of each sample's probabilities with its labels, averaged over the batch."""
    return LayerCall("dice_loss", name).op("dice_loss", {"X": input, "Label": label}, epsilon=float(epsilon))


def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: object = "float32",
    name: str | None = None,
) -> Variable:
    """`(1 - epsilon) * label + epsilon * prior_dist`, by default uniform. As in Fluid, the dtype is the label's."""
    inputs = {"X": label, "PriorDist": prior_dist}
    return LayerCall("label_smooth", name).op("label_smooth", inputs, epsilon=float(epsilon))


def sigmoid_focal_loss(
    x: Variable, label: Variable, fg_num: Variable, gamma: float = 2.0, alpha: float = 0.25
) -> Variable:
    """Each logit's binary cross entropy, times `(1 - p) ** gamma` for the right answer's probability, over `fg_num`.

    Classes count from 1; label 0 is the background and -1 is ignored. Labelled classes weigh `alpha`, others the rest.
    """
    inputs = {"X": x, "Label": label, "FgNum": fg_num}
    return LayerCall("sigmoid_focal_loss").op("sigmoid_focal_loss", inputs, gamma=float(gamma), alpha=float(alpha))


def npair_loss(anchor: Variable, positive: Variable, labels: Variable, l2_reg: float = 0.002) -> Variable:
    """The mean cross entropy of finding, by dot product, the positives of each anchor's label, plus an L2 penalty."""
    inputs = {"Anchor": anchor, "Positive": positive, "Labels": labels}
    return LayerCall("npair_loss").op("npair_loss", inputs, l2_reg=float(l2_reg))


def center_loss(
    input: Variable,
    label: Variable,
    num_classes: int,
    alpha: float | Variable,
    param_attr: AttrSpec,
    update_center: bool = True,
) -> Variable:
    """Half of each row's squared distance from its class's centre. Each run moves the centres at the rate `alpha`."""
    require_variable("center_loss", input=input)
    layer = LayerCall("center_loss")
    centers = layer.parameter(param_attr, [num_classes, input.shape[-1]], input.dtype)
    centers.stop_gradient = True
    rate = alpha if isinstance(alpha, Variable) else named_state("centerloss_alpha", alpha, "float32")
    inputs = {"X": input, "Label": label, "Centers": centers, "CenterUpdateRate": rate}
    outputs: dict[str, int | Variable] = {"SampleCenterDiff": 1, "Loss": 1, "CentersOut": centers}
    return layer.multi_op("center_loss", inputs, outputs, cluster_num=num_classes, need_update=update_center)[1]
