"""Tensor arrays. Items with a LoD keep each level's offsets in a list of its own."""

from graphcore.dtypes import DTypeSpec, VarType
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, no_gradient, require_variable
from graphcore.program.variable import Variable


def _new_array(layer: LayerCall, dtype: DTypeSpec) -> Variable:
    block = layer.program.current_block()
    return block.create_var(name=f"{layer.name}.out", type=VarType.LOD_TENSOR_ARRAY, dtype=dtype)


def create_array(dtype: DTypeSpec) -> Variable:
    """An empty array. Its items may differ in their sizes, but not in their rank or dtype."""
    return _new_array(LayerCall("array"), dtype)


def array_write(x: Variable, i: Variable, array: Variable | None = None) -> Variable:
    """Put `x` at position `i` of `array`, or of a new array, and return the array."""
    require_variable("array_write", x=x, i=i)
    layer = LayerCall("array_write")
    if array is None:
        array = _new_array(layer, x.dtype)
    elif not isinstance(array, Variable) or not array.layout.is_list:
        raise fail(f"array_write: array must come from create_array or array_write, not {array!r}")
    return layer.op("write_to_array", {"X": x, "I": i}, into=array)


def array_read(array: Variable, i: Variable) -> Variable:
    """The item at position `i`."""
    return LayerCall("array_read").op("read_from_array", {"X": array, "I": i})


def array_length(array: Variable) -> Variable:
    """One more than the highest position written."""
    return no_gradient(LayerCall("array_length").op("lod_array_length", {"X": array}))


def is_empty(x: Variable, cond: Variable | None = None) -> Variable:
    """Whether a tensor has no elements, written to `cond` if that is given."""
    return LayerCall("is_empty").op("is_empty", {"X": x}, into=cond)


def tensor_array_to_tensor(
    input: Variable, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, Variable]:
    """The items joined along `axis`, or stacked on a new axis there, and each one's size on that axis."""
    layer, outputs = LayerCall("tensor_array_to_tensor", name), {"Out": 1, "OutIndex": 1}
    joined, sizes = layer.multi_op("tensor_array_to_tensor", {"X": input}, outputs, axis=axis, use_stack=use_stack)
    return joined, sizes
