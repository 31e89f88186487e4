"""`graphcore compile` asks for the very code that later runs need, whatever their sizes."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import sequences

from graphcore import cli, fluid
from graphcore_ops.cpu.native import machine_code

pytestmark = pytest.mark.cpu_only

MODELS = Path(__file__).parent / "saved_by_fluid" / "models"


def compile_ahead(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["graphcore", "compile", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


@pytest.fixture
def linked(monkeypatch):
    codes, link = set(), machine_code.link
    monkeypatch.setattr(machine_code, "link", lambda wanted: codes.update(wanted) or link(wanted))
    return codes


@pytest.mark.parametrize(("model", "files"), [("tagger", []), ("resnet", [None, "params"])])
def test_a_model_needs_nothing_more_afterwards(monkeypatch, linked, model, files):
    assert not compile_ahead(monkeypatch, MODELS / model / "inference")
    ahead, exe = set(linked), fluid.Executor(fluid.CPUPlace())
    program, (name,), fetches = fluid.io.load_inference_model(str(MODELS / model / "inference"), exe, *files)
    x = program.global_block().var(name)
    rows = np.ones((300, *x.shape[1:]), x.layout.dtype)
    exe.run(program, {name: sequences(rows, [3] * 100) if x.lod_level else rows}, fetches, return_numpy=False)
    assert ahead and linked == ahead


def test_without_a_model_the_common_networks_are_compiled(monkeypatch, linked):
    assert not compile_ahead(monkeypatch)
    modules = [code.module if isinstance(code, machine_code.Compiled) else code.identity[1] for code in linked]
    families = {module.split(".")[2] for module in modules}
    assert families >= {"convolution", "lambda_position", "matmul", "nn", "sequence", "tensor"}


def test_a_cache_that_cannot_be_written_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRAPHCORE_CACHE", str(tmp_path / "file" / "cache"))
    assert "file/cache" in compile_ahead(monkeypatch)
