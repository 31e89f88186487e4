"""Sums, means and extremes along axes."""

from collections.abc import Callable, Sequence
from typing import Protocol

from graphcore.fluid.layer_helper import Layer, listed
from graphcore.program.variable import Variable
from graphcore.registry import fluid_op
from graphcore_ops import reduction
from graphcore_ops.graph import Value
from graphcore_ops.reduction import Axes, all_axes
from graphcore_ops.shaping import reshape
from graphcore_ops.sizes import positive_axis
from graphcore_runtime.computation import LoDValue

__all__ = ["mean", "reduce_max", "reduce_mean", "reduce_min", "reduce_sum"]


class ReductionLayer(Protocol):
    def __call__(
        self, input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable: ...


def _reduction(op_type: str, noun: str, lowering: Callable[[Value, Axes], Value]) -> ReductionLayer:
    """Define a reducing op type and its layer."""

    @fluid_op(op_type)
    def lower(X: LoDValue, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False) -> LoDValue:
        x = X.value
        axes = all_axes(x) if reduce_all else tuple(sorted(positive_axis(axis, x.ndim) for axis in dim))
        result = lowering(x, axes)
        if not keep_dim:
            result = reshape(result, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))
        return LoDValue(result, () if 0 in axes else X.lod)

    def layer(
        input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        axes = [] if dim is None else listed(dim)
        return Layer(op_type, name).op(op_type, {"X": input}, dim=axes or [0], keep_dim=keep_dim, reduce_all=not axes)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"The {noun} along `dim`, or over everything. With `keep_dim` those axes stay, with size 1."
    return layer


reduce_sum = _reduction("reduce_sum", "sum", reduction.reduce_sum)
reduce_mean = _reduction("reduce_mean", "mean", reduction.reduce_mean)
reduce_max = _reduction("reduce_max", "maximum", reduction.reduce_max)
reduce_min = _reduction("reduce_min", "minimum", reduction.reduce_min)


@fluid_op("mean")
def _mean(X: Value) -> Value:
    return reshape(reduction.reduce_mean(X, all_axes(X)), (1,))


def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements, with shape [1]."""
    return Layer("mean", name).op("mean", {"X": x})
