"""Gradient descent, plain and with momentum."""

from collections.abc import Iterable

from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer, scalar, update_rows
from graphcore.fluid.optimizer.clip import GradientClipBase
from graphcore.fluid.optimizer.hyperparameters import number
from graphcore.fluid.optimizer.regularizer import Regularizer
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import sqrt, where
from graphcore_ops.primitives.tensor.row_descent import descend
from graphcore_ops.primitives.tensor.rows import as_rows, sum_of_squares

__all__ = ["SGD", "LarsMomentum", "LarsMomentumOptimizer", "Momentum", "MomentumOptimizer", "SGDOptimizer"]


@fluid_op("sgd", output="ParamOut")
def _sgd(Param: Value, Grad: Value, LearningRate: Value) -> Value:
    rate = scalar("the learning rate", LearningRate, Param)
    if (sparse := as_rows(Grad)) and sparse.declared_sparse and is_single_or_double(Param.dtype):
        return descend(Param, sparse, rate)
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
    return {"ParamOut": Param - scalar("the learning rate", LearningRate, Param) * step, "VelocityOut": velocity}


class MomentumOptimizer(Optimizer):
    """Gradient descent along `velocity = momentum * velocity + gradient`."""

    def __init__(
        self,
        learning_rate: float | Variable,
        momentum: float,
        parameter_list: Iterable[Named] | None = None,
        use_nesterov: bool = False,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"mu": number("momentum", momentum), "use_nesterov": bool(use_nesterov)}

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        self._update("momentum", parameter, gradient, self._accumulators(parameter, Velocity="velocity"))


@fluid_op("lars_momentum")
def _lars_momentum(
    Param: Value,
    Grad: Value,
    Velocity: Value,
    LearningRate: Value,
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: float = 0.0005,
) -> dict[str, Value]:
    size, slope = sqrt(sum_of_squares(Param)), sqrt(sum_of_squares(Grad))
    trust = where((size > 0) & (slope > 0), lars_coeff * size / (slope + lars_weight_decay * size), 1)
    rate = scalar("the learning rate", LearningRate, Param) * trust
    velocity = mu * Velocity + rate * (Grad + lars_weight_decay * Param)
    return {"ParamOut": Param - velocity, "VelocityOut": velocity}


class LarsMomentumOptimizer(Optimizer):
    """Momentum, with each parameter's rate scaled by the ratio of its norm to its gradient's."""

    def __init__(
        self,
        learning_rate: float | Variable,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {
            "mu": number("momentum", momentum),
            "lars_coeff": number("lars_coeff", lars_coeff, 0),
            "lars_weight_decay": number("lars_weight_decay", lars_weight_decay, 0),
        }

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        self._update("lars_momentum", parameter, gradient, self._accumulators(parameter, Velocity="velocity"))


SGD = SGDOptimizer
Momentum = MomentumOptimizer
LarsMomentum = LarsMomentumOptimizer
