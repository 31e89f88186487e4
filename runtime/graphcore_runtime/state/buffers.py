"""Reuse of large host arrays. Fresh ones cost more in page faults than most arithmetic on them.

An array is a lease on a pooled block. The block returns to the pool when the array and all its views are gone, so a
fetched array is simply a lease that the caller holds, and concurrent runs never meet.

Each change to the pool is one operation on a list. So it needs no lock, and an interruption can only free a block.
"""

from __future__ import annotations

import collections
import contextlib
import math
import time
import weakref
from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array

# The C allocator recycles smaller blocks by itself.
SMALLEST_POOLED_BYTES = 1 << 16
# Blocks that no run has wanted for this long go back to the system.
IDLE_SECONDS = 2.0
_ALIGNMENT = 64
# Each doubling of the size has this many size classes, so that a slightly longer batch fits the same block.
_CLASSES_PER_DOUBLING = 8


class _Block(np.ndarray[Any, Any]):
    # A weak reference must itself be alive to report the end of its array.
    lease: _Lease | None


class _Lease(weakref.ref[Array]):
    __slots__ = ("block", "period")
    block: _Block
    period: int


def _size_class(size: int) -> int:
    shift = (size - 1).bit_length() - 4
    return _CLASSES_PER_DOUBLING * (shift - 1) - (-size >> shift)


def _capacity(size_class: int) -> int:
    shift, steps = divmod(size_class, _CLASSES_PER_DOUBLING)
    return (_CLASSES_PER_DOUBLING + steps) << shift


class BufferPool:
    """Hands out the smallest idle block that fits, if that is at most twice as large as needed."""

    def __init__(self) -> None:
        # By size class, the leases that have ended, oldest first.
        self._idle = [collections.deque[_Lease]() for _ in range(65 * _CLASSES_PER_DOUBLING)]
        self._period = 0
        # Call tables keep their arenas here between runs, which is quicker than a new lease.
        self.arenas: list[Array] = []
        self.next_trim = math.inf

    @property
    def idle_bytes(self) -> int:
        ended = sum(len(ended) * _capacity(size_class) for size_class, ended in enumerate(self._idle))
        return ended + sum(map(len, self.arenas))

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        count = math.prod(shape)
        needed = count * dtype.itemsize
        if not SMALLEST_POOLED_BYTES <= needed < 1 << 62:
            return np.empty(shape, dtype)
        block, size_class = self._take(_size_class(needed))
        # Its base is not an array, so every view made later keeps this very object alive.
        owner = np.frombuffer(block.data, dtype, count)
        lease = block.lease = _Lease(owner, self._idle[size_class].append)
        lease.block, lease.period = block, self._period
        return owner.reshape(shape)

    def new_arena(self, size: int) -> Array:
        return self.empty((max(size, SMALLEST_POOLED_BYTES),), np.dtype(np.uint8))

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def copy(self, array: Any) -> Array:
        result = self.empty(array.shape, array.dtype)
        result[...] = array
        return result

    def ascontiguousarray(self, array: Array) -> Array:
        """`array` if it is dense, aligned and writable, which is what compiled kernels take; else a copy."""
        return array if array.flags.carray else self.copy(array)

    def trim(self) -> None:
        """Free the blocks that have not been used since the last call. Runs call it once `next_trim` has come."""
        self.arenas.clear()
        for ended in filter(None, self._idle):
            for _ in range(sum(getattr(lease, "period", -1) < self._period for lease in ended.copy())):
                _free_oldest(ended)
        self._period += 1
        self.next_trim = time.monotonic() + IDLE_SECONDS

    def release(self) -> None:
        """Free every idle block."""
        self.arenas.clear()
        for ended in self._idle:
            while ended:
                _free_oldest(ended)

    def _take(self, wanted: int) -> tuple[_Block, int]:
        for size_class in range(wanted, wanted + _CLASSES_PER_DOUBLING):
            if ended := self._idle[size_class]:
                try:
                    return ended.pop().block, size_class
                except (IndexError, AttributeError):  # another thread was first, or the lease was cut short
                    continue
        # The new block can serve whatever a slightly smaller one did, so growing batches leave no trail.
        if smaller := next(filter(None, self._idle[wanted - _CLASSES_PER_DOUBLING + 1 : wanted]), None):
            _free_oldest(smaller)
        self.next_trim = min(self.next_trim, time.monotonic() + IDLE_SECONDS)
        try:
            raw = _aligned_bytes(_capacity(wanted))
        except MemoryError:
            self.release()
            raw = _aligned_bytes(_capacity(wanted))
        return raw.view(_Block), wanted


def _aligned_bytes(count: int) -> Array:
    raw = np.empty(count + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:count]


def on_cache_line(array: Array) -> Array:
    """A dense array, or a copy that starts on a cache line. NumPy's need not, and then every wide load reads two."""
    if array.ctypes.data % _ALIGNMENT == 0:
        return array
    result = _aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def _free_oldest(ended: collections.deque[_Lease]) -> None:
    with contextlib.suppress(IndexError, AttributeError):
        ended.popleft().block.lease = None


POOL = BufferPool()
