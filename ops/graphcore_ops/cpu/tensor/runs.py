"""Runs are slices whose places lie one element apart, so the kernels for slices serve them too."""

from typing import Any

import numpy as np

from graphcore_ops.cpu.tensor.indexing import gather
from graphcore_ops.cpu.tensor.rows import add_up, can_add_up, spread_slices
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor.rows import check_indices


def take_runs(xp: ArrayModule, x: Array, starts: Array, length: int) -> Any:
    result, places = xp.empty((*x.shape[:-1], starts.shape[0], length), x.dtype), x.shape[-1] - length + 1
    if result.size and not gather(xp, x, starts, result, places, length, 1):
        check_indices(starts, places)
    return result


def spread_runs(xp: ArrayModule, runs: Array, starts: Array, size: int) -> Any:
    length = runs.shape[-1]
    if not (can_add_up(runs, starts, -2) and length <= size):
        terms = runs.reshape(*runs.shape[:-2], len(starts) * length)
        return spread_slices(xp, terms, np.add.outer(starts, np.arange(length)).ravel(), runs.ndim - 2, size)
    table = xp.empty((*runs.shape[:-2], size), runs.dtype)
    if not add_up(xp, runs, starts, table, size - length + 1, length, 1):
        check_indices(starts, size - length + 1)
    return table
