"""The lambda layer of LambdaNetworks: long-range interactions without attention maps."""

from graphcore.optypes.registry import fluid_op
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

# PyTorch's BatchNorm2d defaults, which Holocron's checkpoints were trained with.
EPSILON = 1e-5
NEW_STATISTIC_SHARE = 0.1


def _batch_norm(x: Value, norm: list[Value], is_test: bool) -> tuple[Value, list[Value]]:
    """`norm` is weight, bias, running mean and running variance. Returns the last two updated."""
    scale, shift, running_mean, running_variance = norm
    if is_test:
        return normalize_with(x, scale, shift, running_mean, running_variance, EPSILON), norm[2:]
    y, mean, variance = normalize(x, scale, shift, epsilon=EPSILON)
    count = x.shape[0] * x.shape[2]
    unbiased = variance * count / larger(count - 1, 1)
    has_data = from_sizes((count,), INDEX) > 0
    pairs = ((running_mean, mean), (running_variance, unbiased))
    return y, [where(has_data, old + NEW_STATISTIC_SHARE * (new - old), old) for old, new in pairs]


def apply_lambdas(queries: Value, keys: Value, values: Value, position: Value, num_heads: int) -> Value:
    """The layer after its projections and norms. All three inputs and the result are NCHW."""
    batch, _, height, width = queries.shape
    local = position.ndim == 5
    if local:
        position = transpose(reshape(position, position.shape[:2] + position.shape[3:]), (2, 3, 0, 1))
    depth, intra = position.shape[2:]
    value_depth, context = values.shape[1] // intra, intra * (height * width)

    # Channels are ordered (k, u) and (v, u), so summing over u and the pixels is one matrix product.
    keys = reshape(softmax(flatten(keys, 1, 2), 2), (batch, depth, context))
    content_lambda = reshape(values, (batch, value_depth, context)) @ swap_axes(keys)
    queries = reshape(queries, (batch, num_heads, depth, height, width))
    content = reshape(content_lambda, (batch, 1, value_depth, depth)) @ flatten(queries, 1, 2, 3)
    values = reshape(values, (batch, value_depth, intra, height, width))
    placed = lambda_position(queries, position, values, local=local)

    shape = (batch, num_heads * value_depth, height, width)
    return reshape(placed, shape) + reshape(content, shape)


@fluid_op("lambda_layer")
def lambda_layer(
    X: Value,
    Projections: list[Value],
    QueryNorm: list[Value],
    ValueNorm: list[Value],
    Position: Value,
    *,
    num_heads: int,
    is_test: bool = False,
) -> dict[str, list[Value]]:
    require(X.ndim == 4, "the input must be [batch, channels, height, width]")
    projected = flatten(concatenate(tuple(Projections), 0), 1) @ flatten(X, 1, 2)
    queries, keys, values = split(projected, 1, [weight.shape[0] for weight in Projections])
    queries, query_statistics = _batch_norm(queries, QueryNorm, is_test)
    values, value_statistics = _batch_norm(values, ValueNorm, is_test)
    queries, keys, values = (reshape(x, (*x.shape[:2], *X.shape[2:])) for x in (queries, keys, values))
    results = {"Out": [apply_lambdas(queries, keys, values, Position, num_heads)]}
    return results if is_test else results | {"StatisticsOut": query_statistics + value_statistics}
