"""Positions that NumPy would find by sorting, or by a step at a time."""

from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.tensor.rows import distinct
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import searching
from graphcore_ops.primitives.tensor.rows import check_indices

_FEW = 64  # insertion takes up to this many steps for each element
_MANY = 1000


def sorted_positions(xp: ArrayModule, x: Array, count: int, *, descending: bool = False) -> Any:
    width = x.shape[-1]
    if not (descending and 0 < count <= min(_FEW, width) and x.dtype in ("float32", "float64")):
        if x.dtype == np.float32 and x.size >= _MANY and 0 <= count <= width < 2**32:
            return _sorted_with_positions(x, descending)[..., :count] & 0xFFFFFFFF
        return searching.sorted_positions.function(xp, x, count, descending=descending)
    positions = xp.empty((*x.shape[:-1], count), INDEX)
    _keep_largest(xp.ascontiguousarray(x).reshape(-1, width), positions.reshape(-1, count))
    return positions


def _sorted_with_positions(x: Array, descending: bool) -> Any:
    """Integers whose high halves are ordered as the floats are, and whose low halves are their positions.

    NumPy sorts those with vector instructions, which its stable `argsort` cannot use.
    """
    bits = np.add(x, 0, order="C").view(np.int32)  # adding turns -0 into 0
    bits ^= (bits >> 31) & 0x7FFFFFFF
    bits[x != x] = 0x7FFFFFFF
    keys = (~bits if descending else bits).astype(INDEX) << 32 | np.arange(x.shape[-1])
    keys.sort()
    return keys


@inline
def _beats(a: float, b: float) -> bool:
    return not a <= b and b == b  # NaN beats every number


@kernel
def _keep_largest(rows: Array, positions: Array) -> None:
    count = positions.shape[1]
    for i in range(len(rows)):
        row, kept = rows[i], positions[i]
        worst = row[0]
        for j in range(len(row)):
            if j < count or _beats(row[j], worst):
                slot = last = min(j, count - 1)
                while slot and _beats(row[j], row[kept[slot - 1]]):
                    kept[slot] = kept[slot - 1]
                    slot -= 1
                kept[slot] = j
                worst = row[kept[last]]


def first_appearances(xp: ArrayModule, x: Array) -> Any:
    if is_float(x.dtype):
        return searching.first_appearances.function(xp, x)
    values, groups = distinct(xp, x)  # in order of first appearance
    firsts = np.empty(values.shape, INDEX)
    firsts[groups[::-1]] = np.arange(len(x) - 1, -1, -1)  # of repeated indices, the last is assigned
    return firsts, groups


def shuffled_positions(xp: ArrayModule, draws: Array) -> Any:
    positions = xp.empty(draws.shape, INDEX)
    _shuffle(xp.ascontiguousarray(draws), positions)
    return positions


@kernel
def _shuffle(draws: Array, positions: Array) -> None:
    for i in range(len(draws)):
        other = min(max(int(draws[i] * (i + 1)), 0), i)
        positions[i] = positions[other]
        positions[other] = i


def trace_beams(xp: ArrayModule, parents: Array) -> Any:
    check_indices(parents[1:], parents.shape[2], "parent")
    positions = xp.empty(parents.shape, INDEX)
    _trace(xp.ascontiguousarray(parents.astype(INDEX, copy=False)), positions)
    return positions


@kernel
def _trace(parents: Array, positions: Array) -> None:
    steps, batch, width = parents.shape
    for source in range(batch):
        for final in range(width):
            beam = final
            for step in range(steps - 1, -1, -1):
                positions[step, source, final] = (step * batch + source) * width + beam
                beam = parents[step, source, beam]
