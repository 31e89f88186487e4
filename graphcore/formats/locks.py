"""Locks on folders. Many network and FUSE mounts have none, so callers must get by without them."""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator

if sys.platform != "win32":
    import fcntl

_thread_locks: weakref.WeakValueDictionary[str, threading.RLock] = weakref.WeakValueDictionary()
_table_lock = threading.Lock()


def _forget_other_threads() -> None:
    global _table_lock
    _table_lock = threading.Lock()
    _thread_locks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


@contextlib.contextmanager
def locked(folder: str, exclusive: bool) -> Iterator[bool]:
    """Keeps out other threads, and other processes too where the file system can. Gives whether it can."""
    key = os.path.realpath(folder)
    with _table_lock:
        among_threads = _thread_locks.setdefault(key, threading.RLock())
    with among_threads, process_lock(folder, exclusive) as is_held:
        yield is_held


@contextlib.contextmanager
def process_lock(folder: str, exclusive: bool = True, wait: bool = True) -> Iterator[bool]:
    """Gives whether the file system has locks. Without `wait`, a lock that is taken raises BlockingIOError."""
    with contextlib.ExitStack() as stack:
        is_held = False
        if sys.platform != "win32":
            try:
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                fcntl.flock(
                    descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB)
                )
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing would leave it to a forked child
                is_held = True
            except BlockingIOError:
                raise
            except OSError:
                pass
        yield is_held
