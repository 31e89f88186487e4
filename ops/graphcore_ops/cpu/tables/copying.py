"""Copies between strided arrays. In a table, this is what a view costs if a kernel needs it dense."""

import contextlib
import functools
import math
from typing import Any

from llvmlite import ir

from graphcore_ops.cpu.native.emitting import I8, I64, begin, call_named, emit_span, for_range, offset, read
from graphcore_ops.cpu.native.machine_code import ENTRY, Generated
from graphcore_ops.cpu.native.simd import emit_store, spread
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.tables.arguments import Words
from graphcore_ops.cpu.tables.arrays import StagedArray, is_one
from graphcore_ops.cpu.tables.integers import key_of
from graphcore_ops.cpu.tables.threads import task_count

_WORK_PER_BYTE = 3


class _Copy:
    """`inner` has the steps of the target and the source along the innermost loop, if they are 1 and 0 or 1."""

    def __init__(self, itemsize: int, depth: int, inner: tuple[int, int] | None) -> None:
        self._form = itemsize, depth, inner

    def code(self, signature: object) -> Generated:
        return Generated(__name__, repr(self._form), functools.partial(_emit, *self._form))


def copy_into(target: StagedArray, source: StagedArray) -> None:
    loops: list[tuple[Any, Any, Any]] = []  # a length and two steps, outermost first
    for length, *steps in zip(target.shape, target.steps, source.steps, strict=True):
        if loops and all(
            key_of(outer) == key_of(length * own) for outer, own in zip(loops[-1][1:], steps, strict=True)
        ):
            loops[-1] = loops[-1][0] * length, *steps
        elif not is_one(length):
            loops.append((length, *steps))
    loops = loops or [(1, 1, 1)]
    if len(loops) > 2 and key_of(loops[-1][0]) in (2, 3, 4):  # so short a loop is better on the outside
        loops[-2:] = loops[-1], loops[-2]
    inner: Any = tuple(map(key_of, loops[-1][1:]))
    kernel = _Copy(target.itemsize, len(loops), inner if inner in ((1, 1), (1, 0)) else None)
    tasks = task_count(_WORK_PER_BYTE * target.itemsize * math.prod(loop[0] for loop in loops), loops[0][0])
    target.table.launch(kernel, Words([target, source, *[number for loop in loops for number in loop]]), tasks=tasks)


def _emit(itemsize: int, depth: int, inner: tuple[int, int] | None, module: ir.Module) -> None:
    b, frame, task, tasks = begin(module, ENTRY, 3)
    element = ir.IntType(8 * itemsize)
    ends = [read(b, frame, index, element.as_pointer()) for index in (1, 2)]
    with contextlib.ExitStack() as nest:
        for level in range(depth):
            length, *steps = (read(b, frame, 3 + 3 * level + k) for k in range(3))
            first, last = (I64(0), length) if level else emit_span(b, length, task, tasks)
            index = first if inner and level == depth - 1 else nest.enter_context(for_range(b, first, last))
            ends = [offset(b, end, b.mul(index, step)) for end, step in zip(ends, steps, strict=True)]
        (target, source), count = ends, b.sub(last, first)
        if inner is None:
            b.store(b.load(source), target)
        elif inner == (1, 1):
            starts = [b.bitcast(end, I8.as_pointer()) for end in ends]
            size = b.mul(count, I64(itemsize))
            call_named(b, "llvm.memcpy.p0.p0.i64", ir.VoidType(), *starts, size, ir.IntType(1)(0))
        else:
            number, lanes = b.load(source), VECTOR_BYTES // itemsize
            vector, whole = spread(b, number, lanes), b.and_(count, I64(-lanes))
            with for_range(b, 0, whole, lanes) as index:
                emit_store(b, offset(b, target, index), vector)
            with for_range(b, whole, count) as index:
                b.store(number, offset(b, target, index))
    b.ret(I64(0))
