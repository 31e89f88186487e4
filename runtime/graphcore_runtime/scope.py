"""Scopes hold the state that outlives a run: parameters, statistics and counters."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from graphcore_runtime.tensor import LoDTensor


class Gate:
    """Lets runs that only read state go together, and gives a run that writes it the scope alone.

    A reader announces itself and then looks for a writer; a writer does the reverse. The GIL orders
    those steps, so one of the two always sees the other, and readers need no lock.
    """

    def __init__(self) -> None:
        self.writes = 0  # how many writers have been let in
        self.reset()
        _gates.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._readers: set[int] = set()
        self._writing = False

    def read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        ticket = id(arguments)
        try:
            self._readers.add(ticket)
            if self._writing:
                self._readers.discard(ticket)
                with self._lock:
                    self._readers.add(ticket)
            return function(*arguments)
        finally:
            self._readers.discard(ticket)

    def write(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            try:
                self._writing = True
                while self._readers:
                    time.sleep(5e-5)
                self.writes += 1
                return function(*arguments)
            finally:
                self._writing = False


_gates: weakref.WeakSet[Gate] = weakref.WeakSet()


def _reset_gates() -> None:
    """The runs that other threads were making go on only in the parent process."""
    for gate in _gates:
        gate.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_gates)


class Tensors(dict[str, LoDTensor]):
    """A scope's tensors by name. A missing name reads the parent's, or else an empty tensor."""

    parent: Tensors | None = None
    gate: Gate

    def __missing__(self, name: str) -> LoDTensor:
        return LoDTensor() if self.parent is None else self.parent[name]

    def find(self, name: str) -> LoDTensor | None:
        return self[name] if name in self else None if self.parent is None else self.parent.find(name)

    def find_or_create(self, name: str) -> LoDTensor:
        return self.find(name) or self.setdefault(name, LoDTensor())


class ScopeVariable:
    """A named slot of a scope."""

    def __init__(self, tensor: LoDTensor) -> None:
        self._tensor = tensor

    def get_tensor(self) -> LoDTensor:
        """The tensor itself: it follows later runs, and `set` changes what they read."""
        return self._tensor


class Scope:
    """Maps variable names to tensors."""

    def __init__(self) -> None:
        self.tensors = Tensors()
        self.gate = self.tensors.gate = Gate()

    def var(self, name: str) -> ScopeVariable:
        """This scope's variable of that name, created if need be."""
        return ScopeVariable(self.tensors.setdefault(name, LoDTensor()))

    def find_var(self, name: str) -> ScopeVariable | None:
        """The variable of that name here or in an enclosing scope, or None."""
        tensor = self.tensors.find(name)
        return None if tensor is None else ScopeVariable(tensor)

    def new_scope(self) -> Scope:
        """A scope that sees this one's variables and keeps its own new ones to itself."""
        child = Scope()
        child.tensors.parent = self.tensors
        child.gate = child.tensors.gate = self.gate
        return child

    def drop_kids(self) -> None:
        """Nothing is left to do: a child scope is freed with the last reference to it."""
