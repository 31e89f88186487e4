"""Products with so few rows or columns that each result is best taken as a dot product, with nothing repacked."""

from typing import Any

from graphcore_ops.cpu.native.jit import inline, kernel
from graphcore_ops.cpu.native.simd import (
    VECTOR_BYTES,
    Pointer,
    Vector,
    all_sum,
    first_lane,
    fma,
    lanes,
    load,
    pointer,
    zero,
)
from graphcore_ops.cpu.native.threads import even_ranges, run_tasks, task_count
from graphcore_ops.ir.primitive import Array

_THICKEST = 16


def is_thin(rows: int, columns: int, row_bytes: int) -> bool:
    """Whether adding up the lanes of each result costs less than transposing a factor would."""
    return min(rows, columns) <= min(_THICKEST, row_bytes // VECTOR_BYTES)


def multiply_thin(x: Array, y: Array, out: Array, rows: int, bias: Array, low: float, high: float) -> None:
    """out = x @ y.T, where each array is dense matrices one below the other, as in `multiply_small`."""
    count, longer = len(out) // rows, max(rows, out.shape[1])
    tasks = task_count(out.size * x.shape[1] + 16 * (x.size + y.size), max(count, longer // 8))
    spans = [(*span, 0, longer) for span in even_ranges(count, tasks)]
    if count < tasks:
        spans = [(0, count, *span) for span in even_ranges(longer, tasks)]
    run_tasks(_multiply, [(x, y, out, rows, bias, low, high, *span) for span in spans])


@kernel
def _multiply(
    x: Array,
    y: Array,
    out: Array,
    rows: int,
    bias: Array,
    low: float,
    high: float,
    first: int,
    last: int,
    start: int,
    stop: int,
) -> None:
    """For these matrices, the part from `start` to `stop` of the result's longer side."""
    columns, depth, count = out.shape[1], x.shape[1], len(out) // rows
    x_run, y_run = count * rows // len(x), count * columns // len(y)
    top, bottom, left, right = (start, stop, 0, columns) if rows > columns else (0, rows, start, stop)
    for matrix in range(first, last):
        a = pointer(x) + (matrix // x_run * rows + top) * depth
        b = pointer(y) + (matrix // y_run * columns + left) * depth
        c = pointer(out) + matrix * rows * columns
        _dots(c + (top * columns + left), columns, a, b, bottom - top, right - left, depth)
        for i in range(top, bottom if len(bias) else top):
            for j in range(left, right):
                total = c[i * columns + j] + bias[min(i, len(bias) - 1), min(j, bias.shape[1] - 1)]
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
