"""Calling one kernel at once, on real arrays. `TableBuilder.launch` notes the same call down for later."""

import array
from typing import Any, Protocol

import numpy as np

from graphcore_ops.cpu.native.machine_code import Code, MachineCode, load
from graphcore_ops.cpu.tables import threads
from graphcore_ops.cpu.tables.arguments import address_of, lay_out
from graphcore_ops.cpu.tables.driver import driver


class Launchable(Protocol):
    def code(self, signature: tuple[Any, ...]) -> Code: ...


def launch(kernel: Launchable, *arguments: Any, tasks: int = 1) -> int:
    """Run so many tasks of a kernel. The result is the bitwise or of their statuses."""
    if not tasks:
        return 0
    words: list[Any] = [0, 0, tasks]
    held: list[object] = []  # until the call is over

    def located(x: Any) -> int:
        held.append(x if isinstance(x, np.ndarray) else (x := load(x)))
        return x.entry if type(x) is MachineCode else address_of(x)

    words[1] = located(kernel.code(tuple([lay_out(argument, words, located) for argument in arguments])))
    if tasks > 1:
        threads.start(min(tasks, threads.size()))
    status: int = driver().call(threads.ADDRESS, array.array("q", words).tobytes())
    return status
