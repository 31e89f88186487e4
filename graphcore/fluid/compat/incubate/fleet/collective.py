"""Collective fleet: `with_data_parallel` under another interface, on the ranks of `mpiexec` or on one process."""

import dataclasses
import importlib
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphcore.errors import fail, unsupported
from graphcore.fluid import distributed, io, optimizer
from graphcore.fluid.compat.incubate.fleet.base.role_maker import PaddleCloudRoleMaker, RoleMakerBase
from graphcore.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from graphcore.fluid.executor import Executor
from graphcore.formats.folders import PathLike
from graphcore.program.program import Program, default_startup_program
from graphcore.program.variable import Variable
from graphcore_runtime.distributed.ranks import world

__all__ = ["Collective", "CollectiveOptimizer", "DistributedStrategy", "TrainStatus", "fleet"]

_CHECKPOINT, _PARAMETERS, _STATUS = "__paddle_fleet_checkpoint__", "_paddle_fleet_param__", "fleet_train_status"


class DistributedStrategy(BuildStrategy):
    """A BuildStrategy with fleet's own settings."""

    def __init__(self) -> None:
        super().__init__()
        self.mode = "nccl2"
        self.collective_mode: str | None = None
        self.use_local_sgd = self.use_dist_fc = self.use_amp = self.forward_recompute = False
        self.recompute_checkpoints: list[Variable] = []
        self.dist_fc_config, self.amp_loss_scaling, self.exec_strategy = None, 2**15, ExecutionStrategy()


@dataclasses.dataclass(init=False)
class TrainStatus:
    """The last epoch that a checkpoint has seen."""

    _epoch_no: int

    def __init__(self, epoch_no: int = -1) -> None:
        self._epoch_no = epoch_no

    def next(self) -> int:
        return self._epoch_no + 1


class CollectiveOptimizer:
    """After `minimize`, run `fleet.main_program`. All else is passed on to the optimizer inside."""

    def __init__(self, optimizer: Any, strategy: DistributedStrategy | None = None, owner: Any = None) -> None:
        self._optimizer, self._strategy, self._fleet = optimizer, strategy or DistributedStrategy(), owner or fleet

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        strategy, inner, owner = self._strategy, self._optimizer, self._fleet
        if strategy.use_amp or strategy.use_dist_fc:
            raise unsupported(f"DistributedStrategy.{'use_amp' if strategy.use_amp else 'use_dist_fc'}")
        if owner.worker_num() > 1 and (strategy.use_local_sgd or strategy.mode != "nccl2"):
            setting = "use_local_sgd" if strategy.use_local_sgd else f"mode {strategy.mode!r}"
            raise unsupported(f"DistributedStrategy's {setting} on several ranks", "leave it at its default.")
        if strategy.forward_recompute:
            if not strategy.recompute_checkpoints:
                raise fail("forward_recompute needs recompute_checkpoints, the variables to keep")
            inner = optimizer.RecomputeOptimizer(inner)
            inner._set_checkpoints(strategy.recompute_checkpoints)
        result = inner.minimize(
            loss, startup_program=startup_program, parameter_list=parameter_list, no_grad_set=no_grad_set
        )
        program = loss.block.program
        compiled = CompiledProgram(program).with_data_parallel(loss.name, strategy, strategy.exec_strategy)
        owner.main_program = compiled if strategy.mode == "nccl2" else program
        owner.startup_program, owner._origin_program = startup_program or default_startup_program(), program
        return result


class Collective:
    """The type of `fleet`. Call `init`, then minimize with a `distributed_optimizer`."""

    def __init__(self) -> None:
        self.main_program: CompiledProgram | Program | None = None
        self.startup_program: Program | None = None
        self._origin_program: Program | None = None
        self._role: RoleMakerBase | None = None

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        role_maker = role_maker or PaddleCloudRoleMaker(is_collective=True)
        if not isinstance(role_maker, RoleMakerBase):
            raise TypeError(f"fleet.init takes a role maker, not {type(role_maker).__name__}")
        role_maker.generate_role()
        self._role = role_maker

    @property
    def _role_maker(self) -> RoleMakerBase:
        if self._role is None:
            raise fail("call fleet.init first")
        return self._role

    def distributed_optimizer(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> CollectiveOptimizer:
        return CollectiveOptimizer(optimizer, strategy, self)

    def worker_index(self) -> int:
        return self._role_maker.worker_index()

    def worker_num(self) -> int:
        return self._role_maker.worker_num()

    def is_first_worker(self) -> bool:
        return self._role_maker.is_first_worker()

    def is_worker(self) -> bool:
        return True

    def is_server(self) -> bool:
        return False

    def server_num(self) -> int:
        return 0

    def worker_endpoints(self, to_string: bool = False) -> list[str] | str:
        endpoints = self._role_maker.get_trainer_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def server_endpoints(self, to_string: bool = False) -> list[str] | str:
        return "" if to_string else []

    def split_files(self, files: Sequence[str]) -> list[str]:
        """This worker's run of the files. The first workers get one more where they do not divide evenly."""
        own, (size, extra) = self.worker_index(), divmod(len(files), self.worker_num())
        return list(files[own * size + min(own, extra) :][: size + (own < extra)])

    def barrier_worker(self) -> None:
        self._role_maker.barrier_worker()

    def all_reduce_worker(self, input: Any, output: Any) -> None:
        self._role_maker.all_reduce_worker(input, output)

    def _all_to_all(self, items: list[Any]) -> list[Any]:
        """What each rank has for this one, given what this one has for each."""
        if not (ranks := world()):
            return items
        with ranks.meeting("shuffles a dataset") as everyone:
            return list(importlib.import_module("mpi4py.util.pkl5").Intracomm(everyone).alltoall(items))  # past 2 GiB

    def init_worker(self, *args: object, **kwargs: object) -> None:
        """Does nothing, as in Fluid: there are no servers to start or to meet."""

    run_worker = stop_worker = init_server = run_server = init_worker

    def save_persistables(
        self, executor: Executor, dirname: PathLike, main_program: Any = None, filename: str | None = None
    ) -> None:
        io.save_persistables(executor, dirname, main_program or self._origin_program, filename)

    def save_inference_model(
        self,
        executor: Executor,
        dirname: PathLike,
        feeded_var_names: Any = None,
        target_vars: Any = None,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        program = main_program or self._origin_program
        io.save_inference_model(
            dirname, feeded_var_names, target_vars, executor, program, export_for_deployment=export_for_deployment
        )

    def save_check_point(
        self,
        executor: Executor,
        path: PathLike,
        train_status: TrainStatus,
        main_program: Any = None,
        fs: object = None,
        local_cache_path: str = ".cache",
        remain_all_checkpoint: bool = True,
    ) -> None:
        """Add a numbered checkpoint to the folder. It appears whole or not at all, and only rank 0 writes."""
        if distributed.rank():
            return
        folder = Path(path, f"{_CHECKPOINT}.{max(_checkpoints(path, fs), default=-1) + 1}")
        draft = folder.with_name(folder.name + ".tmp")
        self.save_persistables(executor, draft, main_program, _PARAMETERS)
        (draft / _STATUS).write_text(json.dumps({"epoch_no": train_status._epoch_no}))
        draft.rename(folder)
        if not remain_all_checkpoint:
            self.clean_redundant_check_points(path)

    def load_check_point(
        self,
        executor: Executor,
        path: PathLike,
        trainer_id: int,
        main_program: Any = None,
        fs: object = None,
        local_cache_path: str = ".cache",
        ignore_empty: bool = True,
    ) -> TrainStatus | None:
        """Load the latest checkpoint that rank 0 sees, if there is one. All ranks must call this."""
        latest = distributed.all_gather(max(_checkpoints(path, fs), default=None))[0]
        if latest is None:
            if ignore_empty:
                return None
            raise FileNotFoundError(f"{path} holds no checkpoint of fleet's")
        folder = Path(path, f"{_CHECKPOINT}.{latest}")
        status = TrainStatus(json.loads((folder / _STATUS).read_bytes())["epoch_no"])
        io.load_persistables(executor, folder, main_program or self._origin_program, _PARAMETERS)
        return status

    def clean_redundant_check_points(self, root_path: PathLike, fs: object = None, checkpoint_num: int = 1) -> None:
        """Delete all but the latest `checkpoint_num` checkpoints, and at least keep one."""
        for number in () if distributed.rank() else _checkpoints(root_path, fs)[: -max(checkpoint_num, 1)]:
            shutil.rmtree(Path(root_path, f"{_CHECKPOINT}.{number}"))


def _checkpoints(path: PathLike, fs: object) -> list[int]:
    if fs is not None:
        raise unsupported("keeping checkpoints on another file system", "leave out `fs`, and give a local folder.")
    matches = (re.fullmatch(rf"{_CHECKPOINT}\.(\d+)", each.name) for each in Path(path).glob(f"{_CHECKPOINT}.*"))
    return sorted(int(match[1]) for match in matches if match)


fleet = Collective()
