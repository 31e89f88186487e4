"""What all optimizers share: learning rates, accumulators, and the choice between dense and sparse updates."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail, unsupported
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.backward import Named, append_backward, several
from graphcore.fluid.layer_helper import LayerHelper
from graphcore.fluid.layers._tensor.creation import create_global_var
from graphcore.fluid.optimizer.clip import (
    GradientClipBase,
    Pairs,
    append_gradient_clip_ops,
    error_clip_callback,
    require_clip,
)
from graphcore.fluid.optimizer.regularizer import Regularizer, append_regularization_ops, require_regularizer
from graphcore.hyperparameters import number
from graphcore.program import names
from graphcore.program.block import Block
from graphcore.program.operator import Operator, Role
from graphcore.program.program import Program, default_main_program, program_guard
from graphcore.program.rollback import all_or_nothing, undone_on_error
from graphcore.program.variable import Variable


def accumulator(
    parameter: Variable,
    owner: str | None,
    kind: str,
    start: float = 0.0,
    shape: Sequence[int] | None = None,
    dtype: DTypeSpec | None = None,
) -> Variable:
    """New state for one parameter, under the name that Fluid's checkpoints use."""
    name = names.generate("_".join(filter(None, [parameter.name, owner, kind])))
    return create_global_var(shape or parameter.shape, start, dtype or parameter.dtype, True, name=name)


def _accumulate_statistic(parameter: Variable, addend: Variable) -> bool:
    """If the parameter is one of `data_norm`'s statistics, add to it what the batch gave in place of a gradient."""
    if (decay := getattr(parameter, "optimize_attr", {}).get("summary_decay_rate")) is not None:
        inputs = {"Param": parameter, "Grad": addend}
        LayerCall("statistic").op("accumulate_statistic", inputs, output="ParamOut", into=parameter, decay=decay)
    return decay is not None


class Optimizer:
    """A subclass appends the op that updates one parameter.

    One written for Fluid does so in `_append_optimize_op`, between `_create_accumulators` and `_finish_update`.
    """

    def __init__(
        self,
        learning_rate: float | Variable,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        require_regularizer("regularization", regularization)
        if grad_clip is not None:
            require_clip("grad_clip", grad_clip)
        if not isinstance(learning_rate, Variable):
            learning_rate = number("learning_rate", learning_rate)
        self._learning_rate, self._name = learning_rate, name
        self.regularization, self._grad_clip = regularization, grad_clip
        self._parameter_list = None if parameter_list is None else several("parameter_list", parameter_list)
        self._learning_rate_map: dict[Program, Variable] = {}
        self._accumulators: dict[str, dict[str, Variable]] = collections.defaultdict(dict)  # by kind and parameter
        self._state_names: list[str] = []
        self._attrs: dict[str, Any] = {}

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Iterable[Named] | None = None,
        no_grad_set: Iterable[Named] | None = None,
    ) -> tuple[list[Operator], Pairs]:
        """Make each run of the loss's program one training step. Returns the new ops and the gradients."""
        require_variable("minimize", loss=loss)
        with program_guard(loss.block.program, startup_program), undone_on_error():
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
        """The first half of `minimize`: append the gradient ops. Without `callbacks`, variables' `error_clip` applies.

        As in Fluid, an empty `parameter_list` is the same as none.
        """
        require_variable("backward", loss=loss)
        clipped = [variable for variable in loss.block.program.list_vars() if variable.error_clip is not None]
        if hidden := [variable for variable in clipped if loss.block.find(variable.name) is not variable]:
            raise unsupported(f"an error_clip inside a loop or branch, as on {hidden[0].name!r},")
        if callbacks is None and clipped:
            callbacks = [error_clip_callback]
        # A frozen parameter gets no gradient even if it is listed, or it would count towards a global norm.
        frozen = [parameter for parameter in loss.block.program.all_parameters() if not parameter.trainable]
        chosen, blocked = parameter_list or self._parameter_list, [*several("no_grad_set", no_grad_set or ()), *frozen]
        return append_backward(loss, chosen, blocked, callbacks, self._recompute_from())

    def _recompute_from(self) -> Sequence[Named] | None:
        """The variables that the forward pass keeps, if the others are to be computed again for the gradient."""
        return None

    def apply_optimize(self, loss: Variable, startup_program: Program | None, params_grads: Pairs) -> list[Operator]:
        """The second half of `minimize`."""
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    @all_or_nothing
    def apply_gradients(self, params_grads: Pairs) -> list[Operator]:
        """Append to the default program the ops that clip the gradients, add weight decay, and then update."""
        pairs = [(parameter, gradient) for parameter, gradient in params_grads if gradient is not None]
        for parameter, gradient in pairs:
            require_variable("apply_gradients", parameter=parameter, gradient=gradient)
            if gradient.dtype != parameter.dtype or not gradient.layout.admits(parameter.shape):
                raise fail(f"{gradient.describe()} cannot be the gradient of {parameter.describe()}")
        pairs.sort(key=lambda pair: pair[0].name)
        program = default_main_program()
        block = program.global_block()
        with program.role_guard(Role.OPTIMIZE):
            pairs = [pair for pair in pairs if not _accumulate_statistic(*pair)]
            pairs = append_regularization_ops((self._grad_clip or append_gradient_clip_ops)(pairs), self.regularization)
            first = len(block.ops)
            is_double = any(parameter.layout.dtype == "float64" for parameter, _ in pairs)
            self._global_learning_rate(program, "float64" if is_double else "float32")
            trained = [pair for pair in pairs if getattr(pair[0], "trainable", True)]
            self._create_accumulators(program.current_block(), [parameter for parameter, _ in trained])
            for pair in trained:
                self._append_optimize_op(program.current_block(), pair)
            self._finish_update(program.current_block(), trained)
        return block.ops[first:]

    def _create_accumulators(self, block: Block, parameters: list[Variable]) -> None:
        pass

    def _append_optimize_op(self, block: Block, param_and_grad: tuple[Variable, Variable]) -> Operator:
        self._append_update(*param_and_grad)
        return block.ops[-1]

    def _finish_update(self, block: Block, parameters_and_grads: Pairs) -> None:
        pass

    @property
    def helper(self) -> LayerHelper:
        return vars(self).get("_helper") or LayerHelper(type(self).__name__)

    @helper.setter
    def helper(self, helper: LayerHelper) -> None:
        self._helper = helper

    def _add_accumulator(
        self,
        name: str,
        param: Variable,
        dtype: DTypeSpec | None = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
    ) -> Variable:
        state = self._accumulators[name][param.name] = accumulator(param, self._name, name, fill_value, shape, dtype)
        self._state_names.append(state.name)
        return state

    def _get_accumulator(self, name: str, param: Variable) -> Variable:
        if param.name not in self._accumulators[name]:
            raise fail(f"the optimizer has no {name!r} for {param.name!r} yet")
        return self._accumulators[name][param.name]

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the state that the optimizer keeps for its parameters."""
        return list(self._state_names)

    def _create_param_lr(self, param_and_grad: tuple[Variable, Variable]) -> Variable:
        return self._rate_for(param_and_grad[0])

    def _needs_dygraph(self, *args: object, **kwargs: object) -> NoReturn:
        """Refused: this belongs to dygraph mode."""
        raise unsupported(
            "using an optimizer as in dygraph mode", "its state is in the scope, and fluid.save saves it."
        )

    clear_gradients = current_step_lr = set_dict = state_dict = _needs_dygraph

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        raise NotImplementedError

    def _global_learning_rate(self, program: Program | None = None, dtype: DTypeSpec = "float32") -> Variable:
        """The variable that holds the learning rate in `program`."""
        program = program or default_main_program()
        rate = self._learning_rate_map.get(program)
        if rate is not None and rate.block.vars.get(rate.name) is rate:  # or a failed call took it back
            return rate
        if isinstance(self._learning_rate, Variable):
            return self._learning_rate
        with program_guard(program):
            rate = create_global_var([1], self._learning_rate, dtype, True, name=names.generate("learning_rate"))
        self._learning_rate_map[program] = rate
        return rate

    def _rate_for(self, parameter: Variable) -> Variable:
        factor = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
        if isinstance(factor, Variable):
            return factor
        rate = self._global_learning_rate()
        return rate if factor == 1 else rate * number(f"the learning_rate of {parameter.name!r}", factor)

    def _zeros_for(self, parameter: Variable, **kinds: str) -> dict[str, Variable]:
        """For each slot, new state of the parameter's shape that starts at zero."""
        return {slot: self._add_accumulator(kind, parameter) for slot, kind in kinds.items()}

    def _update(
        self,
        op_type: str,
        parameter: Variable,
        gradient: Variable,
        state: Mapping[str, Variable],
        inputs: Mapping[str, Variable | None] | None = None,
        **attrs: Any,
    ) -> None:
        """Append an op that reads the parameter and each slot of `state`, and writes them back to `<slot>Out`.

        `inputs` and `attrs` add to, or override, what every such op is given.
        """
        state = {"Param": parameter, **state}
        inputs = {
            "Grad": gradient,
            "LearningRate": self._create_param_lr((parameter, gradient)),
            **state,
            **(inputs or {}),
        }
        outputs = {slot.replace("Accumulator", "Accum") + "Out": variable for slot, variable in state.items()}
        LayerCall(op_type).multi_op(op_type, inputs, outputs, **self._attrs | attrs)
