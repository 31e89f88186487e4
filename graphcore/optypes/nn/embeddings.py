"""Looking up vectors by id."""

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_equal
from graphcore_ops.primitives.elementwise.basic import keep, not_equal
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, reshape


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
