"""Watching call tables, and doing without them."""

import contextlib
import ctypes
import math
import mmap
import re
import sys

import numpy as np
import pytest

from graphcore_ops.cpu.tables.table import Table
from graphcore_runtime.execute import tables
from graphcore_runtime.places import CPUPlace


@contextlib.contextmanager
def without_tables():
    """Plans that are compiled in the block run every region step by step."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Table, "run", lambda table, *arguments: table._step_by_step(*arguments))
        yield


def _fenced(shape, dtype):
    """An array of NaNs or -1s that ends where a forbidden page starts."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    room = size + -size % mmap.PAGESIZE
    raw = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    raw[:room] = 255
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(raw.ctypes.data + room), mmap.PAGESIZE, 0)
    return raw[room - size : room].view(dtype).reshape(shape)


@contextlib.contextmanager
def fenced():
    """In the block, a kernel that reads or writes past the end of an array of its own crashes."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform != "win32":
            patch.setattr(CPUPlace().xp, "empty", _fenced)
        yield


@contextlib.contextmanager
def declined():
    """Gives a list with an entry for each time that a plan compiled in the block runs a region step by step."""
    calls, step_by_step = [], tables._StepByStep.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables._StepByStep, "__call__", lambda *arguments: calls.append(None) or step_by_step(*arguments))
        yield calls


def is_one_table(source):
    """Whether a plan calls one table, and no kernel of its own but for checks of offsets and prepared weights."""
    run = source[source.index("def run(") :]
    called = re.findall(r"\b([a-z_]+)_\d+\(", re.sub(r"#.*", "", run))
    kernels = [name for name in called if name not in ("checked", "covering", "same_offsets", "cached_results")]
    return [name for name in kernels if not name.endswith("_sizes")] == ["table"]
