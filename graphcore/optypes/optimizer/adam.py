"""Adam and its variants, which step along a moving average of the gradient."""

from collections.abc import Sequence

from graphcore.optypes.optimizer.updates import blend, scalar, update_rows
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import absolute, maximum, sqrt, square, where
from graphcore_ops.primitives.tensor.rows import sum_of_squares


@fluid_op("adam", inert=["min_row_size_to_use_multithread"])
def _adam(
    Param: Value,
    Grad: Value,
    Moment1: Value,
    Moment2: Value,
    Beta1Pow: Value,
    Beta2Pow: Value,
    LearningRate: Value,
    Beta1Tensor: Value | None = None,
    Beta2Tensor: Value | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    lazy_mode: bool = False,
) -> dict[str, Value]:
    decay1 = beta1 if Beta1Tensor is None else scalar("beta1", Beta1Tensor, Param)
    decay2 = beta2 if Beta2Tensor is None else scalar("beta2", Beta2Tensor, Param)
    rate = scalar("the learning rate", LearningRate, Param) * sqrt(1 - Beta2Pow) / (1 - Beta1Pow)

    def rule(g: Value, p: Value, first: Value, second: Value) -> Sequence[Value]:
        first, second = blend(first, g, decay1), blend(second, square(g), decay2)
        return p - rate * first / (sqrt(second) + epsilon), first, second

    state = (Param, Moment1, Moment2)
    updated = update_rows(rule, Grad, *state, only_if_declared=True) if lazy_mode else rule(Grad, *state)
    powers = {"Beta1PowOut": Beta1Pow * decay1, "Beta2PowOut": Beta2Pow * decay2}
    return dict(zip(("ParamOut", "Moment1Out", "Moment2Out"), updated, strict=True)) | powers


@fluid_op("adamax")
def _adamax(
    Param: Value,
    Grad: Value,
    Moment: Value,
    InfNorm: Value,
    Beta1Pow: Value,
    LearningRate: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> dict[str, Value]:
    moment, largest = blend(Moment, Grad, beta1), maximum(beta2 * InfNorm + epsilon, absolute(Grad))
    rate = scalar("the learning rate", LearningRate, Param) / (1 - Beta1Pow)
    return {"ParamOut": Param - rate * moment / largest, "MomentOut": moment, "InfNormOut": largest}


@fluid_op("lamb", inert=["Beta1Pow", "Beta2Pow"])
def _lamb(
    Param: Value,
    Grad: Value,
    Moment1: Value,
    Moment2: Value,
    LearningRate: Value,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
) -> dict[str, Value]:
    first, second = blend(Moment1, Grad, beta1), blend(Moment2, square(Grad), beta2)
    direction = first / (sqrt(second) + epsilon) + weight_decay * Param
    size, length = sqrt(sum_of_squares(Param)), sqrt(sum_of_squares(direction))
    rate = scalar("the learning rate", LearningRate, Param) * where((size > 0) & (length > 0), size / length, 1)
    return {"ParamOut": Param - rate * direction, "Moment1Out": first, "Moment2Out": second}
