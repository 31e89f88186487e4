"""Automatic names. Saved models are loaded by them, so they follow Fluid exactly."""

import collections
import contextlib
from collections.abc import Iterator

from graphcore.program.defaults import Default


class UniqueNameGenerator:
    """Numbers each key's uses: `fc_0`, `fc_1`, ..."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self.ids: collections.Counter[str] = collections.Counter()
        self.history: list[str] = []

    def __call__(self, key: str) -> str:
        number = self.ids[key]
        self.ids[key] += 1
        self.history.append(key)
        return f"{self.prefix}{key}_{number}"

    def rewind(self, length: int) -> None:
        """Take back every name after the first `length`."""
        self.ids.subtract(self.history[length:])
        del self.history[length:]


_generator = Default(UniqueNameGenerator())


def current() -> UniqueNameGenerator:
    return _generator.get()


def generate(key: str) -> str:
    """A new name that starts with `key`."""
    return _generator.get()(key)


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: object = None
) -> UniqueNameGenerator:
    """Number names with another generator, by default a fresh one, and return the old one.

    `new_para_name_checker` served only dygraph mode.
    """
    old = _generator.get()
    _generator.set(new_generator or UniqueNameGenerator())
    return old


@contextlib.contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Number names afresh inside the block, in this thread. A string becomes their prefix."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    if new_generator is None or isinstance(new_generator, str):
        new_generator = UniqueNameGenerator(new_generator)
    with _generator.guard(new_generator):
        yield
