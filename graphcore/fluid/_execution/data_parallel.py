"""Running on several places and ranks: the steps that they take together, and the checkpoints that one rank writes."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from graphcore.errors import EOFException, fail, unsupported
from graphcore.fluid._execution import state
from graphcore.fluid._execution.feeds import Feed, feeds_by_place
from graphcore.formats import folders
from graphcore.lowering.data_parallel import Strategy, common_state, joined, own_state, replicate, trains
from graphcore.lowering.job import remember
from graphcore.lowering.lower import RANDOM_STEP
from graphcore.lowering.place_copies import on_place
from graphcore.program.operator import Operator
from graphcore.program.program import Program
from graphcore.program.pruning import always_run
from graphcore.program.variable import Variable
from graphcore_runtime.distributed.ranks import Disagreement, World
from graphcore_runtime.execute.results import as_result
from graphcore_runtime.places import to_host
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import Contents, LoDTensor

Result = TypeVar("Result")

# The ranks, once they train one program. Until then, as in a search over settings, each keeps its own files.
_together: World | None = None

# The first place's own state as the last run on several places left it. Other contents were set from outside.
_left: weakref.WeakKeyDictionary[Scope, dict[str, Contents]] = weakref.WeakKeyDictionary()
# Likewise the state that all ranks have in common, as their last step left it.
_agreed: weakref.WeakKeyDictionary[Scope, dict[str, Contents]] = weakref.WeakKeyDictionary()


def _leave_the_ranks() -> None:
    """A forked child, such as one that saves in the background, reads and writes by itself."""
    global _together
    _together = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_ranks)


class DataParallel:
    """The places of this process, and the ranks, that run one program."""

    def __init__(self, program: Program, world: World | None, strategy: Strategy) -> None:
        self._program, self._world, self._strategy = program, world, strategy
        self._alike: weakref.WeakSet[Scope] = weakref.WeakSet()  # the scopes that have had all of rank 0's state
        self._ranks()  # so that a save before the first step is already rank 0's alone

    def _ranks(self) -> World | None:
        """The ranks that train together. A program without gradients, such as a test clone, runs on each by itself."""
        global _together
        if not (self._world and self._cached("trains", trains)):
            return None
        _together = self._world
        return self._world

    def _cached(self, key: object, compute: Callable[[Program], Result]) -> Result:
        compiled = self._program.compiled
        result: Result = compiled[key] if key in compiled else remember(compiled, key, compute(self._program))
        return result

    def run(
        self,
        run: Callable[..., list[Any]],
        feed: Any,
        fetches: list[Any],
        scope: Scope,
        places: int,
        use_prune: bool,
        merge: bool,
    ) -> list[Any]:
        """One step, through a single call of `run(program, feed, fetches)`.

        Each result is that of all places joined if `merge`, and otherwise a list with one for each place.
        """
        world = self._ranks()
        with self._in_step(world, scope) if world else contextlib.nullcontext():
            feeds = feeds_by_place(self._program, feed, places, fetches if use_prune else None)
            if len(feeds) > 1:
                with self._own_state(scope, places):
                    return self._run_places(run, self._replica(feeds, world), feeds, fetches, merge)
            results = run(self._replica(feeds, world) if world else self._program, feeds[0], fetches)
            return results if merge else [[result] for result in results]

    def _replica(self, feeds: list[Feed], world: World | None) -> Program:
        key = (len(feeds), world, self._strategy, frozenset(feeds[0] if len(feeds) > 1 else ()))
        return self._cached(key, lambda program: replicate(program, *key))

    def _run_places(
        self, run: Callable[..., list[Any]], replica: Program, feeds: list[Feed], fetches: list[Any], merge: bool
    ) -> list[Any]:
        groups = [self._names(item, len(feeds), merge) for item in fetches if not isinstance(item, Operator)]
        ops = [item for item in fetches if isinstance(item, Operator)]
        feed = {
            on_place(name, place) if isinstance(name, str) else name: given
            for place, each in enumerate(feeds)
            for name, given in each.items()
        }
        results = iter(run(replica, feed, [*(name for group in groups for name in group), *ops]))
        by_place = [[next(results) for _ in group] for group in groups]
        return [each[0] if len(each) == 1 else _joined_arrays(each) for each in by_place] if merge else by_place

    def _names(self, fetch: Any, places: int, merge: bool) -> list[Any]:
        """What to fetch from the replica. A fetch that is no variable of the program is left for the run to report."""
        name, block = fetch.name if isinstance(fetch, Variable) else fetch, self._program.global_block()
        if not isinstance(name, str) or name not in block.vars:
            return [fetch]
        if merge and not block.vars[name].layout.is_list:
            return [joined(name)]
        if merge and self._cached("changes state", lambda _: bool(always_run(block))):
            # Arrays are joined after the run has committed, when it is too late to fail.
            raise unsupported(
                f"joining the tensor array {name!r} in a run that changes state, unlike return_merged=False,"
            )
        return [on_place(name, place) for place in range(places)]

    @contextlib.contextmanager
    def _own_state(self, scope: Scope, places: int) -> Iterator[None]:
        """The other places copy the first one's statistics when they start, and after a load or a reset."""
        names, left = self._cached("own state", own_state), _left.setdefault(scope, {})
        for name in names:
            tensor = scope.tensors[name]
            for own in (on_place(name, place) for place in range(1, places) if tensor._is_initialized()):
                if left.get(name) is not tensor.contents or not scope.tensors[own]._is_initialized():
                    scope.tensors.find_or_create(own).contents = tensor.contents[0].copy(), tensor.contents[1]
        yield
        left.update((name, scope.tensors[name].contents) for name in names)

    @contextlib.contextmanager
    def _in_step(self, world: World, scope: Scope) -> Iterator[None]:
        """If the block raises on one rank, it does on all. What any rank has set since the last step is rank 0's."""
        common, agreed = self._cached("common state", common_state), _agreed.setdefault(scope, {})
        try:
            with world.step():
                changed = [name for name in common if agreed.pop(name, None) is not scope.tensors[name].contents]
                if scope not in self._alike:
                    changed += [RANDOM_STEP, *(x.name for x in filter(state.is_persistable, self._program.list_vars()))]
                if names := world.union("starts a step", changed):
                    _broadcast(world, scope, names)
                try:
                    yield
                finally:
                    agreed.update((name, scope.tensors[name].contents) for name in common)
        except Disagreement as error:
            # The same kind of error on every rank sends all down the same `except` branch.
            if {report.error_type for report in error.reports} == {"", EOFException.__name__}:
                raise EOFException(str(error)) from None
            raise fail(str(error)) from None
        self._alike.add(scope)


def _broadcast(world: World, scope: Scope, names: list[str]) -> None:
    """Give every rank what rank 0 holds of these variables."""
    is_source, received = world.rank == 0, {}
    with world.meeting("copies the state of rank 0") as everyone:
        for name in names:
            tensor = scope.tensors[name]
            is_sent = is_source and tensor._is_initialized()
            contents = everyone.bcast((to_host(tensor.contents[0]), tensor.contents[1]) if is_sent else None)
            if contents and not is_source:
                received[name] = LoDTensor(contents)
    state.restore(scope, received)


def _joined_arrays(arrays: list[list[Any]]) -> list[Any]:
    """The places' tensor arrays as one, joined item by item."""
    try:
        return [_joined_items(items) for items in zip(*arrays, strict=True)]
    except ValueError:
        raise fail("the places' tensor arrays differ in length or shape; pass return_merged=False") from None


def _joined_items(items: tuple[Any, ...]) -> Any:
    if all(item is None for item in items):
        return None
    array = np.concatenate([np.asarray(item) for item in items])
    if not isinstance(items[0], LoDTensor):
        return as_result(array)
    tensor, levels = LoDTensor((array, ())), zip(*[item.recursive_sequence_lengths() for item in items], strict=True)
    tensor.set_recursive_sequence_lengths([[length for part in level for length in part] for level in levels])
    return tensor


@contextlib.contextmanager
def saving(folder: folders.PathLike) -> Iterator[folders.Create]:
    """`folders.saving` on rank 0, which waits for nobody. The others write nothing, and wait until it has."""
    if _together and _together.rank:
        yield lambda name: open(os.devnull, "wb")  # noqa: SIM115
        if error := _together.follow("saved"):
            raise OSError(f"rank 0 could not save: {error}")
        return
    problem = ""
    try:
        with folders.saving(folder) as create:
            yield create
    except BaseException as error:
        problem = f"{error!s:.500}" or repr(error)
        raise
    finally:
        if _together:
            _together.announce("saved", problem)


def reading(folder: folders.PathLike) -> contextlib.AbstractContextManager[folders.Folder]:
    """`folders.reading`, once rank 0 has got as far, since it may have been saving by itself."""
    if _together and _together.rank:
        _together.follow("reading")
    elif _together:
        _together.announce("reading")
    return folders.reading(folder)
