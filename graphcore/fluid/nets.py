"""Small networks made of several layers."""

from collections.abc import Sequence
from typing import Any

from graphcore.errors import fail, wrong_type
from graphcore.fluid import layers
from graphcore.fluid._layer_call import require_variable
from graphcore.fluid.layers._convolution.image_layout import Padding, PerAxis
from graphcore.fluid.param_attr import AttrSpec
from graphcore.program.variable import Variable

__all__ = ["glu", "img_conv_group", "scaled_dot_product_attention", "sequence_conv_pool", "simple_img_conv_pool"]


def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: PerAxis,
    pool_size: PerAxis,
    pool_stride: PerAxis,
    pool_padding: Padding = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: PerAxis = 1,
    conv_padding: Padding = 0,
    conv_dilation: PerAxis = 1,
    conv_groups: int = 1,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    """`conv2d`, then `pool2d`."""
    sweep = (conv_stride, conv_padding, conv_dilation, conv_groups)
    features = layers.conv2d(input, num_filters, filter_size, *sweep, param_attr, bias_attr, use_cudnn, act)
    return layers.pool2d(features, pool_size, pool_type, pool_stride, pool_padding, global_pooling, use_cudnn)


def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: PerAxis,
    conv_padding: Padding | Sequence[Padding] = 1,
    conv_filter_size: int | Sequence[PerAxis] = 3,
    conv_act: str | None = None,
    param_attr: AttrSpec = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0.0,
    pool_stride: PerAxis = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """A block of VGG: one `conv2d` for each entry of `conv_num_filter`, then `pool2d`.

    A setting that is a list has an entry for each convolution. Dropout follows only those with batch norm.
    """
    if not isinstance(conv_num_filter, list | tuple):
        raise wrong_type(f"img_conv_group: conv_num_filter must be a list, not {conv_num_filter!r}")

    def for_each(setting: Any) -> Sequence[Any]:
        items = setting if isinstance(setting, list | tuple) else [setting] * len(conv_num_filter)
        if len(items) != len(conv_num_filter):
            raise fail(f"img_conv_group: {setting} needs an entry for each of {len(conv_num_filter)} convolutions")
        return items

    x = input
    settings = (
        conv_num_filter,
        conv_filter_size,
        conv_padding,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    for filters, size, padding, attr, normalized, drop_rate in zip(*map(for_each, settings), strict=True):
        act = None if normalized else conv_act
        x = layers.conv2d(x, filters, size, padding=padding, param_attr=attr, act=act, use_cudnn=use_cudnn)
        if normalized:
            x = layers.batch_norm(x, act=conv_act)
            x = layers.dropout(x, drop_rate) if drop_rate else x
    return layers.pool2d(x, pool_size, pool_type, pool_stride, use_cudnn=use_cudnn)


def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: AttrSpec = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: AttrSpec = None,
) -> Variable:
    """`sequence_conv`, then `sequence_pool`."""
    features = layers.sequence_conv(
        input, num_filters, filter_size, bias_attr=bias_attr, param_attr=param_attr, act=act
    )
    return layers.sequence_pool(features, pool_type)


def glu(input: Variable, dim: int = -1) -> Variable:
    """The gated linear unit: the first half of axis `dim`, times the sigmoid of the second."""
    signal, gate = layers.split(input, 2, dim)
    return layers.elementwise_mul(signal, layers.sigmoid(gate))


def scaled_dot_product_attention(
    queries: Variable, keys: Variable, values: Variable, num_heads: int = 1, dropout_rate: float = 0.0
) -> Variable:
    """`softmax(queries @ keys.T / sqrt(depth)) @ values`, on inputs of [batch, length, features].

    With several heads, each input first goes through its own `fc`, and each head takes a share of the features.
    """
    kind = "scaled_dot_product_attention"
    require_variable(kind, queries=queries, keys=keys, values=values)
    inputs = [queries, keys, values]
    for x in inputs:
        if len(x.shape) != 3 or min(x.shape[2], num_heads) < 1 or x.shape[2] % num_heads:
            raise fail(f"{kind} needs [batch, length, features to share among {num_heads} heads], not {x.describe()}")
    if num_heads > 1:
        inputs = [_split_heads(layers.fc(x, x.shape[2], num_flatten_dims=2), num_heads) for x in inputs]
    q, k, v = inputs
    weights = layers.softmax(layers.matmul(layers.scale(q, k.shape[-1] ** -0.5), k, transpose_y=True))
    context = layers.matmul(layers.dropout(weights, dropout_rate) if dropout_rate else weights, v)
    return (
        context if num_heads == 1 else layers.reshape(layers.transpose(context, [0, 2, 1, 3]), [0, 0, values.shape[2]])
    )


def _split_heads(x: Variable, heads: int) -> Variable:
    return layers.transpose(layers.reshape(x, [0, 0, heads, x.shape[2] // heads]), [0, 2, 1, 3])
