"""Max pooling and its gradient."""

import math
from typing import Any

from graphcore_ops.cuda.convolution.windows import AXES, sweep_arguments
from graphcore_ops.cuda.launch import for_each, for_each_block, kernels
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution import pooling as portable
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions

Ints = tuple[int, ...]

# A window of this many pixels is worth a block of threads.
_WIDE_WINDOW = 64


def max_pool(
    xp: ArrayModule, x: Array, size: Ints, *, window: Ints, strides: Ints, before: Ints, unused: Ints = ()
) -> Any:
    if len(size) > AXES:
        return portable.max_pool.function(xp, x, size, window=window, strides=strides, before=before)
    require_positions(x.shape[2:], window, size)
    y, choice = (xp.empty((*x.shape[:2], *size), dtype) for dtype in (x.dtype, portable.choice_type(x.dtype)))
    sweep = sweep_arguments(Sweep(x.shape[2:], window, size, strides, (1,) * len(size), before))
    find, arguments = kernels(xp, "convolution/pooling", x.dtype), (*sweep, xp.ascontiguousarray(x), y, choice)
    if (taps := math.prod(window)) < _WIDE_WINDOW:
        for_each(find("max_pool"), y.size, *arguments)
    else:
        for_each_block(find("max_pool_wide"), y.size, taps // 4, *arguments)
    return y, choice


def spread_chosen(xp: ArrayModule, y: Array, choice: Array, size: Ints) -> Any:
    require(y.shape == choice.shape, f"a gradient of {list(y.shape)} does not fit a result of {list(choice.shape)}")
    x, kernel = xp.zeros((*y.shape[:2], *size), y.dtype), kernels(xp, "convolution/pooling", y.dtype)("spread_chosen")
    for_each(kernel, y.size, math.prod(y.shape[2:]), math.prod(size), *map(xp.ascontiguousarray, (y, choice)), x)
    return x
