"""Reading data files in blocks of whole lines, straight or through the user's command."""

import codecs
import contextlib
import gzip
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import IO, Any

from graphcore.fluid.compat.dataset.records import Samples, Slots

_BLOCK = 1 << 19


@contextlib.contextmanager
def _piped(path: str, command: str) -> Iterator[Any]:
    """What the shell command makes of the file. The file is its standard input, so its name never reaches the shell."""
    # The command is nearly always `python reader.py`, which needs the packages of this Python.
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])}
    with contextlib.ExitStack() as stack:
        stream: IO[bytes] | None = stack.enter_context(open(path, "rb"))
        processes: list[subprocess.Popen[bytes]] = []
        for line in ["gzip -dc", command] if path.endswith(".gz") else [command]:
            process = stack.enter_context(
                subprocess.Popen(line, shell=True, stdin=stream, stdout=subprocess.PIPE, env=env)
            )
            stack.callback(process.kill)  # if the reading is abandoned
            assert stream is not None
            stream.close()
            stream, processes = process.stdout, [process, *processes]
        yield stream
        for process in processes:
            # A command may stop reading early, as `head` does, and that ends the one before it with SIGPIPE.
            if process.wait() not in ((0,) if process is processes[0] else (0, -13, 141)):
                raise ChildProcessError(f"`{process.args!s}` failed on {path} with status {process.returncode}")


def read(path: str, command: str, slots: Slots) -> Iterator[Samples]:
    """The file's samples, a block at a time."""
    is_plain, line = command.strip() in ("cat", ""), 1
    source = path if is_plain else f"the output of `{command}` for {path}"
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") if is_plain else _piped(path, command) as stream:
        while text := stream.read(_BLOCK) + stream.readline():
            yield slots.parse(text.removeprefix(codecs.BOM_UTF8), source, line)
            line += text.count(b"\n")
