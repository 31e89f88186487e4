"""Gradient descent, plain and with momentum."""

from graphcore.optypes.optimizer.updates import scalar, update_rows
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import sqrt, where
from graphcore_ops.primitives.tensor.row_descent import descend
from graphcore_ops.primitives.tensor.rows import as_rows, sum_of_squares


@fluid_op("sgd", output="ParamOut")
def _sgd(Param: Value, Grad: Value, LearningRate: Value) -> Value:
    rate = scalar("the learning rate", LearningRate, Param)
    if (sparse := as_rows(Grad)) and sparse.declared_sparse and is_single_or_double(Param.dtype):
        return descend(Param, sparse, rate)
    return update_rows(lambda g, p: [p - rate * g], Grad, Param)[0]


@fluid_op("momentum")
def _momentum(
    Param: Value, Grad: Value, Velocity: Value, LearningRate: Value, *, mu: float, use_nesterov: bool = False
) -> dict[str, Value]:
    velocity = mu * Velocity + Grad
    step = Grad + mu * velocity if use_nesterov else velocity
    return {"ParamOut": Param - scalar("the learning rate", LearningRate, Param) * step, "VelocityOut": velocity}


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
