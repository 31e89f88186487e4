"""Checks on data that only a run can make."""

from graphcore_ops.errors import OperandError
from graphcore_ops.primitive import Array, ArrayModule, primitive
from graphcore_ops.sizes import same_type


@primitive(infer=same_type, view=True)
def validated(xp: ArrayModule, x: Array, valid: Array, *, problem: str) -> Array:
    """`x`, if `valid` holds for each element. Otherwise the run fails, with the culprit in place of `{}`."""
    if not valid.all():
        raise OperandError(problem.format(x[~valid][0]))
    return x


validated.gradient(x=lambda g, y, x, valid, problem: g)
