"""Tensor arrays. Items with a LoD keep each level's offsets in a list of its own."""

from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, TensorList, Value
from graphcore_ops.ir.primitive import made_by
from graphcore_ops.ir.sizes import larger, positive_axis, product, require_dtype, smaller, to_size
from graphcore_ops.primitives.control.lists import (
    empty_list,
    get_item,
    item_offsets,
    join_items,
    list_length,
    moved_items,
    put_item,
)
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.creation import from_sizes
from graphcore_ops.primitives.tensor.shaping import narrow, reshape
from graphcore_runtime.computation import LoDValue


def position(index: Value) -> Dim:
    """The integer in a one-element tensor."""
    require_dtype("iu", index)
    return to_size(reshape(index, (1,)), 0)


def require_array(x: Value) -> None:
    require(isinstance(x, TensorList), f"expected an array made by create_array or array_write, not a tensor {x}")


def write_item(array: LoDValue, index: Dim, x: LoDValue) -> LoDValue:
    """Where the items' LoDs differ in depth, only the inner levels are kept."""
    require_array(array.value)
    require(not isinstance(x.value, TensorList), "an array cannot hold arrays")
    levels = [array.value] * len(x.lod) if made_by(array.value, empty_list) else array.lod
    lod = [put_item(items, index, level) for items, level in zip(levels[::-1], x.lod[::-1], strict=False)]
    return LoDValue(put_item(array.value, index, x.value), tuple(lod[::-1]))


def read_item(array: LoDValue, index: Dim) -> LoDValue:
    require_array(array.value)
    return LoDValue(get_item(array.value, index), tuple(get_item(level, index) for level in array.lod))


@fluid_op("write_to_array", in_place=True, arrays=True)
def _write_to_array(X: LoDValue, I: Value, Old: LoDValue) -> LoDValue:  # noqa: E741
    return write_item(Old, position(I), X)


@fluid_op("read_from_array", arrays=True)
def _read_from_array(X: LoDValue, I: Value, *, from_end: bool = False) -> LoDValue:  # noqa: E741
    """With `from_end`, a negative index counts from the end."""
    return read_item(X, _from_either_end(X.value, I) if from_end else position(I))


@fluid_op("slice_array", arrays=True)
def _slice_array(X: Value, Start: Value, End: Value) -> Value:
    start, end = (smaller(larger(_from_either_end(X, bound), 0), list_length(X)) for bound in (Start, End))
    return moved_items(X, start, larger(end - start, 0), 0)


def _from_either_end(array: Value, index: Value) -> Dim:
    require_array(array)
    given = position(index)
    return given - larger(smaller(given, 0), -1) * list_length(array)


@fluid_op("lod_array_length", arrays=True)
def _lod_array_length(X: Value) -> Value:
    require_array(X)
    return from_sizes((list_length(X),), INDEX)


@fluid_op("is_empty")
def _is_empty(X: Value) -> Value:
    return from_sizes((product(X.shape),), INDEX) < 1


@fluid_op("tensor_array_to_tensor", arrays=True)
def _tensor_array_to_tensor(X: Value, *, axis: int = 0, use_stack: bool = False) -> dict[str, Value]:
    require_array(X)
    joined = join_items(X, axis, stack=use_stack)
    # Fluid reports each item's size on that axis even when it stacks them.
    offsets = item_offsets(X, min(positive_axis(axis, joined.ndim), joined.ndim - use_stack - 1))
    sizes = narrow(offsets, 0, 1, list_length(X)) - narrow(offsets, 0, 0, list_length(X))
    return {"Out": joined, "OutIndex": cast(sizes, INT32)}
