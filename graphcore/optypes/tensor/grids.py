"""Ranges, grids, and diagonal and triangular matrices."""

from graphcore.dtypes import VarType, numpy_type
from graphcore.optypes.convolution.image_layout import take_along
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_shape
from graphcore_ops.ir.dtypes import DOUBLE, INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import larger, positive_axis, smaller, to_size
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, ceil, floor_divide, keep, not_equal
from graphcore_ops.primitives.tensor.creation import arange, full
from graphcore_ops.primitives.tensor.searching import true_coordinates
from graphcore_ops.primitives.tensor.shaping import (
    WHOLE,
    broadcast_to,
    embed,
    expect_shape,
    flatten,
    reshape,
    transpose,
)


@fluid_op("range")
def _range(Start: Value, End: Value, Step: Value) -> Value:
    start, end, step = (expect_shape(flatten(bound), (1,)) for bound in (Start, End, Step))
    step = validated(step, not_equal(step, 0), problem="the step must not be {}")
    steps = ceil((end - start) / step) if is_float(step.dtype) else -floor_divide(start - end, step)
    return start + arange(larger(to_size(cast(steps, INDEX), 0), 0), step.dtype) * step


@fluid_op("linspace")
def _linspace(Start: Value, Stop: Value, Num: Value) -> Value:
    (count,) = read_shape((), Num)
    fraction = arange(count, Start.dtype) / larger(count - 1, 1)
    return reshape(Start, ()) * (1 - fraction) + reshape(Stop, ()) * fraction  # exact at both ends


@fluid_op("logspace")
def _logspace(Start: Value, Stop: Value, Num: Value, Base: Value, *, dtype: int = VarType.FP32) -> Value:
    start, stop, base = (cast(cast(each, numpy_type(dtype)), DOUBLE) for each in (Start, Stop, Base))
    return cast(base ** _linspace(start, stop, Num), numpy_type(dtype))


def _height_above_diagonal(rows: Dim, columns: Dim) -> Value:
    return arange(columns, INDEX) - reshape(arange(rows, INDEX), (rows, 1))


def diagonal_matrices(x: Value, rows: Dim, columns: Dim, offset: int = 0, fill: float = 0) -> Value:
    """A matrix for each vector along the last axis. In the flat matrix, a diagonal is a slice."""
    start, step = max(offset, 0) + max(-offset, 0) * columns, columns + 1
    spans = (*[WHOLE] * (x.ndim - 1), (start, start + x.shape[-1] * step, step))
    return reshape(embed(x, spans, (*x.shape[:-1], rows * columns), fill=fill), (*x.shape[:-1], rows, columns))


@fluid_op("eye")
def _eye(*, num_rows: int, num_columns: int = -1, dtype: int = VarType.FP32) -> Value:
    rows, columns = read_shape([num_rows, num_rows if num_columns == -1 else num_columns])
    return diagonal_matrices(full((smaller(rows, columns),), 1, numpy_type(dtype)), rows, columns)


@fluid_op("diag")
def _diag(Diagonal: Value) -> Value:
    require(Diagonal.ndim == 1, "the diagonal must be a vector")
    return diagonal_matrices(Diagonal, Diagonal.shape[0], Diagonal.shape[0])


@fluid_op("diagonal")
def diagonal(Input: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    plane = positive_axis(axis1, Input.ndim), positive_axis(axis2, Input.ndim)
    x = transpose(Input, (*[axis for axis in range(Input.ndim) if axis not in plane], *plane))
    (*batch, rows, columns), top, left = x.shape, max(-offset, 0), max(offset, 0)
    steps = arange(larger(smaller(rows - top, columns - left), 0), INDEX)
    return take_along(reshape(x, (*batch, rows * columns)), (steps + top) * columns + steps + left, len(batch))


@fluid_op("diag_v2")
def _diag_v2(X: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    if X.ndim == 2:
        return diagonal(X, offset=offset)
    side = (x := flatten(X)).shape[0] + abs(offset)
    return diagonal_matrices(x, side, side, offset, padding_value if is_float(X.dtype) else int(padding_value))


@fluid_op("tril_triu", lod="X")
def _tril_triu(X: Value, *, lower: bool, diagonal: int = 0) -> Value:
    require(X.ndim >= 2, "it needs a matrix, or a batch of them")
    above = _height_above_diagonal(*X.shape[-2:])
    return keep(above <= diagonal if lower else above >= diagonal, X)


@fluid_op("tril_indices")
def _tril_indices(*, rows: int, cols: int, offset: int = 0, dtype: int = VarType.INT64) -> Value:
    return _coordinates(_height_above_diagonal(*read_shape([rows, cols])) <= offset, dtype)


@fluid_op("triu_indices")
def _triu_indices(*, row: int, col: int, offset: int = 0, dtype: int = VarType.INT64) -> Value:
    return _coordinates(_height_above_diagonal(*read_shape([row, col])) >= offset, dtype)


def _coordinates(mask: Value, dtype: int) -> Value:
    return cast(transpose(true_coordinates(mask), (1, 0)), numpy_type(dtype))


@fluid_op("meshgrid")
def _meshgrid(X: list[Value]) -> list[Value]:
    require(all(x.ndim == 1 for x in X), "it needs vectors")
    shape = tuple(x.shape[0] for x in X)
    return [broadcast_to(reshape(x, x.shape + (1,) * (len(X) - 1 - axis)), shape) for axis, x in enumerate(X)]
