"""The loop over time that every recurrence shares. What differs between cells is in their compiled stages.

Sequences do not depend on each other, so threads deal them out once and never wait for one another.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.matmul.packing import pack_matrix
from graphcore_ops.cpu.native.emitting import call_address
from graphcore_ops.cpu.native.jit import helper, instruction, kernel
from graphcore_ops.cpu.native.simd import Pointer, aligned, on_stack, pointer
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.cpu.native.tiles import ANY_PANEL, multiply_any_height
from graphcore_ops.cpu.sequence.chains import length, longest_first
from graphcore_ops.cpu.sequence.recurrent_stages import CompiledCell
from graphcore_ops.cpu.tables.arguments import TASK, Each, Words
from graphcore_ops.cpu.tables.integers import Integer, at_least, key_of, smaller
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence.cell_graph import CellGraph

# This many sequences advance together: enough to repay reading the weights, and few enough to stay in cache.
_GROUP = 36
# With fewer rows than this, or with one sequence, copying a matrix into panels takes longer than it saves.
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
    shapes: Any = [step.shared[position].shape for position in code.matrices]
    layouts = [
        number
        for position, shape, columns in zip(code.matrices, shapes, code.columns, strict=True)
        for number in (*columns, *_layout(xp, shared[position], shape, pays))
    ]
    order = longest_first(xp, offsets := dense(offsets))
    tasks = task_count(rows * (_WORK_PER_COLUMN * step.gate_width + sum(map(math.prod, shapes))), count)
    scratch = Each(xp.empty((tasks, smaller(count, _GROUP) + 1, code.scratch_width), dtype))
    numbers = Words([code.stages, *layouts, *arrays])
    xp.launch(_sweep, numbers, len(shapes), offsets, -1 if reverse else 1, order, TASK, tasks, scratch, tasks=tasks)
    return results


def panel_width(dtype: DType) -> int:
    return ANY_PANEL * VECTOR_BYTES // dtype.itemsize


def _layout(xp: ArrayModule, matrix: Array, shape: tuple[int, ...], pays: Integer) -> list[Any]:
    """A matrix's shape and address, and then the width and address of its panels. The width is 0 if it has none."""
    if matrix.ndim == 3:
        return [*shape, matrix, matrix.shape[2], matrix]
    width, is_readable = panel_width(matrix.dtype), shape[1] * matrix.itemsize % VECTOR_BYTES == 0
    packs = pays if is_readable and matrix.flags.c_contiguous else 1
    panels = pack_matrix(xp, matrix, width, packs)
    return [*shape, panels if key_of(packs) == 1 else matrix, packs * width, panels]


@kernel
def _sweep(
    numbers: Array, products: int, offset_array: Array, onward: int, order: Array, task: int, tasks: int, memory: Array
) -> None:
    """Run this task's share of the sequences. `numbers` has the stages, seven for each product, and then the arrays."""
    offsets, scratch, stride, stages = pointer(offset_array), aligned(memory), memory.shape[1], pointer(numbers)[0]
    matrices = pointer(numbers) + 1
    arrays, rows, members = matrices + 7 * products, on_stack(_GROUP, np.int64), on_stack(_GROUP, np.int64)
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
                _multiply(scratch, stride, matrices + 7 * product, active, t)
            _call(stages, products + 1, arrays, scratch, rows, active, onward)
        _call(stages, products + 2, arrays, scratch, members, count, 0)


@helper
def _multiply(scratch: Pointer, stride: int, layout: Pointer, rows: int, t: int) -> None:
    """Every other time step takes the panels backwards, and so starts with those that are still in the cache."""
    left, result, depth, length = scratch + layout[0], scratch + layout[1], layout[2], layout[3]
    b, width = (_to_pointer(layout[6], scratch), layout[5]) if layout[5] else (_to_pointer(layout[4], scratch), length)
    panels = (length + width - 1) // width
    for number in range(panels):
        column = (panels - 1 - number if t & 1 else number) * width
        count = min(width, length - column)
        multiply_any_height(result + column, stride, left, stride, b + column * (depth + 1), width, rows, count, depth)


@instruction(lambda address, like: like)
def _to_pointer(builder: Any, address: Any, like: Any) -> Any:
    return builder.inttoptr(address, like.type)


@instruction("void")
def _call(builder: Any, code: Any, stage: Any, arrays: Any, scratch: Any, rows: Any, count: Any, onward: Any) -> None:
    call_address(builder, code, ir.VoidType(), stage, arrays, scratch, rows, count, onward)
