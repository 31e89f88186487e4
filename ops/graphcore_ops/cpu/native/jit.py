"""Compiling kernels with Numba, and keeping the machine code on disk.

Numba's own cache watches only the file that defines a function, so it goes stale when a helper
changes, and its index can be corrupted by processes that compile at the same time. Ours has one file
for each compiled function, named by a hash of everything that went into it.
"""

import contextlib
import functools
import hashlib
import importlib.resources
import logging
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import caching, compiler, compiler_lock, serialize

from graphcore_ops.interrupts import signals_deferred

Compiled = Callable[..., Any]

if numba.config.DISABLE_JIT:
    raise RuntimeError("graphcore's kernels must be compiled; unset NUMBA_DISABLE_JIT")
# Numba logs every bytecode that it reads, which would bury the user's own DEBUG messages.
if not logging.getLogger("numba").level:
    logging.getLogger("numba").setLevel(logging.WARNING)

# Kernels allocate nothing, so they need no reference counting. Division by zero follows IEEE.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# A fork waits for other threads to finish compiling, or the child would inherit locks that nobody will release.
if hasattr(os, "register_at_fork"):
    for _lock in (ffi.lib._lock._lock, compiler_lock.global_compiler_lock):  # the last is taken first
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def cache_folder() -> Path:
    if folder := os.environ.get("GRAPHCORE_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphcore")


@functools.cache
def _sources(module: str) -> str:
    """The text of a module, and of the kernel modules that it imports from."""
    text = (
        importlib.resources.files("graphcore_ops")
        .joinpath(*f"{module.replace('.', '/')}.py".split("/")[1:])
        .read_text("utf-8")
    )
    return text + "".join(map(_sources, re.findall(r"^from (graphcore_ops\.cpu\.\w+\.\w+) import", text, re.MULTILINE)))


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, identity: str) -> None:
        self._identity = identity

    def _path(self, signature: Any, codegen: Any) -> Path:
        facts = (self._identity, str(signature), codegen.magic_tuple(), numba.__version__, sys.version)
        return cache_folder() / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except (OSError, RuntimeError):  # the latter for a user with no home
            return None
        if hashlib.sha256(stored[32:]).digest() != stored[:32]:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored[32:]))

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError, RuntimeError):  # without a writable cache, each process compiles for itself
            path = self._path(signature, result.codegen)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                (draft := Path(folder, path.name)).write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)


def kernel(function: Callable[..., Any], source: str = "") -> Compiled:
    """Compile a function that Python calls. It releases the GIL. Generated code passes its `source`."""
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    dispatcher._cache = _DiskCache(function.__qualname__ + _sources(function.__module__) + source)
    dispatcher.compile = signals_deferred()(dispatcher.compile)  # Numba imports much of itself only then
    compiled: Compiled = dispatcher
    return compiled


def helper(function: Callable[..., Any]) -> Compiled:
    """Compile a function that only kernels call."""
    compiled: Compiled = numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)
    return compiled


def inline(function: Callable[..., Any]) -> Compiled:
    """A helper for inner loops, always compiled into its caller."""
    compiled: Compiled = numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
    return compiled
