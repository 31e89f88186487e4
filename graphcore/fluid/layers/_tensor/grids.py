"""Ranges, grids, and diagonal and triangular matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.arguments import listed
from graphcore.dtypes import DTypeSpec, var_type
from graphcore.fluid._layer_call import LayerCall, no_gradient
from graphcore.fluid.layers._tensor.creation import assign, fill_constant
from graphcore.fluid.layers._tensor.shapes import expand, unsqueeze
from graphcore.program.variable import Variable


def _as_variable(number: float | Variable, dtype: DTypeSpec) -> Variable:
    if not isinstance(number, Variable):
        return fill_constant([1], dtype, number)
    return number if number.dtype == var_type(dtype) else number.astype(dtype)


def range(start: float | Variable, end: float | Variable, step: float | Variable, dtype: DTypeSpec) -> Variable:
    """The numbers from `start` up to, but without, `end`."""
    bounds = {"Start": start, "End": end, "Step": step}
    inputs = {slot: _as_variable(bound, dtype) for slot, bound in bounds.items()}
    return no_gradient(LayerCall("range").op("range", inputs))


def arange(
    start: float | Variable,
    end: float | Variable,
    step: float | Variable = 1,
    dtype: DTypeSpec | None = None,
    name: str | None = None,
) -> Variable:
    """`range`, in float32 by default."""
    return range(start, end, step, "float32" if dtype is None else dtype)


def linspace(start: float | Variable, stop: float | Variable, num: int | Variable, dtype: DTypeSpec) -> Variable:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    inputs = {"Start": _as_variable(start, dtype), "Stop": _as_variable(stop, dtype), "Num": _as_variable(num, "int32")}
    return LayerCall("linspace").op("linspace", inputs)


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: DTypeSpec = "float32",
) -> Variable:
    """An identity matrix, or a batch of them."""
    result = LayerCall("eye").op("eye", {}, num_rows=num_rows, num_columns=num_columns, dtype=var_type(dtype))
    if batch_shape:
        result = expand(unsqueeze(result, [0] * len(batch_shape)), [*batch_shape, 1, 1])
    return no_gradient(result)


def diag(diagonal: Any) -> Variable:
    """A square matrix with a vector, which may be a NumPy array, on its diagonal. No gradient flows back."""
    inputs = {"Diagonal": assign(diagonal) if isinstance(diagonal, np.ndarray) else diagonal}
    return no_gradient(LayerCall("diag").op("diag", inputs))


def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Each matrix with zeros above a diagonal. 0 is the main one, and 1 the one above it."""
    return LayerCall("tril", name).op("tril_triu", {"X": input}, diagonal=diagonal, lower=True)


def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Each matrix with zeros below a diagonal. 0 is the main one, and 1 the one above it."""
    return LayerCall("triu", name).op("tril_triu", {"X": input}, diagonal=diagonal, lower=False)


def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """Each vector, spread over a grid that has one axis for each of them."""
    return LayerCall("meshgrid", name).multi_op("meshgrid", {"X": input}, {"Out": len(listed(input))})
