"""Keeps a loaded model's answers its own when another with the same parameter names is loaded into its scope.

The scope holds the latest model's tensors, as in Fluid. An earlier model's are set aside, for as long as its program
or a clone of it lives, and the program runs in a view of the scope that shows them.
"""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from graphcore_runtime.state.scope import Scope, Tensors
from graphcore_runtime.state.tensor import LoDTensor

# Only the cycle collector frees a program. Beyond this many bytes set aside, a load does not wait for its next round.
_COLLECT_ABOVE = 2**26


class LoadedWeights:
    """The tensors that one load put into a scope."""

    def __init__(self) -> None:
        self._slots: dict[str, LoDTensor] = {}  # the scope's tensors that were loaded into
        self._set_aside: dict[str, LoDTensor] = {}
        self._views: weakref.WeakKeyDictionary[Scope, Scope] = weakref.WeakKeyDictionary()

    def load(self, scope: Scope, tensors: Mapping[str, LoDTensor]) -> None:
        """Put `tensors` into the scope, and set aside those of earlier loads that they replace."""

        def commit() -> None:
            self._slots = {name: scope.tensors.find_or_create(name) for name in tensors}
            with _lock:
                for earlier in list(_loads):
                    earlier._give_up(self._slots)
                _loads.add(self)
            for name, slot in self._slots.items():
                slot.contents = tensors[name].contents

        scope.gate.write(commit)
        with _lock:
            held = sum(tensor.contents[0].nbytes for each in _loads for tensor in each._set_aside.values())
        if held > _COLLECT_ABOVE:
            gc.collect()

    def _give_up(self, slots: dict[str, LoDTensor]) -> None:
        for name, slot in self._slots.items():
            if slots.get(name) is slot and name not in self._set_aside:
                self._set_aside[name] = LoDTensor(slot.contents)
        for view in self._views.values():
            self._fill(view)

    def view(self, scope: Scope) -> Scope:
        """`scope` as the loaded program sees it."""
        if (view := self._views.get(scope)) is None:
            view = scope.new_scope()
            view.tensors = _Overlay()
            view.tensors.parent, view.tensors.gate = scope.tensors, scope.gate
            with _lock:
                self._fill(view)
                view = self._views.setdefault(scope, view)
        return view

    def _fill(self, view: Scope) -> None:
        under = view.tensors.parent
        assert under is not None
        for name, slot in self._slots.items():
            if name in self._set_aside and under.find(name) is slot:
                view.tensors[name] = self._set_aside[name]
            elif under.get(name) is slot:  # which spares each run a search
                view.tensors[name] = slot

    def __deepcopy__(self, memo: object) -> LoadedWeights:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedWeights, ()  # a pickled program takes no tensors with it


class _Overlay(Tensors):
    """Unlike a child scope, it creates new variables in the scope under it."""

    def find_or_create(self, name: str) -> LoDTensor:
        assert self.parent is not None
        return self.get(name) or self.parent.find_or_create(name)


_loads: weakref.WeakSet[LoadedWeights] = weakref.WeakSet()
_lock = threading.RLock()
