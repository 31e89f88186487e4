"""Gets code from the cache or has it compiled, and loads it. Loading needs only llvmlite."""

from __future__ import annotations

import collections
import functools
import importlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from llvmlite import binding, ir

from graphcore_ops.cpu.native import cache, workers
from graphcore_ops.cpu.native.target import FEATURES, PROCESSOR, TRIPLE
from graphcore_ops.cpu.tables import cores

ENTRY = "entry"
_COMPILER = "graphcore_ops.cpu.native.compiler"
_MOST_WORKERS = 8
# Seconds. A terminal is told of a longer wait.
_NOTICEABLE = 1.0

# A fork waits for other threads to leave LLVM, or the child would inherit its locks.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Compiled(NamedTuple):
    """A kernel for one signature, which Numba compiles."""

    module: str
    name: str
    signature: tuple[Any, ...]

    @property
    def identity(self) -> object:
        return self

    def key(self) -> str:
        return cache.key_of(tuple(self), self.module, _COMPILER)


class Generated:
    """What `emit(module)` writes in LLVM's language. Equal descriptions stand for equal code."""

    def __init__(self, source: str, description: str, emit: Callable[[ir.Module], object], *others: str) -> None:
        """`source` names the module of `emit`, and `others` any that it runs code of without importing them."""
        self.identity, self.emit = (description, source, *others), emit

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Generated) and other.identity == self.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def key(self) -> str:
        return cache.key_of(*self.identity)


Code: TypeAlias = Compiled | Generated


def _new_machine(level: int) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(TRIPLE).create_target_machine(PROCESSOR, FEATURES, opt=level, jit=True)


# A target machine that has compiled anything holds most of a megabyte, so an engine's own one is left unused.
_machine = functools.cache(_new_machine)


def object_file(module: Any, optimise: bool) -> bytes:
    machine = _machine(2)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    if optimise:
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        builder = binding.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
    contents: bytes = machine.emit_object(module)
    return contents


class MachineCode:
    """The functions of an object file. They last as long as this object."""

    def __init__(self, contents: bytes) -> None:
        with _lock:
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine(0))
            self._engine.add_object_file(binding.ObjectFileRef.from_data(contents))
            self._engine.finalize_object()
        self.entry = self.address(ENTRY)

    def address(self, name: str) -> int:
        with _lock:
            return int(self._engine.get_function_address(name))


_loaded: weakref.WeakValueDictionary[object, MachineCode] = weakref.WeakValueDictionary()
# There are only so many kernels, but no end of generated code. That is let go some time after its last plan.
kernels: dict[Code, MachineCode] = {}
_recent: collections.deque[MachineCode] = collections.deque(maxlen=256)


def load(code: Code) -> MachineCode:
    return kernels.get(code) or _loaded.get(code.identity) or link([code])[code]


def link(codes: Iterable[Code]) -> dict[Code, MachineCode]:
    found = {code: _loaded.get(code.identity) for code in codes}
    for code, contents in object_files([code for code, loaded in found.items() if not loaded]).items():
        found[code] = loaded = _loaded.setdefault(code.identity, MachineCode(contents))
        if isinstance(code, Compiled):
            kernels[code] = loaded
        else:
            _recent.append(loaded)
    return found  # type: ignore[return-value]


def object_files(codes: list[Code]) -> dict[Code, bytes]:
    """What is not in the cache is compiled, side by side, and put there."""
    files = {code: contents for code in codes if (contents := cache.load(code.key()))}
    waiting = sorted((code for code in codes if code not in files and isinstance(code, Compiled)), key=_length)
    count, errors, start = len(waiting), list[BaseException](), time.monotonic()

    def finish(code: Code, contents: bytes) -> None:
        cache.store(code.key(), contents)
        files[code] = contents

    def work() -> None:
        while True:
            try:
                code = waiting.pop()
            except IndexError:
                return
            try:
                finish(code, workers.compiled(code))
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(count, _MOST_WORKERS, cores.thread_count))]
    for thread in threads:
        thread.start()
    for code in codes:
        if isinstance(code, Generated) and code not in files:
            code.emit(module := ir.Module())
            with _lock:
                finish(code, object_file(binding.parse_assembly(str(module)), optimise=False))
    for thread in threads:
        thread.join(max(0.0, start + _NOTICEABLE - time.monotonic()))
    if any(thread.is_alive() for thread in threads):
        _announce()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return files


def _length(code: Compiled) -> int:
    """The longest kernels start first, so that the workers finish together."""
    return len(getattr(importlib.import_module(code.module), code.name).function.__code__.co_code)


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("graphcore is compiling kernels for this processor. Later runs find them in its cache.", file=sys.stderr)
