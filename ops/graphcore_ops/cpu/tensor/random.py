"""Random numbers are NumPy's. A process that keeps drawing them gets the same bits from a compiled kernel."""

import functools
import itertools
from typing import Any

from graphcore_ops.interrupts import signals_deferred
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import ArrayModule
from graphcore_ops.primitives.tensor import random as portable

HOT = 100
_draws = itertools.count()

normal = portable.normal.function


@functools.cache
@signals_deferred()
def _compiled() -> Any:
    from graphcore_ops.cpu.tensor.pcg import fill_uniform  # which loads Numba

    return fill_uniform


def uniform(xp: ArrayModule, key: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> Any:
    if next(_draws) < HOT:
        return portable.uniform.function(xp, key, shape, dtype)
    _compiled()(key, out := xp.empty(shape, dtype))
    return out
