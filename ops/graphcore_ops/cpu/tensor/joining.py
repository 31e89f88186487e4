"""Concatenation that can be replayed, or shared between threads. Otherwise NumPy's one call is quicker."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.native.threads import recording, run_tasks, task_count
from graphcore_ops.cpu.sequence.segments import as_bits
from graphcore_ops.ir.primitive import Array, ArrayModule

_WORK_PER_ELEMENT = 24


def concatenate(xp: ArrayModule, parts: tuple[Array, ...], axis: int, *, out: Array | None = None) -> Any:
    is_recorded = recording.get() is not None
    is_shared = out is not None and task_count(_WORK_PER_ELEMENT * out.size, len(parts)) > 1
    if not is_recorded and not (is_shared and all(part.flags.carray for part in parts)):
        return np.concatenate(parts, axis, out=out)
    axis %= parts[0].ndim
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if any(part.shape[:axis] != before or part.shape[axis + 1 :] != after for part in parts):
        return np.concatenate(parts, axis)  # for its error
    length, inner = sum(part.shape[axis] for part in parts), math.prod(after)
    out = xp.empty((*before, length, *after), parts[0].dtype) if out is None else out
    tasks, start = [], 0
    for part in parts:
        width = part.shape[axis] * inner
        tasks.append(
            (as_bits(xp.ascontiguousarray(part)), as_bits(out)[start:], math.prod(before), width, length * inner)
        )
        start += width
    for batch in [[task] for task in tasks] if is_recorded else [tasks]:
        run_tasks(_copy_runs, batch)
    return out


@kernel
def _copy_runs(part: Array, out: Array, count: int, width: int, stride: int) -> None:
    for i in range(count):
        source, target = pointer(part) + i * width, pointer(out) + i * stride
        for j in range(width):
            target[j] = source[j]
