"""The older way to run a program on several places."""

from __future__ import annotations

import copy
from typing import Any

from graphcore.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy, plain_program
from graphcore.fluid.executor import Executor, global_scope
from graphcore.fluid.framework import cpu_places, cuda_places
from graphcore.program.program import Program
from graphcore_runtime.state.scope import Scope

__all__ = ["ParallelExecutor"]


class ParallelExecutor:
    """An executor bound to one program. Like `CompiledProgram.with_data_parallel`, it runs a share on each place."""

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        strategy = copy.copy(build_strategy or BuildStrategy())
        strategy.num_trainers = num_trainers
        self._program = CompiledProgram(plain_program(main_program), strategy)
        places = cuda_places() if use_cuda else cpu_places()
        self._program.with_data_parallel(loss_name, exec_strategy=exec_strategy)
        self.device_count = len(places)
        self._executor = Executor(places[0])
        self._scope: Scope = share_vars_from._scope if share_vars_from else scope or global_scope()

    def run(self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True) -> list[Any]:
        """Like `Executor.run`. `feed_dict` is an old name for `feed`."""
        feed = feed_dict if feed is None else feed
        return self._executor.run(self._program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy)

    def drop_local_exe_scopes(self) -> None:
        """Runs leave no temporary variables behind."""
