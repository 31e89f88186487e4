"""Dropout's masks."""

from typing import Any

import numpy as np

from graphcore_ops.cuda.tensor.random import uniform
from graphcore_ops.ir.primitive import ArrayModule


def coin_flips(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], chance: float) -> Any:
    return uniform(xp, key, shape, np.dtype("float32")) >= 1 - chance
