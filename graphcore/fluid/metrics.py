"""Metrics that add up fetched results in Python, batch by batch: `update`, then `eval`, then `reset`."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphcore.errors import fail, wrong_type
from graphcore.fluid.layers._detection.precision import DetectionMAP
from graphcore.optypes.sequence.curves import Tally
from graphcore_ops.ir.dtypes import is_real
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.execute.results import as_result

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "DetectionMAP",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]


def _numbers(name: str, given: ArrayLike) -> Array:
    array = np.asarray(given)
    if not is_real(array.dtype):
        raise wrong_type(f"{name} must hold numbers, such as a fetched result, not {type(given).__name__}")
    return array


def _count(name: str, given: ArrayLike) -> Any:
    """One number that is not negative. A fetched array of one element stays an array, as in Fluid."""
    array = _numbers(name, given)
    if array.size != 1 or not array.item() >= 0:
        raise fail(f"{name} must be one number, and not negative, but it is {array}")
    return as_result(array) if array.ndim else array.item()


def _share(part: Any, whole: Any) -> Any:
    return part / np.maximum(whole, 1)


class MetricBase:
    """A metric's state is its attributes whose names have no leading underscore."""

    def __init__(self, name: str | None = None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _states(self) -> dict[str, Any]:
        return {name: state for name, state in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        """Set the numbers and arrays of the state to zero, and anything else to None."""
        for name, state in self._states().items():
            if isinstance(state, int | float | np.generic):
                setattr(self, name, type(state)(0))
            else:
                setattr(self, name, np.zeros_like(state) if isinstance(state, np.ndarray) else None)

    def get_config(self) -> dict[str, Any]:
        """The metric's name, and a copy of its state."""
        return {"name": self._name, "states": copy.deepcopy(self._states())}

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Add one batch."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def eval(self) -> Any:
        """The metric over the batches since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class CompositeMetric(MetricBase):
    """Several metrics that take the same predictions and labels. `eval` gives a list."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        if not isinstance(metric, MetricBase):
            raise wrong_type(f"add_metric takes a MetricBase, not {type(metric).__name__}")
        self._metrics.append(metric)

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


def _outcomes(preds: ArrayLike, labels: ArrayLike) -> tuple[int, int, int]:
    """The numbers of true positives, false positives and false negatives."""
    guessed, true = np.rint(_numbers("preds", preds)).ravel() == 1, _numbers("labels", labels).ravel() == 1
    if len(guessed) != len(true):
        raise fail(f"there are {len(guessed)} predictions for {len(true)} labels")
    return int((guessed & true).sum()), int((guessed & ~true).sum()), int((~guessed & true).sum())


class Precision(MetricBase):
    """Of the probabilities that round to 1, the share whose label is 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        right, wrong, _ = _outcomes(preds, labels)
        self.tp, self.fp = self.tp + right, self.fp + wrong

    def eval(self) -> float:
        return float(_share(self.tp, self.tp + self.fp))


class Recall(MetricBase):
    """Of the labels that are 1, the share whose probability rounds to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        found, _, missed = _outcomes(preds, labels)
        self.tp, self.fn = self.tp + found, self.fn + missed

    def eval(self) -> float:
        return float(_share(self.tp, self.tp + self.fn))


class Accuracy(MetricBase):
    """The weighted mean of the batches' accuracies. The weight is usually the batch size."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value: Any = 0.0
        self.weight: Any = 0.0

    def update(self, value: ArrayLike, weight: ArrayLike) -> None:
        count = _count("weight", weight)
        self.value, self.weight = self.value + _numbers("value", value).astype(float) * count, self.weight + count

    def eval(self) -> Any:
        if not self.weight:
            raise fail(f"{self} has no data; call update first")
        mean = self.value / self.weight
        return as_result(mean) if np.ndim(mean) else mean


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1, from the three counts of `layers.chunk_eval`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: ArrayLike, num_label_chunks: ArrayLike, num_correct_chunks: ArrayLike) -> None:
        self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks = (
            self.num_infer_chunks + _count("num_infer_chunks", num_infer_chunks),
            self.num_label_chunks + _count("num_label_chunks", num_label_chunks),
            self.num_correct_chunks + _count("num_correct_chunks", num_correct_chunks),
        )

    def eval(self) -> tuple[Any, Any, Any]:
        guessed, true, correct = self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks
        return _share(correct, guessed), _share(correct, true), _share(2 * correct, guessed + true)


class EditDistance(MetricBase):
    """The mean distance and the share of sequences with any error, from the results of `layers.edit_distance`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.total_distance = 0.0
        self.seq_num = self.instance_error = 0

    def update(self, distances: ArrayLike, seq_num: ArrayLike) -> None:
        found, count = _numbers("distances", distances), _count("seq_num", seq_num)
        self.total_distance += float(found.sum(dtype=float))
        self.instance_error = self.instance_error + count - int((found == 0).sum())
        self.seq_num = self.seq_num + count

    def eval(self) -> tuple[Any, Any]:
        if not self.seq_num:
            raise fail(f"{self} has no data; call update first")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num


class Auc(MetricBase):
    """The area under the "ROC" or "PR" curve. `preds` is [batch, 1 or 2], with the positive class last."""

    def __init__(self, name: str | None = None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        if num_thresholds < 1:
            raise fail(f"num_thresholds must be positive, not {num_thresholds}")
        self._tally = Tally(curve, num_thresholds + 1)

    def reset(self) -> None:
        self._tally.counts.fill(0)

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        scores, true = _numbers("preds", preds), _numbers("labels", labels).ravel() != 0
        if scores.ndim != 2:
            raise fail(f"preds must be [batch, 1 or 2], not {list(scores.shape)}")
        self._tally.add(scores, true)

    def eval(self) -> float:
        return self._tally.area()
