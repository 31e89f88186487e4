"""The update rules. Each is written once, for dense and sparse gradients alike."""

from collections.abc import Iterable, Sequence
from typing import Any

from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer, update_rows
from graphcore.program.variable import Variable
from graphcore.registry import fluid_op
from graphcore_ops.elementwise import cast, sqrt, square
from graphcore_ops.graph import Value

__all__ = [
    "SGD",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Momentum",
    "MomentumOptimizer",
    "SGDOptimizer",
]


@fluid_op("sgd", output="ParamOut")
def _sgd(Param: Value, Grad: Value, LearningRate: Value) -> Value:
    rate = cast(LearningRate, Param.dtype)
    return update_rows(lambda g, p: [p - rate * g], Grad, Param)[0]


class SGDOptimizer(Optimizer):
    """Stochastic gradient descent: `param -= learning_rate * gradient`."""

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        self._update("sgd", parameter, gradient, {})


@fluid_op("momentum")
def _momentum(
    Param: Value, Grad: Value, Velocity: Value, LearningRate: Value, *, mu: float, use_nesterov: bool = False
) -> dict[str, Value]:
    velocity = mu * Velocity + Grad
    step = Grad + mu * velocity if use_nesterov else velocity
    return {"ParamOut": Param - cast(LearningRate, Param.dtype) * step, "VelocityOut": velocity}


class MomentumOptimizer(Optimizer):
    """Gradient descent along `velocity = momentum * velocity + gradient`."""

    def __init__(
        self,
        learning_rate: float | Variable,
        momentum: float,
        parameter_list: Iterable[Named] | None = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"mu": momentum, "use_nesterov": use_nesterov}

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = {"Velocity": self._accumulator(parameter, "velocity")}
        self._update("momentum", parameter, gradient, state, **self._attrs)


@fluid_op("adagrad")
def _adagrad(
    Param: Value, Grad: Value, Moment: Value, LearningRate: Value, *, epsilon: float = 1e-6
) -> dict[str, Value]:
    def rule(g: Value, p: Value, moment: Value) -> Sequence[Value]:
        moment = moment + square(g)
        return p - cast(LearningRate, p.dtype) * g / (sqrt(moment) + epsilon), moment

    return dict(zip(("ParamOut", "MomentOut"), update_rows(rule, Grad, Param, Moment), strict=True))


class AdagradOptimizer(Optimizer):
    """Divides each step by the root of the sum of that element's squared gradients so far."""

    def __init__(
        self,
        learning_rate: float | Variable,
        epsilon: float = 1e-6,
        parameter_list: Iterable[Named] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self._start = epsilon, initial_accumulator_value

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = {"Moment": self._accumulator(parameter, "moment", self._start)}
        self._update("adagrad", parameter, gradient, state, epsilon=self._epsilon)


@fluid_op("adam")
def _adam(
    Param: Value,
    Grad: Value,
    Moment1: Value,
    Moment2: Value,
    Beta1Pow: Value,
    Beta2Pow: Value,
    LearningRate: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,
) -> dict[str, Value]:
    rate = cast(LearningRate, Param.dtype) * sqrt(1 - Beta2Pow) / (1 - Beta1Pow)

    def rule(g: Value, p: Value, first: Value, second: Value) -> Sequence[Value]:
        first, second = beta1 * first + (1 - beta1) * g, beta2 * second + (1 - beta2) * square(g)
        return p - rate * first / (sqrt(second) + epsilon), first, second

    state = (Param, Moment1, Moment2)
    updated = update_rows(rule, Grad, *state, only_if_declared=True) if lazy_mode else rule(Grad, *state)
    powers = {"Beta1PowOut": Beta1Pow * beta1, "Beta2PowOut": Beta2Pow * beta2}
    return dict(zip(("ParamOut", "Moment1Out", "Moment2Out"), updated, strict=True)) | powers


class AdamOptimizer(Optimizer):
    """Adam. With `lazy_mode`, the rows of a sparse embedding move only in steps that use them."""

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Iterable[Named] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = {
            "Moment1": self._accumulator(parameter, "moment1"),
            "Moment2": self._accumulator(parameter, "moment2"),
            "Beta1Pow": self._accumulator(parameter, "beta1_pow_acc", self._attrs["beta1"], [1]),
            "Beta2Pow": self._accumulator(parameter, "beta2_pow_acc", self._attrs["beta2"], [1]),
        }
        self._update("adam", parameter, gradient, state, **self._attrs)


SGD = SGDOptimizer
Momentum = MomentumOptimizer
Adagrad = AdagradOptimizer
Adam = AdamOptimizer
