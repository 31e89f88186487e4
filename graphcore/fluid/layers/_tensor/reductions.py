"""Sums, means, products, extremes and norms along axes."""

from collections.abc import Sequence
from typing import Protocol

from graphcore.arguments import listed
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.program.variable import Variable


class ReductionLayer(Protocol):
    def __call__(
        self, input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable: ...


def _reduction(op_type: str, noun: str) -> ReductionLayer:
    def layer(
        input: Variable, dim: int | Sequence[int] | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        axes = [] if dim is None else listed(dim)
        return LayerCall(op_type, name).op(
            op_type, {"X": input}, dim=axes or [0], keep_dim=keep_dim, reduce_all=not axes
        )

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"The {noun} along `dim`, or over everything. With `keep_dim` those axes stay, with size 1."
    return layer


reduce_sum = _reduction("reduce_sum", "sum")
reduce_mean = _reduction("reduce_mean", "mean")
reduce_prod = _reduction("reduce_prod", "product")
reduce_all = _reduction("reduce_all", "logical and")
reduce_any = _reduction("reduce_any", "logical or")
reduce_max = _reduction("reduce_max", "maximum")
reduce_min = _reduction("reduce_min", "minimum")


_logsumexp = _reduction("logsumexp", "logarithm of the sum of exponentials")


def logsumexp(
    x: Variable,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`log(reduce_sum(exp(x), dim))` without overflow, written to `out` if that is given."""
    result = _logsumexp(x, dim, keepdim, name)
    return result if out is None else LayerCall("assign").op("assign", {"X": result}, into=out)


def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements, with shape [1]."""
    return LayerCall("mean", name).op("mean", {"X": x})


def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """Running sums along `axis`, by default the last. `exclusive` leaves each element out of its own sum."""
    return LayerCall("cumsum").op("cumsum", {"X": x}, axis=axis, exclusive=exclusive, reverse=reverse)


def l2_normalize(x: Variable, axis: int | None, epsilon: float = 1e-12, name: str | None = None) -> Variable:
    """`x / sqrt(sum(x ** 2) + epsilon)` along `axis`. A vector has only one, whatever `axis` says."""
    require_variable("l2_normalize", x=x)
    axis = 0 if len(x.shape) == 1 else 1 if axis is None else axis
    outputs = {"Out": 1, "Norm": 1}
    return LayerCall("l2_normalize", name).multi_op("norm", {"X": x}, outputs, axis=axis, epsilon=float(epsilon))[0]


def dist(x: Variable, y: Variable, p: float = 2) -> Variable:
    """The `p`-norm of all of `x - y`, with shape [1]. With `p=0` it counts the elements that differ."""
    return LayerCall("dist").op("dist", {"X": x, "Y": y}, p=float(p))


def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """`x`, scaled down if need be so that the L2 norm of all its elements is at most `max_norm`."""
    return LayerCall("clip_by_norm", name).op("clip_by_norm", {"X": x}, max_norm=float(max_norm))


def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine between each row of `X` and the same row of `Y`, or its only row, as [batch, 1]."""
    return LayerCall("cos_sim").multi_op("cos_sim", {"X": X, "Y": Y}, {"Out": 1, "XNorm": 1, "YNorm": 1})[0]
