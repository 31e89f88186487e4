"""Sums of floats. NumPy's own are slow whenever their innermost loop is short, and use one core."""

import itertools
import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import all_sum, first_lane, lanes, load, load_first, pointer, store_first, zero
from graphcore_ops.cpu.tables.arguments import Span
from graphcore_ops.cpu.tables.arrays import is_one
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import is_float
from graphcore_ops.ir.primitive import Array, ArrayModule

# Terms are added up in runs of this many vectors, and then the runs, which bounds the rounding error.
_RUN = 64
_COLUMNS = 256
_WORK_PER_ELEMENT = 10


def reduce_sum(xp: ArrayModule, x: Array, axes: tuple[int, ...]) -> Any:
    if not x.size or x.dtype == np.float16:  # whose own sums would stop growing at 2,048
        return np.add.reduce(x, axes, np.float32 if x.dtype == np.float16 else x.dtype, keepdims=True).astype(x.dtype)
    summed, dims, total = {axis % x.ndim for axis in axes}, list(x.shape), x
    # Each run of summed axes, from the last, splits the tensor into three.
    for is_summed, run in itertools.groupby(reversed(range(x.ndim)), lambda k: k in summed or is_one(x.shape[k])):
        first, last = min(own := list(run)), max(own)
        outer, length, inner = map(math.prod, (dims[:first], dims[first : last + 1], dims[last + 1 :]))
        if is_summed and not is_one(length):
            terms, total = xp.ascontiguousarray(total).reshape(outer, length, inner), xp.empty((outer, inner), x.dtype)
            parts = outer * ((inner + (_COLUMNS - 1)) // _COLUMNS)
            if is_float(x.dtype):
                xp.launch(_sum, terms, total, Span(parts), tasks=task_count(_WORK_PER_ELEMENT * terms.size, parts))
            else:
                xp.launch(_sum_integers, terms, total)
            dims[first : last + 1] = [1] * (last + 1 - first)
    return xp.copy(x) if total is x else total.reshape(dims)


def sum_to(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Any:
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if is_one(length) and not is_one(x.shape[axis]))
    return (reduce_sum(xp, x, axes) if axes else x).reshape(shape)


@kernel
def _sum_integers(x: Array, out: Array) -> None:
    """No faster than NumPy, but it lets a step that counts something be part of a table."""
    for row in range(len(x)):
        for j in range(x.shape[2]):
            out[row, j] = 0
            for i in range(x.shape[1]):
                out[row, j] += x[row, i, j]


@kernel
def _sum(x: Array, out: Array, first: int, last: int) -> None:
    _, length, inner = x.shape
    blank, step, across = zero(pointer(x)), lanes(pointer(x)), (inner + _COLUMNS - 1) // _COLUMNS
    for row in range(first, last if inner == 1 else first):
        source, total = pointer(x) + row * length, 0.0
        for start in range(0, length, _RUN * step):
            stop = min(start + _RUN * step, length)
            whole = stop - (stop - start) % (2 * step)
            even = load_first(source + whole, stop - whole, blank)
            odd = load_first(source + (whole + step), stop - whole - step, blank)
            for i in range(start, whole, 2 * step):
                even, odd = even + load(source + i), odd + load(source + (i + step))
            total += first_lane(all_sum(even + odd))
        out[row, 0] = total
    for part in range(first, last if inner > 1 else first):
        row, left = part // across, part % across * _COLUMNS
        for start in range(0, length, _RUN):
            for j in range(left, min(left + _COLUMNS, inner), step):
                source, target = pointer(x) + (row * length * inner + j), pointer(out) + (row * inner + j)
                count, sums = min(inner - j, step), blank
                for i in range(start, min(start + _RUN, length)):
                    sums += load_first(source + i * inner, count, blank)
                store_first(target, count, sums + load_first(target, count if start else 0, blank))
