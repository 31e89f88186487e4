"""Lets a plan's first run start over once a user's function has shown what it returns.

A plan is compiled for fixed layouts, and `py_func` need not keep to its declared ones. No call is repeated for that:
the second attempt is given what the first one's calls returned.
"""

import collections
import contextlib
import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from graphcore_runtime.state.tensor import LoDTensor


class StartOver(Exception):
    """The plan was compiled for other layouts than a function returned."""


class Journal:
    """What the calls of one run have returned."""

    def __init__(self) -> None:
        self.callers: set[Hashable] = set()
        self._returned: dict[Hashable, Any] = {}
        self._counts: collections.Counter[Hashable] = collections.Counter()

    def attempt(self) -> contextlib.AbstractContextManager[None]:
        self._counts.clear()
        return _writing_to(self)

    def call(self, caller: Hashable, function: Callable[..., Any], tensors: tuple[LoDTensor | None, ...]) -> Any:
        self.callers.add(caller)
        self._counts[caller] += 1
        # Random inputs are drawn again, and the earlier result would not belong to them.
        digests = [x and hashlib.sha256(np.ascontiguousarray(x).data).digest() for x in tensors]
        if (key := (caller, self._counts[caller], *digests)) not in self._returned:
            with _writing_to(None):  # the function may run programs of its own
                self._returned[key] = function(*tensors)
        return self._returned[key]


class _Current(threading.local):
    journal: Journal | None = None


_current = _Current()


@contextlib.contextmanager
def _writing_to(journal: Journal | None) -> Iterator[None]:
    outer, _current.journal = _current.journal, journal
    try:
        yield
    finally:
        _current.journal = outer


def journaled(caller: Hashable, function: Callable[..., Any], *tensors: LoDTensor | None) -> Any:
    """`function(*tensors)`, unless an earlier attempt at this run has made that call."""
    return _current.journal.call(caller, function, tensors) if _current.journal else function(*tensors)


def may_start_over(caller: Hashable) -> bool:
    """Each caller gets one chance, at its first call, so that a run cannot start over for ever."""
    return _current.journal is not None and caller not in _current.journal.callers
