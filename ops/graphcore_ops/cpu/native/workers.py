"""Processes that compile kernels. They work side by side, and keep Numba's memory and settings out of the user's."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from typing import Any

from graphcore_ops.interrupts import signals_deferred

_START = """import sys
sys.path[:] = sys.argv[1:]
sys.modules["scipy"] = None  # Numba would spend a fifth of a second importing it
from graphcore_ops.cpu.native.compiler import serve
serve()"""
# The object file is optimised once, as a whole, so Numba need not optimise each function.
_SETTINGS = {"NUMBA_OPT": "0", "NUMBA_LOOP_VECTORIZE": "0", "OPENBLAS_NUM_THREADS": "1"}

_idle: list[subprocess.Popen[bytes]] = []
_inherited: list[subprocess.Popen[bytes]] = []


def compiled(request: Any) -> bytes:
    """The object file of a `machine_code.Compiled`. Several threads may ask at once."""
    with contextlib.suppress(IndexError):
        while not (answer := _ask(_idle.pop(), request)):  # it may have tired of waiting
            pass
        return answer
    # A frozen or embedded program has no Python to start.
    if os.path.basename(sys.executable or "").startswith("python") and not hasattr(sys, "frozen"):
        with contextlib.suppress(OSError):
            if answer := _ask(_start(), request):
                return answer
    with signals_deferred():  # an import that is cut short cannot be repeated
        from graphcore_ops.cpu.native.compiler import compile_kernel

        return compile_kernel(request)


def _start() -> subprocess.Popen[bytes]:
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")} | _SETTINGS
    command, pipe = [sys.executable, "-c", _START, *map(str, sys.path)], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, process_group=0)  # away from Ctrl-C


def _ask(worker: Any, request: object) -> bytes:
    """Nothing, if the worker has gone."""
    try:
        pickle.dump(request, worker.stdin)
        worker.stdin.flush()
        answer: bytes = pickle.load(worker.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        _stop(worker)
        return b""
    _idle.append(worker)
    return answer


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), worker:
        worker.kill()


@atexit.register
def stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


def _leave_to_parent() -> None:
    _inherited.extend(_idle)
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
