"""Watching call tables, and doing without them."""

import contextlib
import re

import pytest

from graphcore_ops.cpu.tables.table import Table
from graphcore_runtime.execute import tables


@contextlib.contextmanager
def without_tables():
    """Plans that are compiled in the block run every region step by step."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Table, "run", lambda table, *arguments: table._step_by_step(*arguments))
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
