"""The shapes of convolutions' tiles, and the panels of filters that they read.

A tile is a few rows, such as pixels, by a few vectors of filters. A panel holds those filters side by side, one row for
each term of the sum. If the filters do not fill their last vectors, those overlap the ones before.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated, lanes_for
from graphcore_ops.cpu.native.target import REGISTERS
from graphcore_ops.cpu.native.tiles import accumulate
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule

# The widths to choose from, in vectors, and how many vectors of sums leave room for one step's operands.
_WIDTHS, _SUMS = ((4, 3, 2), 24) if REGISTERS == 32 else ((3, 2), 12)
# Each row's address takes an integer register.
_MOST_ROWS = 8
_WORK_PER_MOVE = 32


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def columns(self, filters: int) -> Any:
        """The filter in each lane of each panel."""
        starts = np.arange(0, -(-filters // self.width) * self.width, self.lanes).clip(None, filters - self.lanes)
        return np.add.outer(starts, np.arange(self.lanes)).reshape(-1, self.width)

    def column(self, code: Code, panel: Int, vector: Any, filters: Any) -> Any:
        """The first filter in one vector of a panel."""
        return code.smaller(panel * self.width + vector * self.lanes, filters - self.lanes)


def tile_for(filters: int, dtype: DType, rows: int = 0) -> Tile:
    """`rows` is the number that the tiles must cover, if that is known."""
    lanes = lanes_for(filters, dtype)
    count = -(-filters // lanes)
    vectors = 1 if count == 1 else min(_WIDTHS, key=lambda width: -count % width)
    most = min(_MOST_ROWS + 1, _SUMS // vectors)  # one more, if that spares a tile that is mostly empty
    return Tile(most if rows and rows % most == 0 else min(_MOST_ROWS, most), vectors, lanes)


def multiply_tile(
    code: Code,
    tile: Tile,
    rows: Sequence[Pointer],
    offset: Callable[[Int], Int],
    panel: Pointer,
    depth: Int,
    turn: tuple[Int, Int] | None = None,
) -> list[Lanes]:
    """The sums over k of `row[offset(k)] * panel[k, :]`, row by row.

    The tiles that share a panel take turns to fetch the one after it, so weights arrive from memory at an even pace.
    `turn` is this tile's number among them, and how many elements each of their steps must cover.
    """
    ahead = panel + depth * (tile.width + turn[0] * turn[1]) if turn else panel

    def left(k: Int) -> Iterator[Lanes]:
        at = offset(k)
        return ((row + at).spread(tile.lanes) for row in rows)

    def right(k: Int) -> list[Lanes]:
        if turn:
            (ahead + k * turn[1]).prefetch(level=2)
        return [(panel + k * tile.width + j * tile.lanes).load(tile.lanes) for j in range(tile.vectors)]

    return accumulate(code, [panel.filled(tile.lanes, 0.0)] * (tile.rows * tile.vectors), (0, depth), left, right)


def add_to(target: Pointer, sums: Sequence[Lanes], lanes: int) -> None:
    for index, total in enumerate(sums):
        (at := target + index * lanes).store(at.load(lanes) + total)


def gather(xp: ArrayModule, w: Array, rows: Array, columns: Array) -> Any:
    """Panels, whose element [panel, k, lane] is at the offset `rows[k] + columns[panel, lane]` in `w`."""
    panels = xp.empty((len(columns), len(rows), columns.shape[1]), w.dtype)
    tasks = task_count(_WORK_PER_MOVE * panels.size, len(columns))
    xp.launch(_move(gathers=True), panels[None], w.ravel(), rows, columns, tasks=tasks)
    return panels


def scatter(xp: ArrayModule, w: Array, rows: Array, columns: Array, parts: Array) -> None:
    """Undo `gather`, for the sum of several sets of panels. Those may have spare rows."""
    xp.launch(_move(gathers=False), parts, w.ravel(), rows, columns, tasks=task_count(_WORK_PER_MOVE * w.size, 1))


@generated
def _move(code: Code, parts: Pointer, w: Pointer, rows: Pointer, columns: Pointer, *, gathers: bool) -> None:
    count, panels, depth, width = parts.shape
    size = panels * depth * width
    for panel in code.loop(*code.share(panels)):
        offsets = columns + panel * width
        for k in code.loop(0, rows.shape[0]):
            line, row = parts + (panel * depth + k) * width, w + rows[k]
            for lane in code.loop(0, width):
                if gathers:
                    (line + lane).store((row + offsets[lane]).load(1))
                    continue
                total = [(line + lane).load(1)]
                for part in code.loop(1, count, carrying=total):
                    total[0] += (line + (part * size + lane)).load(1)
                (row + offsets[lane]).store(total[0])
