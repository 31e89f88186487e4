"""A job is one way to run a program: these feed names, these fetches, this place. It owns the plans."""

import contextlib
import gc
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from graphcore.errors import ProgramError, error_at, fail, suggestion
from graphcore.lowering.inputs import check_feed, check_state, layout_of, unexpected, with_declared_rank
from graphcore.lowering.instruments import Instruments
from graphcore.lowering.lower import RANDOM_STEP, lower
from graphcore.optypes.control.branches import OtherBranch
from graphcore.optypes.control.python_calls import Journal, StartOver
from graphcore.program.operator import Operator, walk
from graphcore.program.program import Program
from graphcore.program.pruning import Target, always_run, names_and_ops, prune
from graphcore_ops.ir.errors import DtypeError
from graphcore_runtime.computation import Layout
from graphcore_runtime.errors import NodeError
from graphcore_runtime.execute.plan import Plan
from graphcore_runtime.places import Place
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import Contents

CACHE_LIMIT = 64
Cached = TypeVar("Cached")


def remember(cache: dict[Any, Cached], key: Hashable, item: Cached) -> Cached:
    """Add to a cache, dropping its oldest entries beyond the limit."""
    cache[key] = item
    for old in list(cache)[:-CACHE_LIMIT]:
        cache.pop(old, None)
    return item


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects that all stay alive, and the cycle collector would go over them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Job:
    """Plans are keyed by the layouts of their inputs, never by batch sizes or sequence lengths."""

    def __init__(
        self,
        program: Program,
        place: Place,
        fed: Collection[str],
        fetches: Sequence[Target],
        only_fetched: bool,
        as_arrays: bool,
        instruments: Instruments,
    ) -> None:
        """With `only_fetched`, state changes only as far as the fetched variables and ops require."""
        block = self._block = program.global_block()
        self._place, self._as_arrays, self._instruments = place, as_arrays, instruments
        self._fetches, roots = names_and_ops(fetches)
        for name in self._fetches:
            if name not in block.vars and program.declares(name):
                raise fail(f"cannot fetch {name!r}: it exists only inside a loop or branch")
            if name not in block.vars:
                raise fail(f"cannot fetch {name!r}: it is not in the program{suggestion(name, block.vars)}")
        self.fetches_lists = any(block.vars[name].layout.is_list for name in self._fetches)
        if only_fetched:
            self._pruned = prune(block, self._fetches, roots, given=fed)
        else:
            self._pruned = prune(block, self._fetches, roots | always_run(block))
        needed = self._pruned.inputs
        self._fed = [block.vars[n] for n in fed if n in needed or (n in block.vars and block.vars[n].persistable)]
        self._state = [block.vars[name] for name in needed if name not in fed]
        for variable in self._state:
            if not variable.persistable:
                hint = suggestion(variable.name, [name for name in fed if name not in block.vars])
                raise error_at(variable.site, f"{variable.name!r} is needed, but is not in the feed{hint}")
        # Fluid's `squeeze` and `cross` pick axes by their sizes, so they need a plan for each shape of feed.
        self._exact_shapes = any(op.attrs.get("needs_exact_shapes") for op in walk(self._pruned.ops))
        self._plans: dict[Hashable, Plan] = {}
        # Feeds are used as they come, until that fails to compile. From then on they are made to fit their variables.
        self._keep_dtypes = self._keep_ranks = True
        # For each condition whose branches differ in rank or dtype, the branch that the latest plan assumes.
        self._branches: dict[str, int] = {}
        self.latest: Plan | None = None

    def run(self, feed: Mapping[str, Any], scope: Scope) -> list[Contents]:
        """The slow way in, for when the latest plan declines: check the inputs and find their plan."""
        journal, branches, tried = Journal(), dict(self._branches), []
        while True:  # repeats if another thread sets a tensor of another shape meanwhile, or to start over
            plan, tensors = self.prepare(feed, scope, branches)
            if RANDOM_STEP in plan.reads and not scope.tensors[RANDOM_STEP]._is_initialized():
                scope.tensors.find_or_create(RANDOM_STEP).set([0])
            try:
                with journal.attempt():
                    if (results := plan.run(tensors, scope)) is not None:
                        return results
            except StartOver:
                self._plans, self.latest = {}, None
            except OtherBranch as taken:
                name, index = taken.args
                tried.append(branches)
                if (branches := branches | {name: index}) in tried:
                    problem = "branches whose results differ in rank or dtype cannot take turns within one run"
                    variable = next(each for each in self._block.program.list_vars() if each.name == name)
                    raise error_at(variable.site, problem) from None

    def prepare(
        self, feed: Mapping[str, Any], scope: Scope, branches: dict[str, int] | None = None
    ) -> tuple[Plan, Mapping[str, Any]]:
        """The plan for these inputs and `branches`, as `lower` takes them, and the feed in the form that it takes."""
        branches = {} if branches is None else branches
        while True:
            tensors = {v.name: check_feed(v, feed[v.name], self._keep_dtypes, self._place) for v in self._fed}
            widened = {v.name: with_declared_rank(v, tensors[v.name]) for v in self._fed}
            tensors = tensors if self._keep_ranks else widened
            feeds = {v.name: layout_of(v, tensors[v.name].contents) for v in self._fed}
            if self._exact_shapes:
                feeds = {name: each._replace(shape=tensors[name].contents[0].shape) for name, each in feeds.items()}
            state = {v.name: layout_of(v, check_state(v, scope, self._place)) for v in self._state}
            key = (*feeds.values(), *state.values())
            try:
                plan = self._plans.get((key, *branches.items())) or self._compile(feeds, state, branches)
            except NodeError as error:
                # Fluid computes with whatever `layers.data` is fed. Where that clashes, we convert it instead.
                if self._keep_dtypes and isinstance(error.__cause__, DtypeError):
                    self._keep_dtypes = False
                elif widened != tensors:
                    self._keep_ranks = False
                else:
                    raise
                continue
            remember(self._plans, (key, *branches.items()), plan)
            self._branches = dict(branches)
            self.latest = None if branches else plan  # only `run` can start over with another branch
            return plan, tensors

    def explain(self, error: NodeError, feed: Mapping[str, Any]) -> ProgramError:
        """The error for the user. `layers.data` lets any feed through, so an unexpected one is the likely cause."""
        assert isinstance(error.origin, Operator)
        notes = [note for variable in self._fed if (note := unexpected(variable, feed[variable.name]))]
        return error.origin.error("; ".join([str(error.__cause__), *notes[:2]]))

    @_collector_paused()
    def _compile(self, feeds: Mapping[str, Layout], state: Mapping[str, Layout], branches: dict[str, int]) -> Plan:
        checked = self._instruments.check_nan_inf
        computation = lower(self._block, self._pruned, feeds, state, self._fetches, checked, branches)
        for name, fetched in zip(self._fetches, computation.fetches, strict=True):
            if fetched.lod and self._as_arrays:
                raise fail(f"{name!r} has a LoD, which an array would lose; pass return_numpy=False")
        return Plan(computation, self._place, self._instruments.observer, self._block.program.confirm)
