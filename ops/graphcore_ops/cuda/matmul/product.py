"""Products that broadcast, for which CuPy would first list the matrices' addresses in three launches."""

import math
from typing import Any

import numpy as np

from graphcore_ops.ir.primitive import Array, ArrayModule


def matmul(xp: ArrayModule, x: Array, y: Array) -> Any:
    if x.ndim > 2 == y.ndim:  # the batch is only more rows
        return xp.matmul(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    if x.shape[:-2] != y.shape[:-2]:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        repeated = [xp.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (x, y)]
        # CuPy copies the repeats in one launch. That is allowed no more room than an operand or the result takes.
        if max(each.size for each in repeated) <= max(x.size, y.size, math.prod(batch) * x.shape[-2] * y.shape[-1]):
            x, y = repeated
    return xp.matmul(x, y)
