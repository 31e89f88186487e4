"""Matrix products and the fully connected layer."""

import math
import numbers
from collections.abc import Sequence

from graphcore.arguments import listed
from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.param_attr import AttrSpec
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import positive_axis
from graphcore_ops.primitives.elementwise.basic import equal, keep
from graphcore_ops.primitives.tensor.creation import arange
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    swap_axes,
    transpose,
)

__all__ = ["addmm", "bilinear_tensor_product", "bmm", "dot", "fc", "fsp_matrix", "kron", "matmul", "mul", "trace"]

# Saved models hold these, but only Paddle's int8 kernels read them.
_QUANTIZING = ["scale_x", "scale_y", "scale_out", "Scale_x", "Scale_y", "Scale_out", "force_fp32_output"]


@fluid_op("mul", lod="X", inert=_QUANTIZING)
def _mul(X: Value, Y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    for operand, cut in ((X, x_num_col_dims), (Y, y_num_col_dims)):
        require(0 < cut < operand.ndim, f"{operand} cannot be flattened to a matrix at axis {cut}")
    product = flatten(X, x_num_col_dims) @ flatten(Y, y_num_col_dims)
    return reshape(product, X.shape[:x_num_col_dims] + Y.shape[y_num_col_dims:])


def mul(
    x: Variable, y: Variable, x_num_col_dims: int = 1, y_num_col_dims: int = 1, name: str | None = None
) -> Variable:
    """The product of `x` and `y`, each flattened to a matrix whose rows span its first `num_col_dims` axes."""
    return Layer("mul", name).op("mul", {"X": x, "Y": y}, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)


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


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`alpha` times the product over the last two axes. A vector is a row on the left and a column on the right."""
    attrs = {"transpose_X": transpose_x, "transpose_Y": transpose_y, "alpha": float(alpha)}
    return Layer("matmul", name).multi_op("matmul", {"X": x, "Y": y}, {"Out": 1}, **attrs)[0]


@fluid_op("bmm")
def _bmm(X: Value, Y: Value) -> Value:
    require(X.ndim == Y.ndim == 3, "both operands must have 3 axes")
    return X @ expect_shape(Y, (X.shape[0], *Y.shape[1:]))


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The products of [batch, m, k] and [batch, k, n] matrices."""
    return Layer("bmm", name).op("bmm", {"X": x, "Y": y})


@fluid_op("addmm", lod="Input")
def _addmm(Input: Value, X: Value, Y: Value, *, Alpha: float = 1.0, Beta: float = 1.0) -> Value:
    require(X.ndim == Y.ndim == 2, "x and y must be matrices")
    product = X @ Y
    return Beta * broadcast_to(Input, product.shape) + Alpha * product


def addmm(
    input: Variable, x: Variable, y: Variable, alpha: float = 1.0, beta: float = 1.0, name: str | None = None
) -> Variable:
    """`alpha * x @ y + beta * input`."""
    return Layer("addmm", name).op("addmm", {"Input": input, "X": x, "Y": y}, Alpha=float(alpha), Beta=float(beta))


@fluid_op("dot")
def _dot(X: Value, Y: Value) -> Value:
    return reduce_sum(X * expect_shape(Y, X.shape), (X.ndim - 1,))


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The inner product along the last axis, which gets size 1."""
    return Layer("dot", name).op("dot", {"X": x, "Y": y})


@fluid_op("kron")
def _kron(X: Value, Y: Value) -> Value:
    rank = max(X.ndim, Y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (X, Y))
    x = reshape(X, tuple(dim for size in outer for dim in (size, 1)))
    y = reshape(Y, tuple(dim for size in inner for dim in (1, size)))
    return reshape(x * y, tuple(a * b for a, b in zip(outer, inner, strict=True)))


def kron(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """The Kronecker product: a block of `y`, scaled by it, in place of each element of `x`."""
    return Layer("kron", name).op("kron", {"X": x, "Y": y}, into=out)


@fluid_op("trace")
def _trace(Input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    plane = positive_axis(dim1, Input.ndim), positive_axis(dim2, Input.ndim)
    require(plane[0] != plane[1], f"dim1 and dim2 are both axis {plane[0]}")
    x = transpose(Input, (*[axis for axis in range(Input.ndim) if axis not in plane], *plane))
    diagonal = equal(expand_dims(arange(x.shape[-2], INDEX), 1) + offset, arange(x.shape[-1], INDEX))
    return reshape(reduce_sum(keep(diagonal, x), (x.ndim - 2, x.ndim - 1)), x.shape[:-2])


def trace(
    input: Variable, offset: int = 0, dim1: int = 0, dim2: int = 1, out: Variable | None = None, name: str | None = None
) -> Variable:
    """The sum of the diagonal `offset` places above the main one, in the plane of `dim1` and `dim2`."""
    require_variable("trace", input=input)
    rank = max(len(input.shape), 1)
    if offset and dim1 % rank > dim2 % rank and follows_fluid("ignores the order of dim1 and dim2 in trace"):
        dim1, dim2 = dim2, dim1
    return Layer("trace", name).op("trace", {"Input": input}, into=out, offset=offset, dim1=dim1, dim2=dim2)


@fluid_op("fsp", lod="X")
def _fsp(X: Value, Y: Value) -> Value:
    require(X.ndim == Y.ndim == 4, "both inputs must be [batch, channels, height, width]")
    x, y = flatten(X, 1, 2), flatten(expect_shape(Y, (X.shape[0], Y.shape[1], *X.shape[2:])), 1, 2)
    return x @ swap_axes(y) / x.shape[2]


def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """For each channel of `x` and each of `y`, the mean of their product over the pixels."""
    return Layer("fsp_matrix").op("fsp", {"X": x, "Y": y})


@fluid_op("bilinear_tensor_product", lod="X")
def _bilinear_tensor_product(X: Value, Y: Value, Weight: Value, Bias: Value | None = None) -> Value:
    require(X.ndim == Y.ndim == 2 and Weight.ndim == 3, "x and y must be [batch, features]")
    batch, (size, _, width) = X.shape[0], Weight.shape
    halves = reshape(X @ flatten(swap_axes(Weight, 0, 1), 1), (batch, size, width))
    forms = reshape(reduce_sum(halves * expand_dims(expect_shape(Y, (batch, width)), 1), (2,)), (batch, size))
    return forms if Bias is None else forms + Bias


def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
) -> Variable:
    """`act(x @ weight[i] @ y + bias[i])` for each pair of rows, and each of `size` weight matrices."""
    require_variable("bilinear_tensor_product", x=x, y=y)
    layer = Layer("bilinear_tensor_product", name)
    weight = layer.parameter(param_attr, [size, x.shape[-1], y.shape[-1]], x.dtype)
    bias = None if bias_attr is False else layer.parameter(bias_attr, [1, size], x.dtype, is_bias=True)
    return layer.activate(layer.op("bilinear_tensor_product", {"X": x, "Y": y, "Weight": weight, "Bias": bias}), act)


def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer: `act(sum of input @ weight + bias)`, with one weight for each input.

    The first `num_flatten_dims` axes are kept, and the rest are flattened into the features.
    """
    layer = Layer("fc", name)
    inputs, attrs = listed(input), listed(param_attr)
    if len(attrs) not in (1, len(inputs)):
        raise fail(f"fc has {len(inputs)} inputs but {len(attrs)} param_attr entries")
    if not isinstance(num_flatten_dims, numbers.Integral):
        raise fail(f"fc's third argument, num_flatten_dims, must be an integer, not {num_flatten_dims!r}")
    products = []
    for x, attr in zip(inputs, attrs * len(inputs), strict=False):
        require_variable("fc", input=x)
        if not is_float(x.layout.dtype):
            raise fail(f"fc needs floating-point input, not {x.describe()}; cast it, or look ids up with embedding")
        kept = num_flatten_dims if num_flatten_dims != -1 else len(x.shape) - 1
        if not 0 < kept < len(x.shape) or -1 in x.shape[kept:]:
            raise fail(f"fc needs features of known size after the first {kept} axes of {x.describe()}")
        weight = layer.parameter(attr, [math.prod(x.shape[kept:]), size], x.dtype)
        products.append(layer.op("mul", {"X": x, "Y": weight}, x_num_col_dims=kept, y_num_col_dims=1))
    total = products[0] if len(products) == 1 else layer.op("sum", {"X": products})
    return layer.activate(layer.add_bias(total, bias_attr, start=len(total.shape) - 1), act)
