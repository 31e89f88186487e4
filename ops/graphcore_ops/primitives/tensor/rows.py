"""Reading and writing whole rows by index: embeddings and their sparse gradients.

A sparse gradient is an ordinary dense value computed by `spread_rows`. An optimizer that can work on
rows asks `as_rows` for them, and the dense tensor is then never computed.
"""

from typing import Any, NamedTuple

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, made_by, primitive
from graphcore_ops.ir.sizes import may_equal, require_dtype, same_type, static_size
from graphcore_ops.primitives.control.validation import all_within
from graphcore_ops.primitives.elementwise.basic import add, cast, divide, maximum, minimum, multiply
from graphcore_ops.primitives.tensor.creation import known_number
from graphcore_ops.primitives.tensor.reduction import wide_dot
from graphcore_ops.primitives.tensor.shaping import concatenate, expect_shape, flatten, identity, reshape, sum_to


def check_indices(indices: Array, count: int, what: str = "index") -> None:
    """Refuse any index outside [0, count)."""
    if not all_within(indices, 0, count):
        culprit = indices[(indices < 0) | (indices >= count)][0]
        raise OperandError(f"{what} {culprit} is outside [0, {count})")


def _taken(table: Value, ids: Value, sparse: bool) -> TensorType:
    require_dtype("iu", ids)
    require(ids.ndim == 1 and table.ndim >= 1, "rows are taken from a tensor by a vector of indices")
    return TensorType((ids.shape[0], *table.shape[1:]), table.dtype)


@primitive(infer=_taken)
def take_rows(xp: ArrayModule, table: Array, ids: Array, *, sparse: bool = False) -> Any:
    """`table[ids]`. With `sparse`, lazy optimizers may skip the rows that were not taken."""
    check_indices(ids, len(table))
    return table.take(ids, 0)


def _spread(rows: Value, ids: Value, height: Dim, sparse: bool) -> TensorType:
    require_dtype("iu", ids)
    require(ids.ndim == 1 and may_equal(ids.shape[0], rows.shape[0]), "there must be one index for each row")
    return TensorType((height, *rows.shape[1:]), rows.dtype)


@primitive(infer=_spread)
def spread_rows(xp: ArrayModule, rows: Array, ids: Array, height: int, *, sparse: bool = False) -> Any:
    """`height` rows of zeros, with `rows[i]` added to row `ids[i]`."""
    check_indices(ids, height)
    table = xp.zeros((height, *rows.shape[1:]), rows.dtype)
    xp.add.at(table, ids, rows)
    return table


take_rows.gradient(table=lambda g, y, table, ids, sparse: spread_rows(g, ids, table.shape[0], sparse=sparse))
spread_rows.gradient(rows=lambda g, y, rows, ids, height, sparse: reshape(take_rows(g, ids), rows.shape))


@primitive(infer=same_type, composite=True)
def add_rows(table: Value, rows: Value, ids: Value) -> Value:
    """`table`, with `rows[i]` added to row `ids[i]`."""
    return table + spread_rows(rows, ids, table.shape[0])


add_rows.gradient(table=lambda g, *_: g, rows=lambda g, y, table, rows, ids: reshape(take_rows(g, ids), rows.shape))
add_rows.rewrite(lambda table, rows, ids: spread_rows(rows, ids, table.shape[0]) if known_number(table) == 0 else None)


def _resized(x: Value, ids: Value, axis: int, length: Dim | None = None) -> TensorType:
    require_dtype("iu", ids)
    require(ids.ndim == 1 and 0 <= axis < x.ndim, "slices are chosen on one axis by a vector of indices")
    return TensorType((*x.shape[:axis], ids.shape[0] if length is None else length, *x.shape[axis + 1 :]), x.dtype)


@primitive(infer=_resized)
def take_slices(xp: ArrayModule, x: Array, ids: Array, axis: int) -> Any:
    """`take_rows` on any axis, which spares transposing there and back."""
    check_indices(ids, x.shape[axis])
    return x.take(ids, axis)


@primitive(infer=_resized)
def spread_slices(xp: ArrayModule, x: Array, ids: Array, axis: int, height: int) -> Any:
    """`spread_rows` on any axis."""
    return spread_rows.function(xp, x.swapaxes(0, axis), ids, height).swapaxes(0, axis).copy()


take_slices.gradient(x=lambda g, y, x, ids, axis: spread_slices(g, ids, axis, x.shape[axis]))
spread_slices.gradient(x=lambda g, y, x, ids, axis, height: reshape(take_slices(g, ids, axis), x.shape))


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


@primitive(infer=_distinct, several=True, host=True)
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
    """`x` as a few rows, if it is a sum of `spread_rows` that were at most scaled or clipped."""
    terms: list[Rows] = []
    pending = [x]
    while pending:  # a loop, since an unrolled network adds thousands of terms
        value = pending.pop()
        if made_by(value, spread_rows):
            terms.append(Rows(value.node.args[1], value.node.args[0], value.node.attrs["sparse"]))
        elif parts := summands(value):
            pending += parts
        elif mapped := _mapped_rows(value):
            terms.append(mapped)
        else:
            return None
    ids, rows, declared = zip(*terms, strict=True)
    return Rows(concatenate(ids, 0), concatenate(rows, 0), all(declared))


def summands(value: Value) -> list[Value]:
    """The tensors of its own shape that `value` adds up or passes on, if that is all it does."""
    if made_by(value, add):
        operands = [arg for arg in value.node.args if known_number(arg) != 0]
    else:
        operands = [value.node.args[0]] if value.node.primitive in (identity, sum_to, expect_shape, reshape) else []
    return operands if all(isinstance(each, Value) and each.shape == value.shape for each in operands) else []


def _mapped_rows(value: Value) -> Rows | None:
    """Rows combined with one number, by an operation that leaves the zeros between them as they are."""
    operation = value.node.primitive
    if operation not in (multiply, divide, maximum, minimum):
        return None
    tensor, other = value.node.args
    if not isinstance(tensor, Value) or tensor.shape != value.shape:
        return None
    if isinstance(other, Value) and static_size(other.shape) != 1:
        return None
    clips = operation in (maximum, minimum)
    if clips and ((bound := known_number(other)) is None or (bound > 0 if operation is maximum else bound < 0)):
        return None
    if (found := as_rows(tensor)) is None:
        return None
    if clips:  # a bound applies to the total of a row, not to each contribution
        found = found.merged()
    return found._replace(rows=operation(found.rows, other))


def sum_of_squares(x: Value) -> Value:
    """The squared L2 norm, of shape [1]. If `x` is a few rows, only those are read."""
    if sparse := as_rows(x):
        x = sparse.merged().rows
    return cast(wide_dot(flat := flatten(x), flat), x.dtype)
