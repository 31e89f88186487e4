"""The one thread pool. Kernels and BLAS release the GIL, so plain Python threads run them side by side."""

import collections
import contextlib
import functools
import itertools
import operator
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.cores import default_thread_count

# Waking a worker takes tens of microseconds; this many multiply-adds take several times as long.
WORK_PER_TASK = 2_000_000


size = default_thread_count()

# While a Recorder is set, it stands in for `run_tasks`, and notes the calls down for replaying.
recording: ContextVar[Any] = ContextVar("recording", default=None)

# Machine code hands over its tasks through these words. Setting the first sends the threads on call back to Python.
board, DISMISSED = np.zeros(8, np.int64), 0


def task_count(work: float, at_most: int, sums: bool = False) -> int:
    """How many tasks to cut a job into. `work` is its cost in multiply-adds at full speed.

    A recording cuts it finer, unless the job `sums` its tasks' results, whose last bits that would change.
    """
    if not sums and (recorder := recording.get()):
        work *= recorder.eagerness
    return 1 if work < 2 * WORK_PER_TASK else max(1, min(size, at_most, int(work // WORK_PER_TASK)))


def even_ranges(count: int, tasks: int) -> list[tuple[int, int]]:
    return [(count * task // tasks, count * (task + 1) // tasks) for task in range(tasks)]


class _Job:
    """Tasks that any thread may claim. The caller claims too, so a busy pool only makes it serial."""

    def __init__(self, function: Callable[..., Any], tasks: Sequence[Sequence[Any]]) -> None:
        self.function = function
        self.unclaimed = collections.deque(enumerate(tasks))
        self.finished: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                index, arguments = self.unclaimed.popleft()
            except IndexError:
                return
            try:
                self.finished.put((index, self.function(*arguments), None))
            except Exception as error:
                self.finished.put((index, None, error))


class _Workers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked child must: it inherits no threads."""
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.count = self._on_call = 0
        board.fill(0)

    def offer(self, job: _Job, helpers: int) -> None:
        if self._on_call:
            board[DISMISSED] = 1
        self._post(job, helpers)

    def put_on_call(self, serve: Callable[[int], int], helpers: int) -> None:
        """See to it that so many threads are in `serve`, or on their way. Nothing waits for them."""
        board[DISMISSED] = 0
        if (missing := min(helpers, size - 1) - self._on_call) > 0:
            self._post(_Job(self._stay_on_call, [(serve,)] * missing), missing)
            self._on_call += missing

    def _stay_on_call(self, serve: Callable[[int], int]) -> None:
        serve(0)
        self._on_call -= 1

    def _post(self, job: _Job, helpers: int) -> None:
        while self.count < min(helpers + self._on_call, size - 1):
            self.count += 1
            threading.Thread(target=self._serve, args=(self.jobs,), name="graphcore", daemon=True).start()
        for _ in range(helpers):
            self.jobs.put(job)

    @staticmethod
    def _serve(jobs: queue.SimpleQueue[_Job]) -> None:
        np.seterr(all="ignore")
        while True:
            jobs.get().work()


_workers = _Workers()
put_on_call = _workers.put_on_call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.forget)


def run_tasks(function: Callable[..., Any], tasks: Sequence[Sequence[Any]]) -> list[Any]:
    """`[function(*task) for task in tasks]`, on as many threads as there are tasks."""
    if recorder := recording.get():
        return list(recorder.run_tasks(function, tasks))
    if len(tasks) == 1:
        return [function(*tasks[0])]
    job = _Job(function, tasks)
    _workers.offer(job, min(size, len(tasks)) - 1)
    job.work()
    outcomes = sorted(job.finished.get() for _ in tasks)
    for _, _, error in outcomes:
        if error:
            raise error
    return [result for _, result, _ in outcomes]


def call(compiled: Callable[..., Any], *arguments: Any) -> Any:
    """Call a kernel so that a recording sees it."""
    return run_tasks(compiled, [arguments])[0]


def together(work: int, *calls: tuple[Any, ...]) -> list[Any]:
    """The results of `(function, *arguments)` calls, which run side by side if each has enough `work`.

    Work on one row at a time is slow for its multiply-adds, so less of it pays than in `task_count`.
    """
    if task_count(8 * work, 2) == 1:
        return list(itertools.starmap(operator.call, calls))
    if recorder := recording.get():
        return list(recorder.together(calls))
    return run_tasks(operator.call, calls)


class Task(functools.partial[Any]):
    """A call of compiled code. No Python runs in it, so a signal cannot stop it half way."""

    def holding(self, arrays: object) -> "Task":
        """Keep alive the arrays whose addresses it has."""
        self.arrays = arrays
        return self


class Once:
    """Tasks that must each run exactly once, however often `finish` is interrupted and called again."""

    def __init__(self, tasks: list[Task]) -> None:
        self._unclaimed, self._count, self._done = collections.deque(tasks), len(tasks), collections.deque[Any]()

    def _work(self) -> None:
        with contextlib.suppress(IndexError):
            # `extend` claims, runs and counts a task without passing through the interpreter.
            self._done.extend(map(operator.call, iter(self._unclaimed.popleft, None)))

    def finish(self, in_parallel: bool) -> None:
        if in_parallel and self._count > 1:
            run_tasks(self._work, [()] * size)
        self._work()
        while len(self._done) < self._count:
            time.sleep(1e-4)
