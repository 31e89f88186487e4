"""The register tile, which is the inner loop of every product, and small products that other kernels can call.

A tile keeps a few rows by a few vectors of sums in registers. Its users differ only in how they read their operands,
and in the step that joins them. A matrix is passed as a pointer and its strides, in elements.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from graphcore_ops.cpu.elementwise.lanes import Lanes, fma, select
from graphcore_ops.cpu.native.emitting import unpack
from graphcore_ops.cpu.native.generating import Code, Int, Pointer
from graphcore_ops.cpu.native.jit import instruction
from graphcore_ops.cpu.native.target import REGISTERS

Step = Callable[[Lanes, Lanes, Lanes], Lanes]

# Rows and vectors of a tile. Its sums, and the operands of one step, must all fit in the registers.
TILE = (6, 4) if REGISTERS == 32 else (6, 2)
# The tiles for products of up to so many rows. A flat tile must be wide, or each sum waits for the one before.
_FLAT_TILES = [(1, (1, 8))] if REGISTERS == 32 else [(1, (1, 8)), (3, (3, 3))]
_LANEWISE_TILE = (6, 4) if REGISTERS == 32 else (3, 4)
# So many vectors are a whole number of tiles, or for one row just enough, whatever the number of rows.
ANY_PANEL = 4 if REGISTERS == 32 else 6


def accumulate(
    code: Code,
    sums: list[Lanes],
    span: tuple[Any, ...],
    left: Callable[[Int], Iterable[Lanes]],
    right: Callable[[Int], Sequence[Lanes]],
    step: Step = fma,
) -> list[Lanes]:
    """For k in `range(*span)`, update `sums[i, j]`, in row-major order, with `left(k)[i]` and `right(k)[j]`.

    The right ones stay in registers throughout a step. The left ones should be yielded, so that they share one.
    """
    for k in code.loop(*span, carrying=sums):  # type: ignore[misc]
        factors = right(k)
        for i, number in enumerate(left(k)):
            for cell, factor in enumerate(factors, i * len(factors)):
                sums[cell] = step(number, factor, sums[cell])
    return sums


def _pieces(code: Code, total: Int, most: int) -> Iterator[tuple[Int, Int]]:
    """A loop over the starts and sizes of pieces of `total`. The last two are evened out, since thin tiles are slow."""
    start = [total * 0]
    for _ in code.loop(0, total, most, start):
        left = total - start[0]
        size = code.choose(left <= most, left, code.smaller((left + 1) // 2, most))
        yield start[0], size
        start[0] += size


def _tiles(code: Code, rows: Int, columns: Int, largest: tuple[int, int]) -> Iterator[tuple[Int, Int, int, int]]:
    """A loop over each tile's row, column, height and width. It goes down the columns, whose operand stays in cache."""
    shapes = {8 * i + j: (i, j) for i in range(1, largest[0] + 1) for j in range(1, largest[1] + 1)}
    for column, width in _pieces(code, columns, largest[1]):
        for row, height in _pieces(code, rows, largest[0]):
            for choice in code.cases(height * 8 + width, shapes):
                yield row, column, *shapes[choice]


def _product(
    code: Code, c: Pointer, c_row: Int, a: Pointer, a_row: Int, a_column: Any, b: Pointer, b_row: Int,
    m: Int, n: Int, k: Int, *, step: Step = fma, start: float = 0.0, tile: tuple[int, int] = TILE,
) -> None:  # fmt: skip
    lanes = c.lanes

    def left(rows: list[Pointer], k: Int) -> Iterator[Lanes]:
        return ((row + k * a_column).spread(lanes) for row in rows)

    def right(columns: list[Pointer], k: Int) -> list[Lanes]:
        return [(column + k * b_row).load(lanes) for column in columns]

    for row, column, height, width in _tiles(code, m, (n + (lanes - 1)) // lanes, tile):
        rows = [a + row * a_row + i * a_row for i in range(height)]
        columns = [b + column * lanes + j * lanes for j in range(width)]
        sums, corner = [c.filled(lanes, start)] * (height * width), c + row * c_row + column * lanes
        accumulate(code, sums, (0, k), functools.partial(left, rows), functools.partial(right, columns), step)
        for cell, total in enumerate(sums):
            (corner + cell // width * c_row + cell % width * lanes).store(total)


def multiply_matrices(code: Code, *arguments: Any) -> None:
    """c[m, n] = a[m, k] @ b[k, n]. The rows of b and c must be padded to whole vectors."""
    _product(code, *arguments)


def _max_plus(code: Code, *arguments: Any) -> None:
    """The same with the maximum for the sum and + for *, which is one step of Viterbi's algorithm."""
    _product(code, *arguments, step=lambda a, b, best: select((total := a + b) > best, total, best), start=-math.inf)


def _for_numba(routine: Callable[..., None]) -> Any:
    @instruction("void")
    def product(
        builder: Any, c: Any, c_row: Any, a: Any, a_row: Any, a_column: Any, b: Any, b_row: Any, m: Any, n: Any, k: Any
    ) -> None:
        (code := Code(builder)).call(routine, *code.wrapped(c, c_row, a, a_row, a_column, b, b_row, m, n, k))

    return product


multiply, max_plus = _for_numba(multiply_matrices), _for_numba(_max_plus)


@instruction("void")
def multiply_any_height(
    builder: Any, c: Any, c_row: Any, a: Any, a_row: Any, b: Any, b_row: Any, m: Any, n: Any, k: Any
) -> None:
    """`multiply`, with flatter tiles for when m is as small as one."""
    code, fewer = Code(builder), 0
    c, c_row, a, a_row, b, b_row, m, n, k = code.wrapped(c, c_row, a, a_row, b, b_row, m, n, k)
    for most, tile in (*_FLAT_TILES, (2**62, TILE)):
        with code.when(~(m <= fewer) & (m <= most)):
            _product(code, c, c_row, a, a_row, 1, b, b_row, m, n, k, tile=tile)
        fewer = most


def _lanewise(code: Code, *arguments: Any) -> None:
    c, c_row, c_column, a, a_row, a_outer, a_inner, b, b_column, b_outer, b_inner = arguments[:11]
    rows, columns, outer, inner, adds = arguments[11:]

    def read(first: Pointer, step: Int, count: int, onward: Int, q: Int) -> Iterator[Lanes]:
        return ((first + q * onward + i * step).load(c.lanes) for i in range(count))

    for row, column, height, width in _tiles(code, rows, columns, _LANEWISE_TILE):
        corner = c + row * c_row + column * c_column
        cells = [corner + i * c_row + j * c_column for j in range(width) for i in range(height)]
        sums = [select(adds.spread(c.lanes), cell.load(c.lanes), c.filled(c.lanes, 0)) for cell in cells]
        for p in code.loop(0, outer, carrying=sums):
            of_a = functools.partial(read, a + row * a_row + p * a_outer, a_row, height, a_inner)
            of_b = functools.partial(read, b + column * b_column + p * b_outer, b_column, width, b_inner)
            accumulate(code, sums, (0, inner), of_b, lambda q, of_a=of_a: [*of_a(q)])  # type: ignore[misc]
        for cell, total in zip(cells, sums, strict=True):
            cell.store(total)


@instruction("void")
def multiply_lanewise(builder: Any, c: Any, a: Any, b: Any, counts: Any, accumulate: Any) -> None:
    """c[i, j] = sum over p and q of a[i, p, q] * b[j, p, q], where every element is a whole vector.

    Each operand is a tuple of its pointer and strides, and `counts` gives the ranges of i, j, p and q. The
    elements of `a` are read less often, so it should be the one that is not aligned.
    """
    arguments = [item for group in (c, a, b, counts) for item in unpack(builder, group)]
    (code := Code(builder)).call(_lanewise, *code.wrapped(*arguments, accumulate))
