"""What the names in scalar expressions mean to Numba. They follow NumPy, NaN included."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.jit import Compiled, inline, kernel
from graphcore_ops.cpu.simd import pointer


@inline
def select(condition: bool, x: Any, y: Any) -> Any:
    return x if condition else y


@inline
def maximum(x: Any, y: Any) -> Any:
    return x if (x > y) | (x != x) else y


@inline
def minimum(x: Any, y: Any) -> Any:
    return x if (x < y) | (x != x) else y


def compile_loop(source: str) -> Compiled:
    """Compile the generated function `loop`."""
    names = {"__name__": __name__, "pointer": pointer, "select": select, "maximum": maximum, "minimum": minimum}
    names |= {"sqrt": math.sqrt, "floor": np.floor, "ceil": np.ceil, "sign": np.sign}
    names |= {"float32_": np.float32, "float64_": np.float64, "bool_": np.bool_}
    exec(source, names)
    return kernel(names["loop"], source)
