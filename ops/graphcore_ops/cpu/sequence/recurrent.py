"""The loop over time that every recurrence shares. What differs between cells is in their compiled stages.

Sequences do not depend on each other, so threads deal them out once and never wait for one another.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.native.emitting import call_address
from graphcore_ops.cpu.native.jit import instruction, kernel
from graphcore_ops.cpu.native.simd import aligned, lanes, load_first, on_stack, pointer, store, zero
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.native.tiles import multiply_strips
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.sequence.chains import length, longest_first
from graphcore_ops.cpu.sequence.recurrent_stages import CompiledCell
from graphcore_ops.cpu.tables.arguments import TASK, Each, Words
from graphcore_ops.cpu.tables.integers import Integer, at_least, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.cell_graph import CellGraph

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
    rows, count, dtype = inputs[0].shape[0], offsets.shape[0] - 1, code.dtype
    operands = [*inputs, *[shared[position] for position in code.shared_rows], *initial]
    arrays = [dense(each) for each in operands if each is not None]
    values, recorded = step.values + step.states, len(step.values)
    results: list[Any] = [None] * len(values)
    for position in code.kept:
        results[position] = xp.empty((rows if position < recorded else count, values[position].shape[1]), dtype)
        arrays.append(results[position])

    pays = at_least(rows, _WORTH_PACKING) * at_least(count, 2)
    matrices = [shared[position] for position in code.matrices]
    layouts = [
        number
        for matrix, columns in zip(matrices, code.columns, strict=True)
        for number in (*columns, *_as_strips(xp, matrix, pays))
    ]
    order = longest_first(xp, offsets := dense(offsets))
    tasks = task_count(rows * (_WORK_PER_COLUMN * step.gate_width + sum(matrix.size for matrix in matrices)), count)
    scratch = Each(xp.empty((tasks, smaller(count, _GROUP) + 1, code.scratch_width), dtype))
    numbers = Words([code.stages, *layouts, *arrays])
    xp.launch(_sweep, numbers, len(matrices), offsets, -1 if reverse else 1, order, TASK, tasks, scratch, tasks=tasks)
    return results


def _as_strips(xp: ArrayModule, matrix: Array, pays: Integer) -> list[Any]:
    """A matrix, its shape, and whether it has been copied into strips, where, and how far apart.

    A strip is one vector wide. When each lies in one piece, a product reads memory in order.
    """
    (depth, width), vector = matrix.shape, VECTOR_BYTES // matrix.itemsize
    transposed, stride = not matrix.flags.c_contiguous, (depth + 2) * vector
    packs, stored = (
        1 if transposed or width % vector else pays,
        xp.ascontiguousarray(matrix.T if transposed else matrix),
    )
    strips = xp.empty((packs * -(-width // vector) + 1, stride), matrix.dtype)
    xp.launch(_pack, stored, transposed, strips, tasks=packs)
    return [stored, depth, width, packs, strips, stride]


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
    """Run this task's share of the sequences. `numbers` has the stages, eight for each product, and then the arrays."""
    offsets, scratch, stride, stages = pointer(offset_array), aligned(memory), memory.shape[1], pointer(numbers)[0]
    matrices, vector = pointer(numbers) + 1, lanes(scratch)
    arrays, rows, members = matrices + 8 * products, on_stack(_GROUP, np.int64), on_stack(_GROUP, np.int64)
    for first in range(task, len(order), _GROUP * tasks):
        count = min(_GROUP, (len(order) - first + tasks - 1) // tasks)
        for slot in range(count):
            members[slot] = pointer(order)[first + slot * tasks]
        _call(stages, 0, arrays, scratch, members, count, 0)
        active = count
        for t in range(length(offsets, members[0])):
            while length(offsets, members[active - 1]) <= t:
                active -= 1
            for slot in range(active):
                rows[slot] = offsets[members[slot] + 1] - 1 - t if onward < 0 else offsets[members[slot]] + t
            for product in range(products):
                _call(stages, product + 1, arrays, scratch, rows, active, onward)
                m = matrices + 8 * product
                address, b_row, b_strip = (m[6] + -m[6] % VECTOR_BYTES, vector, m[7]) if m[5] else (m[2], m[4], vector)
                b = _to_pointer(address, scratch)
                multiply_strips(scratch + m[1], stride, scratch + m[0], stride, b, b_row, b_strip, active, m[4], m[3])
            _call(stages, products + 1, arrays, scratch, rows, active, onward)
        _call(stages, products + 2, arrays, scratch, members, count, 0)


@instruction(lambda address, like: like)
def _to_pointer(builder: Any, address: Any, like: Any) -> Any:
    return builder.inttoptr(address, like.type)


@instruction("void")
def _call(builder: Any, code: Any, stage: Any, arrays: Any, scratch: Any, rows: Any, count: Any, onward: Any) -> None:
    call_address(builder, code, ir.VoidType(), stage, arrays, scratch, rows, count, onward)
