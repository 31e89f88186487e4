"""Products with so few rows or columns that each result is best taken as a dot product, with nothing repacked."""

from typing import Any

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import Pointer, Vector, all_sum, first_lane, fma, lanes, load, pointer, zero
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.tables.arguments import TASK
from graphcore_ops.cpu.tables.integers import Integer, at_least, is_known, larger, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule

_THICKEST = 16


def is_thin(rows: Integer, columns: Integer, row_bytes: Integer) -> Integer:
    """1 if adding up the lanes of each result costs less than transposing a factor would."""
    limit = smaller(_THICKEST, row_bytes // VECTOR_BYTES)
    if any(is_known(length, limit) and length <= limit for length in (rows, columns)):
        return 1
    return at_least(limit, smaller(rows, columns))


def multiply_thin(xp: ArrayModule, x: Array, y: Array, out: Array, epilogue: Any, wanted: Integer) -> None:
    """out = x @ y.T, if `wanted` is 1. The arrays are as in `multiply_in_blocks`."""
    count, rows, columns = out.shape
    tasks = task_count(out.size * x.shape[2] + 16 * (x.size + y.size), larger(count, larger(rows, columns) // 8))
    xp.launch(_multiply, x, y, out, *epilogue, TASK, tasks, tasks=tasks * wanted)


@kernel
def _multiply(
    x: Array,
    y: Array,
    out: Array,
    bias: Array,
    row_step: int,
    column_step: int,
    low: float,
    high: float,
    task: int,
    tasks: int,
) -> None:
    """Tasks share out the matrices or, if those are few, the result's longer side."""
    (count, rows, columns), depth = out.shape, x.shape[2]
    first, last, top, bottom, left, right = 0, count, 0, rows, 0, columns
    if count >= tasks:
        first, last = count * task // tasks, count * (task + 1) // tasks
    elif rows > columns:
        top, bottom = rows * task // tasks, rows * (task + 1) // tasks
    else:
        left, right = columns * task // tasks, columns * (task + 1) // tasks
    for matrix in range(first, last):
        a = pointer(x) + (matrix * len(x) // count * rows + top) * depth
        b = pointer(y) + (matrix * len(y) // count * columns + left) * depth
        c = pointer(out) + matrix * rows * columns
        _dots(c + (top * columns + left), columns, a, b, bottom - top, right - left, depth)
        for i in range(top, bottom if row_step >= 0 else top):
            for j in range(left, right):
                total = c[i * columns + j] + pointer(bias)[i * row_step + j * column_step]
                c[i * columns + j] = low if total < low else high if total > high else total


@inline
def _dots(c: Pointer, c_row: int, a: Pointer, b: Pointer, rows: int, columns: int, depth: int) -> None:
    """c = a @ b.T. At the edges a tile repeats a row or column."""
    blank, whole, c_column = zero(c), depth - depth % lanes(c), 1
    if rows <= 2:
        a, b, rows, columns, c_row, c_column = b, a, columns, rows, c_column, c_row
    for j in range(0, columns, 2):
        j1 = min(j + 1, columns - 1)
        b0, b1 = b + j * depth, b + j1 * depth
        for i in range(0, rows, 4):
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            left = (a + i * depth, a + i1 * depth, a + i2 * depth, a + i3 * depth)
            one = other = (blank, blank, blank, blank)
            for k in range(0, whole, lanes(c)):
                parts = (load(left[0] + k), load(left[1] + k), load(left[2] + k), load(left[3] + k))
                one, other = _added(one, parts, load(b0 + k)), _added(other, parts, load(b1 + k))
            totals = (_totals(one), _totals(other))
            for place, row in enumerate((i, i1, i2, i3)):
                first, second = totals[0][place], totals[1][place]
                for k in range(whole, depth):
                    first += left[place][k] * b0[k]
                    second += left[place][k] * b1[k]
                c[row * c_row + j * c_column], c[row * c_row + j1 * c_column] = first, second


@inline
def _added(s: tuple[Vector, ...], x: tuple[Vector, ...], y: Vector) -> tuple[Vector, ...]:
    return fma(x[0], y, s[0]), fma(x[1], y, s[1]), fma(x[2], y, s[2]), fma(x[3], y, s[3])


@inline
def _totals(s: tuple[Vector, ...]) -> tuple[Any, ...]:
    return first_lane(all_sum(s[0])), first_lane(all_sum(s[1])), first_lane(all_sum(s[2])), first_lane(all_sum(s[3]))
