"""Products with so few rows or columns that each result is best taken as a dot product, with nothing repacked."""

import functools
import itertools
from typing import Any

from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.matmul.epilogue import Bias, within
from graphcore_ops.cpu.native.generating import Code, Int, Pointer, generated
from graphcore_ops.cpu.native.simd import shuffle
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.native.tiles import accumulate
from graphcore_ops.cpu.tables.integers import Integer, at_least, is_known, larger, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

_THICKEST = 16
# A tile has so many results along the longer side, and along the shorter.
_LONG, _SHORT = 4, 2


def is_thin(rows: Integer, columns: Integer, row_bytes: Integer) -> Integer:
    """1 if adding up the lanes of each result costs less than transposing a factor would."""
    limit = smaller(_THICKEST, row_bytes // VECTOR_BYTES)
    if any(is_known(length, limit) and length <= limit for length in (rows, columns)):
        return 1
    return at_least(limit, smaller(rows, columns))


def multiply_thin(xp: ArrayModule, x: Array, y: Array, out: Array, bias: Bias, wanted: Integer) -> None:
    """out = x @ y.T, if `wanted` is 1. The arrays are as in `multiply_in_blocks`."""
    count, rows, columns = out.shape
    tasks = task_count(out.size * x.shape[2] + 16 * (x.size + y.size), larger(count, larger(rows, columns) // 8))
    xp.launch(_multiply(lanes=VECTOR_BYTES // out.itemsize), x, y, out, bias, tasks=tasks * wanted)


def _read(lines: list[Pointer], lanes: int, k: Int) -> list[Lanes]:
    return [(line + k).load(lanes) for line in lines]


def _sum_of_lanes(x: Lanes) -> Lanes:
    while (half := x.vector.type.count // 2) > 0:
        low, high = (shuffle(x.builder, x.vector, x.vector, [*range(start, start + half)]) for start in (0, half))
        x = Lanes(x.builder, low) + Lanes(x.builder, high)
    return x


@generated
def _multiply(code: Code, x: Pointer, y: Pointer, out: Pointer, bias: Bias, *, lanes: int) -> None:
    """Tasks share out bands of tiles along the result's longer side. At the edges a tile repeats a row or column."""
    (count, rows, columns), depth = out.shape, x.shape[2]
    is_wide, whole = rows < columns, depth - depth % lanes

    def by_side(of_rows: Any, of_columns: Any) -> tuple[Any, Any]:
        return code.choose(is_wide, of_columns, of_rows), code.choose(is_wide, of_rows, of_columns)

    (long, short), steps, bias_steps = by_side(rows, columns), by_side(columns, 1), by_side(*bias[1:3])
    bands, (first, last) = (long + (_LONG - 1)) // _LONG, code.share(count * ((long + (_LONG - 1)) // _LONG))
    for matrix in code.loop(first // bands, (last + bands - 1) // bands):
        a, b = by_side(*[z + matrix * z.shape[0] // count * n * depth for z, n in [(x, rows), (y, columns)]])
        c, before = out + matrix * rows * columns, matrix * bands
        for band in code.loop(code.larger(first - before, 0), code.smaller(last - before, bands)):
            for start in code.loop(0, short, _SHORT):
                along = [code.smaller(band * _LONG + i, long - 1) for i in range(_LONG)]
                across = [code.smaller(start + j, short - 1) for j in range(_SHORT)]
                lines = [a + i * depth for i in along] + [b + j * depth for j in across]
                parts = [(line + whole).load_first(lanes, depth - whole) for line in lines]
                sums = [p * q for p, q in itertools.product(parts[:_LONG], parts[_LONG:])]
                left, right = (functools.partial(_read, each, lanes) for each in (lines[:_LONG], lines[_LONG:]))
                accumulate(code, sums, (0, whole, lanes), left, right)
                totals = [*map(_sum_of_lanes, sums)]
                for has_no_bias in code.either(bias.row_step < 0):
                    for (i, j), total in zip(itertools.product(along, across), totals, strict=True):
                        shift = bias.numbers + (i * bias_steps[0] + j * bias_steps[1])
                        result = total if has_no_bias else within(bias, total + shift.load(1))
                        (c + (i * steps[0] + j * steps[1])).store(result)
