"""Where a program runs. A place supplies the array module that kernels call `xp`."""

import functools
import types
from typing import ClassVar

import numpy as np

from graphcore_ops.primitive import ArrayModule
from graphcore_runtime.buffers import BufferPool


class Place:
    """A device. `device` also names the package under graphcore_ops that has its tuned kernels."""

    device: ClassVar[str]

    @property
    def xp(self) -> ArrayModule:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))


@functools.cache
def _pooled_numpy() -> ArrayModule:
    module, pool = types.ModuleType("numpy"), BufferPool()
    vars(module).update(vars(np), empty=pool.empty, zeros=pool.zeros, copy=pool.copy)
    vars(module).update(ascontiguousarray=pool.ascontiguousarray)
    return module


class CPUPlace(Place):
    """The host's processors."""

    device = "cpu"

    @property
    def xp(self) -> ArrayModule:
        return _pooled_numpy()

    def __repr__(self) -> str:
        return "CPUPlace"
