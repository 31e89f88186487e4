"""Transposing a matrix, as a routine that kernels call."""

import functools
from typing import Any

from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.native.generating import Code, Int, Pointer
from graphcore_ops.cpu.native.jit import instruction
from graphcore_ops.cpu.native.simd import shuffle

# Shuffles are quick within so many bytes of a vector. The loads do the moves that go further.
_PART_BYTES = 16


def _shuffled(a: Lanes, b: Lanes, lanes: list[int]) -> Lanes:
    return Lanes(a.builder, shuffle(a.builder, a.vector, b.vector, lanes))


def _joined(parts: list[Lanes]) -> Lanes:
    while len(parts) > 1:
        parts = [
            _shuffled(a, b, [*range(2 * a.vector.type.count)]) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def _columns(rows: list[Lanes]) -> list[Lanes]:
    """The columns of a vector's length of rows, each of which is one part long."""
    width, side = len(rows), rows[0].vector.type.count
    block = [_joined(rows[i::side]) for i in range(side)]
    for _ in range(side.bit_length() - 1):  # perfect shuffles, each of which rotates the index bits by one
        block = [
            _shuffled(a, b, [k // side * side + half + k % side // 2 + k % 2 * width for k in range(width)])
            for a, b in zip(block[: side // 2], block[side // 2 :], strict=True)
            for half in (0, side // 2)
        ]
    return block


def transpose_matrix(
    code: Code, target: Pointer, target_row: Int, source: Pointer, source_row: Int, rows: Int, columns: Int
) -> None:
    """target[j, i] = source[i, j], for a source of that many rows and columns. It needs no padding."""
    width, side = source.lanes, _PART_BYTES // source.itemsize
    for is_small in code.either((rows < width) | (columns < width)):
        # In a larger matrix the last blocks overlap those before, which spares masks.
        starts = functools.partial(code.loop, 0) if is_small else code.vectors
        for left in starts(columns, side if is_small else width):
            for top in starts(rows, width):
                for column in [left] if is_small else [left + j for j in range(0, width, side)]:
                    of, to = source + top * source_row + column, target + column * target_row + top
                    if not is_small:
                        for j, line in enumerate(_columns([(of + i * source_row).load(side) for i in range(width)])):
                            (to + j * target_row).store(line)
                        continue
                    lengths = [code.choose(top + i < rows, columns - column, 0) for i in range(width)]
                    parts = [(of + i * source_row).load_first(side, length) for i, length in enumerate(lengths)]
                    for j, line in enumerate(_columns(parts)):
                        (to + j * target_row).store_first(code.choose(column + j < columns, rows - top, 0), line)


@instruction("void")
def transpose(
    builder: Any, target: Any, target_row: Any, source: Any, source_row: Any, rows: Any, columns: Any
) -> None:
    (code := Code(builder)).call(transpose_matrix, *code.wrapped(target, target_row, source, source_row, rows, columns))
