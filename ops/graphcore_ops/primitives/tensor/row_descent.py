"""Gradient descent on the rows of a table, straight from a sparse gradient whose ids may repeat."""

from typing import Any

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import same_type
from graphcore_ops.primitives.tensor.creation import is_foreign, viewed
from graphcore_ops.primitives.tensor.rows import Rows, check_indices, put_rows, take_rows
from graphcore_ops.primitives.tensor.shaping import expect_shape


@primitive(infer=lambda ids, height: TensorType((1,), INDEX), impure=True)
def ticket_for(xp: ArrayModule, ids: Array, height: int) -> Any:
    """Permission for one update of these rows, which must exist."""
    check_indices(ids, height)
    return xp.ones((1,), INDEX)


@primitive(infer=same_type, composite=True, updates=True)
def add_to_rows(table: Value, ids: Value, rows: Value, factor: Value, ticket: Value) -> Value:
    """`table` with `factor * rows[i]` added to row `ids[i]`. In place it uses up the ticket, so it may be repeated."""
    ids, rows, _ = Rows(ids, rows, True).merged()
    return put_rows(table, ids, take_rows(table, ids) + factor * rows)


@add_to_rows.rewrite
def _unless_borrowed(table: Value, ids: Value, rows: Value, *others: Value) -> Any:
    """Rows that the run did not compute may be state that another update changes first."""
    return add_to_rows.function(table, ids, rows, *others) if is_foreign(viewed(rows)) else None


def descend(table: Value, gradient: Rows, rate: Value) -> Value:
    rows = expect_shape(gradient.rows, (gradient.ids.shape[0], *table.shape[1:]))
    return add_to_rows(table, gradient.ids, rows, -rate, ticket_for(gradient.ids, table.shape[0]))
