"""Trading time for memory: activations are dropped, and computed again when the gradient needs them."""

from collections.abc import Sequence

from graphcore.errors import fail, wrong_type
from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer
from graphcore.fluid.optimizer.clip import Pairs
from graphcore.program.operator import Operator
from graphcore.program.program import Program
from graphcore.program.variable import Variable


class RecomputeOptimizer(Optimizer):
    """Trains as `optimizer` does, but of the forward pass keeps only the variables given to `_set_checkpoints`.

    The ops between two of them run again, with the same random numbers, when their gradient is due.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise wrong_type(f"optimizer must be an optimizer, not {optimizer!r}")
        vars(self).update(vars(optimizer))  # which shares its learning rates and accumulators
        self._optimizer = optimizer
        self._checkpoints: list[Named] | None = None

    def _set_checkpoints(self, checkpoints: Sequence[Named]) -> None:
        if not isinstance(checkpoints, list | tuple) or not all(isinstance(x, Variable | str) for x in checkpoints):
            raise wrong_type(f"checkpoints must be a list of Variables, not {checkpoints!r}")
        self._checkpoints = list(checkpoints)

    def _recompute_from(self) -> list[Named]:
        if self._checkpoints is None:
            raise fail("call _set_checkpoints first, with the variables to keep")
        return self._checkpoints

    def apply_optimize(self, loss: Variable, startup_program: Program | None, params_grads: Pairs) -> list[Operator]:
        return self._optimizer.apply_optimize(loss, startup_program, params_grads)

    def apply_gradients(self, params_grads: Pairs) -> list[Operator]:
        return self._optimizer.apply_gradients(params_grads)
