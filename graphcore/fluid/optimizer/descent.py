"""Gradient descent, plain and with momentum."""

from collections.abc import Iterable

from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer
from graphcore.fluid.optimizer.clip import GradientClipBase
from graphcore.fluid.optimizer.regularizer import Regularizer
from graphcore.hyperparameters import number
from graphcore.program.variable import Variable


class SGDOptimizer(Optimizer):
    """Stochastic gradient descent: `param -= learning_rate * gradient`."""

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        self._update("sgd", parameter, gradient, {})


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
        self._update("momentum", parameter, gradient, self._zeros_for(parameter, Velocity="velocity"))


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
        self._update("lars_momentum", parameter, gradient, self._zeros_for(parameter, Velocity="velocity"))


SGD = SGDOptimizer
Momentum = MomentumOptimizer
LarsMomentum = LarsMomentumOptimizer
