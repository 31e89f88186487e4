"""Running sums and products of floats. NumPy's take several nanoseconds an element, on one core."""

import math
from typing import Any

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor import scan as portable

_WORK_PER_ELEMENT = 60


def _scanned(xp: ArrayModule, x: Array, axis: int, multiplies: bool, exclusive: bool) -> Any:
    result, outer = xp.empty(x.shape, x.dtype), math.prod(x.shape[:axis])
    terms = xp.ascontiguousarray(x).reshape(outer, x.shape[axis], -1)
    tasks = task_count(_WORK_PER_ELEMENT * x.size, outer)
    xp.launch(_scan, terms, result.reshape(terms.shape), multiplies, int(exclusive), Span(outer), tasks=tasks)
    return result


def running_sum(xp: ArrayModule, x: Array, axis: int, *, exclusive: bool = False) -> Any:
    if not is_single_or_double(x.dtype) or not x.size:
        return portable.running_sum.function(xp, x, axis, exclusive=exclusive)
    return _scanned(xp, x, axis, False, exclusive)


def product_before(xp: ArrayModule, x: Array) -> Any:
    if not is_single_or_double(x.dtype) or not x.size:
        return portable.product_before.function(xp, x)
    return _scanned(xp, x, -1, True, True)


@kernel
def _scan(x: Array, out: Array, multiplies: bool, lag: int, first: int, last: int) -> None:
    _, length, inner = x.shape
    for row in range(first, last):
        terms, totals = pointer(x) + (row * length - lag) * inner, pointer(out) + row * length * inner
        for j in range(inner):
            totals[j] = multiplies if lag else terms[j]
        if inner == 1:
            total = totals[0]
            for i in range(1, length):
                totals[i] = total = total * terms[i] if multiplies else total + terms[i]
        else:
            for i in range(inner, length * inner):
                totals[i] = totals[i - inner] * terms[i] if multiplies else totals[i - inner] + terms[i]
