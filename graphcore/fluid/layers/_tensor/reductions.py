"""Sums, means, products, extremes and norms along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from graphcore.arguments import listed
from graphcore.dtypes import numpy_type
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._elementwise.arithmetic import divide
from graphcore.optypes.registry import fluid_op
from graphcore.program.variable import Variable
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import may_match, positive_axis, product, require_dtype
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.tensor import reduction, scan
from graphcore_ops.primitives.tensor.reduction import Axes, all_axes
from graphcore_ops.primitives.tensor.shaping import broadcast_to, expect_shape, flatten, reshape, stop_gradient
from graphcore_runtime.computation import LoDValue

__all__ = [
    "clip_by_norm",
    "cos_sim",
    "cumsum",
    "dist",
    "l2_normalize",
    "logsumexp",
    "mean",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
]


class ReductionLayer(Protocol):
    def __call__(
        self, input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable: ...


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


def _reduction(op_type: str, noun: str) -> ReductionLayer:
    def layer(
        input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        axes = [] if dim is None else listed(dim)
        return Layer(op_type, name).op(op_type, {"X": input}, dim=axes or [0], keep_dim=keep_dim, reduce_all=not axes)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"The {noun} along `dim`, or over everything. With `keep_dim` those axes stay, with size 1."
    return layer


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


reduce_sum = _reduction("reduce_sum", "sum")
reduce_mean = _reduction("reduce_mean", "mean")
reduce_prod = _reduction("reduce_prod", "product")
reduce_all = _reduction("reduce_all", "logical and")
reduce_any = _reduction("reduce_any", "logical or")
reduce_max = _reduction("reduce_max", "maximum")
reduce_min = _reduction("reduce_min", "minimum")


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = stop_gradient(reduction.reduce_max(x, axes))
    shift = ew.keep(ew.absolute(top) < math.inf, top)
    return ew.log(reduction.reduce_sum(ew.exp(x - shift), axes)) + shift


_logsumexp = _reduction("logsumexp", "logarithm of the sum of exponentials")


_reduction_op("reduce_sum", _sum_along)
_reduction_op("reduce_mean", _mean_along)
_reduction_op("reduce_prod", scan.reduce_prod)
_reduction_op("reduce_all", _all_along)
_reduction_op("reduce_any", any_along)
_reduction_op("reduce_max", reduction.reduce_max)
_reduction_op("reduce_min", reduction.reduce_min)
_reduction_op("logsumexp", _log_sum_exp)


def logsumexp(
    x: Variable,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`log(reduce_sum(exp(x), dim))` without overflow, written to `out` if that is given."""
    result = _logsumexp(x, dim, keepdim, name)
    return result if out is None else Layer("assign").op("assign", {"X": result}, into=out)


@fluid_op("mean")
def _mean(X: Value) -> Value:
    return reshape(reduction.reduce_mean(X, all_axes(X)), (1,))


def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements, with shape [1]."""
    return Layer("mean", name).op("mean", {"X": x})


@fluid_op("cumsum", lod="X")
def _cumsum(X: Value, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Value:
    return (scan.remaining_sum if reverse else scan.running_sum)(X, axis, exclusive=exclusive)


def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """Running sums along `axis`, by default the last. `exclusive` leaves each element out of its own sum."""
    return Layer("cumsum").op("cumsum", {"X": x}, axis=axis, exclusive=exclusive, reverse=reverse)


def _squared_norm(x: Value, axes: Axes) -> Value:
    """In double precision, where the square of a large float32 does not overflow."""
    require_dtype("f", x)
    if x.ndim and [positive_axis(axis, x.ndim) for axis in axes] == [x.ndim - 1]:
        return reduction.wide_dot(x, x)
    return reduction.reduce_sum(ew.square(ew.cast(x, np.dtype("float64"))), axes)


@fluid_op("norm")
def _norm(X: Value, *, axis: int, epsilon: float = 1e-10) -> dict[str, Value]:
    norm = ew.cast(ew.sqrt(_squared_norm(X, (axis,)) + epsilon), X.dtype)
    return {"Out": X / norm, "Norm": norm}


def l2_normalize(x: Variable, axis: int | None, epsilon: float = 1e-12, name: str | None = None) -> Variable:
    """`x / sqrt(sum(x ** 2) + epsilon)` along `axis`. A vector has only one, whatever `axis` says."""
    require_variable("l2_normalize", x=x)
    axis = 0 if len(x.shape) == 1 else 1 if axis is None else axis
    outputs = {"Out": 1, "Norm": 1}
    return Layer("l2_normalize", name).multi_op("norm", {"X": x}, outputs, axis=axis, epsilon=float(epsilon))[0]


@fluid_op("dist")
def _dist(X: Value, Y: Value, *, p: float = 2.0) -> Value:
    require_dtype("f", X, Y)
    gaps = ew.absolute(flatten(X - Y))
    if p == 0:
        return reduction.reduce_sum(ew.sign(gaps), (0,))
    extreme = (reduction.reduce_max if p > 0 else reduction.reduce_min)(gaps, (0,))
    if math.isinf(p):
        return extreme
    # In units of the extreme gap no power overflows. A gap of zero is held constant, since its slope may be infinite.
    unit = stop_gradient(ew.where(extreme > 0, extreme, 1))
    ratios = ew.where(gaps > 0, gaps, stop_gradient(gaps)) / unit
    return unit * reduction.reduce_sum(ratios**p, (0,)) ** (1 / p)


def dist(x: Variable, y: Variable, p: float = 2) -> Variable:
    """The `p`-norm of all of `x - y`, with shape [1]. With `p=0` it counts the elements that differ."""
    return Layer("dist").op("dist", {"X": x, "Y": y}, p=float(p))


@fluid_op("clip_by_norm", lod="X")
def _clip_by_norm(X: Value, *, max_norm: float) -> Value:
    require(max_norm > 0, f"max_norm must be positive, not {max_norm:.7g}")
    excess = ew.maximum(reshape(_squared_norm(flatten(X), (0,)), ()) / max_norm**2, 1)
    return X * ew.cast(1 / ew.sqrt(excess), X.dtype)


def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """`x`, scaled down if need be so that the L2 norm of all its elements is at most `max_norm`."""
    return Layer("clip_by_norm", name).op("clip_by_norm", {"X": x}, max_norm=float(max_norm))


_LEAST_SQUARED_NORM = 1e-8  # gives a row of zeros a cosine of zero


@fluid_op("cos_sim", lod="X", inert=["@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"])
def _cos_sim(X: Value, Y: Value) -> Value:
    def norm(x: Value) -> Value:
        return ew.sqrt(ew.maximum(_squared_norm(x, (1,)), _LEAST_SQUARED_NORM))

    require(X.ndim >= 2 and may_match(X.shape[1:], Y.shape[1:]), "X and Y need a batch axis, and rows of one shape")
    x, y = flatten(X, 1), flatten(expect_shape(Y, (Y.shape[0], *X.shape[1:])), 1)
    y = broadcast_to(y, x.shape)
    return ew.cast(reduction.wide_dot(x, y) / (norm(x) * norm(y)), x.dtype)


def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine between each row of `X` and the same row of `Y`, or its only row, as [batch, 1]."""
    return Layer("cos_sim").multi_op("cos_sim", {"X": X, "Y": Y}, {"Out": 1, "XNorm": 1, "YNorm": 1})[0]
