"""Chooses how to compute the lambda layer's position term: by taps for narrow windows, else by tiles."""

from typing import Any

from graphcore_ops.cpu.lambda_position import taps as lambda_taps
from graphcore_ops.cpu.lambda_position import tiles as lambda_tiles
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.lambda_position import require_fit


def _method(queries: Array, position: Array, values: Array, local: bool) -> Any:
    """Taps waste their work beyond the map's sides, and tiles theirs beyond each pixel's window."""
    require_fit(queries, position, values, local)
    return lambda_taps if local and 4 * len(position) <= 3 * queries.shape[-1] else lambda_tiles


def lambda_position(xp: ArrayModule, queries: Array, position: Array, values: Array, *, local: bool) -> Any:
    method = _method(queries, position, values, local)
    out = xp.empty((*queries.shape[:2], values.shape[1], *queries.shape[3:]), queries.dtype)
    if out.size:
        method.forward(xp, xp.ascontiguousarray(queries), position, xp.ascontiguousarray(values), local, out)
    return out


def lambda_position_backward(
    xp: ArrayModule, g: Array, queries: Array, position: Array, values: Array, *, local: bool
) -> Any:
    method = _method(queries, position, values, local)
    require(g.shape == (*queries.shape[:2], values.shape[1], *queries.shape[3:]), "the gradient does not fit")
    if not g.size:
        return tuple(xp.zeros(operand.shape, g.dtype) for operand in (queries, position, values))
    g, queries, values = map(xp.ascontiguousarray, (g, queries, values))
    return method.backward(xp, g, queries, position, values, local)
