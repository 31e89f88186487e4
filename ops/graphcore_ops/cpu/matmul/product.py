"""Matrix products: lays the factors out for our kernels, and picks one. BLAS's own threads would fight with ours."""

import functools
import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.matmul.blocked import multiply_in_blocks
from graphcore_ops.cpu.matmul.epilogue import Bias
from graphcore_ops.cpu.matmul.thin import is_thin, multiply_thin
from graphcore_ops.cpu.tables.arrays import is_one
from graphcore_ops.cpu.tables.integers import Integer
from graphcore_ops.ir.dtypes import DType, is_single_or_double
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule


def _batch_of(x: Array, y: Array) -> tuple[Integer, ...]:
    rank = max(x.ndim, y.ndim)
    pairs = list(zip(*[(1,) * (rank - each.ndim) + each.shape[:-2] for each in (x, y)], strict=True))
    if x.shape[-1] != y.shape[-2] or not all(is_one(a) or is_one(b) or a == b for a, b in pairs):
        raise OperandError(f"cannot multiply {list(x.shape)} by {list(y.shape)}")
    return tuple(b if is_one(a) else a for a, b in pairs)


def _as_stored(xp: ArrayModule, x: Array, batch: tuple[Integer, ...]) -> tuple[Array, bool]:
    """[matrices, rows, columns], where each matrix serves a run of the result's, and whether they are transposed."""
    own = (1,) * (len(batch) + 2 - x.ndim) + x.shape[:-2]
    stretched = [is_one(a) and not is_one(b) for a, b in zip(own, batch, strict=True)]
    if any(stretched) and not all(map(is_one, own[stretched.index(True) :])):
        x = xp.broadcast_to(x, (*batch, *x.shape[-2:]))
    is_transposed = not x.flags.c_contiguous and x.mT.flags.c_contiguous
    stored = xp.ascontiguousarray(x.mT if is_transposed else x)
    return stored.reshape(math.prod(x.shape[:-2]), *stored.shape[-2:]), is_transposed


@functools.lru_cache(64)
def _bounds(low: float, high: float, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.array([low, high], dtype)


def matmul_biased(xp: ArrayModule, x: Array, y: Array, bias: Array | None, *, low: float, high: float) -> Any:
    batch, (rows, depth), columns = _batch_of(x, y), x.shape[-2:], y.shape[-1]
    out = xp.empty((*batch, rows, columns), x.dtype)
    if bias is not None and not all(
        is_one(own) or own == n for own, n in zip(bias.shape, (rows, columns), strict=True)
    ):
        raise OperandError(f"a bias of {list(bias.shape)} does not fit {list(out.shape)}")
    if not (is_single_or_double(x.dtype) and out.size and depth):
        np.matmul(x, y, out=out)
        return out if bias is None else (out + bias).clip(low, high)
    if is_one(columns) and not is_one(rows) and bias is None and not x.flags.c_contiguous:
        return matmul(xp, y.mT, x.mT).reshape(out.shape)  # as a row, the result fills the vectors
    (x, x_transposed), (y, y_transposed) = _as_stored(xp, x, batch), _as_stored(xp, y, batch)
    results = out.reshape(math.prod(batch), rows, columns)
    steps = (-1, -1) if bias is None else tuple(int(not is_one(length)) for length in bias.shape)
    numbers = (x if bias is None else xp.ascontiguousarray(bias)).ravel()
    epilogue = Bias(numbers, steps[0], steps[1], _bounds(low, high, x.dtype))
    thin = 0 if x_transposed or not (y_transposed or is_one(columns)) else is_thin(rows, columns, depth * x.itemsize)
    multiply_thin(xp, x, y, results, epilogue, thin)
    multiply_in_blocks(xp, x, x_transposed, y, y_transposed, results, epilogue, 1 - thin)
    return out


def matmul(xp: ArrayModule, x: Array, y: Array) -> Any:
    return matmul_biased(xp, x, y, None, low=-math.inf, high=math.inf)
