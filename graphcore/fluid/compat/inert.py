"""Functions that Fluid programs call, and that have nothing to do here."""

import contextlib
from collections.abc import Iterator

from graphcore.errors import fail
from graphcore.program.program import Program


def in_dygraph_mode() -> bool:
    """Always false: every program here is a static graph."""
    return False


def disable_dygraph() -> None:
    """Static graphs are the only mode, so there is nothing to switch."""


disable_imperative = disable_dygraph


def is_compiled_with_xpu() -> bool:
    """Always false."""
    return False


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """A hint that changes no result, and is not followed: the compiler decides what the host and the GPU compute."""
    if device not in ("cpu", "gpu", "", None):
        raise fail(f"device must be 'cpu', 'gpu' or None, not {device!r}")
    yield


def memory_optimize(
    input_program: Program,
    skip_opt_set: object = None,
    print_log: bool = False,
    level: int = 0,
    skip_grads: bool = True,
) -> None:
    """Does nothing, as in Fluid 1.8. Memory is always reused."""


def release_memory(input_program: Program, skip_opt_set: object = None) -> None:
    """Does nothing, as in Fluid 1.8. Memory is always let go after its last use."""
