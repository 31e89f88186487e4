"""Looking up vectors by id."""

from graphcore.optypes.registry import Declared, fluid_op
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_equal
from graphcore_ops.primitives.elementwise.basic import keep, not_equal
from graphcore_ops.primitives.tensor.creation import placeholder
from graphcore_ops.primitives.tensor.rows import Rows, as_rows, spread_rows, take_rows
from graphcore_ops.primitives.tensor.searching import sorted_positions
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, reshape
from graphcore_runtime.computation import LoDValue


@fluid_op("lookup_table_v2", lod="Ids")
def _lookup_table_v2(W: Value, Ids: Value, *, is_sparse: bool = False, padding_idx: int = -1) -> Value:
    ids = flatten(Ids)
    vectors = take_rows(W, ids, sparse=is_sparse)
    if padding_idx != -1:
        vectors = keep(expand_dims(not_equal(ids, padding_idx), 1), vectors)
    return reshape(vectors, (*Ids.shape, W.shape[1]))


@fluid_op("lookup_table", lod="Ids")
def _lookup_table(W: Value, Ids: Value, *, is_sparse: bool = False, padding_idx: int = -1) -> Value:
    require(may_equal(Ids.shape[-1], 1), "the ids need a last axis of size 1; fluid.embedding takes any shape")
    return _lookup_table_v2(W, reshape(Ids, Ids.shape[:-1]), is_sparse=is_sparse, padding_idx=padding_idx)


def _selected_rows(x: LoDValue) -> Rows:
    require(x.value.ndim, "the input needs an axis of rows")
    if isinstance(x, Declared):
        ids = placeholder((None,), INDEX)
        return Rows(ids, placeholder((*ids.shape, *x.value.shape[1:]), x.value.dtype), True)
    if (rows := as_rows(x.value)) is None:
        raise OperandError("the input must be the gradient of an embedding, which has only some rows")
    return rows


@fluid_op("merge_selected_rows")
def _merge_selected_rows(X: LoDValue) -> Value:
    ids, rows, is_sparse = _selected_rows(X).merged()
    order = sorted_positions(ids, ids.shape[0])
    return spread_rows(take_rows(rows, order), take_rows(ids, order), X.value.shape[0], sparse=is_sparse)


@fluid_op("get_tensor_from_selected_rows")
def _get_tensor_from_selected_rows(X: LoDValue) -> Value:
    return _selected_rows(X).rows
