"""An NVIDIA GPU, through CuPy."""

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any

from graphcore_ops.cuda.backend import CUDA, Alarm
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.control.validation import check_failed, postponed
from graphcore_runtime.distributed.ranks import world
from graphcore_runtime.errors import DATA_ERRORS
from graphcore_runtime.places import Place, overriding

_INSTALL = "install the CuPy for your driver: `pip install cupy-cuda13x[ctk]` or `cupy-cuda12x[ctk]`"


def import_cupy() -> Any:
    return importlib.import_module("cupy")


def _survey() -> tuple[int, str]:
    """The number of GPUs, and why there are none if so."""
    try:
        cupy = import_cupy()
    except ImportError:
        return 0, f"CuPy cannot be imported; {_INSTALL}"
    try:
        return cupy.cuda.runtime.getDeviceCount(), "no GPU is visible; see CUDA_VISIBLE_DEVICES"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return 0, f"no GPU can be used ({error}); install the NVIDIA driver, and {_INSTALL}"


def get_cuda_device_count() -> int:
    """How many GPUs can be used. Without CuPy or a driver there are none."""
    return _survey()[0]


@functools.cache
def _array_module(cupy: Any) -> ArrayModule:
    """These two serve host arrays as well, and give row-major results of the same rank."""
    return overriding(
        cupy, copy=lambda x: x.copy(), ascontiguousarray=lambda x: x if x.flags.c_contiguous else x.copy()
    )


class CUDAPlace(Place):
    """The GPU numbered `device_id`. Asking for one that is not there is an error.

    Under `mpiexec`, 0 stands for this rank's own GPU: the ranks of a machine take its GPUs in turn.
    """

    backend = CUDA
    has_own_memory = True

    def __init__(self, device_id: int) -> None:
        self.device_id = operator.index(device_id)
        count, reason = _survey()
        if not count:
            raise RuntimeError(f"{self} is not available: {reason}")
        if not 0 <= self.device_id < count:
            raise ValueError(f"{self} is not available: the GPUs are numbered 0 to {count - 1}")
        if self.device_id == 0 and (ranks := world()):
            self.device_id = ranks.local_rank % count

    def get_device_id(self) -> int:
        return self.device_id

    gpu_device_id = get_device_id

    @property
    def xp(self) -> ArrayModule:
        return _array_module(import_cupy())

    def adopt(self, array: Any) -> Array:
        result: Array = self.selecting(self.xp.asarray)(array)
        return result

    def selecting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        device = functools.partial(self.xp.cuda.Device, self.device_id)

        def selected(*arguments: Any) -> Any:
            with device():
                return function(*arguments)

        return selected

    def checking(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """Checks only set off an alarm, which is read once. If it rang, a second run stops at the culprit."""
        xp = self.xp

        def checked(*arguments: Any) -> Any:
            alarm = Alarm(xp)
            check_failed.set(alarm.has_rung)  # each run has a context of its own
            token = postponed.set(alarm.watch)
            try:
                results = compute(*arguments)
            except DATA_ERRORS:
                if not alarm.has_rung():  # else this error may only follow from the first
                    raise
            finally:
                postponed.reset(token)
            if alarm.has_rung():
                compute(*arguments)
                raise OperandError("an index was out of range")  # a random one, which did not come up again
            return results

        return checked

    def release_memory(self) -> None:
        super().release_memory()
        self.selecting(self.xp.get_default_memory_pool().free_all_blocks)()

    def __repr__(self) -> str:
        return f"CUDAPlace({self.device_id})"
