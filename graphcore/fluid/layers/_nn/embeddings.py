"""Looking up vectors by id."""

from collections.abc import Sequence, Sized

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail, unsupported
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.param_attr import AttrSpec
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_equal
from graphcore_ops.primitives.elementwise.basic import keep, not_equal
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, reshape

__all__ = ["embedding"]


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


def look_up(
    op_type: str,
    ids: Variable,
    size: Sequence[int],
    is_sparse: bool,
    is_distributed: bool,
    padding_idx: int | None,
    param_attr: AttrSpec,
    dtype: DTypeSpec,
) -> Variable:
    if is_distributed:
        raise unsupported("an embedding on parameter servers (is_distributed=True)")
    if not isinstance(size, Sized) or len(size) != 2:
        raise fail(f"an embedding's size is [ids, width], not {size}")
    if padding_idx is not None and not -size[0] <= padding_idx < size[0]:
        raise fail(f"padding_idx {padding_idx} is outside a table of {size[0]} rows")
    layer = Layer("embedding")
    inputs = {"Ids": ids, "W": layer.parameter(param_attr, size, dtype)}
    return layer.op(
        op_type, inputs, is_sparse=is_sparse, padding_idx=-1 if padding_idx is None else padding_idx % size[0]
    )


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrSpec = None,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """Replace the ids' last axis, of size 1, by their rows in a table of shape `size`.

    The id `padding_idx` gives zeros and is not trained. `is_sparse` lets `Adam(lazy_mode=True)` skip
    the rows that a batch does not use.
    """
    return look_up("lookup_table", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)
