"""Dot products in double precision, without widened copies of the operands."""

from typing import Any

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.native.jit import instruction, kernel
from graphcore_ops.cpu.native.simd import all_sum, emit_fma, first_lane, lanes, pointer, zero
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import reduction as portable

_WORK_PER_ELEMENT = 24


def wide_dot(xp: ArrayModule, x: Array, y: Array) -> Any:
    if not is_single_or_double(x.dtype) or x.shape != y.shape or not x.size:
        return portable.wide_dot.function(xp, x, y)
    out = xp.empty((*x.shape[:-1], 1), np.dtype("float64"))
    rows = [xp.ascontiguousarray(each).reshape(out.size, -1) for each in (x, y, out)]
    xp.launch(_dots, *rows, Span(out.size), tasks=task_count(_WORK_PER_ELEMENT * x.size, out.size))
    return out


@instruction("doubles")
def _add_products(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    stored = ir.VectorType(a.type.pointee, sums.type.count).as_pointer()
    factors = [builder.fpext(builder.load(builder.bitcast(at, stored), align=4), sums.type) for at in (a, b)]
    return emit_fma(builder, factors[0], factors[1], sums)


@kernel
def _dots(x: Array, y: Array, out: Array, first: int, last: int) -> None:
    width, step = x.shape[1], lanes(pointer(out))
    whole = width - width % (4 * step)
    for row in range(first, last):
        a, b = pointer(x) + row * width, pointer(y) + row * width
        p = q = r = s = zero(pointer(out))
        for j in range(0, whole, 4 * step):
            p, q = _add_products(a + j, b + j, p), _add_products(a + j + step, b + j + step, q)
            r = _add_products(a + j + 2 * step, b + j + 2 * step, r)
            s = _add_products(a + j + 3 * step, b + j + 3 * step, s)
        total = first_lane(all_sum((p + q) + (r + s)))
        for j in range(whole, width):
            total += np.float64(a[j]) * b[j]
        out[row, 0] = total
