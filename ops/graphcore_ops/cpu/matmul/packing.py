"""Copies a product's right factor into panels of a few vectors' width, so that tiles read memory in order.

A panel has one row for each term of the sums, and a spare one that keeps panels off each other's cache sets.
"""

from typing import Any, NamedTuple

from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated
from graphcore_ops.cpu.native.transposing import transpose_matrix
from graphcore_ops.cpu.tables.integers import Integer
from graphcore_ops.ir.primitive import Array, ArrayModule

# How many rows are asked for in advance, since the processor does not foresee long strides.
AHEAD = 12


class Factor(NamedTuple):
    matrices: Any  # [matrices, rows, columns]
    turns: Any  # 1 if they are stored transposed


def pack(code: Code, panels: Pointer, source: Pointer, y: Factor, length: Int, depth: Int, width: int) -> None:
    """`length` columns of `y` from `source` on. The last panel is padded with zeros."""
    lanes, pitch, is_transposed = panels.lanes, y.matrices.shape[2], y.turns.equals(1)
    whole, wanted = length - length % width, code.choose(is_transposed, 0, length % width)
    for k in code.loop(0, depth):
        row, line = source + k * pitch, panels + k * width
        for j in code.loop(0, code.choose(is_transposed, 0, whole), width):
            for i in range(0, width, lanes):
                (row + AHEAD * pitch + j + i).prefetch()
                (line + j * (depth + 1) + i).store((row + j + i).load(lanes))
        with code.when(whole < length):
            for i in range(0, width, lanes):
                (line + whole * (depth + 1) + i).store((row + whole + i).load_first(lanes, wanted - i))
    for j in code.loop(0, code.choose(is_transposed, length, 0), width):
        size = code.smaller(length - j, width), depth
        code.call(transpose_matrix, panels + j * (depth + 1), width, source + j * pitch, pitch, *size)


def pack_matrix(xp: ArrayModule, w: Array, width: int, wanted: Integer = 1) -> Any:
    """[panels, rows + 1, width]. If `wanted` is 0 it does nothing, and gives one panel with no meaning."""
    (depth, length), turns = w.shape, not w.flags.c_contiguous
    panels = xp.empty((1 + wanted * ((length - 1) // width), depth + 1, width), w.dtype)
    factor = Factor(xp.ascontiguousarray(w.T if turns else w)[None], int(turns))
    xp.launch(_pack_whole(width=width), panels, factor, length, depth, tasks=wanted)
    return panels


@generated
def _pack_whole(code: Code, panels: Pointer, y: Factor, length: Int, depth: Int, *, width: int) -> None:
    pack(code, panels, y.matrices, y, length, depth, width)
