"""Joining tensors, and splitting them."""

from collections.abc import Sequence

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_integers
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import larger, may_equal, positive_axis
from graphcore_ops.primitives.sequence.offsets import chained_offsets
from graphcore_ops.primitives.tensor.integers import if_minus_one
from graphcore_ops.primitives.tensor.shaping import concatenate, expand_dims, expect_shape, reshape, split
from graphcore_runtime.computation import LoDValue


@fluid_op("concat", inert=["use_quantizer"])
def _concat(X: list[LoDValue], *, axis: int = 0) -> LoDValue:
    axis = positive_axis(axis, X[0].value.ndim)
    lod = X[0].lod
    if axis == 0:
        alike = all(len(x.lod) == len(lod) for x in X)
        lod = tuple(map(chained_offsets, zip(*[x.lod for x in X], strict=True))) if alike else ()
    return LoDValue(concatenate(tuple(x.value for x in X), axis), lod)


@fluid_op("stack", output="Y")
def _stack(X: list[LoDValue], *, axis: int = 0) -> LoDValue:
    axis = positive_axis(axis, X[0].value.ndim + 1)
    return LoDValue(concatenate(tuple(expand_dims(x.value, axis) for x in X), axis), X[0].lod if axis else ())


def _cut(x: Value, axis: int, lengths: Sequence[Dim]) -> tuple[Value, ...]:
    total: Dim = sum(lengths)
    fits = may_equal(total, x.shape[axis]) and all(length >= 0 for length in lengths if isinstance(length, int))
    require(fits, f"axis {axis} has size {x.shape[axis]}, and cannot be split into {list(lengths)}")
    return split(expect_shape(x, (*x.shape[:axis], total, *x.shape[axis + 1 :])), axis, lengths)


@fluid_op("split")
def _split(
    X: LoDValue, SectionsTensorList: Sequence[Value] = (), *, num: int = 0, sections: Sequence[int] = (), axis: int = 0
) -> list[LoDValue]:
    axis = positive_axis(axis, X.value.ndim)
    size = X.value.shape[axis]
    require(num > 0 or sections, "there must be at least one piece")
    lengths = [size // num] * num if num else list(read_integers(sections, None, SectionsTensorList))
    if not num:
        require(lengths.count(-1) <= 1, "only one section may be -1")
        rest = size - sum(larger(length, 0) for length in lengths)
        lengths = [if_minus_one(length, rest) for length in lengths]
    return [LoDValue(piece, X.lod if axis else ()) for piece in _cut(X.value, axis, lengths)]


@fluid_op("unstack", output="Y")
def _unstack(X: Value, *, num: int, axis: int = 0) -> list[Value]:
    axis = positive_axis(axis, X.ndim)
    return [reshape(piece, X.shape[:axis] + X.shape[axis + 1 :]) for piece in _cut(X, axis, [1] * num)]
