"""Ranges, grids, and diagonal and triangular matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec, VarType, numpy_type, var_type
from graphcore.fluid.layer_helper import Layer
from graphcore.fluid.layers._tensor.creation import assign, fill_constant
from graphcore.fluid.layers._tensor.runtime_integers import read_shape
from graphcore.fluid.layers._tensor.shapes import expand, unsqueeze
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import larger, to_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, ceil, equal, floor_divide, keep, not_equal
from graphcore_ops.primitives.tensor.creation import arange as count_up
from graphcore_ops.primitives.tensor.shaping import broadcast_to, expect_shape, flatten, reshape

__all__ = ["arange", "diag", "eye", "linspace", "meshgrid", "range", "tril", "triu"]


def _as_variable(number: float | Variable, dtype: DTypeSpec) -> Variable:
    if not isinstance(number, Variable):
        return fill_constant([1], dtype, number)
    return number if number.dtype == var_type(dtype) else number.astype(dtype)


@fluid_op("range")
def _range(Start: Value, End: Value, Step: Value) -> Value:
    start, end, step = (expect_shape(flatten(bound), (1,)) for bound in (Start, End, Step))
    step = validated(step, not_equal(step, 0), problem="the step must not be {}")
    steps = ceil((end - start) / step) if is_float(step.dtype) else -floor_divide(start - end, step)
    return start + count_up(larger(to_size(cast(steps, INDEX), 0), 0), step.dtype) * step


def range(start: float | Variable, end: float | Variable, step: float | Variable, dtype: DTypeSpec) -> Variable:
    """The numbers from `start` up to, but without, `end`."""
    bounds = {"Start": start, "End": end, "Step": step}
    result = Layer("range").op("range", {slot: _as_variable(bound, dtype) for slot, bound in bounds.items()})
    result.stop_gradient = True
    return result


def arange(
    start: float | Variable,
    end: float | Variable,
    step: float | Variable = 1,
    dtype: DTypeSpec | None = None,
    name: str | None = None,
) -> Variable:
    """`range`, in float32 by default."""
    return range(start, end, step, "float32" if dtype is None else dtype)


@fluid_op("linspace")
def _linspace(Start: Value, Stop: Value, Num: Value) -> Value:
    (count,) = read_shape((), Num)
    fraction = count_up(count, Start.dtype) / larger(count - 1, 1)
    return reshape(Start, ()) * (1 - fraction) + reshape(Stop, ()) * fraction  # exact at both ends


def linspace(start: float | Variable, stop: float | Variable, num: int | Variable, dtype: DTypeSpec) -> Variable:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    inputs = {"Start": _as_variable(start, dtype), "Stop": _as_variable(stop, dtype), "Num": _as_variable(num, "int32")}
    return Layer("linspace").op("linspace", inputs)


def _height_above_diagonal(rows: Dim, columns: Dim) -> Value:
    return count_up(columns, INDEX) - reshape(count_up(rows, INDEX), (rows, 1))


def _on_diagonal(rows: Dim, columns: Dim) -> Value:
    return equal(_height_above_diagonal(rows, columns), 0)


@fluid_op("eye")
def _eye(*, num_rows: int, num_columns: int = -1, dtype: int = VarType.FP32) -> Value:
    return cast(
        _on_diagonal(*read_shape([num_rows, num_rows if num_columns == -1 else num_columns])), numpy_type(dtype)
    )


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """An identity matrix, or a batch of them."""
    result = Layer("eye").op("eye", {}, num_rows=num_rows, num_columns=num_columns, dtype=var_type(dtype))
    if batch_shape:
        result = expand(unsqueeze(result, [0] * len(batch_shape)), [*batch_shape, 1, 1])
    result.stop_gradient = True
    return result


@fluid_op("diag")
def _diag(Diagonal: Value) -> Value:
    require(Diagonal.ndim == 1, "the diagonal must be a vector")
    return keep(_on_diagonal(*Diagonal.shape * 2), Diagonal)


def diag(diagonal: Any) -> Variable:
    """A square matrix with a vector, which may be a NumPy array, on its diagonal. No gradient flows back."""
    result = Layer("diag").op("diag", {"Diagonal": assign(diagonal) if isinstance(diagonal, np.ndarray) else diagonal})
    result.stop_gradient = True
    return result


@fluid_op("tril_triu", lod="X")
def _tril_triu(X: Value, *, lower: bool, diagonal: int = 0) -> Value:
    require(X.ndim >= 2, "it needs a matrix, or a batch of them")
    above = _height_above_diagonal(*X.shape[-2:])
    return keep(above <= diagonal if lower else above >= diagonal, X)


def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Each matrix with zeros above a diagonal. 0 is the main one, and 1 the one above it."""
    return Layer("tril", name).op("tril_triu", {"X": input}, diagonal=diagonal, lower=True)


def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Each matrix with zeros below a diagonal. 0 is the main one, and 1 the one above it."""
    return Layer("triu", name).op("tril_triu", {"X": input}, diagonal=diagonal, lower=False)


@fluid_op("meshgrid")
def _meshgrid(X: list[Value]) -> list[Value]:
    require(all(x.ndim == 1 for x in X), "it needs vectors")
    shape = tuple(x.shape[0] for x in X)
    return [broadcast_to(reshape(x, x.shape + (1,) * (len(X) - 1 - axis)), shape) for axis, x in enumerate(X)]


def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """Each vector, spread over a grid that has one axis for each of them."""
    return Layer("meshgrid", name).multi_op("meshgrid", {"X": input}, {"Out": len(listed(input))})
