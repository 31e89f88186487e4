"""Matrix products and the fully connected layer."""

import math
from collections.abc import Sequence

from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer, listed, require_variable
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable
from graphcore.registry import fluid_op
from graphcore_ops.errors import require
from graphcore_ops.graph import Value
from graphcore_ops.shaping import expand_dims, flatten, reshape, swap_axes

__all__ = ["fc", "matmul", "mul"]


@fluid_op("mul", lod="X")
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


@fluid_op("matmul", lod="X")
def _matmul(X: Value, Y: Value, *, transpose_X: bool = False, transpose_Y: bool = False, alpha: float = 1.0) -> Value:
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
    products = []
    for x, attr in zip(inputs, attrs * len(inputs), strict=False):
        require_variable("fc", input=x)
        kept = num_flatten_dims if num_flatten_dims != -1 else len(x.shape) - 1
        if not 0 < kept < len(x.shape) or -1 in x.shape[kept:]:
            raise fail(f"fc needs features of known size after the first {kept} axes of {x.describe()}")
        weight = layer.parameter(attr, [math.prod(x.shape[kept:]), size], x.dtype)
        products.append(layer.op("mul", {"X": x, "Y": weight}, x_num_col_dims=kept, y_num_col_dims=1))
    total = products[0] if len(products) == 1 else layer.op("sum", {"X": products})
    return layer.activate(layer.add_bias(total, bias_attr, start=len(total.shape) - 1), act)
