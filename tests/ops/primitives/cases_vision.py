"""Convolution and pooling, and normalization with short runs."""

import functools

from table import case

from graphcore_ops.primitives.convolution.convolve import convolve, convolve_transposed
from graphcore_ops.primitives.convolution.pooling import max_pool, take_chosen
from graphcore_ops.primitives.convolution.resampling import resample
from graphcore_ops.primitives.matmul.epilogues import matmul_biased
from graphcore_ops.primitives.nn.normalization import normalize, normalize_rows
from graphcore_ops.primitives.tensor.creation import constant


def convolution(name, primitive, image, filters, size, **changes):
    ones = (1,) * len(size)
    sweep = {"strides": ones, "dilations": ones, "before": (0,) * len(size), "groups": 1} | changes
    build = functools.partial(primitive, **sweep)
    case(name, lambda x, w: build(x, w, size), lambda draw, n: [draw.normal(n, *image), 0.3 * draw.normal(*filters)])


convolution("convolve", convolve, (2, 5, 6), (3, 2, 3, 2), (3, 5), strides=(2, 1), dilations=(1, 2), before=(1, 0))
convolution("convolve_pointwise", convolve, (3, 2, 2), (4, 3, 1, 1), (2, 2))
convolution("convolve_depthwise", convolve, (3, 6), (3, 1, 3), (3,), strides=(2,), before=(1,), groups=3)
convolution("convolve_volumes", convolve, (4, 3, 3, 3), (6, 2, 2, 2, 2), (2, 2, 3), before=(0, 0, 1), groups=2)
convolution("convolve_transposed", convolve_transposed, (4, 2, 3), (4, 3, 2, 3), (5, 7), strides=(3, 2), groups=2)


for name, bias in {"matmul_biased_rows": (3, 1), "matmul_biased_columns": (1, 5)}.items():
    case(
        name,
        functools.partial(matmul_biased, low=0.0, high=1.5),
        lambda draw, n, bias=bias: [draw.normal(3, 2), draw.normal(n, 2, 5), draw.normal(*bias)],
    )


def pooled(x):
    """The last column of windows is all padding."""
    return max_pool(x, (3, 4), window=(3, 2), strides=(2, 2), before=(1, 0))


case(
    "max_pool",
    lambda x: max_pool(x, (3, 3), window=(3, 2), strides=(2, 2), before=(1, 0)),
    lambda draw, n: [draw.normal(n, 7, 5, 5)],
)
case("take_chosen", lambda x: take_chosen(x, pooled(x)[1]), lambda draw, n: [draw.normal(n, 2, 5, 5)])
case(
    "normalize_short_runs",
    functools.partial(normalize, epsilon=1e-3),
    lambda draw, n: [draw.normal(79 * n, 19, 2) + 3, draw.normal(19), draw.normal(19)],
)
case(
    "normalize_rows",
    lambda *operands: normalize_rows(*operands, epsilon=1e-3)[0],
    lambda draw, n: [draw.normal(13 * n, 19) + 3, draw.normal(19), draw.normal(19)],
)


def resampled(x, *weights):
    """Some taps lie beyond the edges. The last axis takes its nearest pixels."""
    firsts = [constant(each, "float64") for each in ([-2, 0, 1, 3], [4, -1, 2], [0, 0, 1, 5, 1])]
    return resample(x, tuple(firsts), (weights[:3], weights[3:], ()))


case("resample", resampled, lambda draw, n: [draw.normal(n, 2, 3, 5, 2), *map(draw.normal, (4, 4, 4, 3, 3))])
