"""Reuse of large host arrays. Fresh ones cost more in page faults than most arithmetic on them.

An array is a lease on a pooled block. The block returns to the pool when the array and all its views
are gone, so a fetched array is simply a lease that the caller holds, and concurrent runs never meet.
"""

import bisect
import math
import os
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.graph import DType
from graphcore_ops.primitive import Array

# The C allocator recycles smaller blocks by itself.
SMALLEST_POOLED_BYTES = 1 << 16
_ALIGNMENT = 64


class _Block(NamedTuple):
    capacity: int
    memory: memoryview


def _capacity(block: _Block) -> int:
    return block.capacity


class BufferPool:
    """Hands out the smallest idle block that fits, and holds little more than was ever in use at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Block] = []  # by capacity, the most recently used first
        self._leases: dict[int, tuple[weakref.ref[Array], _Block]] = {}
        # Leases end in any thread and at any moment, even inside the lock, so they only queue here.
        self._ended: list[weakref.ref[Array]] = []
        self.held_bytes = self._leased_bytes = self._peak_bytes = 0
        if hasattr(os, "register_at_fork"):
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        count = math.prod(shape)
        needed = count * dtype.itemsize
        if needed < SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        with self._lock:
            block = self._take(needed)
            # Its base is not an array, so every view made later keeps this very object alive.
            owner = np.frombuffer(block.memory, dtype, count)
            lease = weakref.ref(owner, self._ended.append)
            self._leases[id(lease)] = lease, block
        return owner.reshape(shape)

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

    def _take(self, needed: int) -> _Block:
        while self._ended:
            _, block = self._leases.pop(id(self._ended.pop()))
            self._leased_bytes -= block.capacity
            bisect.insort_left(self._idle, block, key=_capacity)
        index = bisect.bisect_left(self._idle, needed, key=_capacity)
        fits = index < len(self._idle) and self._idle[index].capacity <= 2 * needed
        block = self._idle.pop(index) if fits else self._allocate(needed)
        self._leased_bytes += block.capacity
        self._peak_bytes = max(self._peak_bytes, self._leased_bytes)
        return block

    def _allocate(self, needed: int) -> _Block:
        # Rounded up by at most an eighth, so that a slightly longer batch fits the same block.
        step = 1 << (needed.bit_length() - 4)
        capacity = -(-needed // step) * step
        limit = 2 * max(self._peak_bytes, self._leased_bytes + capacity)
        while self._idle and self.held_bytes + capacity > limit:
            self.held_bytes -= self._idle.pop(0).capacity
        raw = np.empty(capacity + _ALIGNMENT, np.uint8)
        self.held_bytes += capacity
        return _Block(capacity, raw[-raw.ctypes.data % _ALIGNMENT :].data)
