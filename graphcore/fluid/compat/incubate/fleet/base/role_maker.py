"""Role makers say which of a job's workers this process is. Here that is its MPI rank, and endpoints are only names."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.errors import fail, unsupported
from graphcore.fluid import distributed

__all__ = ["PaddleCloudRoleMaker", "Role", "RoleMakerBase", "UserDefinedCollectiveRoleMaker"]


class Role:
    WORKER, SERVER = 1, 2


class RoleMakerBase:
    """Every process is a worker."""

    _endpoints: Sequence[str] = ()

    def generate_role(self) -> None:
        """Check that the job is the one that was described."""

    def _expect(self, index: int, count: int, source: str) -> None:
        """A worker that cannot reach the others would silently train a model of its own."""
        if (index, count) != (self.worker_index(), self.worker_num()):
            raise fail(
                f"by {source}, this is worker {index} of {count}, but it is MPI rank {self.worker_index()} of"
                f" {self.worker_num()}. Start the workers with `mpiexec -n {count}` or paddle.distributed.launch"
            )

    def worker_index(self) -> int:
        return distributed.rank()

    def worker_num(self) -> int:
        return distributed.world_size()

    def is_first_worker(self) -> bool:
        return self.worker_index() == 0

    def is_worker(self) -> bool:
        return True

    def is_server(self) -> bool:
        return False

    def get_trainer_endpoints(self) -> list[str]:
        return list(self._endpoints) or [f"127.0.0.1:{6170 + rank}" for rank in range(self.worker_num())]

    def get_pserver_endpoints(self) -> list[str]:
        return []

    def all_gather(self, input: Any) -> list[Any]:
        return distributed.all_gather(input)

    def all_reduce_worker(self, input: Any, output: Any, mode: str = "sum") -> None:
        """Fill the array `output` with the "sum", "max" or "min" of all workers' `input`."""
        if mode not in ("sum", "max", "min"):
            raise fail(f"mode must be 'sum', 'max' or 'min', not {mode!r}")
        output[...] = getattr(np, mode)(self.all_gather(input), axis=0)

    def barrier_worker(self) -> None:
        self.all_gather(None)

    barrier_all = barrier_worker


class PaddleCloudRoleMaker(RoleMakerBase):
    """Needs no environment. Paddle's variables must agree with MPI where they are set, and are filled in where not."""

    def __init__(self, is_collective: bool = False) -> None:
        self._is_collective = is_collective

    def generate_role(self) -> None:
        if not self._is_collective:
            raise unsupported(
                "a role among parameter servers", "pass is_collective=True, and use the collective fleet."
            )
        given = os.environ.get
        self._endpoints = list(filter(None, given("PADDLE_TRAINER_ENDPOINTS", "").split(",")))
        index = int(given("PADDLE_TRAINER_ID") or self.worker_index())
        count = len(self._endpoints) or int(given("PADDLE_TRAINERS_NUM") or self.worker_num())
        self._expect(index, count, "the PADDLE_TRAINER variables")
        os.environ.update(PADDLE_TRAINER_ID=str(index), PADDLE_TRAINERS_NUM=str(count))  # scripts shard by these


class UserDefinedCollectiveRoleMaker(RoleMakerBase):
    def __init__(self, current_id: int = 0, worker_endpoints: Sequence[str] | None = None) -> None:
        if not isinstance(worker_endpoints, list | tuple) or not worker_endpoints:
            raise TypeError(f"worker_endpoints must be a list with a string for each worker, not {worker_endpoints!r}")
        self._index, self._endpoints = current_id, list(worker_endpoints)

    def generate_role(self) -> None:
        self._expect(self._index, len(self._endpoints), "the role maker's arguments")
