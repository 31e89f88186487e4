"""Small operations on vectors and matrices."""

from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid.initializer import Normal
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.fluid.param_attr import ParamAttr
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.registry import fluid_op, offsets
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import positive_axis, require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.elementwise.basic import cast, cos, equal, keep, sin, sqrt, square
from graphcore_ops.primitives.sequence.offsets import row_owners
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.reduction import all_axes, reduce_sum
from graphcore_ops.primitives.tensor.rows import take_rows, take_slices
from graphcore_ops.primitives.tensor.searching import take_positions
from graphcore_ops.primitives.tensor.shaping import (
    WHOLE,
    concatenate,
    embed,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    swap_axes,
    transpose,
)
from graphcore_runtime.computation import LoDValue

__all__ = ["add_position_encoding", "cross", "diag_embed", "index_sample", "spectral_norm", "t"]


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


def cross(input: Variable, other: Variable, dim: int | None = None) -> Variable:
    """The cross product of the vectors on axis `dim`, by default the first of size 3."""
    require_variable("cross", input=input)
    is_open = dim is None and next((size for size in input.shape if size in (-1, 3)), None) == -1
    exact = is_open and follows_fluid("takes a batch of 3 for the vectors' axis in cross without dim")
    return Layer("cross").op("cross", {"X": input, "Y": other}, dim=dim, needs_exact_shapes=exact or None)


@fluid_op("diag_embed")
def _diag_embed(Input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    rank, length = Input.ndim + 1, Input.shape[-1]
    plane = positive_axis(dim1, rank), positive_axis(dim2, rank)
    require(plane[0] != plane[1], f"dim1 and dim2 are both axis {plane[0]}")
    square_ = keep(equal(expand_dims(arange(length, INDEX), 1), arange(length, INDEX)), expand_dims(Input, rank - 1))
    spans = (*[WHOLE] * (rank - 2), *[(start, length + start, 1) for start in (max(-offset, 0), max(offset, 0))])
    matrices = embed(square_, spans, (*Input.shape[:-1], *[length + abs(offset)] * 2))
    order = [*[axis for axis in range(rank) if axis not in plane], *plane]
    return transpose(matrices, tuple(map(order.index, range(rank))))


def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Variable:
    """Matrices in the plane of `dim1` and `dim2`, with the last axis `offset` places above their main diagonal.

    `input` may be a NumPy array. No gradient flows back.
    """
    inputs = {"Input": assign(input) if isinstance(input, np.ndarray) else input}
    result = Layer("diag_embed").op("diag_embed", inputs, offset=offset, dim1=dim1, dim2=dim2)
    result.stop_gradient = True
    return result


@fluid_op("index_sample", lod="Index")
def _index_sample(X: Value, Index: Value) -> Value:
    require(X.ndim == Index.ndim == 2, "x and index must be matrices")
    require_dtype("iu", Index)
    index = cast(expect_shape(Index, (X.shape[0], Index.shape[1])), INDEX)
    return take_positions(X, validated(index, (index >= 0) & (index < X.shape[1]), problem="there is no column {}"))


def index_sample(x: Variable, index: Variable) -> Variable:
    """`x[i, index[i, j]]`."""
    return Layer("index_sample").op("index_sample", {"X": x, "Index": index})


def t(input: Variable, name: str | None = None) -> Variable:
    """The transpose of a matrix. A vector stays as it is."""
    require_variable("t", input=input)
    if len(input.shape) > 2:
        raise fail(f"t takes a vector or a matrix, not {input.describe()}; see transpose")
    return input if len(input.shape) < 2 else Layer("t", name).op("transpose2", {"X": input}, axis=[1, 0])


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


def spectral_norm(
    weight: Variable, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Variable:
    """`weight` divided by its largest singular value, as a matrix whose rows are axis `dim`.

    As in Fluid, each run estimates that value by `power_iters` steps from the same random vector.
    """
    require_variable("spectral_norm", weight=weight)
    if dim not in (0, 1) or len(weight.shape) < 2 or -1 in weight.shape:
        raise fail(f"spectral_norm needs a known shape of two axes or more, and dim 0 or 1, not {weight.describe()}")
    layer, inputs, rows = Layer("spectral_norm", name), {"Weight": weight}, weight.shape[dim]
    for slot, size in (("U", rows), ("V", int(np.prod(weight.shape)) // rows)):
        inputs[slot] = layer.parameter(ParamAttr(trainable=False), [size], weight.dtype, Normal(0.0, 1.0))
        inputs[slot].stop_gradient = True
    return layer.op("spectral_norm", inputs, dim=dim, power_iters=power_iters, eps=eps)


@fluid_op("add_position_encoding", lod="X")
def _add_position_encoding(X: LoDValue, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    x, width = X.value, X.value.shape[-1]
    require(x.ndim in (2, 3), "it needs [batch, steps, width], or [rows, width] with a LoD")
    require(isinstance(width, int) and width % 2 == 0, "the width must be known, and even")
    assert isinstance(width, int)
    steps = arange(x.shape[-2], INDEX)
    if x.ndim == 2:
        starts = offsets(X)
        steps = steps - take_rows(starts, row_owners(starts, x.shape[0]))
    rates = 1e-4 ** np.linspace(0, 1, width // 2) if width > 2 else np.array([1e-4])
    angles = expand_dims(cast(steps, rates.dtype), 1) * constant(rates)
    return x * alpha + cast(concatenate((sin(angles), cos(angles)), 1), x.dtype) * beta


def add_position_encoding(input: Variable, alpha: float, beta: float, name: str | None = None) -> Variable:
    """`alpha * input` plus `beta` times the Transformer's encoding of each step's position: sines, then cosines."""
    layer = Layer("add_position_encoding", name)
    return layer.op("add_position_encoding", {"X": input}, alpha=float(alpha), beta=float(beta))
