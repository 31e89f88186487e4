"""The loop over time that every recurrence shares. What differs between cells is in their compiled stages.

Sequences do not depend on each other, so threads deal them out once and never wait for one another.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.machine_code import address_table
from graphcore_ops.cpu.native.simd import (
    VECTOR_BYTES,
    aligned,
    instruction,
    lanes,
    load_first,
    on_stack,
    pointer,
    store,
    zero,
)
from graphcore_ops.cpu.native.threads import call, run_tasks, task_count
from graphcore_ops.cpu.native.tiles import multiply_strips, transpose
from graphcore_ops.cpu.sequence.chains import insert_by_length, length
from graphcore_ops.cpu.sequence.recurrent_stages import CompiledCell
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.cell_graph import CellGraph
from graphcore_ops.primitives.sequence.recurrent import longest_first

# This many sequences advance together: enough to repay reading the weights, and few enough to stay in cache.
_GROUP = 36
# With fewer rows than this, or with one sequence, copying a matrix into strips takes longer than it saves.
_WORTH_PACKING = 32
# The elementwise work on one column of a gate, in multiply-adds.
_WORK_PER_COLUMN = 150


def _compiled(step: CellGraph, *variant: Any) -> CompiledCell:
    code: CompiledCell = step.compiled.get(variant) or step.compiled.setdefault(variant, CompiledCell(step, *variant))
    return code


def recur(
    xp: ArrayModule,
    step: CellGraph,
    offsets: Array,
    inputs: tuple[Array, ...],
    initial: tuple[Array | None, ...],
    shared: tuple[Array, ...],
    *,
    reverse: bool = False,
    unused: tuple[int, ...] = (),
) -> list[Any]:
    code, dense = _compiled(step, tuple([each is not None for each in initial]), unused), xp.ascontiguousarray
    rows, count, dtype = len(inputs[0]), len(offsets) - 1, code.dtype
    operands = [*inputs, *[shared[position] for position in code.shared_rows], *initial]
    arrays = [dense(each) for each in operands if each is not None]
    values, recorded = step.values + step.states, len(step.values)
    results: list[Any] = [None] * len(values)
    for position in code.kept:
        results[position] = xp.empty((rows if position < recorded else count, values[position].shape[1]), dtype)
        arrays.append(results[position])

    layouts, work = [], _WORK_PER_COLUMN * step.gate_width
    for position in code.matrices:
        layouts += _as_strips(xp, shared[position], rows if count > 1 else 0)
        work += shared[position].size
    numbers, offsets = address_table([*code.table, *layouts, *arrays]), dense(offsets)
    order = longest_first(offsets) if count > _GROUP else offsets[:0]  # `_sweep` sorts within a group
    common = (numbers, len(code.matrices), offsets, -1 if reverse else 1, order)
    tasks, scratch_shape = task_count(rows * work, count), (min(count, _GROUP) + 1, code.scratch_width)
    run_tasks(_sweep, [(*common, task, tasks, xp.empty(scratch_shape, dtype)) for task in range(tasks)])
    return results


def _as_strips(xp: ArrayModule, matrix: Array, rows: int) -> list[Any]:
    """The memory that holds a matrix, the alignment of its start, its shape, and its strides by rows and by vectors.

    A strip is one vector wide. When each lies in one piece, a product reads memory in order.
    """
    (depth, width), vector = matrix.shape, VECTOR_BYTES // matrix.itemsize
    if rows < _WORTH_PACKING and not width % vector and matrix.flags.carray:
        return [matrix, 1, depth, width, width, vector]
    transposed, stride = not matrix.flags.c_contiguous, (depth + 2) * vector
    strips = xp.empty((-(-width // vector) + 1, stride), matrix.dtype)
    call(_pack, xp.ascontiguousarray(matrix.T if transposed else matrix), transposed, strips)
    return [strips, VECTOR_BYTES, depth, width, vector, stride]


@kernel
def _pack(matrix: Array, transposed: bool, strips: Array) -> None:
    source, target, stride = pointer(matrix), aligned(strips), strips.shape[1]
    (height, width), vector = matrix.shape, lanes(source)
    if transposed:
        for row in range(0, height, vector):
            strip = target + row // vector * stride
            for k in range(width if row + vector > height else 0):
                store(strip + k * vector, zero(source))
            transpose(strip, vector, source + row * width, width, min(vector, height - row), width)
    else:
        for k in range(height):
            for column in range(0, width, vector):
                part = load_first(source + k * width + column, width - column, zero(source))
                store(target + column // vector * stride + k * vector, part)


@kernel
def _sweep(
    numbers: Array, products: int, offset_array: Array, onward: int, order: Array, task: int, tasks: int, memory: Array
) -> None:
    """Run this task's share of the sequences. `numbers` has the stages, the matrices, and then the arrays."""
    offsets, scratch, stride, stages = pointer(offset_array), aligned(memory), memory.shape[1], pointer(numbers)
    matrices, sequences = stages + 3 * (products + 3), len(offset_array) - 1
    arrays, rows, members = matrices + 6 * products, on_stack(_GROUP, np.int64), on_stack(_GROUP, np.int64)
    for first in range(task, sequences, _GROUP * tasks):
        count = 0
        for place in range(first, min(first + _GROUP * tasks, sequences), tasks):
            insert_by_length(offsets, members, count, order[place] if len(order) else place)
            count += 1
        _call(stages[0], arrays, scratch, members, count, 0)
        active = count
        for t in range(length(offsets, members[0])):
            while length(offsets, members[active - 1]) <= t:
                active -= 1
            for slot in range(active):
                rows[slot] = offsets[members[slot] + 1] - 1 - t if onward < 0 else offsets[members[slot]] + t
            for product in range(products):
                stage, b = stages + 3 * (product + 1), matrices + 6 * product
                _call(stage[0], arrays, scratch, rows, active, onward)
                strips = _to_pointer(b[0] + (-b[0] & (b[1] - 1)), scratch)
                multiply_strips(
                    scratch + stage[2], stride, scratch + stage[1], stride, strips, b[4], b[5], active, b[3], b[2]
                )
            _call(stages[3 * (products + 1)], arrays, scratch, rows, active, onward)
        _call(stages[3 * (products + 2)], arrays, scratch, members, count, 0)


@instruction(lambda address, like: like)
def _to_pointer(builder: Any, address: Any, like: Any) -> Any:
    return builder.inttoptr(address, like.type)


@instruction(lambda *_: types.void)
def _call(builder: Any, address: Any, arrays: Any, scratch: Any, rows: Any, count: Any, onward: Any) -> None:
    arguments = (arrays, scratch, rows, count, onward)
    stage = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, stage.as_pointer()), arguments)
