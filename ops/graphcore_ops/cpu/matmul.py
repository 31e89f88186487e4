"""Matrix products on our own threads. BLAS's threads spin after each call and would starve ours."""

import functools
import math
import os
import threading
from typing import Any

import numpy as np

from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.errors import OperandError
from graphcore_ops.primitive import Array, ArrayModule

# Up to this many multiply-adds OpenBLAS stays on the calling thread of its own accord.
_SERIAL_IN_BLAS = 1 << 18


@functools.cache
def _blas_libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


class _OneBlasThread:
    """Holds BLAS to one thread while any caller is inside, then restores the user's setting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._saved: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._saved = [(library, library.get_num_threads()) for library in _blas_libraries()]
                for library, _ in self._saved:
                    library.set_num_threads(1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._restore()

    def _restore(self) -> None:
        while self._saved:
            library, count = self._saved.pop()
            library.set_num_threads(count)

    def after_fork(self) -> None:
        """The callers that were inside live on only in the parent."""
        self._lock, self._callers = threading.Lock(), 0
        self._restore()


one_blas_thread = _OneBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.after_fork)


def _readable_by_blas(xp: ArrayModule, x: Array) -> Any:
    small, large = sorted(x.strides[-2:])
    return x if small == x.itemsize and large >= x.itemsize else xp.ascontiguousarray(x)


def _suits_own_kernel(x: Array, y: Array, out: Array) -> bool:
    """The right factor must fit the second-level cache. A lone column or row would waste most of each vector."""
    depth, columns = y.shape[-2:]
    if not (out.size and depth and out.dtype.char in "fd" and out.flags.carray):
        return False
    if out.ndim > 2 and not (
        _repeats_in_runs(x.shape[:-2], out.shape[:-2]) and _repeats_in_runs(y.shape[:-2], out.shape[:-2])
    ):
        return False
    if x.size * (columns + 15) <= _SERIAL_IN_BLAS // 2:
        return True
    is_read_in_place = y.flags.carray and not columns % 16
    is_read_once = is_read_in_place and 2 <= x.shape[-2] <= 8  # as in the steps of a loop over a small batch
    return (
        depth * columns * y.itemsize <= 1 << (21 if is_read_once else 19)
        and depth <= 1024
        and columns >= 6
        and (is_read_in_place or x.shape[-2] >= 6)
    )


def _repeats_in_runs(batch: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Whether broadcasting stretches only the last of the batch axes."""
    count = math.prod(batch)
    batch = (1,) * (len(whole) - len(batch)) + batch
    kept = next((axis for axis, pair in enumerate(zip(batch, whole, strict=True)) if pair[0] != pair[1]), len(whole))
    return count == math.prod(batch[:kept])


@functools.cache
def _own_kernel() -> Any:
    from graphcore_ops.cpu.small_matmul import multiply_small  # which loads Numba

    return multiply_small


def matmul(xp: ArrayModule, x: Array, y: Array, *, out: Array | None = None) -> Any:
    rows, depth, columns = x.shape[-2], x.shape[-1], y.shape[-1]
    if depth != y.shape[-2]:
        raise OperandError(f"cannot multiply {list(x.shape)} by {list(y.shape)}")
    if out is None:
        batch = () if x.ndim == y.ndim == 2 else np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        out = xp.empty((*batch, rows, columns), x.dtype)
    if _suits_own_kernel(x, y, out):
        _own_kernel()(xp, x, y, out)
        return out
    if max(x.size * columns, y.size * rows) <= _SERIAL_IN_BLAS:
        return np.matmul(x, y, out=out)
    x, y = _readable_by_blas(xp, x), _readable_by_blas(xp, y)
    # Thin products are bound by memory, which the second term stands for.
    tasks = task_count(out.size * depth + 16 * (x.size + y.size + out.size), max(out.shape))
    with one_blas_thread:
        run_tasks(np.matmul, [(x, y, out)] if tasks == 1 else _split(x, y, out, tasks))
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
