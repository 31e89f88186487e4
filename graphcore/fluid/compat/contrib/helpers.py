"""contrib's helpers for programs, readers and optimizers."""

import math
import os
from collections.abc import Callable, Iterator
from typing import Any

from graphcore.errors import fail
from graphcore.fluid import distributed, layers
from graphcore.fluid.io.decorators import Reader, batch, require_reader
from graphcore.fluid.optimizer.base import Optimizer
from graphcore.fluid.optimizer.clip import Pairs
from graphcore.program.operator import Role
from graphcore.program.program import Program, default_main_program
from graphcore.program.variable import Variable


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """Fluid's low and high estimate, and their unit, from the size of every tensor that the main block writes.

    Runs need less, since they fuse ops and reuse memory. An unknown size counts as `batch_size`.
    """
    if not isinstance(program, Program):
        raise TypeError(f"memory_usage takes a Program, not {type(program).__name__}")
    if batch_size <= 0:
        raise fail(f"batch_size must be positive, not {batch_size}")
    block = program.global_block()
    written = {name for op in block.ops for name in op.output_arg_names}
    layouts = [variable.layout for name, variable in block.vars.items() if name in written]
    total: float = sum(
        layout.dtype.itemsize * math.prod(batch_size if size is None else size for size in layout.shape)
        for layout in layouts
        if not layout.is_list
    )
    unit, size = next((each for each in (("MB", 1 << 20), ("KB", 1 << 10)) if total > each[1]), ("B", 1))
    return 1.05 * total / size, 1.1 * total / size, unit


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Deal out the reader's batches among the trainers in turn, and drop a last round that is too short for all.

    The trainers are those of `PADDLE_TRAINERS_NUM` and `PADDLE_TRAINER_ID`, or else the ranks of `mpiexec`.
    """
    require_reader(batch_reader)
    count = int(os.environ.get("PADDLE_TRAINERS_NUM") or distributed.world_size())
    own = int(os.environ.get("PADDLE_TRAINER_ID") or distributed.rank())
    if not 0 <= own < count:
        raise fail(f"PADDLE_TRAINER_ID is {own}, but PADDLE_TRAINERS_NUM is {count}")

    def dealt() -> Iterator[Any]:
        return (hand[own] for hand in batch(batch_reader, count, drop_last=True)())

    return dealt


def extend_with_decoupled_weight_decay(base_optimizer: type[Optimizer]) -> type[Optimizer]:
    """A subclass that first takes `weight_decay` times each parameter off it, whatever the learning rate.

    Its arguments are `weight_decay`, `apply_decay_param_fun`, which chooses parameters by name, and then the base's.
    """
    if not issubclass(base_optimizer, Optimizer):
        raise TypeError(f"expected a subclass of Optimizer, not {base_optimizer.__name__}")

    class OptimizerWithDecoupledWeightDecay(base_optimizer):  # type: ignore[valid-type,misc]
        def __init__(
            self,
            weight_decay: float | Variable,
            apply_decay_param_fun: Callable[[str], bool] | None = None,
            **kwargs: Any,
        ) -> None:
            super().__init__(**kwargs)
            self._weight_decay, self._is_decayed = weight_decay, apply_decay_param_fun

        def apply_gradients(self, params_grads: Pairs) -> Any:
            with default_main_program().role_guard(Role.OPTIMIZE):
                for parameter, gradient in params_grads:
                    if gradient is not None and (self._is_decayed is None or self._is_decayed(parameter.name)):
                        layers.assign(parameter - parameter * self._weight_decay, parameter)
            return super().apply_gradients(params_grads)

    return OptimizerWithDecoupledWeightDecay
