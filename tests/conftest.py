"""Every test gets fresh programs and a fresh scope, and every pooled buffer starts out as NaN."""

import pytest
from hypothesis import settings

from graphcore import fluid
from graphcore_runtime.buffers import BufferPool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

_clean_empty = BufferPool.empty


def _poisoned_empty(pool, shape, dtype):
    array = _clean_empty(pool, shape, dtype)
    array.reshape(-1).view("uint8").fill(0xFF)  # NaN as a float, -1 as an integer
    return array


BufferPool.empty = _poisoned_empty


@pytest.fixture(autouse=True)
def isolated():
    with (
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
        fluid.program_guard(fluid.Program(), fluid.Program()),
    ):
        yield
