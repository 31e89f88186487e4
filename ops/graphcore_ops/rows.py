"""Reading and writing whole rows by index: embeddings and their sparse gradients.

A sparse gradient is an ordinary dense value computed by `spread_rows`. An optimizer that can work on
rows asks `as_rows` for them, and the dense tensor is then never computed.
"""

from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.elementwise import add, divide, multiply
from graphcore_ops.errors import OperandError, require
from graphcore_ops.graph import Dim, TensorType, Value
from graphcore_ops.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.shaping import concatenate, identity, reshape, sum_to
from graphcore_ops.sizes import may_equal, require_dtype, same_type, static_size

INDEX = np.dtype("int64")


def check_indices(indices: Array, count: int, what: str = "index") -> None:
    """Refuse any index outside [0, count)."""
    if indices.size and (indices.min() < 0 or indices.max() >= count):
        culprit = indices[(indices < 0) | (indices >= count)][0]
        raise OperandError(f"{what} {culprit} is outside [0, {count})")


def _taken(table: Value, ids: Value, sparse: bool) -> TensorType:
    require_dtype("iu", ids)
    require(ids.ndim == 1 and table.ndim >= 1, "rows are taken from a tensor by a vector of indices")
    return TensorType((ids.shape[0], *table.shape[1:]), table.dtype)


@primitive(infer=_taken)
def take_rows(xp: ArrayModule, table: Array, ids: Array, *, sparse: bool = False, out: Array | None = None) -> Any:
    """`table[ids]`. With `sparse`, lazy optimizers may skip the rows that were not taken."""
    check_indices(ids, len(table))
    return table.take(ids, 0, out, "wrap")  # the default mode would copy through a temporary


def _spread(rows: Value, ids: Value, height: Dim, sparse: bool) -> TensorType:
    require_dtype("iu", ids)
    require(ids.ndim == 1 and may_equal(ids.shape[0], rows.shape[0]), "there must be one index for each row")
    return TensorType((height, *rows.shape[1:]), rows.dtype)


@primitive(infer=_spread, tuned="rows")
def spread_rows(xp: ArrayModule, rows: Array, ids: Array, height: int, *, sparse: bool = False) -> Any:
    """`height` rows of zeros, with `rows[i]` added to row `ids[i]`."""
    check_indices(ids, height)
    table = xp.zeros((height, *rows.shape[1:]), rows.dtype)
    xp.add.at(table, ids, rows)
    return table


take_rows.gradient(table=lambda g, y, table, ids, sparse: spread_rows(g, ids, table.shape[0], sparse=sparse))
spread_rows.gradient(rows=lambda g, y, rows, ids, height, sparse: reshape(take_rows(g, ids), rows.shape))


@primitive(infer=same_type, updates=True)
def put_rows(xp: ArrayModule, table: Array, ids: Array, rows: Array, *, out: Array | None = None) -> Any:
    """`table` with the rows at `ids` replaced. The ids must be distinct, and already checked."""
    if out is not table:
        out = xp.empty(table.shape, table.dtype) if out is None else out
        out[...] = table
    out[ids] = rows
    return out


def _distinct(ids: Value) -> tuple[TensorType, TensorType]:
    return TensorType((None,), INDEX), TensorType(ids.shape, INDEX)


@primitive(infer=_distinct, several=True, tuned="rows")
def distinct(xp: ArrayModule, ids: Array) -> tuple[Array, Array]:
    """The different ids, in no set order, and each id's position among them."""
    values, positions = xp.unique(ids, return_inverse=True)
    return values.astype(INDEX), positions.astype(INDEX)


class Rows(NamedTuple):
    """A tensor that is zero but for `rows[i]` added at `ids[i]`."""

    ids: Value
    rows: Value
    declared_sparse: bool

    def merged(self) -> "Rows":
        """The same tensor with each id listed once."""
        ids, positions = distinct(self.ids)
        return Rows(ids, spread_rows(self.rows, positions, ids.shape[0]), self.declared_sparse)


def as_rows(x: Value) -> Rows | None:
    """`x` as a few rows, if it is a sum of scaled `spread_rows`."""
    terms: list[Rows] = []
    pending = [x]
    while pending:  # a loop, since an unrolled network adds thousands of terms
        value = pending.pop()
        args = value.node.args
        if made_by(value, spread_rows):
            terms.append(Rows(args[1], args[0], value.node.attrs["sparse"]))
        elif any(made_by(value, plain) for plain in (identity, add, sum_to)) and _all_shaped_like(value):
            pending += [arg for arg in args if isinstance(arg, Value)]
        elif (made_by(value, multiply) or made_by(value, divide)) and (scaled := _scaled_rows(value)):
            terms.append(scaled)
        else:
            return None
    ids, rows, declared = zip(*terms, strict=True)
    return Rows(concatenate(ids, 0), concatenate(rows, 0), all(declared))


def _all_shaped_like(value: Value) -> bool:
    operands = value.node.args[:1] if made_by(value, sum_to) else value.node.args
    return all(isinstance(operand, Value) and operand.shape == value.shape for operand in operands)


def _scaled_rows(value: Value) -> Rows | None:
    tensor, factor = value.node.args
    if not isinstance(tensor, Value) or tensor.shape != value.shape:
        return None
    if (isinstance(factor, Value) and static_size(factor.shape) != 1) or (found := as_rows(tensor)) is None:
        return None
    return found._replace(rows=value.node.primitive(found.rows, factor))
