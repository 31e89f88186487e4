"""Products of one matrix with a batch, for which CuPy would first list the matrices' addresses in three launches."""

import math
from typing import Any

from graphcore_ops.ir.primitive import Array, ArrayModule


def matmul(xp: ArrayModule, x: Array, y: Array) -> Any:
    if x.ndim > 2 == y.ndim:  # the batch is only more rows
        return xp.matmul(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    if y.ndim > 2 == x.ndim and len(x) <= y.shape[-1]:  # its copies are no larger than `y`
        x = xp.broadcast_to(x, (*y.shape[:-2], *x.shape))
    return xp.matmul(x, y)
