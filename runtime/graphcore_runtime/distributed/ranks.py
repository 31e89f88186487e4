"""The processes that `mpiexec` started, and how they keep in step.

Whatever ranks do together begins with a meeting: one reduction of 24 bytes, which shows whether all have come for
the same purpose. It looks the same whatever the purpose, so a rank that has failed, or is about to exit, can attend
in place of the meeting that the others expect. They then all learn of it, and none is left waiting.
"""

import atexit
import collections
import contextlib
import functools
import hashlib
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.backend import cores
from graphcore_runtime.distributed import launchers

_COMMIT = "finishes a step"
# Seconds. A short wait polls, a longer one sleeps, and after a very long one rank 0 says where it is.
_POLLING, _LONGEST_NAP, _PATIENCE = 0.02, 0.01, 1.0


class Report(NamedTuple):
    """What a rank came to a meeting for, or else the error that it met on the way."""

    purpose: str
    error_type: str = ""


class Disagreement(RuntimeError):
    """Some rank failed, or the ranks came for different purposes. `reports` has one entry for each."""

    def __init__(self, reports: list[Report]) -> None:
        self.reports = reports
        failed = [(rank, report) for rank, report in enumerate(reports) if report.error_type]
        if failed:
            rank, report = failed[0]
            super().__init__(f"rank {rank} failed with {report.error_type}: {report.purpose}")
        else:
            rank = next(rank for rank, report in enumerate(reports) if report != reports[0])
            first, other = (f"{each.purpose:.200}" for each in (reports[0], reports[rank]))
            super().__init__(f"the ranks are out of step: rank 0 {first}, but rank {rank} {other}")


class World:
    """This process's view of two or more ranks."""

    def __init__(self, mpi: Any) -> None:
        # Communicators of our own, so that the user's messages and ours never meet.
        # Before MPI 4 a message holds under 2 GiB. `pkl5` sends Python objects of any size.
        self._all = importlib.import_module("mpi4py.util.pkl5").Intracomm(mpi.COMM_WORLD.Dup())
        self.mpi, self._notices, self._process = mpi, mpi.COMM_WORLD.Dup(), os.getpid()
        self.rank: int = self._all.rank
        self.size: int = self._all.size
        machine = self._all.Split_type(mpi.COMM_TYPE_SHARED, key=self.rank)
        self.local_rank: int = machine.rank
        _share_cores(machine.allgather(cores.usable_cores()), self.local_rank)
        machine.Free()
        self._meetings, self._overtaken = 0, -1
        self._sending: list[Any] = []
        self._outcome: str | None = None  # how the present step ended, once the ranks know
        self._is_broken = self._is_flagged = False
        self._turn = threading.RLock()
        atexit.register(self.leave)

    @property
    def is_inherited(self) -> bool:
        """Whether this process was forked from the rank. It knows the rank's number, but must not speak for it."""
        return os.getpid() != self._process

    @contextlib.contextmanager
    def meeting(self, purpose: str, flag: bool = False) -> Iterator[Any]:
        """Gives the communicator once every rank has come for this purpose. Otherwise all raise Disagreement."""
        with self._one_thread():
            if reports := self._attend(Report(purpose), flag):
                self._outcome = "refused"
                raise Disagreement(reports)
            with self._uninterrupted():
                yield self._all

    def union(self, purpose: str, items: list[str]) -> list[str]:
        """The items of all ranks, sorted. If none has any, this costs only the meeting."""
        with self.meeting(purpose, bool(items)) as everyone:
            return sorted(set().union(*everyone.allgather(items))) if self._is_flagged else []

    @contextlib.contextmanager
    def _one_thread(self) -> Iterator[None]:
        """Threads would reach their meetings in another order on each rank."""
        if not self._turn.acquire(blocking=False):
            raise RuntimeError(f"two threads of rank {self.rank} talk to the other ranks at once; use one")
        try:
            yield
        finally:
            self._turn.release()

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """If the block raises on any rank before it calls `agree_to_commit`, it raises on all."""
        with self._one_thread():
            self._outcome = None
            try:
                yield
            except BaseException as error:
                self._is_broken |= self._outcome == "agreed"  # the others have committed, and this rank may not have
                if not (self._outcome or self._is_broken):
                    self._attend(Report(str(error), type(error).__name__))
                raise

    def agree_to_commit(self) -> None:
        with self.meeting(_COMMIT):
            self._outcome = "agreed"

    def _attend(self, report: Report, flag: bool = False) -> list[Report]:
        """Nothing if all is well, or else every rank's report."""
        code = 0 if report.error_type else _fingerprint(report.purpose)
        extremes = np.array([code, -code, flag], np.int64)
        with self._uninterrupted():
            request = self._all.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
            if not _wait(request.Test, _PATIENCE):
                self.announce(None)
                _wait(request.Test)
            self._meetings += 1
            self._is_flagged = bool(extremes[2])
            return [] if 0 < extremes[0] == -extremes[1] else self._all.allgather(report)

    @contextlib.contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """Messages that were left half sent would be taken for later ones."""
        if self.is_inherited:
            raise RuntimeError(f"a process forked from rank {self.rank} cannot talk to the other ranks")
        if self._is_broken:
            raise RuntimeError(f"rank {self.rank} was interrupted while it talked to the others, and cannot go on")
        self._is_broken = True
        yield
        self._is_broken = False

    def announce(self, event: str | None, error: str = "") -> None:
        """On rank 0, tell the others how far it has got, without waiting for them. None is the next meeting."""
        if self.rank == 0:
            self._sending = [request for request in self._sending if not request.Test()]
            self._sending += [self._notices.isend((self._meetings, event, error), to) for to in range(1, self.size)]

    def follow(self, event: str) -> str:
        """Wait until rank 0 announces this event, and return its error, or until it has gone on to the next meeting."""
        present = self._meetings
        while self._overtaken < present:
            _wait(lambda: self._notices.Iprobe(0))
            meetings, announced, error = self._notices.recv(source=0)
            if announced is None:
                self._overtaken = meetings
            elif announced == event and meetings >= present:
                return str(error)
        return ""

    def leave(self) -> None:
        """End the job after an uncaught exception. Otherwise turn down every meeting, until all ranks leave."""
        atexit.unregister(self.leave)
        if self.is_inherited or self.mpi.Is_finalized():
            return
        if hasattr(sys, "last_value") or self._is_broken:
            _have_last_words()
            self.mpi.COMM_WORLD.Abort(1)
        while self._attend(Report("has reached the end of its script")):
            pass
        self.announce("end")
        while self.rank and self._notices.recv(source=0)[1] != "end":  # MPI wants every message received
            pass
        self.mpi.Request.Waitall(self._sending)


@functools.lru_cache(maxsize=256)
def _fingerprint(purpose: str) -> int:
    return 1 + int.from_bytes(hashlib.blake2b(purpose.encode(errors="replace"), digest_size=7).digest())


def _wait(is_done: Callable[[], bool], limit: float = float("inf")) -> bool:
    """MPI's own waits would keep a core busy, and be deaf to Ctrl-C."""
    start = time.monotonic()
    while not is_done():
        if (waited := time.monotonic() - start) > limit:
            return False
        time.sleep(min(waited / 100, _LONGEST_NAP)) if waited > _POLLING else _yield_core()
    return True


_yield_core: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


def _share_cores(cores_by_rank: list[set[int]], own: int) -> None:
    """Each core counts in equal parts for the ranks that may run on it, so ranks that are pinned keep theirs."""
    import threadpoolctl

    if not os.environ.get("GRAPHCORE_NUM_THREADS"):
        users = collections.Counter(core for cores in cores_by_rank for core in cores)
        cores.thread_count = max(1, int(sum(1 / users[core] for core in cores_by_rank[own]) + 1e-6))
    os.environ.setdefault("OMP_NUM_THREADS", str(cores.thread_count))  # for a BLAS that is loaded later
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    blas.limit(limits=min([cores.thread_count, *(library["num_threads"] for library in blas.info())]))


def _have_last_words() -> None:
    sys.stdout.flush()
    time.sleep(0.1)  # for the launcher to pass the traceback on


@atexit.register
def _end_early() -> None:
    """The others may be waiting for a rank that ends before it has loaded MPI."""
    if not launchers.is_rank():
        return
    if hasattr(sys, "last_value"):  # only a signal makes MPICH end the job
        _have_last_words()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    elif "mpi4py.MPI" not in sys.modules:
        with contextlib.suppress(RuntimeError):  # then the others could not join either, and have said so
            if ranks := world():
                ranks.leave()


@functools.cache
def world() -> World | None:
    """The ranks of this job, or None for a lone process. The first call waits until all have made it."""
    if not launchers.is_rank():
        return None
    mpi = launchers.join()
    return World(mpi) if mpi.COMM_WORLD.size > 1 else None
