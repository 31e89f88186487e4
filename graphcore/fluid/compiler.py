"""CompiledProgram and its strategies. Every program is compiled here anyway, so these mostly carry it along."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from graphcore.errors import unsupported, wrong_type
from graphcore.fluid._execution.data_parallel import DataParallel
from graphcore.fluid.compat.strategies import BuildStrategy, ExecutionStrategy, Scale
from graphcore.fluid.framework import cpu_places, cuda_places
from graphcore.lowering.data_parallel import Strategy
from graphcore.program.program import Program, default_main_program
from graphcore_runtime.distributed.ranks import world
from graphcore_runtime.places import CPUPlace, Place

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]


class CompiledProgram:
    """A program with strategies, for `Executor.run`."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise wrong_type(f"CompiledProgram takes a Program, not {type(program_or_graph).__name__}")
        self._program, self._build_strategy = program_or_graph, _checked(build_strategy or BuildStrategy())
        self._data_parallel: DataParallel | None = None
        self._places: list[Place] | None = None

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: CompiledProgram | None = None,
        places: Place | Sequence[Place] | None = None,
    ) -> CompiledProgram:
        """Have each place run its own share of a batch, and average their gradients, also over the ranks of `mpiexec`.

        `places` defaults to `cpu_places()` or `cuda_places()`, or to as many as there are feeds in a list. Only their
        number counts: every share is computed on the executor's place.
        """
        if loss_name is not None:
            self._program.global_block().var(loss_name)
        if exec_strategy is not None and exec_strategy.num_iteration_per_run != 1:
            raise unsupported("ExecutionStrategy.num_iteration_per_run other than 1")
        self._build_strategy = _checked(build_strategy or self._build_strategy)
        self._places = None if places is None else list(places) if isinstance(places, Sequence) else [places]
        if self._places is not None and not (self._places and all(isinstance(each, Place) for each in self._places)):
            raise wrong_type(f"places must be a list such as fluid.cpu_places(2), not {places!r}")
        average = self._build_strategy.gradient_scale_strategy is Scale.CoeffNumDevice
        strategy = Strategy(average, self._build_strategy.sync_batch_norm, loss_name)
        self._data_parallel = DataParallel(self._program, world(), strategy)
        return self

    def _place_count(self, place: Place, feed: Any) -> int:
        if self._places:
            return len(self._places)
        if isinstance(feed, list | tuple):
            return len(feed)
        return len(cpu_places() if isinstance(place, CPUPlace) else cuda_places())


def _checked(strategy: BuildStrategy) -> BuildStrategy:
    if strategy.gradient_scale_strategy is Scale.Customized:
        raise unsupported("GradientScaleStrategy.Customized")
    if strategy.num_trainers != 1 and strategy.num_trainers != getattr(world(), "size", 1):
        raise unsupported(f"training on {strategy.num_trainers} trainers without `mpiexec -n {strategy.num_trainers}`")
    return strategy


AnyProgram: TypeAlias = Program | CompiledProgram


def plain_program(program: Any) -> Program:
    """The program inside a CompiledProgram, or the default one for None."""
    if isinstance(program, CompiledProgram):
        return program._program
    if program is not None and not isinstance(program, Program):
        raise wrong_type(f"expected a Program, not {type(program).__name__}")
    return program or default_main_program()
