"""Metrics whose counts add up inside the program, run after run. `fluid.metrics` keeps them in Python instead."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.fluid import layers, metrics
from graphcore.fluid.executor import Executor, global_scope
from graphcore.fluid.metrics import DetectionMAP
from graphcore.program import names
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array

__all__ = ["ChunkEvaluator", "DetectionMAP", "EditDistance"]


class Evaluator:
    """`metrics` are variables for one batch, and `states` the totals since the last `reset`."""

    def __init__(self, prefix: str, batch_metrics: Sequence[Variable], **counts: Variable) -> None:
        self.metrics, self.states = list(batch_metrics), []
        for suffix, count in counts.items():
            total = layers.create_global_var([1], 0, count.dtype, True, name=f"{names.generate(prefix)}_{suffix}")
            self.states.append(layers.sums([total, count], out=total))

    def reset(self, executor: Executor, reset_program: Program | None = None) -> None:
        """Set the totals in the global scope to zero, which needs no program."""
        for total in self.states:
            global_scope().tensors.find_or_create(total.name).set(np.zeros(1, total.layout.dtype))

    def _totals(self) -> list[Array]:
        return [np.array(global_scope().tensors[total.name]) for total in self.states]


class ChunkEvaluator(Evaluator):
    """Precision, recall and F1 of chunks, with the arguments of `layers.chunk_eval`."""

    def __init__(
        self,
        input: Variable,
        label: Variable,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        prefix = names.generate("chunk_eval")
        *scores, found, true, correct = layers.chunk_eval(
            input, label, chunk_scheme, num_chunk_types, excluded_chunk_types
        )
        super().__init__(prefix, scores, num_infer_chunks=found, num_label_chunks=true, num_correct_chunks=correct)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> tuple[Array, ...]:
        metric = metrics.ChunkEvaluator()
        metric.update(*self._totals())
        return tuple(np.array(score, "float32").reshape(1) for score in metric.eval())


class EditDistance(Evaluator):
    """The mean normalized edit distance, and the share of sequences with any error."""

    def __init__(
        self, input: Variable, label: Variable, ignored_tokens: Sequence[int] | None = None, **kwargs: Any
    ) -> None:
        prefix = names.generate("edit_distance")
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        total, wrong = layers.reduce_sum(distances), layers.reduce_sum((distances != 0).astype("int64"))
        super().__init__(prefix, [total, wrong], total_distance=total, seq_num=count, instance_error=wrong)

    def eval(self, executor: Executor, eval_program: Program | None = None) -> tuple[Array, ...]:
        total, count, wrong = self._totals()
        return tuple((part / np.maximum(count, 1)).astype("float32") for part in (total, wrong))
