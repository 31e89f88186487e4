"""Runs of neighbouring elements along the last axis, which may overlap: the rows of an image's crops or windows."""

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.graph import Dim, TensorType, Value
from graphcore_ops.ir.primitive import primitive
from graphcore_ops.primitives.tensor.creation import arange
from graphcore_ops.primitives.tensor.rows import spread_slices, take_slices
from graphcore_ops.primitives.tensor.shaping import expand_dims, flatten, reshape


def _members(starts: Value, length: Dim) -> Value:
    return flatten(expand_dims(starts, 1) + arange(length, INDEX))


def _taken(x: Value, starts: Value, length: Dim) -> TensorType:
    return TensorType((*x.shape[:-1], starts.shape[0], length), x.dtype)


@primitive(infer=_taken, composite=True)
def take_runs(x: Value, starts: Value, length: Dim) -> Value:
    """`x[..., start : start + length]` for each of the `starts`, stacked on the last axis but one."""
    return reshape(take_slices(x, _members(starts, length), x.ndim - 1), (*x.shape[:-1], starts.shape[0], length))


def _spread(runs: Value, starts: Value, size: Dim) -> TensorType:
    return TensorType((*runs.shape[:-2], size), runs.dtype)


@primitive(infer=_spread, composite=True)
def spread_runs(runs: Value, starts: Value, size: Dim) -> Value:
    """Rows of `size` zeros, with each run added from its start on."""
    terms = reshape(runs, (*runs.shape[:-2], starts.shape[0] * runs.shape[-1]))
    return spread_slices(terms, _members(starts, runs.shape[-1]), runs.ndim - 2, size)


take_runs.gradient(x=lambda g, y, x, starts, length: reshape(spread_runs(g, starts, x.shape[-1]), x.shape))
spread_runs.gradient(runs=lambda g, y, runs, starts, size: reshape(take_runs(g, starts, runs.shape[-1]), runs.shape))
