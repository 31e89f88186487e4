"""Adagrad and its descendants, which divide each step by the root of that element's past squared gradients."""

from collections.abc import Iterable, Sequence

from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer, accumulator, blend, scalar, update_rows
from graphcore.fluid.optimizer.clip import GradientClipBase
from graphcore.fluid.optimizer.hyperparameters import number
from graphcore.fluid.optimizer.regularizer import Regularizer
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import absolute, keep, maximum, sign, sqrt, square

__all__ = [
    "Adadelta",
    "AdadeltaOptimizer",
    "Adagrad",
    "AdagradOptimizer",
    "DecayedAdagrad",
    "DecayedAdagradOptimizer",
    "Ftrl",
    "FtrlOptimizer",
    "RMSProp",
    "RMSPropOptimizer",
]


@fluid_op("adagrad")
def _adagrad(
    Param: Value, Grad: Value, Moment: Value, LearningRate: Value, *, epsilon: float = 1e-6
) -> dict[str, Value]:
    def rule(g: Value, p: Value, moment: Value) -> Sequence[Value]:
        moment = moment + square(g)
        return p - scalar("the learning rate", LearningRate, p) * g / (sqrt(moment) + epsilon), moment

    return dict(zip(("ParamOut", "MomentOut"), update_rows(rule, Grad, Param, Moment), strict=True))


class AdagradOptimizer(Optimizer):
    """Divides each step by the root of the sum of that element's squared gradients so far."""

    def __init__(
        self,
        learning_rate: float | Variable,
        epsilon: float = 1e-6,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"epsilon": number("epsilon", epsilon, 0)}
        self._start = number("initial_accumulator_value", initial_accumulator_value, 0)

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = {"Moment": accumulator(parameter, self._name, "moment", self._start)}
        self._update("adagrad", parameter, gradient, state)


@fluid_op("decayed_adagrad")
def _decayed_adagrad(
    Param: Value, Grad: Value, Moment: Value, LearningRate: Value, *, decay: float = 0.95, epsilon: float = 1e-6
) -> dict[str, Value]:
    moment = blend(Moment, square(Grad), decay)
    step = scalar("the learning rate", LearningRate, Param) * Grad / (sqrt(moment) + epsilon)
    return {"ParamOut": Param - step, "MomentOut": moment}


class DecayedAdagradOptimizer(Optimizer):
    """Adagrad with a moving average of the squared gradients in place of their sum."""

    def __init__(
        self,
        learning_rate: float | Variable,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"decay": number("decay", decay, 0, 1), "epsilon": number("epsilon", epsilon, 0)}

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        self._update("decayed_adagrad", parameter, gradient, self._accumulators(parameter, Moment="moment"))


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


class AdadeltaOptimizer(Optimizer):
    """Takes the size of each step from the earlier steps. The rule has no place for `learning_rate`."""

    def __init__(
        self,
        learning_rate: float | Variable,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"epsilon": number("epsilon", epsilon, 0), "rho": number("rho", rho, 0, 1)}

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = self._accumulators(
            parameter, AvgSquaredGrad="_avg_squared_grad", AvgSquaredUpdate="_avg_squared_update"
        )
        self._update("adadelta", parameter, gradient, state, {"LearningRate": None})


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


class RMSPropOptimizer(Optimizer):
    """Divides by `sqrt(mean square + epsilon)` of the recent gradients; if `centered`, by their deviation."""

    def __init__(
        self,
        learning_rate: float | Variable,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {
            "decay": number("rho", rho, 0, 1),
            "epsilon": number("epsilon", epsilon, 0),
            "momentum": number("momentum", momentum),
            "centered": bool(centered),
        }

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = self._accumulators(parameter, Moment="momentum", MeanSquare="mean_square", MeanGrad="mean_grad")
        if not self._attrs["centered"]:
            del state["MeanGrad"]  # checkpoints hold it all the same
        self._update("rmsprop", parameter, gradient, state)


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


class FtrlOptimizer(Optimizer):
    """Follow the regularized leader. An element is exactly zero while its summed gradients stay within `l1`."""

    def __init__(
        self,
        learning_rate: float | Variable,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"l1": number("l1", l1, 0), "l2": number("l2", l2, 0), "lr_power": number("lr_power", lr_power)}

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = self._accumulators(parameter, SquaredAccumulator="squared", LinearAccumulator="linear")
        self._update("ftrl", parameter, gradient, state)


Adadelta = AdadeltaOptimizer
Adagrad = AdagradOptimizer
DecayedAdagrad = DecayedAdagradOptimizer
Ftrl = FtrlOptimizer
RMSProp = RMSPropOptimizer
