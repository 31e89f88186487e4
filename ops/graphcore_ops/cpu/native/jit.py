"""The decorators that mark Python for Numba. They compile nothing, and do not import it.

So a process whose kernels are all in the cache never loads Numba.
"""

import functools
from collections.abc import Callable
from typing import Any

from graphcore_ops.cpu.native.machine_code import Code, Compiled

# The kinds of a kernel's arguments; see `tables.arguments`.
Signature = tuple[Any, ...]


class Kernel:
    """A function that `xp.launch` can call. It allocates nothing, and returns None or a status: 0 if all is well.

    It is compiled once for each signature, and runs without the GIL.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def code(self, signature: Signature) -> Code:
        return Compiled(self.function.__module__, self.function.__name__, signature)

    def __call__(self, *arguments: Any) -> int:
        """Run it now, as one task."""
        from graphcore_ops.cpu.tables.launching import launch  # which stands on this module

        return launch(self, *arguments)


kernel = Kernel


class _ForKernels:
    """Something that only kernels can call. Numba asks for its type when it first meets it."""

    def __init__(self, declare: str, *arguments: Any) -> None:
        self._declare, self._arguments = declare, arguments

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from graphcore_ops.cpu.native import numba_types

        self._declared = getattr(numba_types, self._declare)(*self._arguments)  # its type holds it only weakly
        return numba_types.type_of(self._declared)

    def __call__(self, *_: Any) -> Any:
        raise TypeError("only a kernel can call this")


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    return _ForKernels("function", function, False)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper for inner loops, always compiled into its caller."""
    return _ForKernels("function", function, True)


def instruction(
    result: str | Callable[..., Any], vectors: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(builder, *values)` callable from kernels.

    `result` names a Numba type, or is "vector" for one like the first vector or pointer among the arguments, or
    "doubles" for a vector of those, or maps the arguments' types to the result's. With `vectors`, numbers among the
    arguments are first spread over vectors.
    """
    return lambda emit: _ForKernels("instruction", emit, result, vectors)


def built_in(name: str) -> Callable[..., Any]:
    """One of the intrinsics in `numba_types`."""
    return _ForKernels("named", name)
