"""Looking up vectors by id."""

from collections.abc import Sequence, Sized

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable


def padding_row(size: Sequence[int], padding_idx: int | None) -> int:
    """Check a table's size, and give `padding_idx` as ops take it: counted from the start, and -1 for none."""
    if not isinstance(size, Sized) or len(size) != 2:
        raise wrong_type(f"an embedding's size is [ids, width], not {size}")
    if padding_idx is not None and not -size[0] <= padding_idx < size[0]:
        raise fail(f"padding_idx {padding_idx} is outside a table of {size[0]} rows")
    return -1 if padding_idx is None else padding_idx % size[0]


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
    """`is_distributed` is a note for the transpiler to parameter servers. In Fluid too it does nothing by itself."""
    layer, padding = LayerCall("embedding"), padding_row(size, padding_idx)
    inputs = {"Ids": ids, "W": layer.parameter(param_attr, size, dtype)}
    return layer.op(op_type, inputs, is_sparse=is_sparse, padding_idx=padding)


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


def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """The gradient of an embedding with one row for each id, in rising order. As a whole tensor it is unchanged."""
    return LayerCall("merge_selected_rows", name).op("merge_selected_rows", {"X": x})


def get_tensor_from_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """The rows that the gradient of an embedding holds: one for each look-up, or for each id if they were merged."""
    return LayerCall("get_tensor_from_selected_rows", name).op("get_tensor_from_selected_rows", {"X": x})
