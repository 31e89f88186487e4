"""Training on several ranks: the steps that they take together, and the checkpoints that one writes for all."""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from graphcore.errors import EOFException, fail
from graphcore.fluid import state
from graphcore.formats import folders
from graphcore.lowering.data_parallel import replicate, trains
from graphcore.lowering.lower import RANDOM_STEP
from graphcore.program.program import Program
from graphcore_runtime.places import to_host
from graphcore_runtime.ranks import Disagreement, World
from graphcore_runtime.scope import Scope
from graphcore_runtime.tensor import LoDTensor

Result = TypeVar("Result")

# Ranks that never train together, as in a search over settings, each keep their own files.
_together: World | None = None


class Team:
    """The ranks that train one program."""

    def __init__(self, program: Program, world: World, average: bool, sync_batch_norm: bool) -> None:
        self._program, self._world, self._options = program, world, (average, sync_batch_norm)
        self._alike: weakref.WeakSet[Scope] = weakref.WeakSet()
        self.is_needed()

    def is_needed(self) -> bool:
        """A program without gradients, such as a clone for testing, runs on each rank by itself."""
        global _together
        if needed := self._cached("trains", trains):
            _together = self._world
        return needed

    def _cached(self, key: object, compute: Callable[[Program], Result]) -> Result:
        compiled = self._program.compiled
        if key not in compiled:
            compiled[key] = compute(self._program)
        result: Result = compiled[key]
        return result

    @contextlib.contextmanager
    def step(self, scope: Scope) -> Iterator[Program]:
        """Gives this rank's replica, to be run once in the block. If the block raises on one rank, it does on all."""
        try:
            with self._world.step():
                replica = self._cached(self._options, lambda program: replicate(program, self._world, *self._options))
                if scope not in self._alike:
                    self._broadcast(scope)
                yield replica
        except Disagreement as error:
            # The same kind of error on every rank sends all down the same `except` branch.
            if {report.error_type for report in error.reports} == {"", EOFException.__name__}:
                raise EOFException(str(error)) from None
            raise fail(str(error)) from None
        self._alike.add(scope)

    def _broadcast(self, scope: Scope) -> None:
        """Give every rank what rank 0 holds of the program's state."""
        names = sorted({RANDOM_STEP, *(each.name for each in filter(state.is_persistable, self._program.list_vars()))})
        is_source, received = self._world.rank == 0, {}
        with self._world.meeting(f"starts to train {', '.join(names)}") as everyone:
            for name in names:
                tensor = scope.tensors[name]
                is_sent = is_source and tensor._is_initialized()
                contents = everyone.bcast((to_host(tensor.contents[0]), tensor.contents[1]) if is_sent else None)
                if contents and not is_source:
                    received[name] = LoDTensor(contents)
        state.restore(scope, received)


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
