"""Range checks whose verdict stays on the device until it is asked for."""

from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import for_each, kernels
from graphcore_ops.ir.primitive import Array, ArrayModule


class Alarm:
    def __init__(self, xp: ArrayModule) -> None:
        self._xp = xp
        self._flag: Any = None

    def watch(self, values: Array, low: int, high: int) -> None:
        """Ring if any of the integers is outside [low, high)."""
        if self._flag is None:
            self._flag = self._xp.zeros((1,), np.int32)
        watch = kernels(self._xp, "control/validation", values.dtype)("watch")
        for_each(watch, values.size, self._xp.ascontiguousarray(values), low, high, self._flag)

    def has_rung(self) -> bool:
        """This waits for the device, unless nothing was watched."""
        return self._flag is not None and bool(self._flag.get()[0])
