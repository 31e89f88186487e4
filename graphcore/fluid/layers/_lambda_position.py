"""The lambda layer of LambdaNetworks: long-range interactions without attention maps."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Sequence

from graphcore.errors import fail
from graphcore.fluid.initializer import Constant, Initializer, Normal, Uniform
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.param_attr import AttrSpec, ParamAttr, to_attr
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import larger
from graphcore_ops.primitives.elementwise.basic import where
from graphcore_ops.primitives.lambda_position import lambda_position
from graphcore_ops.primitives.nn.normalization import normalize, normalize_with
from graphcore_ops.primitives.nn.softmax import softmax
from graphcore_ops.primitives.tensor.creation import from_sizes
from graphcore_ops.primitives.tensor.shaping import concatenate, flatten, reshape, split, swap_axes, transpose

__all__ = ["lambda_layer"]

# PyTorch's BatchNorm2d defaults, which Holocron's checkpoints were trained with.
_EPSILON = 1e-5
_NEW_STATISTIC_SHARE = 0.1


def _batch_norm(x: Value, norm: list[Value], is_test: bool) -> tuple[Value, list[Value]]:
    """`norm` is weight, bias, running mean and running variance. Returns the last two updated."""
    scale, shift, running_mean, running_variance = norm
    if is_test:
        return normalize_with(x, scale, shift, running_mean, running_variance, _EPSILON), norm[2:]
    y, mean, variance = normalize(x, scale, shift, epsilon=_EPSILON)
    count = x.shape[0] * x.shape[2]
    unbiased = variance * count / larger(count - 1, 1)
    has_data = from_sizes((count,), INDEX) > 0
    pairs = ((running_mean, mean), (running_variance, unbiased))
    return y, [where(has_data, old + _NEW_STATISTIC_SHARE * (new - old), old) for old, new in pairs]


@fluid_op("lambda_layer")
def _lambda_layer(
    X: Value,
    Projections: list[Value],
    QueryNorm: list[Value],
    ValueNorm: list[Value],
    Position: Value,
    *,
    num_heads: int,
    is_test: bool = False,
) -> dict[str, Value | list[Value]]:
    require(X.ndim == 4, "the input must be [batch, channels, height, width]")
    batch, _, height, width = X.shape
    local = Position.ndim == 5
    position = (
        transpose(reshape(Position, Position.shape[:2] + Position.shape[3:]), (2, 3, 0, 1)) if local else Position
    )
    depth, intra = position.shape[2:]
    pixels = reshape(X, (batch, X.shape[1], height * width))
    projected = flatten(concatenate(tuple(Projections), 0), 1) @ pixels
    queries, keys, values = split(projected, 1, [weight.shape[0] for weight in Projections])
    queries, query_statistics = _batch_norm(queries, QueryNorm, is_test)
    values, value_statistics = _batch_norm(values, ValueNorm, is_test)
    value_depth, context = values.shape[1] // intra, intra * pixels.shape[2]

    # Channels are ordered (k, u) and (v, u), so summing over u and the pixels is one matrix product.
    keys = reshape(softmax(keys, 2), (batch, depth, context))
    content_lambda = reshape(values, (batch, value_depth, context)) @ swap_axes(keys)
    queries = reshape(queries, (batch, num_heads, depth, height, width))
    content = reshape(content_lambda, (batch, 1, value_depth, depth)) @ flatten(queries, 1, 2, 3)
    values = reshape(values, (batch, value_depth, intra, height, width))
    placed = lambda_position(queries, position, values, local=local)

    shape = (batch, num_heads * value_depth, height, width)
    results: dict[str, Value | list[Value]] = {"Out": reshape(placed, shape) + reshape(content, shape)}
    return results if is_test else results | {"StatisticsOut": query_statistics + value_statistics}


def lambda_layer(
    input: Variable,
    out_channels: int,
    dim_k: int,
    n: int | None = None,
    r: int | None = None,
    num_heads: int = 4,
    dim_u: int = 1,
    is_test: bool = False,
    param_attr: AttrSpec = None,
    name: str | None = None,
) -> Variable:
    """A lambda layer on NCHW images, equal to Holocron's `LambdaLayer`.

    Give `r`, an odd window size, for local context, or else `n`, the number of pixels, for global
    context. `dim_k` is the depth of queries and keys, and `dim_u` the intra-depth.

    Parameters are named `<name>.<Holocron's state_dict key>`, and a name in `param_attr` takes the
    place of `name`. Its initializer serves the projections and position weights; its other settings
    serve every trainable parameter. As with `fc`, only a name in `param_attr` shares weights: a second
    layer called "block" in one program gets "block_1".
    """
    _check(input, out_channels, dim_k, n, r, num_heads, dim_u)
    layer, attr = Layer("lambda_layer", name), to_attr(param_attr)
    prefix = attr.name or (_unused(name, layer) if name else layer.name)
    channels, value_depth = input.shape[1], out_channels // num_heads

    def create(key: str, shape: Sequence[int], default: Initializer, settings: ParamAttr = attr) -> Variable:
        named = dataclasses.replace(settings, name=f"{prefix}.{key}")
        return layer.parameter(named, shape, input.dtype, default)

    def norm(key: str, size: int) -> list[Variable]:
        trained, frozen = dataclasses.replace(attr, initializer=None), ParamAttr(trainable=False)
        parts = [("weight", 1, trained), ("bias", 0, trained), ("running_mean", 0, frozen), ("running_var", 1, frozen)]
        variables = [create(f"{key}.{part}", [size], Constant(start), settings) for part, start, settings in parts]
        for statistic in variables[2:]:
            statistic.stop_gradient = True
        return variables

    sizes = {"q": dim_k * num_heads, "k": dim_k * dim_u, "v": value_depth * dim_u}
    like_conv2d = Uniform(-1 / math.sqrt(channels), 1 / math.sqrt(channels))
    projections = [create(f"to_{key}.weight", [size, channels, 1, 1], like_conv2d) for key, size in sizes.items()]
    query_norm, value_norm = norm("norm_q", sizes["q"]), norm("norm_v", sizes["v"])
    if r is not None:
        position = create("R", [dim_k, dim_u, 1, r, r], Normal())
    else:
        position = create("pos_emb", [n or 0, n or 0, dim_k, dim_u], Normal())
    inputs = {"X": input, "Projections": projections, "QueryNorm": query_norm, "ValueNorm": value_norm}
    outputs: dict[str, int | list[Variable]] = {"Out": 1, "StatisticsOut": query_norm[2:] + value_norm[2:]}
    return layer.multi_op(
        "lambda_layer", inputs | {"Position": position}, outputs, num_heads=num_heads, is_test=is_test
    )[0]


def _unused(name: str, layer: Layer) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return next(each for each in candidates if not layer.program.global_block().has_var(f"{each}.to_q.weight"))


def _check(x: Variable, out_channels: int, dim_k: int, n: int | None, r: int | None, heads: int, dim_u: int) -> None:
    require_variable("lambda_layer", input=x)
    if len(x.shape) != 4 or x.shape[1] < 1:
        raise fail(f"lambda_layer needs NCHW images with a known number of channels, not {x.describe()}")
    if r is None and n is None:
        raise fail("lambda_layer needs r, for local context, or n, the number of pixels, for global context")
    sizes = {"out_channels": out_channels, "dim_k": dim_k, "num_heads": heads, "dim_u": dim_u}
    for argument, size in (sizes | ({"n": n} if r is None else {"r": r})).items():
        if not isinstance(size, numbers.Integral) or size < 1:
            raise fail(f"lambda_layer: {argument} must be a positive integer, not {size!r}")
    if out_channels % heads:
        raise fail(f"lambda_layer: out_channels, {out_channels}, must be a multiple of num_heads, {heads}")
    if r is not None and r % 2 == 0:
        raise fail(f"lambda_layer: r must be odd, not {r}")
    height, width = x.shape[2:]
    if r is None and -1 not in (height, width) and n != height * width:
        raise fail(f"lambda_layer: n is {n}, but {x.describe()} has {height * width} pixels")
