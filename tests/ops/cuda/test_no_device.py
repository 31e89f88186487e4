"""Without CuPy or a GPU, the place is refused and nothing falls back to the CPU."""

import types

import pytest

from graphcore import fluid
from graphcore_runtime import cuda


def missing():
    raise ModuleNotFoundError("No module named 'cupy'")


def driverless():
    def count():
        raise OSError("CUDA driver version is insufficient")

    return types.SimpleNamespace(
        cuda=types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=count, CUDARuntimeError=OSError))
    )


@pytest.mark.parametrize(("cupy", "advice"), [(missing, "pip install cupy-cuda13x"), (driverless, "NVIDIA driver")])
def test_the_error_says_what_to_install(cupy, advice, monkeypatch):
    monkeypatch.setattr(cuda, "import_cupy", cupy)
    assert not fluid.is_compiled_with_cuda() and fluid.core.get_cuda_device_count() == 0
    for ask in (lambda: fluid.CUDAPlace(0), fluid.cuda_places):
        with pytest.raises(RuntimeError, match=rf"CUDAPlace\(0\) is not available.*{advice}"):
            ask()
