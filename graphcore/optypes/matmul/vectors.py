"""Small operations on vectors and matrices."""

import numpy as np

from graphcore.optypes.registry import fluid_op, offsets
from graphcore.optypes.tensor.grids import diagonal_matrices
from graphcore.optypes.tensor.indexing import within
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import positive_axis
from graphcore_ops.primitives.elementwise.basic import cast, cos, sin, sqrt, square
from graphcore_ops.primitives.matmul.inverse import inverse
from graphcore_ops.primitives.sequence.offsets import row_owners
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.reduction import all_axes, reduce_sum
from graphcore_ops.primitives.tensor.rows import take_rows, take_slices
from graphcore_ops.primitives.tensor.searching import take_positions
from graphcore_ops.primitives.tensor.shaping import (
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    swap_axes,
    transpose,
)
from graphcore_runtime.computation import LoDValue

# Fluid's `dim` for a `cross` that is to find its own axis.
NO_AXIS = 9


@fluid_op("cross", lod="X", inert=["needs_exact_shapes"])
def _cross(X: Value, Y: Value, *, dim: int = NO_AXIS) -> Value:
    require(dim != NO_AXIS or 3 in X.shape, "no axis is known to have size 3")
    axis = X.shape.index(3) if dim == NO_AXIS else positive_axis(dim, X.ndim)
    shape = (*X.shape[:axis], 3, *X.shape[axis + 1 :])
    turns = constant([1, 2, 0], INDEX), constant([2, 0, 1], INDEX)
    pair = expect_shape(X, shape), expect_shape(Y, shape)
    x, y = ([take_slices(each, turn, axis) for turn in turns] for each in pair)
    return x[0] * y[1] - x[1] * y[0]


@fluid_op("diag_embed")
def _diag_embed(Input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    rank, side = Input.ndim + 1, Input.shape[-1] + abs(offset)
    plane = positive_axis(dim1, rank), positive_axis(dim2, rank)
    require(plane[0] != plane[1], f"dim1 and dim2 are both axis {plane[0]}")
    matrices = diagonal_matrices(Input, side, side, offset)
    order = [*[axis for axis in range(rank) if axis not in plane], *plane]
    return transpose(matrices, tuple(map(order.index, range(rank))))


@fluid_op("index_sample", lod="Index")
def _index_sample(X: Value, Index: Value) -> Value:
    require(X.ndim == Index.ndim == 2, "x and index must be matrices")
    index = expect_shape(Index, (X.shape[0], Index.shape[1]))
    return take_positions(X, within(index, X.shape[1], "there is no column {}"))


@fluid_op("spectral_norm", lod="Weight")
def _spectral_norm(
    Weight: Value, U: Value, V: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    require(dim in (0, 1) and Weight.ndim >= 2, "the weight needs two axes or more, and dim must be 0 or 1")
    require(0 <= power_iters <= 1000, f"power_iters must be from 0 to 1000, not {power_iters}")

    def unit(x: Value) -> Value:
        return x / (sqrt(reduce_sum(square(x), all_axes(x))) + eps)

    matrix, u, v = flatten(swap_axes(Weight, 0, dim), 1), expand_dims(U, 1), expand_dims(V, 1)
    for _ in range(power_iters):
        v = unit(swap_axes(matrix) @ u)
        u = unit(matrix @ v)
    return Weight / reshape(swap_axes(u) @ (matrix @ v), ())


@fluid_op("add_position_encoding", lod="X")
def _add_position_encoding(X: LoDValue, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    x, width = X.value, X.value.shape[-1]
    require(x.ndim in (2, 3), "it needs [batch, steps, width], or [rows, width] with a LoD")
    require(isinstance(width, int) and width % 2 == 0, "the width must be known, and even")
    assert isinstance(width, int)
    require(width <= 2**20, f"the width is {width}, and the limit is {2**20}")  # its rates are computed here
    steps = arange(x.shape[-2], INDEX)
    if x.ndim == 2:
        starts = offsets(X)
        steps = steps - take_rows(starts, row_owners(starts, x.shape[0]))
    rates = 1e-4 ** np.linspace(0, 1, width // 2) if width > 2 else np.array([1e-4])
    angles = expand_dims(cast(steps, rates.dtype), 1) * constant(rates)
    return x * alpha + cast(concatenate((sin(angles), cos(angles)), 1), x.dtype) * beta


@fluid_op("inverse", output="Output")
def _inverse(Input: Value) -> Value:
    return inverse(Input)
