"""Layers that measure a model."""

from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._tensor.searching import topk
from graphcore.program.variable import Variable


def accuracy(
    input: Variable,
    label: Variable,
    k: int | Variable = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """The share of rows whose label is among the `k` highest scores. `correct` and `total` receive the counts."""
    layer = LayerCall("accuracy")
    scores, guesses = topk(input, k)
    outputs = {"Accuracy": 1, "Correct": 1 if correct is None else correct, "Total": 1 if total is None else total}
    return layer.multi_op("accuracy", {"Out": scores, "Indices": guesses, "Label": label}, outputs)[0]


def mean_iou(input: Variable, label: Variable, num_classes: int) -> tuple[Variable, ...]:
    """Intersection over union, averaged over the classes that occur; and each class's wrong and right counts."""
    inputs, outputs = {"Predictions": input, "Labels": label}, {"OutMeanIou": 1, "OutWrong": 1, "OutCorrect": 1}
    return tuple(LayerCall("mean_iou").multi_op("mean_iou", inputs, outputs, num_classes=num_classes))
