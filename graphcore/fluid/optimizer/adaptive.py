"""Adagrad and its descendants, which divide each step by the root of that element's past squared gradients."""

from collections.abc import Iterable

from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer
from graphcore.fluid.optimizer.clip import GradientClipBase
from graphcore.fluid.optimizer.regularizer import Regularizer
from graphcore.hyperparameters import number
from graphcore.program.variable import Variable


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
        state = {"Moment": self._add_accumulator("moment", parameter, fill_value=self._start)}
        self._update("adagrad", parameter, gradient, state)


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
        self._update("decayed_adagrad", parameter, gradient, self._zeros_for(parameter, Moment="moment"))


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
        state = self._zeros_for(parameter, AvgSquaredGrad="_avg_squared_grad", AvgSquaredUpdate="_avg_squared_update")
        self._update("adadelta", parameter, gradient, state, {"LearningRate": None})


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
        state = self._zeros_for(parameter, Moment="momentum", MeanSquare="mean_square", MeanGrad="mean_grad")
        if not self._attrs["centered"]:
            del state["MeanGrad"]  # checkpoints hold it all the same
        self._update("rmsprop", parameter, gradient, state)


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
        state = self._zeros_for(parameter, SquaredAccumulator="squared", LinearAccumulator="linear")
        self._update("ftrl", parameter, gradient, state)


Adadelta = AdadeltaOptimizer
Adagrad = AdagradOptimizer
DecayedAdagrad = DecayedAdagradOptimizer
Ftrl = FtrlOptimizer
RMSProp = RMSPropOptimizer
