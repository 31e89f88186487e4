"""Tensor arrays. Items with a LoD keep each level's offsets in a list of its own."""

from graphcore.dtypes import DTypeSpec, VarType
from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.program.variable import Variable


def create_array(dtype: DTypeSpec) -> Variable:
    """An empty array. Its items may differ in their sizes, but not in their rank or dtype."""
    layer = Layer("array")
    return layer.program.current_block().create_var(
        name=f"{layer.name}.out", type=VarType.LOD_TENSOR_ARRAY, dtype=dtype
    )


def array_write(x: Variable, i: Variable, array: Variable | None = None) -> Variable:
    """Put `x` at position `i` of `array`, or of a new array, and return the array."""
    require_variable("array_write", x=x, i=i)
    layer = Layer("array_write")
    if array is None:
        block = layer.program.current_block()
        array = block.create_var(name=f"{layer.name}.out", type=VarType.LOD_TENSOR_ARRAY, dtype=x.dtype)
    elif not isinstance(array, Variable) or not array.layout.is_list:
        raise fail(f"array_write: array must come from create_array or array_write, not {array!r}")
    return layer.op("write_to_array", {"X": x, "I": i}, into=array)


def array_read(array: Variable, i: Variable) -> Variable:
    """The item at position `i`."""
    return Layer("array_read").op("read_from_array", {"X": array, "I": i})


def array_length(array: Variable) -> Variable:
    """One more than the highest position written."""
    length = Layer("array_length").op("lod_array_length", {"X": array})
    length.stop_gradient = True
    return length


def is_empty(x: Variable, cond: Variable | None = None) -> Variable:
    """Whether a tensor has no elements, written to `cond` if that is given."""
    return Layer("is_empty").op("is_empty", {"X": x}, into=cond)


def tensor_array_to_tensor(
    input: Variable, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, Variable]:
    """The items joined along `axis`, or stacked on a new axis there, and each one's size on that axis."""
    layer, outputs = Layer("tensor_array_to_tensor", name), {"Out": 1, "OutIndex": 1}
    joined, sizes = layer.multi_op("tensor_array_to_tensor", {"X": input}, outputs, axis=axis, use_stack=use_stack)
    return joined, sizes
