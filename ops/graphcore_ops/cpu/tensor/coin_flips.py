"""Dropout's masks, straight from the generator's bits. Making floats of those would take most of the time."""

import math
from typing import Any

import numpy as np

from graphcore_ops.ir.primitive import ArrayModule


def coin_flips(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], chance: float) -> Any:
    flips = xp.empty(shape, np.dtype(bool))
    # A uniform float32 is the upper 24 bits of half a draw.
    halves = np.random.PCG64(key).random_raw((flips.size + 1) // 2).view(np.uint32)[: flips.size]
    return np.greater_equal(halves.reshape(shape), math.ceil(np.float32(1 - chance) * 2**24) << 8, out=flips)
