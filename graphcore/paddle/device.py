"""What deployment code asks about devices, as `paddle.device`."""

import re
import sys
from types import SimpleNamespace

from graphcore.errors import unsupported
from graphcore.fluid.compat.absent import explain_missing_names
from graphcore.fluid.framework import is_compiled_with_cuda
from graphcore_runtime.cuda import CUDAPlace, get_cuda_device_count
from graphcore_runtime.places import CPUPlace, Place

# The names that `paddle` itself has too.
__all__ = [
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
]

_place: Place = CPUPlace()


def set_device(device: str) -> Place:
    """Have a `paddle.static.Executor` without a place run on "cpu", "gpu" or "gpu:N". Predictors ask their Config."""
    global _place
    if not (named := re.fullmatch(r"cpu|gpu(?::(\d+))?", device.lower())):
        raise unsupported(f"the device {device!r}", "use 'cpu', 'gpu' or 'gpu:N'")
    _place = CPUPlace() if named[0] == "cpu" else CUDAPlace(int(named[1] or 0))
    return _place


def get_device() -> str:
    return f"gpu:{_place.device_id}" if isinstance(_place, CUDAPlace) else "cpu"


def get_available_device() -> list[str]:
    """The devices other than the CPU."""
    return [f"gpu:{index}" for index in range(get_cuda_device_count())]


def get_all_custom_device_type() -> list[str]:
    return []


def is_compiled_with_custom_device(device_type: str) -> bool:
    return False


def is_compiled_with_rocm() -> bool:
    return False


is_compiled_with_cinn = is_compiled_with_ipu = is_compiled_with_xpu = is_compiled_with_rocm


def _empty_cache() -> None:
    for index in range(get_cuda_device_count()):
        CUDAPlace(index).release_memory()


cuda = SimpleNamespace(device_count=get_cuda_device_count, empty_cache=_empty_cache)

explain_missing_names(sys.modules[__name__])
