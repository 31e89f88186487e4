"""What all optimizers share: learning rates, accumulators, and the choice between dense and sparse updates."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphcore.errors import fail, unsupported
from graphcore.fluid.backward import Named, append_backward
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers.creation import create_global_var
from graphcore.program import names
from graphcore.program.operator import Operator, Role
from graphcore.program.program import Program, default_main_program, program_guard
from graphcore.program.variable import Variable
from graphcore_ops.graph import Value
from graphcore_ops.rows import as_rows, put_rows, take_rows

__all__ = ["Optimizer"]

Pairs = list[tuple[Variable, Variable]]


def update_rows(
    rule: Callable[..., Sequence[Value]], gradient: Value, *state: Value, only_if_declared: bool = False
) -> Sequence[Value]:
    """`rule(gradient, *state)`, applied to just the rows that have a gradient if there are few such.

    That is the dense result for a rule that leaves alone what has zero gradient. Other rules pass
    `only_if_declared`, and then skip rows only for an embedding that the user declared sparse.
    """
    sparse = as_rows(gradient)
    if sparse is None or (only_if_declared and not sparse.declared_sparse):
        return rule(gradient, *state)
    ids, rows, _ = sparse.merged()
    updated = rule(rows, *[take_rows(table, ids) for table in state])
    return [put_rows(table, ids, new) for table, new in zip(state, updated, strict=True)]


class Optimizer:
    """A subclass appends the op that updates one parameter."""

    def __init__(
        self,
        learning_rate: float | Variable,
        parameter_list: Iterable[Named] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        if regularization is not None or grad_clip is not None:
            raise unsupported("regularization and gradient clipping")
        if not isinstance(learning_rate, Variable):
            learning_rate = float(learning_rate)
        self._learning_rate, self._name = learning_rate, name
        self._parameter_list = None if parameter_list is None else list(parameter_list)
        self._rates: dict[Program, Variable] = {}

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Iterable[Named] | None = None,
        no_grad_set: Iterable[Named] | None = None,
    ) -> tuple[list[Operator], Pairs]:
        """Make each run of the loss's program one training step. Returns the new ops and the gradients."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self.apply_optimize(loss, startup_program, pairs), pairs

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Iterable[Named] | None = None,
        no_grad_set: Iterable[Named] | None = None,
        callbacks: Sequence[Callable[..., Any]] | None = None,
    ) -> Pairs:
        """The first half of `minimize`: append the gradient ops."""
        chosen = self._parameter_list if parameter_list is None else parameter_list
        return append_backward(loss, chosen, no_grad_set, callbacks)

    def apply_optimize(self, loss: Variable, startup_program: Program | None, params_grads: Pairs) -> list[Operator]:
        """The second half of `minimize`."""
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def apply_gradients(self, params_grads: Pairs) -> list[Operator]:
        """Append to the default program the ops that update each parameter from its gradient."""
        program = default_main_program()
        block = program.global_block()
        first = len(block.ops)
        with program.role_guard(Role.OPTIMIZE):
            self._global_learning_rate(program)
            for parameter, gradient in sorted(params_grads, key=lambda pair: pair[0].name):
                if gradient is not None and getattr(parameter, "trainable", True):
                    self._append_update(parameter, gradient)
        return block.ops[first:]

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        raise NotImplementedError

    def _global_learning_rate(self, program: Program | None = None) -> Variable:
        """The variable that holds the learning rate in `program`."""
        if isinstance(self._learning_rate, Variable):
            return self._learning_rate
        program = program or default_main_program()
        if program not in self._rates:
            name = names.generate("learning_rate")
            self._rates[program] = create_global_var([1], self._learning_rate, "float32", True, name=name)
        return self._rates[program]

    def _accumulator(
        self, parameter: Variable, kind: str, start: float = 0.0, shape: Sequence[int] | None = None
    ) -> Variable:
        """New state for one parameter, under the name that Fluid's checkpoints use."""
        name = names.generate("_".join(filter(None, [parameter.name, self._name, kind])))
        return create_global_var(shape or parameter.shape, start, parameter.dtype, True, name=name)

    def _update(
        self, op_type: str, parameter: Variable, gradient: Variable, state: dict[str, Variable], **attrs: Any
    ) -> None:
        """Append an op that reads the parameter and each slot of `state`, and writes them back to `<slot>Out`."""
        if gradient.dtype != parameter.dtype or not parameter.layout.admits(gradient.layout.shape):
            raise fail(f"{gradient.describe()} cannot be the gradient of {parameter.describe()}")
        rate = self._global_learning_rate()
        factor = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
        if isinstance(factor, Variable):
            rate = factor
        elif factor != 1:
            rate = rate * factor
        state = {"Param": parameter, **state}
        inputs = {"Grad": gradient, "LearningRate": rate, **state}
        Layer(op_type).multi_op(op_type, inputs, {slot + "Out": variable for slot, variable in state.items()}, **attrs)
