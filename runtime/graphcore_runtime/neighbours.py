"""Sharing the cores with a library that has a pool of its own, as PyTorch has OpenMP's."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, TypeVar

from graphcore_ops.cpu.backend import cores

Result = TypeVar("Result")


def thread_count() -> int:
    return cores.thread_count


class Neighbour:
    """The shared library at `path`, and the OpenMP runtime that it links, if that has GCC's interface."""

    def __init__(self, path: str) -> None:
        self._follows = not os.environ.get("GRAPHCORE_NUM_THREADS")
        library = ctypes.CDLL(path)
        self._library: Any = library if hasattr(library, "GOMP_parallel_start") else None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        """A forked child inherits none, but OpenMP would wait for them."""
        self._library = None

    def beside(self, threads: int, is_long: bool, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function on no more than the neighbour's number of `threads`, unless our own was set."""
        if threads < (own := cores.thread_count) and self._follows:
            try:
                cores.thread_count = threads
                return self.beside(threads, is_long, function, *arguments)
            finally:
                cores.thread_count = max(own, cores.thread_count)  # another thread may have restored it already
        if is_long and min(threads, own) > 1 and self._library and not self._library.omp_get_level():
            return self._while_asleep(threads, function, *arguments)
        return function(*arguments)

    def _while_asleep(self, threads: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """Left idle, OpenMP's threads would spin on our cores for milliseconds. So they get a lock to wait for."""
        library = self._library
        lock = (ctypes.c_int64 * 32)()  # room for any system's pthread_rwlock_t
        library.pthread_rwlock_init(lock, None)
        library.pthread_rwlock_wrlock(lock)
        try:
            library.GOMP_parallel_start(library.pthread_rwlock_rdlock, lock, threads)
            return function(*arguments)
        finally:
            library.pthread_rwlock_unlock(lock)
            if library.omp_get_level():  # Ctrl-C may have come before the start
                library.GOMP_parallel_end()
