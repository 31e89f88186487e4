"""Averages of the parameters over training: to evaluate with, or to pull the parameters back to."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.executor import Executor
from graphcore.fluid.layers._elementwise.arithmetic import sums
from graphcore.fluid.layers._tensor.creation import assign, create_global_var, named_state
from graphcore.fluid.layers.learning_rate_scheduler import autoincreased_step_counter, choose
from graphcore.fluid.optimizer.base import Optimizer, accumulator
from graphcore.fluid.optimizer.clip import Pairs
from graphcore.fluid.optimizer.regularizer import Regularizer
from graphcore.hyperparameters import number
from graphcore.lowering.transitions import transition_names
from graphcore.optypes.sequence.crf_batches import FORBIDDEN
from graphcore.program import names
from graphcore.program.operator import Operator, Role
from graphcore.program.program import Program, default_main_program, default_startup_program, program_guard
from graphcore.program.rollback import all_or_nothing, undone_on_error
from graphcore.program.variable import Parameter, Variable
from graphcore_ops.ir.dtypes import is_float


def _float_parameters() -> list[Parameter]:
    return [parameter for parameter in default_main_program().all_parameters() if is_float(parameter.layout.dtype)]


def _twin(variable: Variable, program: Program | None = None, name: str | None = None) -> Variable:
    """Declare in another program the state that `variable` names, or state of its type under a new `name`."""
    block = (program or default_main_program()).global_block()
    return block.create_var(name=name or variable.name, shape=variable.shape, dtype=variable.dtype, persistable=True)


class _Average:
    """Swaps averages in for the parameters and back, by two small programs of its own."""

    def __init__(self) -> None:
        self._parameters = [p for p in _float_parameters() if p.do_model_average in (None, True)]
        self._transitions = transition_names(default_main_program().global_block())
        self.apply_program, self.restore_program = Program(), Program()

    def _define(self, parameter: Parameter, weighted_sum: Callable[[], tuple[Variable, Variable]]) -> None:
        """`weighted_sum` appends the ops for a total and its weight. While both are zero the parameter stands."""
        backup = names.generate(parameter.name + ".before_average")
        with program_guard(self.apply_program):
            current = _twin(parameter)
            assign(current, _twin(parameter, name=backup))
            total, weight = weighted_sum()
            empty = (weight == 0).astype(parameter.dtype)
            average = (total + current * empty) / (empty + weight)
            if parameter.name in self._transitions:  # the averages hold zeros for a CRF's forbidden moves
                average = choose(current == FORBIDDEN, current, average, parameter.dtype)
            assign(average, current)
        with program_guard(self.restore_program):
            assign(_twin(parameter, name=backup), _twin(parameter))

    @contextlib.contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """Give the parameters their averages inside the block, and after it too unless `need_restore`."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        """Give the parameters the values that they had before the last `apply`."""
        executor.run(self.restore_program)


class ExponentialMovingAverage(_Average):
    """`average = decay * average + (1 - decay) * param` from zero; `apply` divides by `1 - decay ** steps`.

    Given a Variable `thres_steps`, the decay is at most `(1 + thres_steps) / (10 + thres_steps)`.
    """

    _COUNTER = "@EMA_STEP_COUNTER@"

    @all_or_nothing
    def __init__(self, decay: float = 0.999, thres_steps: Variable | None = None, name: str | None = None) -> None:
        super().__init__()
        decay = number("decay", decay, 0, 1)
        with default_main_program().role_guard(Role.OPTIMIZE):
            self._decay = named_state("scheduled_ema_decay_rate", decay, "float32")
            if thres_steps is not None:
                require_variable("ExponentialMovingAverage", thres_steps=thres_steps)
                steps = thres_steps.astype("float32")
                limit = (steps + 1) / (steps + 10)
                assign(choose(limit < decay, limit, decay, "float32"), self._decay)
            self._averages = [
                create_global_var(p.shape, 0, p.dtype, True, name=names.generate(f"{name or ''}{p.name}_ema"))
                for p in self._parameters
            ]
            with program_guard(self.apply_program):
                counter = create_global_var([1], 0, "int64", True, name=self._COUNTER)
                self._weight = 1 - _twin(self._decay).astype("float64") ** counter
        for parameter, average in zip(self._parameters, self._averages, strict=True):
            self._define(parameter, functools.partial(self._weighted_sum, average))

    def _weighted_sum(self, average: Variable) -> tuple[Variable, Variable]:
        return _twin(average), self._weight

    @all_or_nothing
    def update(self) -> None:
        """Append the ops that take the parameters into their averages. Call it after `minimize`."""
        with default_main_program().role_guard(Role.OPTIMIZE):
            autoincreased_step_counter(self._COUNTER)
            rest = 1 - self._decay
            for parameter, average in zip(self._parameters, self._averages, strict=True):
                assign(average * self._decay + parameter * rest, average)


class ModelAverage(_Average):
    """The mean of each parameter over the open window of steps and the one before. Create it after `minimize`.

    A window closes once it spans `min_average_window` steps, and either `max_average_window` steps or the
    share `average_window_rate` of all steps so far. No gradient is involved, so `regularization` has no effect.
    """

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Regularizer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        attrs = {
            "average_window": number("average_window_rate", average_window_rate, 0),
            "min_average_window": int(number("min_average_window", min_average_window, 0)),
            "max_average_window": int(number("max_average_window", max_average_window, min_average_window)),
        }
        for parameter in self._parameters:
            state = {kind: accumulator(parameter, name, kind) for kind in ("sum_1", "sum_2", "sum_3")}
            for kind in ("num_accumulates", "old_num_accumulates", "num_updates"):
                state[kind] = accumulator(parameter, name, kind, 0, [1], "int64")
            inputs, outputs = ({way + kind: variable for kind, variable in state.items()} for way in ("in_", "out_"))
            with default_main_program().role_guard(Role.OPTIMIZE):
                LayerCall("average").multi_op("average_accumulates", {"param": parameter, **inputs}, outputs, **attrs)
            self._define(parameter, functools.partial(self._weighted_sum, list(state.values())))

    def _weighted_sum(self, state: list[Variable]) -> tuple[Variable, Variable]:
        *totals, length, old_length, _ = map(_twin, state)
        return sums(totals), length + old_length


class LookaheadOptimizer:
    """Every `k` steps of `inner_optimizer`, keeps only the share `alpha` of what they changed."""

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        if not hasattr(inner_optimizer, "minimize"):
            raise wrong_type(f"inner_optimizer must be an optimizer, not {inner_optimizer!r}")
        if number("k", k, 1) % 1:
            raise fail(f"k must be a whole number, not {k}")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, number("alpha", alpha, 0, 1), int(k)

    def minimize(self, loss: Variable, startup_program: Program | None = None) -> tuple[list[Operator], Pairs]:
        """As the inner optimizer's `minimize`."""
        require_variable("minimize", loss=loss)
        program = loss.block.program
        with program_guard(program, startup_program), undone_on_error():
            ops, pairs = self.inner_optimizer.minimize(loss, startup_program)
            first = len(program.global_block().ops)
            with program.role_guard(Role.OPTIMIZE):
                self._append_pull()
            return ops + program.global_block().ops[first:], pairs

    def _append_pull(self) -> None:
        period, alpha = (
            named_state("lookahead_k", self.k, "int32"),
            named_state("lookahead_alpha", self.alpha, "float32"),
        )
        step = named_state("lookahead_step", 0, "int32")
        is_due = assign(step + 1, step) % period == 0
        startup = default_startup_program()
        for fast in _float_parameters():
            slow = _twin(fast, name=fast.name + "@SLOW")
            with program_guard(startup), startup.role_guard(Role.INITIALIZE):
                assign(_twin(fast), _twin(slow))
            assign(slow + (fast - slow) * (is_due.astype(fast.dtype) * alpha), slow)
            assign(choose(is_due, slow, fast, fast.dtype), fast)
