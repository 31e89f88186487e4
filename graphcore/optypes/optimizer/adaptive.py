"""Adagrad and its descendants, which divide each step by the root of that element's past squared gradients."""

from collections.abc import Sequence

from graphcore.optypes.optimizer.updates import blend, scalar, update_rows
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import absolute, keep, maximum, sign, sqrt, square


@fluid_op("adagrad")
def _adagrad(
    Param: Value, Grad: Value, Moment: Value, LearningRate: Value, *, epsilon: float = 1e-6
) -> dict[str, Value]:
    def rule(g: Value, p: Value, moment: Value) -> Sequence[Value]:
        moment = moment + square(g)
        return p - scalar("the learning rate", LearningRate, p) * g / (sqrt(moment) + epsilon), moment

    return dict(zip(("ParamOut", "MomentOut"), update_rows(rule, Grad, Param, Moment), strict=True))


@fluid_op("decayed_adagrad")
def _decayed_adagrad(
    Param: Value, Grad: Value, Moment: Value, LearningRate: Value, *, decay: float = 0.95, epsilon: float = 1e-6
) -> dict[str, Value]:
    moment = blend(Moment, square(Grad), decay)
    step = scalar("the learning rate", LearningRate, Param) * Grad / (sqrt(moment) + epsilon)
    return {"ParamOut": Param - step, "MomentOut": moment}


@fluid_op("adadelta")
def _adadelta(
    Param: Value,
    Grad: Value,
    AvgSquaredGrad: Value,
    AvgSquaredUpdate: Value,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
) -> dict[str, Value]:
    squares = blend(AvgSquaredGrad, square(Grad), rho)

    def step(past_steps: Value) -> Value:
        return sqrt((past_steps + epsilon) / (squares + epsilon)) * Grad

    # Fluid sizes the step again after updating the average, so its steps are longer than Zeiler's.
    steps = blend(AvgSquaredUpdate, square(step(AvgSquaredUpdate)), rho)
    return {"ParamOut": Param - step(steps), "AvgSquaredGradOut": squares, "AvgSquaredUpdateOut": steps}


@fluid_op("rmsprop")
def _rmsprop(
    Param: Value,
    Grad: Value,
    Moment: Value,
    MeanSquare: Value,
    LearningRate: Value,
    MeanGrad: Value | None = None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> dict[str, Value]:
    spread = blend(MeanSquare, square(Grad), decay)
    results = {"MeanSquareOut": spread}
    if centered:
        if MeanGrad is None:
            raise OperandError("input MeanGrad is missing")
        mean = results["MeanGradOut"] = blend(MeanGrad, Grad, decay)
        spread = maximum(spread - square(mean), 0)  # rounding can take a variance below zero
    step = momentum * Moment + scalar("the learning rate", LearningRate, Param) * Grad / sqrt(spread + epsilon)
    return results | {"ParamOut": Param - step, "MomentOut": step}


@fluid_op("ftrl")
def _ftrl(
    Param: Value,
    Grad: Value,
    SquaredAccumulator: Value,
    LinearAccumulator: Value,
    LearningRate: Value,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> dict[str, Value]:
    rate, squares = scalar("the learning rate", LearningRate, Param), SquaredAccumulator + square(Grad)
    old, new = (sqrt(x) if lr_power == -0.5 else x**-lr_power for x in (SquaredAccumulator, squares))
    linear = LinearAccumulator + Grad - (new - old) / rate * Param
    param = keep(absolute(linear) > l1, (l1 * sign(linear) - linear) / (new / rate + 2 * l2))
    return {"ParamOut": param, "SquaredAccumOut": squares, "LinearAccumOut": linear}
