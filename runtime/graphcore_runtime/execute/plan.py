"""A plan is a compiled computation. Running it either changes all the state it should, or none."""

import collections
import contextvars
import functools
import itertools
import linecache
import operator
import time
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphcore_ops.backend import Backend
from graphcore_ops.interrupts import signals_deferred
from graphcore_runtime.computation import Computation
from graphcore_runtime.errors import DATA_ERRORS, NodeError
from graphcore_runtime.execute.codegen import PlanSource
from graphcore_runtime.execute.observing import ObservedSource, Observer
from graphcore_runtime.passes.attention import fuse_attention
from graphcore_runtime.passes.batching import batch_updates
from graphcore_runtime.passes.bodies import trim_loops
from graphcore_runtime.passes.chaining import chain_convolutions
from graphcore_runtime.passes.epilogues import attach_epilogues
from graphcore_runtime.passes.folding import fold_scales
from graphcore_runtime.passes.fusion import fuse
from graphcore_runtime.passes.hoisting import hoist
from graphcore_runtime.passes.layout import put_channels_last
from graphcore_runtime.passes.placement import place_values
from graphcore_runtime.passes.simplify import simplify
from graphcore_runtime.passes.weights import pack_weights
from graphcore_runtime.places import Place
from graphcore_runtime.state.buffers import POOL
from graphcore_runtime.state.gate import Commit
from graphcore_runtime.state.scope import Scope, Tensors
from graphcore_runtime.state.tensor import Contents

_plan_numbers = itertools.count()

# Kernels meet infinities and NaN on purpose. Entering a ready context is far cheaper than np.errstate.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")

Pass = Callable[[Computation, Backend], Computation]
# Each backend lists the ones that suit it.
PASSES: dict[str, Pass] = {
    each.__name__: each
    for each in (
        simplify,
        fuse_attention,
        fold_scales,
        put_channels_last,
        pack_weights,
        attach_epilogues,
        chain_convolutions,
        hoist,
        fuse,
        batch_updates,
        place_values,
    )
}

_MIXING_ORIGINS = fuse_attention, fold_scales, pack_weights, attach_epilogues, chain_convolutions, hoist, fuse


class Plan:
    """One generated function, good for any sizes that fit its inputs' layouts."""

    def __init__(
        self,
        computation: Computation,
        place: Place,
        observer: Observer | None = None,
        confirm: Callable[[], None] | None = None,
        passes: Sequence[Pass] | None = None,
    ) -> None:
        """An `observer` is told what each origin costs. The passes that would mix origins are then left out.

        `confirm` is called when all is computed and checked, and nothing is committed. It may still raise.
        """
        if not (computation.feeds or computation.reads):
            place = place.for_startup()
        chosen = [PASSES[name] for name in place.backend.passes] if passes is None else [*passes]
        if place.has_own_memory and place_values not in chosen:  # which is no optimisation, and cannot be left out
            chosen.append(place_values)
        chosen = [each for each in chosen if not (observer and each in _MIXING_ORIGINS)]

        def optimise(graph: Computation) -> Computation:
            for transform in chosen:
                graph = transform(graph, place.backend)
            return graph

        computation = optimise(trim_loops(computation, place.backend))
        arguments = computation, place, optimise
        with signals_deferred():  # kernels are imported now, and an import that is cut short cannot be repeated
            source = ObservedSource(*arguments, observer) if observer else PlanSource(*arguments)
        if source.tables:
            place.backend.link(source.tables)
        self.source = "".join(text + "\n" for text, _ in source.lines)
        self._origins = {
            number: node.origin for number, (_, node) in enumerate(source.lines, 1) if node and node.origin
        }
        self.reads = {name for name, _ in computation.reads}
        self._writes = bool(computation.writes)

        self._filename = f"<graphcore plan {next(_plan_numbers)}>"
        linecache.cache[self._filename] = (len(self.source), None, self.source.splitlines(True), self._filename)
        weakref.finalize(self, linecache.cache.pop, self._filename, None)
        exec(compile(self.source, self._filename, "exec"), source.globals)
        compute = place.checking(source.globals.pop("run"))
        if confirm:
            compute = functools.partial(_compute_and_confirm, compute, confirm)
        self._place, self._compute = place, place.selecting(compute)
        self._commit = place.selecting(_commit)

    def listing(self, describe: Callable[[Any], str]) -> str:
        """The source, with a comment wherever the origin of its lines changes."""
        lines, latest = [], None
        for number, line in enumerate(self.source.splitlines(), 1):
            if (origin := self._origins.get(number, latest)) is not latest:
                lines.append(f"{line.removesuffix(line.lstrip())}# {describe(latest := origin)}")
            lines.append(line)
        return "\n".join(lines) + "\n"

    def run(self, feed: Mapping[str, Any], scope: Scope) -> list[Contents] | None:
        """The fetches, or None, with nothing done, if the inputs are not laid out as this plan expects."""
        try:
            if self._writes:
                fetches = scope.gate.step(self._prepare_step, feed, scope.tensors)
            else:
                results = scope.gate.read(_QUIET.copy().run, self._compute, feed, scope.tensors)
                fetches = results and results[0]
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)  # which hold the run's arrays
            self._place.release_memory()
            raise
        except DATA_ERRORS as error:
            for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
                if frame.f_code.co_filename == self._filename and line in self._origins:
                    raise NodeError(self._origins[line]) from error
            raise
        if time.monotonic() > POOL.next_trim:
            POOL.trim()
        return fetches  # type: ignore[no-any-return]

    def _prepare_step(self, feed: Mapping[str, Any], state: Tensors) -> tuple[list[Contents], Commit] | None:
        if not (results := _QUIET.copy().run(self._compute, feed, state)):
            return None
        fetches, writes, updates, native = results
        for name, contents in writes:
            native += (functools.partial(setattr, state.get(name) or state.find_or_create(name), "contents", contents),)
        # No Python runs between these calls, so no signal handler does either, and each is made once.
        finish: Commit = functools.partial(collections.deque, map(operator.call, native), 0)
        return fetches, (lambda: _QUIET.copy().run(self._commit, updates, finish)) if updates else finish


def _compute_and_confirm(compute: Callable[..., Any], confirm: Callable[[], None], *inputs: Any) -> Any:
    if results := compute(*inputs):
        confirm()
    return results


def _commit(updates: list[Callable[[], object]], finish: Commit) -> None:
    for update in updates:
        update()
    finish()
    updates.clear()  # if a signal handler has finished the commit, the call that it interrupted finds nothing left
