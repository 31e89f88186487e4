"""Machine code on disk: it is found again, and never trusted if it is not what was written."""

import shutil

import pytest
from support.scripts import run_script

from graphcore_ops.cpu.convolution import bands, depthwise
from graphcore_ops.cpu.native import cache

pytestmark = pytest.mark.cpu_only

SOFTMAX = """
    (found,) = exe.run(feed=ones(1, 4), fetch_list=[layers.softmax(layers.tanh(fluid.data("x", [None, 4])))])
    assert (found == 0.25).all() and "numba" not in sys.modules
"""
NO_COMPILING = """
    from graphcore_ops.cpu.native import machine_code, workers
    workers.compiled = machine_code.object_file = None"""


def test_a_second_process_compiles_nothing(tmp_path):
    run_script(tmp_path, SOFTMAX, GRAPHCORE_CACHE="first")
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    run_script(tmp_path, NO_COMPILING + SOFTMAX, GRAPHCORE_CACHE="moved")


@pytest.mark.parametrize(
    "damage",
    [lambda own, other: own[:-1], lambda own, other: b"x" + own[1:], lambda own, other: other, lambda own, other: b""],
)
def test_a_damaged_or_foreign_file_is_ignored(monkeypatch, tmp_path, damage):
    monkeypatch.setenv("GRAPHCORE_CACHE", str(tmp_path))
    for key in "ab":
        cache.store(key, b"code of " + key.encode())
    assert cache.load("a") == b"code of a"
    (tmp_path / "a.o").write_bytes(damage(*[(tmp_path / f"{key}.o").read_bytes() for key in "ab"]))
    assert cache.load("a") is None


def test_a_key_follows_the_source_of_what_a_kernel_imports(monkeypatch):
    def key():
        cache._sources.cache_clear()
        return cache.key_of("the same", "graphcore_ops.cpu.sequence.crf")

    before, source = key(), cache._source
    for edited in ("cpu.native.simd", "cpu.sequence.crf_log_space", "primitives.sequence.crf"):
        with monkeypatch.context() as patch:
            patch.setattr(cache, "_source", lambda name, edited=edited: (b"", []) if name == edited else source(name))
            assert key() != before
    assert key() == before


def test_a_key_follows_the_source_of_a_form_that_writes_code(monkeypatch):
    code, source = bands._slide(job=depthwise.Correlated()).code(()), cache._source
    monkeypatch.setattr(cache, "_sources", cache._sources.__wrapped__)
    before = code.key()
    monkeypatch.setattr(cache, "_source", lambda name: (b"", []) if name.endswith("depthwise") else source(name))
    assert code.key() != before
