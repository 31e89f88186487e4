"""Sorting and searching. Among equal elements the earlier comes first."""

from graphcore.dtypes import DTypeSpec, VarType, numpy_type, var_type
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._tensor.joining import split
from graphcore.fluid.layers._tensor.runtime_integers import read_shape
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import positive_axis
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.creation import full
from graphcore_ops.primitives.tensor.rows import spread_rows, take_rows
from graphcore_ops.primitives.tensor.searching import (
    extreme_position,
    first_appearances,
    sorted_positions,
    take_positions,
    true_coordinates,
)
from graphcore_ops.primitives.tensor.shaping import reshape, swap_axes

__all__ = ["argmax", "argmin", "argsort", "nonzero", "topk", "unique", "unique_with_counts", "where"]


def _register_extreme(op_type: str, largest: bool) -> None:
    @fluid_op(op_type)
    def lowering(X: Value, *, axis: int = 0, keepdims: bool = False, dtype: int = -1) -> Value:
        axis = positive_axis(axis, X.ndim)
        found = cast(extreme_position(X, axis, largest=largest), INDEX if dtype == -1 else numpy_type(dtype))
        return found if keepdims else reshape(found, X.shape[:axis] + X.shape[axis + 1 :])


_register_extreme("arg_max", largest=True)
_register_extreme("arg_min", largest=False)


def _no_gradient(indices: Variable) -> Variable:
    indices.stop_gradient = True
    return indices


def argmax(x: Variable, axis: int = 0) -> Variable:
    """The position of the largest element along `axis`."""
    return _no_gradient(Layer("arg_max").op("arg_max", {"X": x}, axis=axis))


def argmin(x: Variable, axis: int = 0) -> Variable:
    """The position of the smallest element along `axis`."""
    return _no_gradient(Layer("arg_min").op("arg_min", {"X": x}, axis=axis))


@fluid_op("top_k", lod="X")
def _top_k(X: Value, K: Value | None = None, *, k: int = 1) -> dict[str, Value]:
    positions = sorted_positions(X, read_shape([k], K)[0], descending=True)
    return {"Out": take_positions(X, positions), "Indices": positions}


def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` largest elements along the last axis, from the largest down, and their positions.

    The values start with `stop_gradient`, as in Fluid. Clear it to train through them.
    """
    tensor, number = (k, None) if isinstance(k, Variable) else (None, k)
    outputs = Layer("top_k", name).multi_op("top_k", {"X": input, "K": tensor}, {"Out": 1, "Indices": 1}, k=number)
    return _no_gradient(outputs[0]), _no_gradient(outputs[1])


@fluid_op("argsort", lod="X")
def _argsort(X: Value, *, axis: int = -1, descending: bool = False) -> dict[str, Value]:
    x = swap_axes(X, positive_axis(axis, X.ndim), -1)
    positions = sorted_positions(x, x.shape[-1], descending=descending)
    return {"Out": swap_axes(take_positions(x, positions), axis, -1), "Indices": swap_axes(positions, axis, -1)}


def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """`input` sorted along `axis`, and where each element came from.

    The values start with `stop_gradient`, as in Fluid. Clear it to train through them.
    """
    layer = Layer("argsort", name)
    outputs = layer.multi_op("argsort", {"X": input}, {"Out": 1, "Indices": 1}, axis=axis, descending=descending)
    return _no_gradient(outputs[0]), _no_gradient(outputs[1])


@fluid_op("where_index")
def _where_index(Condition: Value) -> Value:
    return true_coordinates(Condition)


def where(condition: Variable) -> Variable:
    """The coordinates of the true elements, one row for each."""
    return Layer("where_index").op("where_index", {"Condition": condition})


def nonzero(input: Variable, as_tuple: bool = False) -> Variable | tuple[Variable, ...]:
    """The coordinates of the elements that are not zero. With `as_tuple`, each axis gets a column of its own."""
    found = where(input)
    return tuple(split(found, found.shape[1])) if as_tuple else found


@fluid_op("unique")
@fluid_op("unique_with_counts")
def _unique(X: Value, *, dtype: int = VarType.INT32) -> dict[str, Value]:
    firsts, groups = first_appearances(X)
    counts = spread_rows(full(X.shape, 1, INDEX), groups, firsts.shape[0])
    index_type = numpy_type(dtype)
    return {"Out": take_rows(X, firsts), "Index": cast(groups, index_type), "Count": cast(counts, index_type)}


def unique(x: Variable, dtype: DTypeSpec = "int32") -> tuple[Variable, ...]:
    """A vector's different elements in order of appearance, and for each element its position among those."""
    return tuple(Layer("unique").multi_op("unique", {"X": x}, {"Out": 1, "Index": 1}, dtype=var_type(dtype)))


def unique_with_counts(x: Variable, dtype: DTypeSpec = "int32") -> tuple[Variable, ...]:
    """`unique`, and how often each different element occurs."""
    outputs = {"Out": 1, "Index": 1, "Count": 1}
    return tuple(Layer("unique_with_counts").multi_op("unique_with_counts", {"X": x}, outputs, dtype=var_type(dtype)))
