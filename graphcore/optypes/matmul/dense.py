"""Matrix products and the fully connected layer."""

from collections.abc import Sequence

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.grids import diagonal
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import positive_axis
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    swap_axes,
)

# Saved models hold these, but only Paddle's int8 kernels read them.
_QUANTIZING = ["scale_x", "scale_y", "scale_out", "Scale_x", "Scale_y", "Scale_out", "force_fp32_output"]


@fluid_op("mul", lod="X", inert=_QUANTIZING)
def _mul(X: Value, Y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    for operand, cut in ((X, x_num_col_dims), (Y, y_num_col_dims)):
        require(0 < cut < operand.ndim, f"{operand} cannot be flattened to a matrix at axis {cut}")
    product = flatten(X, x_num_col_dims) @ flatten(Y, y_num_col_dims)
    return reshape(product, X.shape[:x_num_col_dims] + Y.shape[y_num_col_dims:])


@fluid_op("matmul", lod="X", inert=[*_QUANTIZING, "use_quantizer"])
def _matmul(
    X: Value,
    Y: Value,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
    fused_reshape_Out: Sequence[int] = (),
    fused_transpose_Out: Sequence[int] = (),
) -> Value:
    require(head_number == 1 and not fused_reshape_Out and not fused_transpose_Out, "fused forms are not supported")
    left, right = expand_dims(X, 0) if X.ndim == 1 else X, expand_dims(Y, 1) if Y.ndim == 1 else Y
    left, right = swap_axes(left) if transpose_X else left, swap_axes(right) if transpose_Y else right
    if right.ndim == 2:  # one tall product is faster than a batch of them, and so is its gradient
        product = reshape(flatten(left, left.ndim - 1) @ right, (*left.shape[:-1], right.shape[1]))
    else:
        product = left @ right
    *batch, rows, columns = product.shape
    kept = [dim for dim, operand in ((rows, X), (columns, Y)) if operand.ndim > 1 or dim != 1]
    return reshape(product if alpha == 1 else product * alpha, (*batch, *kept))


@fluid_op("bmm")
def _bmm(X: Value, Y: Value) -> Value:
    require(X.ndim == Y.ndim == 3, "both operands must have 3 axes")
    return X @ expect_shape(Y, (X.shape[0], *Y.shape[1:]))


@fluid_op("addmm", lod="Input")
def _addmm(Input: Value, X: Value, Y: Value, *, Alpha: float = 1.0, Beta: float = 1.0) -> Value:
    require(X.ndim == Y.ndim == 2, "x and y must be matrices")
    product = X @ Y
    return Beta * broadcast_to(Input, product.shape) + Alpha * product


@fluid_op("dot")
def _dot(X: Value, Y: Value) -> Value:
    return reduce_sum(X * expect_shape(Y, X.shape), (X.ndim - 1,))


@fluid_op("kron")
def _kron(X: Value, Y: Value) -> Value:
    rank = max(X.ndim, Y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (X, Y))
    x = reshape(X, tuple(dim for size in outer for dim in (size, 1)))
    y = reshape(Y, tuple(dim for size in inner for dim in (1, size)))
    return reshape(x * y, tuple(a * b for a, b in zip(outer, inner, strict=True)))


@fluid_op("trace")
def _trace(Input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    plane = positive_axis(dim1, Input.ndim), positive_axis(dim2, Input.ndim)
    require(plane[0] != plane[1], f"dim1 and dim2 are both axis {plane[0]}")
    terms = diagonal(Input, offset=offset, axis1=dim1, axis2=dim2)
    return reshape(reduce_sum(terms, (terms.ndim - 1,)), terms.shape[:-1])


@fluid_op("fsp", lod="X")
def _fsp(X: Value, Y: Value) -> Value:
    require(X.ndim == Y.ndim == 4, "both inputs must be [batch, channels, height, width]")
    x, y = flatten(X, 1, 2), flatten(expect_shape(Y, (X.shape[0], Y.shape[1], *X.shape[2:])), 1, 2)
    return x @ swap_axes(y) / x.shape[2]


@fluid_op("bilinear_tensor_product", lod="X")
def _bilinear_tensor_product(X: Value, Y: Value, Weight: Value, Bias: Value | None = None) -> Value:
    require(X.ndim == Y.ndim == 2 and Weight.ndim == 3, "x and y must be [batch, features]")
    batch, (size, _, width) = X.shape[0], Weight.shape
    halves = reshape(X @ flatten(swap_axes(Weight, 0, 1), 1), (batch, size, width))
    forms = reshape(reduce_sum(halves * expand_dims(expect_shape(Y, (batch, width)), 1), (2,)), (batch, size))
    return forms if Bias is None else forms + Bias
