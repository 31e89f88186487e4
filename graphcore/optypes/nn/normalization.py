"""Normalizations. Batch, instance and group norm are one primitive on different views of the data."""

from graphcore.optypes.convolution.image_layout import along, channels_first, in_format, is_channels_last, widened
from graphcore.optypes.registry import OP_TYPES, fluid_op
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_match, product
from graphcore_ops.primitives.elementwise.basic import cast, sqrt, square, where
from graphcore_ops.primitives.nn.normalization import normalize, normalize_rows, normalize_with
from graphcore_ops.primitives.tensor.creation import from_sizes, full
from graphcore_ops.primitives.tensor.shaping import WHOLE, embed, flatten, narrow, reshape
from graphcore_runtime.computation import LoDValue


def _affine(x: Value, scale: Value | None, shift: Value | None, axis: int) -> Value:
    x = x if scale is None else x * along(widened(scale), axis, x)
    return x if shift is None else x + along(widened(shift), axis, x)


def _normalize_runs(x: Value, runs: Dim, length: Dim, epsilon: float) -> tuple[Value, Value, Value]:
    """Normalize each run of consecutive elements by itself. Also gives the runs' means and variances."""
    require(epsilon >= 0, f"epsilon must not be negative, not {epsilon:g}")
    x = widened(x)
    ones, zeros = full((runs,), 1, x.dtype), full((runs,), 0, x.dtype)
    y, mean, variance = normalize(reshape(x, (1, runs, length)), ones, zeros, epsilon=epsilon)
    return reshape(y, x.shape), mean, variance


@fluid_op("batch_norm", lod="X")
def _batch_norm(
    X: Value,
    Scale: Value,
    Bias: Value,
    Mean: Value,
    Variance: Value,
    MomentumTensor: Value | None = None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    data_layout: str = "NCHW",
    fuse_with_relu: bool = False,
    trainable_statistics: bool = False,
) -> dict[str, Value | LoDValue]:
    require(not fuse_with_relu, "fuse_with_relu is not supported")
    require(X.ndim >= 2, "the input needs a batch axis and a channel axis")
    require(epsilon >= 0, f"epsilon must not be negative, not {epsilon:g}")
    axis = X.ndim - 1 if is_channels_last(data_layout) else 1
    x = flatten(widened(X), axis, axis + 1)
    for vector in (Scale, Bias, Mean, Variance):
        require(may_match(vector.shape, x.shape[1:2]), f"{vector} does not fit {x.shape[1]} channels")
    if (is_test and not trainable_statistics) or use_global_stats:
        return {"Y": cast(reshape(normalize_with(x, Scale, Bias, Mean, Variance, epsilon), X.shape), X.dtype)}
    y, mean, variance = normalize(x, Scale, Bias, epsilon=epsilon)
    kept = momentum if MomentumTensor is None else cast(reshape(MomentumTensor, (1,)), x.dtype)
    has_data = from_sizes((x.shape[0] * x.shape[2],), INDEX) > 0
    statistics = {
        "MeanOut": where(has_data, Mean * kept + mean * (1 - kept), Mean),
        "VarianceOut": where(has_data, Variance * kept + variance * (1 - kept), Variance),
        "SavedMean": mean,
        "SavedVariance": 1 / sqrt(variance + epsilon),
    }
    return {"Y": cast(reshape(y, X.shape), X.dtype), **_without_lod(**statistics)}


def _without_lod(**statistics: Value) -> dict[str, LoDValue]:
    return {slot: LoDValue(value) for slot, value in statistics.items()}


@fluid_op("inplace_abn", lod="X")
def _inplace_abn(
    X: Value,
    Scale: Value,
    Bias: Value,
    Mean: Value,
    Variance: Value,
    MomentumTensor: Value | None = None,
    *,
    activation: str = "",
    alpha: float = 0.1,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    use_global_stats: bool = False,
    data_layout: str = "NCHW",
    fuse_with_relu: bool = False,
) -> dict[str, Value | LoDValue]:
    """Fluid's layer writes this one op, over its own input. Ours writes `batch_norm` and the activation."""
    attrs = {name: attr for name, attr in locals().items() if name in OP_TYPES["batch_norm"].attributes}
    require(activation in ("", "identity", "leaky_relu", "elu"), f"the activation {activation!r} is not supported")
    results = _batch_norm(X, Scale, Bias, Mean, Variance, MomentumTensor, **attrs)
    if activation in ("leaky_relu", "elu"):
        results["Y"] = OP_TYPES[activation].function(results["Y"], alpha=alpha)
    return results


@fluid_op("layer_norm", lod="X")
def _layer_norm(
    X: Value, Scale: Value | None = None, Bias: Value | None = None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> dict[str, Value | LoDValue]:
    require(0 <= begin_norm_axis < X.ndim, f"begin_norm_axis {begin_norm_axis} is out of range")
    require(epsilon >= 0, f"epsilon must not be negative, not {epsilon:g}")
    rows = widened(flatten(X, begin_norm_axis))
    scale, shift = (
        full(rows.shape[1:], neutral, rows.dtype) if given is None else flatten(widened(given))
        for given, neutral in ((Scale, 1), (Bias, 0))
    )
    y, mean, variance = normalize_rows(rows, scale, shift, epsilon=epsilon)
    return {"Y": cast(reshape(y, X.shape), X.dtype), **_without_lod(Mean=mean, Variance=variance)}


@fluid_op("instance_norm", lod="X")
def _instance_norm(
    X: Value, Scale: Value | None = None, Bias: Value | None = None, *, epsilon: float = 1e-5
) -> dict[str, Value | LoDValue]:
    require(X.ndim >= 2, "the input needs a batch axis and a channel axis")
    y, mean, variance = _normalize_runs(X, product(X.shape[:2]), product(X.shape[2:]), epsilon)
    statistics = _without_lod(SavedMean=mean, SavedVariance=1 / sqrt(variance + epsilon))
    return {"Y": cast(_affine(y, Scale, Bias, 1), X.dtype), **statistics}


@fluid_op("group_norm", lod="X")
def _group_norm(
    X: Value,
    Scale: Value | None = None,
    Bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> dict[str, Value | LoDValue]:
    x = channels_first(X, data_layout)
    batch, channels, *size = x.shape
    divides = groups > 0 and not (isinstance(channels, int) and channels % groups)
    require(divides, f"{channels} channels do not divide into {groups} groups")
    y, mean, variance = _normalize_runs(x, batch * groups, product([channels // groups, *size]), epsilon)
    statistics = _without_lod(Mean=reshape(mean, (batch, groups)), Variance=reshape(variance, (batch, groups)))
    return {"Y": in_format(cast(_affine(y, Scale, Bias, 1), X.dtype), data_layout), **statistics}


@fluid_op("affine_channel", lod="X")
def _affine_channel(X: Value, Scale: Value, Bias: Value, *, data_layout: str = "NCHW") -> Value:
    require(X.ndim >= 2, "the input needs a batch axis and a channel axis")
    return cast(_affine(widened(X), Scale, Bias, -1 if is_channels_last(data_layout) else 1), X.dtype)


@fluid_op("lrn", lod="X")
def _lrn(
    X: Value, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "NCHW"
) -> dict[str, Value]:
    require(n > 0 and n % 2, f"n must be a positive odd number, not {n}")
    x = channels_first(X, data_format, 2)
    batch, channels, *size = x.shape
    squares = embed(square(x), (WHOLE, (n // 2, n // 2 + channels, 1)), (batch, channels + (n - 1), *size))
    first, *others = (narrow(squares, 1, start, channels) for start in range(n))
    base = in_format(k + alpha * sum(others, first), data_format)
    return {"Out": X * base**-beta, "MidOut": base}
