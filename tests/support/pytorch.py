"""Fixtures for tests of graphcore.torch."""

import contextlib
import types

import pytest
import torch

from graphcore.torch import devices


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    """Seeds PyTorch, and makes its tensors where `--place` says. The stand-in takes CPU tensors for a GPU's."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # OpenMP is very slow when other tests hold the cores
    place = request.config.option.place
    if place == "standin":
        _pretend_to_have_a_gpu(monkeypatch)
    if place == "cuda":
        torch.set_default_device("cuda")
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its convolutions round float32 to 11 bits
    yield
    torch.set_default_device(None)


STREAM = 1234


def _pretend_to_have_a_gpu(monkeypatch):
    import standin

    streams = []

    @contextlib.contextmanager
    def from_external(stream):
        streams.append(stream.__cuda_stream__())
        try:
            yield
        finally:
            streams.pop()

    def on_pytorch_stream(function):
        def checked(*arguments):
            assert streams == [(0, STREAM)]
            return function(*arguments)

        return checked

    cupy = devices._gpu(0).xp
    monkeypatch.setattr(devices, "_is_on_gpu", lambda tensor: True)
    monkeypatch.setattr(devices.Half, "__call__", on_pytorch_stream(devices.Half.__call__))
    monkeypatch.setattr(cupy.cuda, "Stream", types.SimpleNamespace(from_external=from_external), raising=False)
    monkeypatch.setattr(cupy, "from_dlpack", on_pytorch_stream(lambda x: standin.ndarray(x.numpy())))
    to_tensor = on_pytorch_stream(lambda x: torch.from_numpy(x._data))
    monkeypatch.setattr(devices, "dlpack", types.SimpleNamespace(from_dlpack=to_tensor))
    cuda = types.SimpleNamespace(
        device=contextlib.nullcontext,
        current_device=lambda: 0,
        current_stream=lambda: types.SimpleNamespace(cuda_stream=STREAM),
    )
    monkeypatch.setattr(devices, "torch", types.SimpleNamespace(cuda=cuda, nn=torch.nn))


def gradients(module, loss, *inputs):
    return torch.autograd.grad(loss, [*inputs, *module.parameters()])


def gradcheck(module, *inputs, order=1, **options):
    """Against finite differences, for the parameters too."""
    names, count = [name for name, _ in module.named_parameters()], len(inputs)

    def call(*given):
        return torch.func.functional_call(module, dict(zip(names, given[count:], strict=True)), given[:count], options)

    check = torch.autograd.gradcheck if order == 1 else torch.autograd.gradgradcheck
    assert check(call, (*inputs, *module.parameters()), fast_mode=True, nondet_tol=1e-10)
