"""Every test gets fresh programs and a fresh scope, and every pooled buffer starts out as NaN."""

import os
import random
import secrets
import signal
import types

import pytest
import support
from hypothesis import settings

from graphcore import fluid
from graphcore_runtime import cuda
from graphcore_runtime.state.buffers import BufferPool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

PLACES_BY_MARKER = {
    "cpu_only": ["cpu"],
    "cuda_only": ["cuda", "standin"],
    "standin_only": ["standin"],
    "too_long_to_emulate": ["cpu", "cuda"],
}

_clean_empty = BufferPool.empty


def _poisoned_empty(pool, shape, dtype):
    array = _clean_empty(pool, shape, dtype)
    array.reshape(-1).view("uint8").fill(0xFF)  # NaN as a float, -1 as an integer
    return array


BufferPool.empty = _poisoned_empty


def pytest_addoption(parser):
    help_ = "where programs run; `standin` is CUDAPlace on a strict imitation of CuPy, which needs no GPU"
    parser.addoption("--place", choices=["cpu", "cuda", "standin"], default="cpu", help=help_)


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with Ctrl-C ignored
    for marker, places in PLACES_BY_MARKER.items():
        config.addinivalue_line("markers", f"{marker}: it runs only with --place {' or '.join(places)}")
    if config.option.place == "standin":
        import standin

        cuda.import_cupy = lambda: standin.cupy
    if config.option.place != "cpu":
        support.PLACE = fluid.CUDAPlace(0)


def pytest_collection_modifyitems(config, items):
    left_out = [marker for marker, places in PLACES_BY_MARKER.items() if config.option.place not in places]
    items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]


@pytest.fixture(autouse=True)
def isolated():
    with (
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
        fluid.program_guard(fluid.Program(), fluid.Program()),
    ):
        yield


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    """Unseeded programs draw the same numbers each time that a test runs. Its forked children get real entropy."""
    source, process = random.Random(0), os.getpid()

    def randbits(count):
        return source.getrandbits(count) if os.getpid() == process else secrets.randbits(count)

    monkeypatch.setattr("graphcore_ops.primitives.tensor.random.secrets", types.SimpleNamespace(randbits=randbits))


@pytest.fixture
def trained_by():
    """Sets FLAGS_weights_trained_by until the test ends."""
    yield lambda name: fluid.set_flags({"FLAGS_weights_trained_by": name})
    fluid.set_flags({"FLAGS_weights_trained_by": ""})
