"""Learning-rate schedules. Each is a few ops on one counter of training steps, which all of them share."""

import math
from collections.abc import Sequence

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._tensor.creation import assign, create_global_var, fill_constant, named_state
from graphcore.hyperparameters import number, positive
from graphcore.program.operator import Role
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable

__all__ = [
    "_decay_step_counter",
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

Rate = float | Variable


def autoincreased_step_counter(counter_name: str | None = None, begin: int = 1, step: int = 1) -> Variable:
    """An int64 counter that starts at `begin - 1` and gains `step` as each training run begins.

    Asking again for the same name gives the same counter. A clone for testing reads it and leaves it alone.
    """
    if number("begin", begin) % 1 or number("step", step) % 1:
        raise fail(f"a counter's begin and step are whole numbers, not {begin} and {step}")
    program, name = default_main_program(), counter_name or "@STEP_COUNTER@"
    block = program.global_block()
    is_new = not block.has_var(name)
    counter = create_global_var([1], int(begin) - 1, "int64", True, name=name)
    if is_new:
        with program.role_guard(Role.OPTIMIZE):
            block._insert_op(0, "increment", {"X": counter}, {"Out": counter}, {"step": float(step)})
    return counter


def _decay_step_counter(begin: int = 0) -> Variable:
    """The number of the current step as a float, for schedules of your own. The first call sets `begin`."""
    return autoincreased_step_counter("@LR_DECAY_COUNTER@", begin).astype("float32")


def choose(condition: Variable, x: Rate, y: Rate, dtype: DTypeSpec) -> Variable:
    """`x` if the condition holds, else `y`. Both must be finite."""
    chosen = condition.astype(dtype)
    return chosen * x + (1 - chosen) * y


def _stored(name: str, rate: Variable) -> Variable:
    with default_main_program().role_guard(Role.OPTIMIZE):
        return assign(rate, named_state(name, 0.0, rate.dtype))


def _rate(name: str, given: Rate) -> Rate:
    return given if isinstance(given, Variable) else number(name, given)


def _apply(op_type: str, x: Variable, y: Rate | None = None) -> Variable:
    if y is not None and not isinstance(y, Variable):
        y = fill_constant([1], x.dtype, y)
    return LayerCall(op_type).op(op_type, {"X": x, "Y": y})


def _periods(name: str, length: float, whole: bool) -> Variable:
    """How many periods of `length` steps have passed."""
    length = positive(name, length)
    periods = _decay_step_counter() / length
    return _apply("floor", periods) if whole else periods


def exponential_decay(learning_rate: Rate, decay_steps: int, decay_rate: float, staircase: bool = False) -> Variable:
    """`learning_rate * decay_rate ** (step / decay_steps)`. With `staircase` the quotient is rounded down."""
    rate, decay_rate = _rate("learning_rate", learning_rate), number("decay_rate", decay_rate, 0)
    return rate * decay_rate ** _periods("decay_steps", decay_steps, staircase)


def natural_exp_decay(learning_rate: Rate, decay_steps: int, decay_rate: float, staircase: bool = False) -> Variable:
    """`learning_rate * exp(-decay_rate * step / decay_steps)`. With `staircase` the quotient is rounded down."""
    rate, decay_rate = _rate("learning_rate", learning_rate), number("decay_rate", decay_rate)
    return rate * _apply("exp", -decay_rate * _periods("decay_steps", decay_steps, staircase))


def inverse_time_decay(learning_rate: Rate, decay_steps: int, decay_rate: float, staircase: bool = False) -> Variable:
    """`learning_rate / (1 + decay_rate * step / decay_steps)`. With `staircase` the quotient is rounded down."""
    rate, decay_rate = _rate("learning_rate", learning_rate), number("decay_rate", decay_rate)
    return rate / (1 + decay_rate * _periods("decay_steps", decay_steps, staircase))


def polynomial_decay(
    learning_rate: Rate, decay_steps: int, end_learning_rate: Rate = 0.0001, power: float = 1.0, cycle: bool = False
) -> Variable:
    """Falls as `(1 - step / decay_steps) ** power` to `end_learning_rate`, and stays there.

    With `cycle`, `decay_steps` is instead raised to its next multiple whenever the step passes it.
    """
    start, end = _rate("learning_rate", learning_rate), _rate("end_learning_rate", end_learning_rate)
    power = number("power", power, 0)
    done = _periods("decay_steps", decay_steps, whole=False)
    done = done / _apply("elementwise_max", _apply("ceil", done), 1) if cycle else _apply("elementwise_min", done, 1)
    return (start - end) * (1 - done) ** power + end


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Variable:
    """`values[i]` for the first `i` with `step < boundaries[i]`, and the last value after all of them."""
    if len(values) != len(boundaries) + 1:
        raise fail(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}")
    limits, rates = [number("a boundary", b) for b in boundaries], [number("a value", v) for v in values]
    step, rate = _decay_step_counter(), fill_constant([1], "float32", rates.pop())
    for limit, earlier in zip(reversed(limits), reversed(rates), strict=True):
        rate = choose(step < limit, earlier, rate, rate.dtype)
    return _stored("learning_rate", rate)


def noam_decay(d_model: Rate, warmup_steps: Rate, learning_rate: Rate = 1.0) -> Variable:
    """`learning_rate / sqrt(d_model) * min(step ** -0.5, step * warmup_steps ** -1.5)`, counting from 1."""
    rate = _rate("learning_rate", learning_rate)
    width, warmup = (
        given.astype("float32") if isinstance(given, Variable) else positive(name, given)
        for name, given in {"d_model": d_model, "warmup_steps": warmup_steps}.items()
    )
    step = _decay_step_counter(1)
    factor: Variable = rate * width**-0.5 * _apply("elementwise_min", step**-0.5, step * warmup**-1.5)
    return factor


def cosine_decay(learning_rate: Rate, step_each_epoch: int, epochs: int) -> Variable:
    """`learning_rate * (cos(pi * epoch / epochs) + 1) / 2`, which changes once an epoch."""
    rate, angle = _rate("learning_rate", learning_rate), math.pi / positive("epochs", epochs)
    return rate * 0.5 * (_apply("cos", _periods("step_each_epoch", step_each_epoch, whole=True) * angle) + 1)


def linear_lr_warmup(learning_rate: Rate, warmup_steps: int, start_lr: float, end_lr: float) -> Variable:
    """Rises from `start_lr` towards `end_lr` for `warmup_steps`, then is `learning_rate`: a number or a schedule."""
    rate, steps = _rate("learning_rate", learning_rate), number("warmup_steps", warmup_steps, 0)
    start, end = number("start_lr", start_lr), number("end_lr", end_lr)
    step = _decay_step_counter()
    rising = start + (end - start) * (step / (steps or 1))
    dtype = rate.dtype if isinstance(rate, Variable) else step.dtype
    return _stored("learning_rate_warmup", choose(step < steps, rising, rate, dtype))
