"""Fluid's helpers for decorators that keep a function's signature."""

import functools
from collections.abc import Callable
from contextlib import contextmanager as signature_safe_contextmanager
from typing import Any, TypeAlias

__all__ = ["signature_safe_contextmanager", "wrap_decorator"]

Function: TypeAlias = Callable[..., Any]


def wrap_decorator(decorator_func: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """The same decorator, but its results keep the name, docstring and signature of what they wrap."""
    return lambda function: functools.wraps(function)(decorator_func(function))
