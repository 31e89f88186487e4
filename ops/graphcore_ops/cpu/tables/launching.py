"""Calling one kernel at once, on real arrays. `TableBuilder.launch` notes the same call down for later."""

import array
from typing import Any, Protocol

import numpy as np

from graphcore_ops.cpu.native.machine_code import Code, Generated, MachineCode, load
from graphcore_ops.cpu.tables import threads
from graphcore_ops.cpu.tables.arguments import address_of, lay_out
from graphcore_ops.cpu.tables.driver import driver


class Launchable(Protocol):
    def code(self, signature: tuple[Any, ...]) -> Code: ...


def _number(word: Any) -> Any:
    return address_of(word) if isinstance(word, np.ndarray) else word.entry if type(word) is MachineCode else word


def launch(kernel: Launchable, *arguments: Any, tasks: int = 1) -> int:
    """Run so many tasks of a kernel. The result is the bitwise or of their statuses."""
    if not tasks:
        return 0
    words: list[Any] = [0, 0, tasks]
    code = load(kernel.code(tuple([lay_out(argument, words) for argument in arguments])))
    words[1], words[3:] = code, [load(word) if type(word) is Generated else word for word in words[3:]]
    call = array.array("q", map(_number, words))
    if tasks > 1:
        threads.start(min(tasks, threads.size()))
    status: int = driver().call(threads.ADDRESS, call.tobytes())
    return status
