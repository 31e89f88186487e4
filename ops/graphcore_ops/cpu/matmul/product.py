"""Matrix products on our own threads. BLAS's threads spin after each call and would starve ours."""

import functools
import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.matmul.blas import serial_matmul
from graphcore_ops.cpu.native.threads import even_ranges, run_tasks, task_count
from graphcore_ops.interrupts import signals_deferred
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule

# Up to this many multiply-adds OpenBLAS stays on the calling thread of its own accord.
_SERIAL_IN_BLAS = 1 << 18


def _readable_by_blas(xp: ArrayModule, x: Array) -> Any:
    small, large = sorted(x.strides[-2:])
    return x if small == x.itemsize and large >= x.itemsize else xp.ascontiguousarray(x)


def _own_kernel_can(x: Array, y: Array, out: Array) -> bool:
    if not (out.size and y.shape[-2] and is_single_or_double(out.dtype) and out.flags.carray):
        return False
    batch = out.shape[:-2]
    return not batch or (_repeats_in_runs(x.shape[:-2], batch) and _repeats_in_runs(y.shape[:-2], batch))


def _suits_own_kernel(x: Array, y: Array, out: Array) -> bool:
    """A block of each factor must fit the second-level cache. A lone column or row would waste most of each vector."""
    depth, columns = y.shape[-2:]
    if not _own_kernel_can(x, y, out):
        return False
    if x.nbytes <= 1 << 18 and y.nbytes <= 1 << 19:
        return True  # BLAS is no quicker on the whole, and cannot be replayed
    rows, y_bytes = x.shape[-2], depth * columns * y.itemsize
    if out.ndim > 2 and rows * depth * (columns + 15) <= _SERIAL_IN_BLAS // 2:
        return True  # BLAS would be called for each small matrix
    if rows < 6:  # as in the steps of a loop over a small batch, which do not repay a copy of the right factor
        if rows > 1 and y.mT.flags.carray:
            return True
        return y.flags.carray and not columns % 16 and depth <= 1024 and y_bytes <= 1 << (19 if rows == 1 else 21)
    # BLAS does better where ours would stride through much memory.
    strides_through_x = x.strides[-1] > x.itemsize and depth * rows * x.itemsize > 1 << 18 and columns > 32
    return columns >= 6 and depth <= 2048 and not strides_through_x and (rows >= 18 or y_bytes <= 1 << 22)


def _repeats_in_runs(batch: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Whether broadcasting stretches only the last of the batch axes."""
    count = math.prod(batch)
    batch = (1,) * (len(whole) - len(batch)) + batch
    kept = next((axis for axis, pair in enumerate(zip(batch, whole, strict=True)) if pair[0] != pair[1]), len(whole))
    return count == math.prod(batch[:kept])


@functools.cache
@signals_deferred()
def _own_kernel() -> Any:
    from graphcore_ops.cpu.matmul.blocked import multiply_small  # which loads Numba

    return multiply_small


def _result(xp: ArrayModule, x: Array, y: Array, out: Array | None) -> Any:
    if x.shape[-1] != y.shape[-2]:
        raise OperandError(f"cannot multiply {list(x.shape)} by {list(y.shape)}")
    if out is not None:
        return out
    shapes = x.shape[:-2], y.shape[:-2]
    batch = np.broadcast_shapes(*shapes) if all(shapes) else shapes[0] or shapes[1]
    return xp.empty((*batch, x.shape[-2], y.shape[-1]), x.dtype)


def matmul_biased(xp: ArrayModule, x: Array, y: Array, bias: Array, *, low: float, high: float) -> Any:
    out = _result(xp, x, y, None)
    if _suits_own_kernel(x, y, out):
        _own_kernel()(xp, x, y, out, bias, low, high)
        return out
    np.add(matmul(xp, x, y, out=out), bias, out=out)
    return out if (low, high) == (-math.inf, math.inf) else out.clip(low, high, out=out)


def matmul(xp: ArrayModule, x: Array, y: Array, *, out: Array | None = None) -> Any:
    rows, depth, columns = x.shape[-2], x.shape[-1], y.shape[-1]
    out = _result(xp, x, y, out)
    if _suits_own_kernel(x, y, out):
        _own_kernel()(xp, x, y, out)
        return out
    if max(x.size * columns, y.size * rows) <= _SERIAL_IN_BLAS:
        return np.matmul(x, y, out=out)
    x, y = _readable_by_blas(xp, x), _readable_by_blas(xp, y)
    # Thin products are bound by memory, which the second term stands for.
    tasks = task_count(out.size * depth + 16 * (x.size + y.size + out.size), max(out.shape))
    run_tasks(serial_matmul, [(x, y, out)] if tasks == 1 else _split(x, y, out, tasks))
    return out


def _split(x: Array, y: Array, out: Array, tasks: int) -> list[tuple[Array, Array, Array]]:
    """Cut along a batch axis that divides well, or else along the result's longer side."""
    even = [
        axis for axis in range(-out.ndim, -2) if math.ceil(out.shape[axis] / tasks) * tasks <= 1.2 * out.shape[axis]
    ]
    axis = even[0] if even else -2 if out.shape[-2] >= out.shape[-1] else -1

    def part(array: Array, summed_axis: int, span: tuple[int, int]) -> Array:
        if axis == summed_axis or array.ndim < -axis or array.shape[axis] != out.shape[axis]:
            return array
        return array[(slice(None),) * (array.ndim + axis) + (slice(*span),)]

    return [(part(x, -1, span), part(y, -2, span), part(out, 0, span)) for span in even_ranges(out.shape[axis], tasks)]
