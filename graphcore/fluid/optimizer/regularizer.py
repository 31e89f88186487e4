"""Weight decay: the gradient of a penalty, added to the gradient of the loss."""

from collections.abc import Callable, Iterable

from graphcore.errors import wrong_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.backward import grad_var_name
from graphcore.fluid.layers._elementwise.arithmetic import scale, sums
from graphcore.hyperparameters import number
from graphcore.program.block import Block
from graphcore.program.operator import Role
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]

# From a parameter, its gradient and their block, to the term that is added to the gradient.
Regularizer = Callable[[Variable, Variable, Block], Variable]


class WeightDecayRegularizer:
    """A subclass appends the ops that compute the gradient of its penalty."""

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        self._regularization_coeff = number("regularization_coeff", regularization_coeff)

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._regularization_coeff})"


class L2DecayRegularizer(WeightDecayRegularizer):
    """Adds `regularization_coeff * param` to the gradient."""

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        return scale(param, self._regularization_coeff)


class L1DecayRegularizer(WeightDecayRegularizer):
    """Adds `regularization_coeff * sign(param)` to the gradient."""

    def __call__(self, param: Variable, grad: Variable, block: Block) -> Variable:
        return scale(LayerCall("sign").op("sign", {"X": param}), self._regularization_coeff)


def require_regularizer(what: str, given: object) -> None:
    if given is not None and (isinstance(given, type) or not callable(given)):
        raise wrong_type(f"{what} must be a regularizer such as L2Decay(1e-4), not {given!r}")


def append_regularization_ops(
    parameters_and_grads: Iterable[tuple[Variable, Variable]], regularization: Regularizer | None = None
) -> list[tuple[Variable, Variable]]:
    """The pairs with decay added to each gradient. A parameter's own regularizer wins over `regularization`."""
    with default_main_program().role_guard(Role.OPTIMIZE):
        return [(param, _decayed(param, grad, regularization)) for param, grad in parameters_and_grads]


def _decayed(param: Variable, grad: Variable, default: Regularizer | None) -> Variable:
    regularizer = getattr(param, "regularizer", None) or default
    if grad is None or regularizer is None:
        return grad
    require_regularizer(f"the regularizer of {param.name!r}", regularizer)
    # As in Fluid, a fetch of `w@GRAD` includes the decay. Any other variable is left as the user made it.
    into = grad if grad.name == grad_var_name(param.name) else None
    return sums([grad, regularizer(param, grad, grad.block)], into)


L1Decay = L1DecayRegularizer
L2Decay = L2DecayRegularizer
