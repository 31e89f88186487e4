"""Calls BLAS on one thread, and leaves the user's own setting as it was."""

import functools
import os
import threading
from typing import Any

import numpy as np

from graphcore_ops.interrupts import signals_deferred
from graphcore_ops.ir.primitive import Array


@functools.cache
@signals_deferred()
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Since threadpoolctl 3.8 the first thread to set OpenBLAS's count owns it, and the others are ignored.
    getattr(library, "clear_controlling_thread", lambda: None)()


class _Limits:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.callers: dict[int, int] = {}  # the thread of each call
        self.saved: dict[tuple[Any, int], int] = {}  # by library and thread, which is 0 for a process-wide setting

    def restore(self) -> None:
        for library, thread in list(self.saved):
            if thread == threading.get_ident() or not (thread or self.callers):
                _set_threads(library, self.saved[library, thread])
                del self.saved[library, thread]

    def after_fork(self) -> None:
        """The callers live on only in the parent."""
        self.lock, self.callers = threading.RLock(), {}
        self.restore()


_limits = _Limits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits.after_fork)


def serial_matmul(*operands: Array) -> None:
    """`np.matmul(x, y, out)`."""
    thread = threading.get_ident()
    try:
        with _limits.lock:
            _limits.callers[id(operands)] = thread
            for library in _libraries():
                is_per_thread = library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"
                _limits.saved.setdefault((library, thread * is_per_thread), library.get_num_threads())
                _set_threads(library, 1)
        np.matmul(*operands)
    finally:
        _limits.callers.pop(id(operands), None)
        with _limits.lock:
            _limits.restore()
