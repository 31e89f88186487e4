"""Keeps a scope whole: nobody sees a part of a training step."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeAlias

from graphcore_ops.interrupts import signals_deferred

# Changes the state. It cannot fail on data, and calling it again after an interruption completes it.
Commit: TypeAlias = Callable[[], object]


class Gate:
    """Runs that write take turns. Runs that only read go beside them and each other, and wait only for a commit.

    A reader announces itself and then looks for a commit; a writer does the reverse. So one of the two always sees
    the other, and readers need no lock. A thread may come in again, as a signal handler or a `py_func` does.
    """

    def __init__(self) -> None:
        self.commits = 0
        # What each plan's guard has found of this state.
        self.checked: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
        self._reset()
        _gates.add(self)

    def _reset(self) -> None:
        self._turn, self._closed = threading.RLock(), threading.RLock()
        self._readers: dict[int, bool] = {}  # by thread
        self._commit: Commit | None = None

    def read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that reads the state."""
        thread, readers = get_ident(), self._readers
        if thread in readers:
            return function(*arguments)
        try:
            readers[thread] = True
            if self._commit:
                del readers[thread]
                self._admit(thread)
            return function(*arguments)
        finally:
            readers.pop(thread, None)

    def _admit(self, thread: int) -> None:
        with self._closed:
            self._finish()  # there is a commit left only if a signal handler has interrupted this very thread's
            self._readers[thread] = True

    def step(self, compute: Callable[..., tuple[Any, Commit] | None], *arguments: Any) -> Any:
        """Call a function that reads the state, and gives None or else a result and its commit. Returns the result."""
        thread = get_ident()
        was_reading = self._readers.pop(thread, False)  # or two such threads would wait for each other
        with self._turn:
            try:
                if self._commit:
                    self._finish()
                if not (computed := compute(*arguments)):
                    return None
                with self._closed:
                    try:
                        result, self._commit = computed
                        self._finish()
                    except BaseException:
                        try:
                            with signals_deferred():
                                self._finish()
                        finally:
                            self._commit = None
                        raise
                return result
            finally:
                if was_reading:
                    self._readers[thread] = True

    def write(self, commit: Commit) -> None:
        self.step(lambda: (None, commit))

    def _finish(self) -> None:
        while self._commit and self._readers.copy():  # copying takes the dict's lock, where there is no GIL
            time.sleep(5e-5)
        if commit := self._commit:
            self.commits += 1
            commit()
            self._commit = None


_gates: weakref.WeakSet[Gate] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    """A child gets a copy of every scope, so forking counts as reading them all."""
    _forking.gates = [gate for gate in _gates.copy() if get_ident() not in gate._readers]
    for gate in _forking.gates:
        gate._admit(get_ident())


def _after_fork_in_parent() -> None:
    for gate in vars(_forking).pop("gates", ()):
        gate._readers.pop(get_ident(), None)


def _after_fork_in_child() -> None:
    """The runs that other threads were making go on only in the parent."""
    vars(_forking).clear()
    for gate in _gates:
        gate._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
