"""Runs programs."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphcore.errors import fail, wrong_type
from graphcore.fluid._execution.feeds import feeds_by_place
from graphcore.fluid.compat.fetch_handler import FetchHandler as FetchHandler
from graphcore.fluid.compiler import CompiledProgram, plain_program
from graphcore.lowering import instruments
from graphcore.lowering.job import Job, remember
from graphcore.program.defaults import Default
from graphcore.program.operator import Operator
from graphcore.program.program import Program, default_main_program
from graphcore.program.variable import Variable
from graphcore.tables import printable
from graphcore_runtime.errors import NodeError
from graphcore_runtime.execute.results import as_fetched, as_result
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import LoDTensor

__all__ = ["Executor", "global_scope", "scope_guard"]

_scope = Default(Scope())


def global_scope() -> Scope:
    """The scope that runs use unless they are given another."""
    return _scope.get()


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global scope inside the block. Threads with no guard of their own follow the main thread."""
    with _scope.guard(scope):
        yield


class Executor:
    """Compiles programs for a place and runs them. One executor may serve many threads."""

    def __init__(self, place: Place | None = None) -> None:
        self.place = CPUPlace() if place is None else place
        if not isinstance(self.place, Place):
            raise wrong_type(f"an Executor needs a place such as fluid.CPUPlace(), not {place!r}")
        self._place_name = repr(self.place)

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run `program` once and return the value of each variable, or name, in `fetch_list`.

        `feed` maps names to arrays, lists or LoDTensors. Results are arrays, or LoDTensors if
        `return_numpy` is false, which a result with a LoD requires. A run that fails changes nothing.
        `program` may be a CompiledProgram, and `feed` a list of feeds, as loaders give them.
        The results of its places are joined along the first axis, or listed if `return_merged` is false.

        With `use_prune`, only what the fetches need is run, so training takes place only if the
        optimizer's ops are fetched. Plans are always cached, whatever `use_program_cache` says.
        """
        if program is None:
            program = default_main_program()
        if feed is None:
            feed = {}
        if scope is None:
            scope = _scope.own.item or _scope.main.item  # `global_scope()`, less two calls
        if type(fetch_list) is not list:
            fetch_list = _flatten(fetch_list)
        try:  # a warm run finds its job by the key that `_job` made, and anything unusual takes the long way
            job = program.compiled[(self._place_name, use_prune, return_numpy, *feed, instruments.active, *fetch_list)]
        except (KeyError, TypeError, AttributeError):
            job = None
        if job is None:
            fetch_list = _flatten(fetch_list)
            if isinstance(program, CompiledProgram) and (parallel := program._data_parallel):
                run = functools.partial(self.run, scope=scope, return_numpy=return_numpy, use_prune=use_prune)
                places = program._place_count(self.place, feed)
                return parallel.run(run, feed, fetch_list, scope, places, use_prune, return_merged)
            program = plain_program(program)
            (feed,) = feeds_by_place(program, feed, 1, fetch_list if use_prune else None)
            job = self._job(program, feed, fetch_list, scope, use_prune, return_numpy)
        if program.loaded_weights:
            scope = program.loaded_weights.view(scope)
        try:
            results = job.latest and job.latest.run(feed, scope)
            if results is None:
                results = job.run(feed, scope)
        except NodeError as error:
            raise job.explain(error, feed) from None
        if job.fetches_lists:
            return [as_fetched(array, lod, return_numpy) for array, lod in results]
        return [as_result(array) for array, _ in results] if return_numpy else list(map(LoDTensor, results))

    def plan_source(
        self, program: Any = None, feed: Any = None, fetch_list: Any = None, scope: Scope | None = None
    ) -> str:
        """The optimised Python that `run` would execute for these arguments, with the ops as comments. Nothing runs."""
        scope = scope or global_scope()
        job = self._job(program := plain_program(program), feed or {}, _flatten(fetch_list), scope, False, False)
        if program.loaded_weights:
            scope = program.loaded_weights.view(scope)
        try:
            plan, _ = job.prepare(feed or {}, scope)
        except NodeError as error:
            raise job.explain(error, feed or {}) from None
        return plan.listing(lambda op: printable(f"{op.main_output} = {op.type}, at {op.site}"))

    def _job(
        self,
        program: Program,
        feed: Mapping[str, Any],
        fetch_list: list[Any],
        scope: Scope,
        use_prune: bool,
        return_numpy: bool,
    ) -> Job:
        for name in feed:
            if not isinstance(name, str):
                raise wrong_type(f"feed must be a dict from variable names to values, but one key is {name!r}")
        for item in fetch_list:
            if not isinstance(item, str | Variable | Operator):
                raise wrong_type(f"fetch_list holds variables or their names, not {type(item).__name__}")
        compiled: dict[object, Job] = program.compiled
        key = (self._place_name, use_prune, return_numpy, *feed, watching := instruments.active, *fetch_list)
        if job := compiled.get(key):
            return job
        program = _with_fetched_state(program, fetch_list, scope)
        job = Job(program, self.place, list(feed), fetch_list, use_prune, return_numpy, watching)
        return remember(compiled, key, job)

    def train_from_dataset(
        self,
        program: Any = None,
        dataset: object = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Any = None,
        print_period: int = 100,
        fetch_handler: FetchHandler | None = None,
    ) -> None:
        """Run `program` on each batch of a dataset. Every `print_period` batches, print the fetches by `fetch_info`."""
        from graphcore.fluid.compat.dataset.training import run_pass

        run_pass(self, program, dataset, scope, thread, debug, fetch_list, fetch_info, print_period, fetch_handler)

    def infer_from_dataset(
        self,
        program: Any = None,
        dataset: object = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Any = None,
        print_period: int = 100,
        fetch_handler: FetchHandler | None = None,
    ) -> None:
        """`train_from_dataset` without the optimizer's updates."""
        from graphcore.fluid.compat.dataset.training import run_pass, without_updates

        program = without_updates(program)
        run_pass(self, program, dataset, scope, thread, debug, fetch_list, fetch_info, print_period, fetch_handler)

    def close(self) -> None:
        """Give back at once the memory that is kept for later runs. The executor can still be used."""
        self.place.release_memory()


def _with_fetched_state(program: Program, fetch_list: list[Any], scope: Scope) -> Program:
    """The program, or a copy that also declares what is fetched from the scope alone."""
    missing = []
    for item in fetch_list:
        name = item.name if isinstance(item, Variable) else item
        if isinstance(name, Operator) or program.declares(name):
            continue
        if getattr(item, "persistable", True) and scope.tensors[name]._is_initialized():
            missing.append(name)
        elif isinstance(item, Variable):
            raise fail(
                f"cannot fetch {name!r}: it is not in the program that was run. It was built at {item.site},"
                " in another program or after this one was cloned or pruned"
            )
    program = program.clone() if missing else program
    for name in missing:
        program.global_block().create_var(name=name, persistable=True)
    return program


def as_numpy(tensor: Any) -> Any:
    """A tensor without a LoD as an array, or a list of them as a list."""
    if isinstance(tensor, list):
        return list(map(as_numpy, tensor))
    if tensor.lod():
        raise fail("the tensor has a LoD, which an array would lose")
    return np.array(tensor) if tensor._is_initialized() else None


def _fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    """The value of a persistable variable, from `scope` or the global one."""
    if (variable := (scope or global_scope()).find_var(name)) is None:
        raise fail(f"the scope has no {name!r}; only persistable variables are kept there")
    return as_numpy(variable.get_tensor()) if return_numpy else variable.get_tensor()


def _flatten(fetches: Any) -> list[Any]:
    if fetches is None:
        return []
    if isinstance(fetches, str | Variable) or not hasattr(fetches, "__iter__"):
        return [fetches]
    return [leaf for item in fetches for leaf in _flatten(item)]
