"""The `auc` op's counts and area, for scores that are already on the host."""

import numpy as np

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.sequence.scoring import curve_area, require_curve, tally_scores
from graphcore_runtime.places import CPUPlace


class Tally:
    """How many positive and negative samples have a score in each bucket."""

    def __init__(self, curve: str, buckets: int) -> None:
        require_curve(curve)
        self._curve, self.counts = curve, np.zeros((2, buckets), INDEX)

    def add(self, scores: Array, labels: Array) -> None:
        self.counts[:] = CPUPlace().kernel(tally_scores)(
            scores, labels, *self.counts, buckets=self.counts.shape[1], steps=0
        )

    def area(self) -> float:
        return float(CPUPlace().kernel(curve_area)(*self.counts, curve=self._curve)[0])
