"""Sums, means, products, extremes and norms along axes."""

import math
from collections.abc import Callable, Sequence

from graphcore.dtypes import numpy_type
from graphcore.optypes.elementwise.arithmetic import divide
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import DOUBLE, INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_match, positive_axis, product, require_dtype
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor import reduction, scan
from graphcore_ops.primitives.tensor.reduction import Axes, all_axes
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    expect_shape,
    flatten,
    reshape,
    stop_gradient,
    swap_axes,
)
from graphcore_runtime.computation import LoDValue


def _reduction_op(op_type: str, lowering: Callable[[Value, Axes], Value]) -> None:
    @fluid_op(op_type, inert=["in_dtype"])
    def lower(
        X: LoDValue, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False, out_dtype: int = -1
    ) -> LoDValue:
        x = X.value if out_dtype == -1 else ew.cast(X.value, numpy_type(out_dtype))
        axes = all_axes(x) if reduce_all else tuple(sorted(positive_axis(axis, x.ndim) for axis in dim))
        result = lowering(x, axes)
        if not keep_dim:
            result = reshape(result, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))
        return LoDValue(result, () if 0 in axes else X.lod)


def _sum_along(x: Value, axes: Axes) -> Value:
    require_dtype("iuf", x)
    return reduction.reduce_sum(x, axes)


def _mean_along(x: Value, axes: Axes) -> Value:
    """The mean of integers truncates."""
    if is_float(x.dtype):
        return reduction.reduce_mean(x, axes)
    require_dtype("iuf", x)
    total = reduction.reduce_sum(ew.cast(x, INDEX), axes)
    return ew.cast(divide(total, ew.as_tensor(product(x.shape[axis] for axis in axes), total)), x.dtype)


def any_along(x: Value, axes: Axes) -> Value:
    require_dtype("b", x)
    return reduction.reduce_sum(x, axes)  # in bool, adding is `or`


def _all_along(x: Value, axes: Axes) -> Value:
    return ew.logical_not(any_along(ew.logical_not(x), axes))


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = stop_gradient(reduction.reduce_max(x, axes))
    shift = ew.keep(ew.absolute(top) < math.inf, top)
    return ew.log(reduction.reduce_sum(ew.exp(x - shift), axes)) + shift


_reduction_op("reduce_sum", _sum_along)
_reduction_op("reduce_mean", _mean_along)
_reduction_op("reduce_prod", scan.reduce_prod)
_reduction_op("reduce_all", _all_along)
_reduction_op("reduce_any", any_along)
_reduction_op("reduce_max", reduction.reduce_max)
_reduction_op("reduce_min", reduction.reduce_min)
_reduction_op("logsumexp", _log_sum_exp)


@fluid_op("mean")
def _mean(X: Value) -> Value:
    return reshape(reduction.reduce_mean(X, all_axes(X)), (1,))


@fluid_op("cumsum", lod="X")
def _cumsum(X: Value, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    return (scan.remaining_sum if reverse else scan.running_sum)(X, axis, exclusive=exclusive)


@fluid_op("cumprod", lod="X")
def _cumprod(X: Value, *, dim: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    require(not exclusive and not reverse, "exclusive and reverse products are not supported")
    x = swap_axes(X, positive_axis(dim, X.ndim), -1)
    return swap_axes(scan.product_before(x) * x, dim, -1)


def _squared_norm(x: Value, axes: Axes) -> Value:
    """In double precision, where the square of a large float32 does not overflow."""
    require_dtype("f", x)
    if x.ndim and [positive_axis(axis, x.ndim) for axis in axes] == [x.ndim - 1]:
        return reduction.wide_dot(x, x)
    return reduction.reduce_sum(ew.square(ew.cast(x, DOUBLE)), axes)


@fluid_op("norm")
def _norm(X: Value, *, axis: int, epsilon: float = 1e-10) -> dict[str, Value]:
    norm = ew.cast(ew.sqrt(_squared_norm(X, (axis,)) + epsilon), X.dtype)
    return {"Out": X / norm, "Norm": norm}


@fluid_op("p_norm", inert=["epsilon"])  # which only guards Paddle's gradient
def _p_norm(
    X: Value,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
    may_overflow: bool = False,
) -> Value:
    require_dtype("f", X)
    axes, sizes = all_axes(X) if asvector else (positive_axis(axis, X.ndim),), ew.absolute(X)
    norm = extreme = (reduction.reduce_max if porder > 0 else reduction.reduce_min)(sizes, axes)
    if porder == 0:
        norm = reduction.reduce_sum(ew.sign(sizes), axes)
    elif not math.isinf(porder):
        # In units of the extreme no power overflows. A zero is held constant, since its slope may be infinite.
        unit = 1 if may_overflow else stop_gradient(ew.where(extreme > 0, extreme, 1))
        ratios = ew.where(sizes > 0, sizes, stop_gradient(sizes)) / unit
        norm = unit * reduction.reduce_sum(ratios**porder, axes) ** (1 / porder)
    return norm if keepdim else reshape(norm, tuple(dim for k, dim in enumerate(X.shape) if k not in axes))


@fluid_op("dist")
def _dist(X: Value, Y: Value, *, p: float = 2.0) -> Value:
    require_dtype("f", X, Y)
    return _p_norm(flatten(X - Y), porder=p, keepdim=True)


@fluid_op("clip_by_norm", lod="X")
def _clip_by_norm(X: Value, *, max_norm: float) -> Value:
    require(max_norm > 0, f"max_norm must be positive, not {max_norm:.7g}")
    excess = ew.maximum(reshape(_squared_norm(flatten(X), (0,)), ()) / max_norm**2, 1)
    return X * ew.cast(1 / ew.sqrt(excess), X.dtype)


_LEAST_SQUARED_NORM = 1e-8  # gives a row of zeros a cosine of zero


@fluid_op("cos_sim", lod="X", inert=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def _cos_sim(X: Value, Y: Value) -> Value:
    def norm(x: Value) -> Value:
        return ew.sqrt(ew.maximum(_squared_norm(x, (1,)), _LEAST_SQUARED_NORM))

    require(X.ndim >= 2 and may_match(X.shape[1:], Y.shape[1:]), "X and Y need a batch axis, and rows of one shape")
    x, y = flatten(X, 1), flatten(expect_shape(Y, (Y.shape[0], *X.shape[1:])), 1)
    y = broadcast_to(y, x.shape)
    return ew.cast(reduction.wide_dot(x, y) / (norm(x) * norm(y)), x.dtype)
