"""Dot products in double precision, without widened copies of the operands."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from graphcore_ops import reduction as portable
from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.simd import VectorType, all_sum, first_lane, fma, instruction, lanes, pointer, zero
from graphcore_ops.cpu.threads import even_ranges, run_tasks, task_count
from graphcore_ops.primitive import Array, ArrayModule

_DOUBLES = VectorType(types.float64)
_WORK_PER_ELEMENT = 24


def wide_dot(xp: ArrayModule, x: Array, y: Array) -> Any:
    if x.dtype.char not in "fd" or x.shape != y.shape or not x.size:
        return portable.wide_dot.function(xp, x, y)
    out = xp.empty((*x.shape[:-1], 1), np.dtype("float64"))
    rows = [xp.ascontiguousarray(each).reshape(out.size, -1) for each in (x, y, out)]
    spans = even_ranges(out.size, task_count(_WORK_PER_ELEMENT * x.size, out.size))
    run_tasks(_dots, [(*rows, *span) for span in spans])
    return out


@instruction(lambda at: _DOUBLES)
def _load_as_doubles(builder: Any, at: Any) -> Any:
    stored = ir.VectorType(at.type.pointee, _DOUBLES.llvm.count)
    return builder.fpext(builder.load(builder.bitcast(at, stored.as_pointer()), align=4), _DOUBLES.llvm)


@kernel
def _dots(x: Array, y: Array, out: Array, first: int, last: int) -> None:
    width, step = x.shape[1], lanes(pointer(out))
    whole = width - width % (2 * step)
    for row in range(first, last):
        a, b = pointer(x) + row * width, pointer(y) + row * width
        even = odd = zero(pointer(out))
        for j in range(0, whole, 2 * step):
            even = fma(_load_as_doubles(a + j), _load_as_doubles(b + j), even)
            odd = fma(_load_as_doubles(a + (j + step)), _load_as_doubles(b + (j + step)), odd)
        total = first_lane(all_sum(even + odd))
        for j in range(whole, width):
            total += np.float64(a[j]) * b[j]
        out[row, 0] = total
