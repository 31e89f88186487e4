"""The lambda layer of LambdaNetworks: long-range interactions without attention maps."""

import itertools
import math
import numbers
from collections.abc import Sequence

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.initializer import Constant, Initializer, Normal, Uniform
from graphcore.fluid.param_attr import AttrSpec, ParamAttr, changed, to_attr
from graphcore.program.variable import Variable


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
    layer, attr = LayerCall("lambda_layer", name), to_attr(param_attr)
    prefix = attr.name or (_unused(name, layer) if name else layer.name)
    channels, value_depth = input.shape[1], out_channels // num_heads

    def create(key: str, shape: Sequence[int], default: Initializer, settings: ParamAttr = attr) -> Variable:
        named = changed(settings, name=f"{prefix}.{key}")
        return layer.parameter(named, shape, input.dtype, default)

    def norm(key: str, size: int) -> list[Variable]:
        trained, frozen = changed(attr, initializer=None), ParamAttr(trainable=False)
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


def _unused(name: str, layer: LayerCall) -> str:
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
