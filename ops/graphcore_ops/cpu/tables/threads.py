"""The one pool of threads. They run only machine code (see `driver`), so a task reaches one within a microsecond."""

import ctypes
import os
import threading
from typing import Any

import numpy as np

from graphcore_ops.cpu.tables import cores
from graphcore_ops.cpu.tables.driver import Pool, Seat, driver
from graphcore_ops.cpu.tables.integers import Integer, larger, smaller

# This many multiply-adds take several times as long as handing them to another core.
WORK_PER_TASK = 250_000
_MOST_THREADS = 1024

_memory = np.zeros(Pool.SEATS + (_MOST_THREADS + 1) * Seat.SIZE, np.int64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_memory))  # threads go on reading it while Python shuts down
_words = _memory[-_memory.ctypes.data % 64 // 8 :]
ADDRESS: int = _words.ctypes.data
_lock = threading.RLock()


def size() -> int:
    return min(cores.thread_count, _MOST_THREADS)


def task_count(work: Integer, at_most: Integer) -> Integer:
    """How many tasks to cut a job into. `work` is its cost in multiply-adds at full speed."""
    return 1 if size() == 1 else larger(1, smaller(smaller(at_most, size()), work // WORK_PER_TASK))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _c_api(name: str, result: Any, *parameters: Any) -> Any:
    """Python's own threads and locks work on every system, and need no GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((f"PyThread_{name}", ctypes.pythonapi))


def started() -> int:
    return int(_words[Pool.THREADS])


def start(count: int) -> None:
    """See to it that there are so many threads, counting the caller's."""
    if count <= started():
        return
    acquire = _c_api("acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    pause = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    _words[Pool.YIELD : Pool.RELEASE + 1] = [*map(_address, (pause, acquire, _c_api("release_lock", None)))]
    with _lock:
        while (number := started()) < count:
            # The seat counts before its thread starts. One whose thread never does is harmless, and two on one are not.
            _words[Pool.THREADS], seat = number + 1, _words[Pool.SEATS + (number - 1) * Seat.SIZE :]
            acquire(lock := _c_api("allocate_lock", ctypes.c_void_p)(), 1)
            seat[Seat.POOL], seat[Seat.LOCK] = ADDRESS, lock
            new_thread = _c_api("start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
            new_thread(driver().serve, seat.ctypes.data)


def _start_afresh() -> None:
    """As a forked child must, since it inherits no threads."""
    global _lock
    _lock = threading.RLock()
    _words[: Pool.SEATS + started() * Seat.SIZE] = 0
    _words[Pool.THREADS] = 1


_start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
