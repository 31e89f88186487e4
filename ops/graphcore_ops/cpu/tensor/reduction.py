"""Sums of floats. NumPy's own are slow whenever their innermost loop is short, and use one core."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import all_sum, first_lane, lanes, load, load_first, pointer, store_first, zero
from graphcore_ops.cpu.native.threads import call, even_ranges, recording, run_tasks, task_count
from graphcore_ops.ir.dtypes import is_single_or_double
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor.shaping import stretched_axes

# Terms are added up in runs of this many vectors, and then the runs, which bounds the rounding error.
_RUN = 64
_COLUMNS = 256
_WORK_PER_ELEMENT = 10


@functools.lru_cache(maxsize=4096)
def _passes(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[list[tuple[int, int, int]], tuple[int, ...]]:
    """How each run of summed axes, from the last, splits the tensor into three, and the result's shape."""
    summed, dims, passes = {axis % len(shape) for axis in axes}, list(shape), []
    for is_summed, run in itertools.groupby(reversed(range(len(shape))), lambda k: k in summed or shape[k] == 1):
        last, *_, first = sorted(2 * list(run), reverse=True)
        if is_summed and (length := math.prod(dims[first : last + 1])) > 1:
            passes.append((math.prod(dims[:first]), length, math.prod(dims[last + 1 :])))
            dims[first : last + 1] = [1] * (last + 1 - first)
    return passes, tuple(dims)


def reduce_sum(xp: ArrayModule, x: Array, axes: tuple[int, ...], *, out: Array | None = None) -> Any:
    is_float = is_single_or_double(x.dtype)
    if not x.size or not (is_float or (x.dtype.kind in "biu" and recording.get())):
        return np.add.reduce(x, axes, x.dtype, out=out, keepdims=True)
    passes, shape = _passes(x.shape, axes)
    if not passes:
        return xp.copy(x)
    x = xp.ascontiguousarray(x)
    for outer, length, inner in passes:
        terms, x = x.reshape(outer, length, inner), xp.empty((outer, inner), x.dtype)
        parts = outer * -(-inner // _COLUMNS)
        tasks = task_count(_WORK_PER_ELEMENT * terms.size, parts)
        spans = [(0, parts)] if tasks == 1 else even_ranges(parts, tasks)
        if is_float:
            run_tasks(_sum, [(terms, x, *span) for span in spans])
        else:
            call(_sum_integers, terms, x)
    return x.reshape(shape)


def sum_to(xp: ArrayModule, x: Array, shape: tuple[int, ...]) -> Any:
    return x if x.shape == shape else reduce_sum(xp, x, stretched_axes(x.shape, shape)).reshape(shape)


@kernel
def _sum_integers(x: Array, out: Array) -> None:
    """No faster than NumPy, but it lets a step that counts something be replayed."""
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
