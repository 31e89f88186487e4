"""Matrix products and the fully connected layer."""

import math
import numbers
from collections.abc import Sequence

from graphcore.arguments import listed
from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.param_attr import AttrSpec
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import is_float


def mul(
    x: Variable, y: Variable, x_num_col_dims: int = 1, y_num_col_dims: int = 1, name: str | None = None
) -> Variable:
    """The product of `x` and `y`, each flattened to a matrix whose rows span its first `num_col_dims` axes."""
    return LayerCall("mul", name).op(
        "mul", {"X": x, "Y": y}, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims
    )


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
    return LayerCall("matmul", name).multi_op("matmul", {"X": x, "Y": y}, {"Out": 1}, **attrs)[0]


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The products of [batch, m, k] and [batch, k, n] matrices."""
    return LayerCall("bmm", name).op("bmm", {"X": x, "Y": y})


def addmm(
    input: Variable, x: Variable, y: Variable, alpha: float = 1.0, beta: float = 1.0, name: str | None = None
) -> Variable:
    """`alpha * x @ y + beta * input`."""
    return LayerCall("addmm", name).op("addmm", {"Input": input, "X": x, "Y": y}, Alpha=float(alpha), Beta=float(beta))


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The inner product along the last axis, which gets size 1."""
    return LayerCall("dot", name).op("dot", {"X": x, "Y": y})


def kron(x: Variable, y: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """The Kronecker product: a block of `y`, scaled by it, in place of each element of `x`."""
    return LayerCall("kron", name).op("kron", {"X": x, "Y": y}, into=out)


def trace(
    input: Variable, offset: int = 0, dim1: int = 0, dim2: int = 1, out: Variable | None = None, name: str | None = None
) -> Variable:
    """The sum of the diagonal `offset` places above the main one, in the plane of `dim1` and `dim2`."""
    require_variable("trace", input=input)
    rank = max(len(input.shape), 1)
    if offset and dim1 % rank > dim2 % rank and follows_fluid("ignores the order of dim1 and dim2 in trace"):
        dim1, dim2 = dim2, dim1
    return LayerCall("trace", name).op("trace", {"Input": input}, into=out, offset=offset, dim1=dim1, dim2=dim2)


def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """For each channel of `x` and each of `y`, the mean of their product over the pixels."""
    return LayerCall("fsp_matrix").op("fsp", {"X": x, "Y": y})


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
    layer = LayerCall("bilinear_tensor_product", name)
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
    layer = LayerCall("fc", name)
    inputs, attrs = listed(input), listed(param_attr)
    if len(attrs) not in (1, len(inputs)):
        raise fail(f"fc has {len(inputs)} inputs but {len(attrs)} param_attr entries")
    if not isinstance(num_flatten_dims, numbers.Integral):
        raise wrong_type(f"fc's third argument, num_flatten_dims, must be an integer, not {num_flatten_dims!r}")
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
