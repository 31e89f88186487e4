"""Matrix products, softmax, normalization and class labels."""

from graphcore.formats.onnx.builder import Dim, Tensor
from graphcore.formats.onnx.rules.tensors import checked
from graphcore.formats.onnx.translation import Translator, rule


@rule
def matmul(g: Translator, x: Tensor, y: Tensor) -> Tensor:
    return x @ y


@rule
def softmax(g: Translator, x: Tensor, axis: int) -> Tensor:
    return g.Softmax(x, axis=axis)


@rule
def log_softmax(g: Translator, x: Tensor, axis: int) -> Tensor:
    return g.LogSoftmax(x, axis=axis)


def _statistics(g: Translator, x: Tensor, axes: list[int], count: Dim) -> list[Tensor]:
    """The mean and the biased variance along the other axis. Of no numbers, they are zero."""
    divisor = g.Max(count, 1).astype(x.dtype)
    rough = g.ReduceSum(x, axes) / divisor
    mean = rough + g.ReduceSum(x - rough, axes) / divisor  # which takes out the rounding of a large sum
    return [mean.reshape(-1), g.ReduceSumSquare(x - mean, axes, keepdims=0) / divisor]


@rule
def normalize(g: Translator, x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float) -> list[Tensor]:
    mean, variance = _statistics(g, x, [0, 2], x.size(0) * x.size(2))
    factor = scale / g.Sqrt(variance + epsilon)
    return [(x - mean.unsqueeze(1)) * factor.unsqueeze(1) + shift.unsqueeze(1), mean, variance]


@rule
def normalize_rows(g: Translator, x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float) -> list[Tensor]:
    return [g.LayerNormalization(x, scale, shift, epsilon=float(epsilon)), *_statistics(g, x, [1], x.size(1))]


@rule
def pick_labelled(g: Translator, scores: Tensor, labels: Tensor) -> Tensor:
    labels = g.unless(~g.Equal(g.Shape(labels), scores.size()), "there must be one label for each row", labels)
    return g.GatherElements(scores, checked(g, labels).unsqueeze(1), axis=1).reshape(-1)


@rule
def place_labelled(g: Translator, values: Tensor, labels: Tensor, classes: Dim) -> Tensor:
    zeros = g.full([values.size(), classes], 0, values.dtype)
    return g.ScatterElements(zeros, checked(g, labels).unsqueeze(1), values.unsqueeze(1), axis=1)


@rule
def softmax_loss(g: Translator, logits: Tensor, labels: Tensor) -> list[Tensor]:
    return [-pick_labelled(g, log_softmax(g, logits, 1), labels), softmax(g, logits, 1)]
