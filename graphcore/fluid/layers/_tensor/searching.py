"""Sorting and searching. Among equal elements the earlier comes first."""

from collections.abc import Sequence

from graphcore.dtypes import DTypeSpec, var_type
from graphcore.fluid._layer_call import LayerCall, input_or_attribute, no_gradient
from graphcore.fluid.layers._tensor.joining import split
from graphcore.program.variable import Variable


def argmax(x: Variable, axis: int = 0) -> Variable:
    """The position of the largest element along `axis`."""
    return no_gradient(LayerCall("arg_max").op("arg_max", {"X": x}, axis=axis))


def argmin(x: Variable, axis: int = 0) -> Variable:
    """The position of the smallest element along `axis`."""
    return no_gradient(LayerCall("arg_min").op("arg_min", {"X": x}, axis=axis))


def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` largest elements along the last axis, from the largest down, and their positions.

    The values start with `stop_gradient`, as in Fluid. Clear it to train through them.
    """
    tensor, number = input_or_attribute(k)
    outputs = LayerCall("top_k", name).multi_op("top_k", {"X": input, "K": tensor}, {"Out": 1, "Indices": 1}, k=number)
    return no_gradient(outputs[0]), no_gradient(outputs[1])


def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """`input` sorted along `axis`, and where each element came from.

    The values start with `stop_gradient`, as in Fluid. Clear it to train through them.
    """
    layer = LayerCall("argsort", name)
    outputs = layer.multi_op("argsort", {"X": input}, {"Out": 1, "Indices": 1}, axis=axis, descending=descending)
    return no_gradient(outputs[0]), no_gradient(outputs[1])


def where(condition: Variable) -> Variable:
    """The coordinates of the true elements, one row for each."""
    return LayerCall("where_index").op("where_index", {"Condition": condition})


def nonzero(input: Variable, as_tuple: bool = False) -> Variable | tuple[Variable, ...]:
    """The coordinates of the elements that are not zero. With `as_tuple`, each axis gets a column of its own."""
    found = where(input)
    return tuple(split(found, found.shape[1])) if as_tuple else found


def unique(x: Variable, dtype: DTypeSpec = "int32") -> tuple[Variable, ...]:
    """A vector's different elements in order of appearance, and for each element its position among those."""
    return tuple(LayerCall("unique").multi_op("unique", {"X": x}, {"Out": 1, "Index": 1}, dtype=var_type(dtype)))


def unique_with_counts(x: Variable, dtype: DTypeSpec = "int32") -> tuple[Variable, ...]:
    """`unique`, and how often each different element occurs."""
    outputs = {"Out": 1, "Index": 1, "Count": 1}
    return tuple(
        LayerCall("unique_with_counts").multi_op("unique_with_counts", {"X": x}, outputs, dtype=var_type(dtype))
    )


def similarity_focus(input: Variable, axis: int, indexes: Sequence[int], name: str | None = None) -> Variable:
    """A mask of ones and zeros like the 4-D `input`, the same all along `axis`.

    In each sample's slices at `indexes`, it marks the largest elements that share no row or column, greedily.
    """
    layer = LayerCall("similarity_focus", name)
    return no_gradient(layer.op("similarity_focus", {"X": input}, axis=axis, indexes=indexes))
