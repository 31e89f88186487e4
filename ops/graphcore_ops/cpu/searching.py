"""The few largest elements of each row, without sorting the row."""

from typing import Any

from graphcore_ops import searching
from graphcore_ops.cpu.jit import inline, kernel
from graphcore_ops.primitive import Array, ArrayModule
from graphcore_ops.rows import INDEX

_FEW = 64  # insertion takes up to this many steps for each element


def sorted_positions(xp: ArrayModule, x: Array, count: int, *, descending: bool = False) -> Any:
    width = x.shape[-1]
    if not (descending and 0 < count <= min(_FEW, width) and x.dtype in ("float32", "float64")):
        return searching.sorted_positions.function(xp, x, count, descending=descending)
    positions = xp.empty((*x.shape[:-1], count), INDEX)
    _keep_largest(xp.ascontiguousarray(x).reshape(-1, width), positions.reshape(-1, count))
    return positions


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
