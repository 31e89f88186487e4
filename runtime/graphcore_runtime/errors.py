"""Ties a failure to the node that caused it."""

import contextlib
from collections.abc import Callable, Iterator


class NodeError(Exception):
    """A node failed. `origin` is whatever its builder recorded, and `__cause__` is the failure."""

    def __init__(self, origin: object) -> None:
        super().__init__(origin)
        self.origin = origin


# What shape rules and kernels raise on bad data. Anything else is a defect, and keeps its traceback.
DATA_ERRORS = (ValueError, IndexError, ArithmeticError)


@contextlib.contextmanager
def blaming(origin: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except DATA_ERRORS as error:
        raise NodeError(origin()) from error
