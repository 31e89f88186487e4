"""Adam and its variants, which step along a moving average of the gradient."""

from collections.abc import Callable, Iterable

import numpy as np

from graphcore.errors import wrong_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.backward import Named
from graphcore.fluid.optimizer.base import Optimizer
from graphcore.fluid.optimizer.clip import GradientClipBase
from graphcore.fluid.optimizer.regularizer import Regularizer
from graphcore.hyperparameters import fraction, number
from graphcore.program.variable import Variable


def _power(optimizer: Optimizer, parameter: Variable, beta: str, start: float) -> Variable:
    """The state that holds `beta ** step`. It starts from the attribute's single precision, so the two agree."""
    return optimizer._add_accumulator(beta + "_pow_acc", parameter, None, float(np.float32(start)), [1])


class AdamOptimizer(Optimizer):
    """Adam. With `lazy_mode`, the rows of a sparse embedding move only in steps that use them."""

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        beta1: float | Variable = 0.9,
        beta2: float | Variable = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {"epsilon": number("epsilon", epsilon, 0), "lazy_mode": bool(lazy_mode)}
        self._betas: dict[str, Variable] = {}
        for key, beta in {"beta1": beta1, "beta2": beta2}.items():
            if isinstance(beta, Variable):
                self._betas[key.capitalize() + "Tensor"] = beta
            else:
                self._attrs[key] = fraction(key, beta)

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = self._zeros_for(parameter, Moment1="moment1", Moment2="moment2")
        self._update("adam", parameter, gradient, state | self._powers(parameter), self._betas)

    def _powers(self, parameter: Variable) -> dict[str, Variable]:
        """A beta that is a Variable has no value at startup, so its powers start from the default."""
        return {
            "Beta1Pow": _power(self, parameter, "beta1", self._attrs.get("beta1", 0.9)),
            "Beta2Pow": _power(self, parameter, "beta2", self._attrs.get("beta2", 0.999)),
        }


class AdamaxOptimizer(Optimizer):
    """Adam, dividing by a decaying maximum of the gradient's magnitude."""

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._attrs = {
            "beta1": fraction("beta1", beta1),
            "beta2": number("beta2", beta2, 0, 1),
            "epsilon": number("epsilon", epsilon, 0),
        }

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = self._zeros_for(parameter, Moment="moment", InfNorm="inf_norm")
        power = _power(self, parameter, "beta1", self._attrs["beta1"])
        self._update("adamax", parameter, gradient, state, {"Beta1Pow": power})
        LayerCall("scale").op("scale", {"X": power}, into=power, scale=self._attrs["beta1"])


class LambOptimizer(AdamOptimizer):
    """Steps along Adam's direction plus weight decay, by `learning_rate` times the parameter's norm.

    Parameters for which `exclude_from_weight_decay_fn` is true get no decay. There is no bias correction.
    """

    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Iterable[Named] | None = None,
        regularization: Regularizer | None = None,
        grad_clip: GradientClipBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Variable], bool] | None = None,
        name: str | None = None,
    ) -> None:
        betas = number("beta1", beta1), number("beta2", beta2)
        super().__init__(learning_rate, *betas, epsilon, parameter_list, regularization, grad_clip, name)
        self._weight_decay = number("lamb_weight_decay", lamb_weight_decay, 0)
        self._is_excluded = exclude_from_weight_decay_fn or (lambda _: False)
        if not callable(self._is_excluded):
            raise wrong_type(f"exclude_from_weight_decay_fn must be a function, not {exclude_from_weight_decay_fn!r}")

    def _append_update(self, parameter: Variable, gradient: Variable) -> None:
        state = self._zeros_for(parameter, Moment1="moment1", Moment2="moment2")
        decay = 0.0 if self._is_excluded(parameter) else self._weight_decay
        self._update("lamb", parameter, gradient, state, self._powers(parameter), weight_decay=decay, lazy_mode=None)


Adam = AdamOptimizer
Adamax = AdamaxOptimizer
Lamb = LambOptimizer
