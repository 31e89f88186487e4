"""Where a program runs. A place supplies the array module that kernels call `xp`."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from graphcore_ops.backend import Backend
from graphcore_ops.cpu.backend import CPU, launch
from graphcore_ops.ir.primitive import Array, ArrayModule, Primitive, Rule
from graphcore_runtime.state.buffers import POOL

_HOST_TYPES = (np.ndarray, np.generic)


def is_on_device(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Any) -> Any:
    """A NumPy array as it is, or a copy of a CuPy one."""
    return array if isinstance(array, _HOST_TYPES) else array.get()


def overriding(module: types.ModuleType, **functions: Any) -> ArrayModule:
    """An array module like this one, but for some functions."""
    result = types.ModuleType(module.__name__)
    vars(result).update(vars(module), **functions)
    return result


class Place:
    """A device: its memory, and the backend that has its kernels."""

    backend: Backend
    device_id = 0
    has_own_memory: ClassVar[bool] = False

    @property
    def xp(self) -> ArrayModule:
        raise NotImplementedError

    def for_startup(self) -> "Place":
        """This place, for a program that has no inputs. It runs once, which would not repay compiling."""
        place = copy.copy(self)
        place.backend = self.backend.for_startup or self.backend
        return place

    def kernel(self, primitive: Primitive[Any]) -> Rule:
        return self.backend.kernel(primitive, self.xp)

    def adopt(self, array: Any) -> Array:
        """The array in this place's memory. It is copied only if it is elsewhere."""
        result: Array = to_host(array)
        return result

    def selecting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, made to run with this device as the current one."""
        return function

    def checking(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        """`compute`, made to raise by the time it returns if its kernels met bad data."""
        return compute

    def release_memory(self) -> None:
        """Give back the memory that is kept for later runs."""
        POOL.release()

    def is_cpu_place(self) -> bool:
        return not self.has_own_memory

    def is_gpu_place(self) -> bool:
        return self.has_own_memory

    def is_cuda_pinned_place(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))


@functools.cache
def _pooled_numpy() -> ArrayModule:
    return overriding(
        np, empty=POOL.empty, zeros=POOL.zeros, copy=POOL.copy, ascontiguousarray=POOL.ascontiguousarray, launch=launch
    )


class CPUPlace(Place):
    """The host's processors."""

    backend = CPU

    @property
    def xp(self) -> ArrayModule:
        return _pooled_numpy()

    def __repr__(self) -> str:
        return "CPUPlace"
