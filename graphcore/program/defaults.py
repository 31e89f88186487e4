"""Defaults that a `with` block can replace, such as the main program and the global scope."""

import contextlib
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class _PerThread(threading.local):
    item: Any = None


class Default(Generic[Item]):
    """Each thread may replace it for itself. One that has not sees what the main thread sees."""

    def __init__(self, item: Item) -> None:
        self.own, self.main = _PerThread(), SimpleNamespace(item=item)

    def get(self) -> Item:
        item: Item = self.own.item or self.main.item
        return item

    def set(self, item: Item) -> None:
        self._holder().item = item

    @contextlib.contextmanager
    def guard(self, item: Item) -> Iterator[None]:
        holder = self._holder()
        old = holder.item
        try:
            holder.item = item
            yield
        finally:
            holder.item = old

    def _holder(self) -> _PerThread | SimpleNamespace:
        # A thread that forks is the child's main thread, and may be inside a guard of its own.
        is_main = threading.current_thread() is threading.main_thread() and self.own.item is None
        return self.main if is_main else self.own
