"""Scopes hold the state that outlives a run: parameters, statistics and counters."""

from __future__ import annotations

from graphcore_runtime.state.gate import Gate
from graphcore_runtime.state.tensor import LoDTensor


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
        self._tensor, tensor.is_state = tensor, True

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
