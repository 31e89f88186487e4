"""The position term of a lambda layer, computed without ever forming the per-pixel lambdas.

    y[b, h, v, n] = sum over k, u, m of  queries[b, h, k, n] * E[n, m, k, u] * values[b, v, u, m]

Pixels n and m each stand for two axes, [height, width]. With global context, `position` is E itself.
With `local` context it is R[r, r, k, u], and E[n, m] is R at the offset from n to m, or zero beyond it.
"""

import functools
import operator
from typing import Any

from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import may_match, require_dtype


def require_fit(queries: Any, position: Any, values: Any, local: bool) -> None:
    """Check the shapes of symbols or of arrays, since the map's size may be known only at run time."""
    batch, _, depth, height, width = queries.shape
    require(may_match(values.shape, (batch, *values.shape[1:3], height, width)), "queries and values differ in size")
    side = position.shape[0]
    require(may_match(position.shape, (side, side, depth, values.shape[2])), "the position weights do not fit")
    if not local:
        pixels = height * width
        require(may_match([side], [pixels]), f"n is {side}, but a {height}x{width} map has {pixels} pixels")


def _position_type(queries: Value, position: Value, values: Value, local: bool) -> TensorType:
    require_dtype("f", queries, position, values)
    require(queries.dtype.itemsize >= 4, f"the input must be float32 or float64, not {queries.dtype}")
    require_fit(queries, position, values, local)
    return TensorType((*queries.shape[:2], values.shape[1], *queries.shape[3:]), queries.dtype)


@primitive(infer=_position_type, abstract=True)
def lambda_position(xp: ArrayModule, queries: Array, position: Array, values: Array, *, local: bool) -> None:
    """The position term, [batch, heads, v, height, width]."""


@primitive(infer=lambda g, *operands, local: [x.type for x in operands], several=True, abstract=True)
def lambda_position_backward(
    xp: ArrayModule, g: Array, queries: Array, position: Array, values: Array, *, local: bool
) -> None:
    """The gradients of `sum(g * y)` for queries, position and values."""


lambda_position.joint_gradient(lambda g, y, *operands, local: lambda_position_backward(g, *operands, local=local))


@lambda_position_backward.joint_gradient
def _second_gradient(incoming: tuple[Value | None, ...], _: Any, g: Value, *operands: Value, local: bool) -> Any:
    """`sum(g * y)` is linear in each operand, so an incoming gradient just takes that operand's place."""
    terms: list[list[Value]] = [[], [], [], []]
    for place, stand_in in enumerate(incoming):
        if stand_in is not None:
            swapped = (*operands[:place], stand_in, *operands[place + 1 :])
            terms[0].append(lambda_position(*swapped, local=local))
            for other, gradient in enumerate(lambda_position_backward(g, *swapped, local=local)):
                if other != place:
                    terms[1 + other].append(gradient)
    return [functools.reduce(operator.add, parts) if parts else None for parts in terms]
