"""Recurrences: one launch for the whole loop, or for a large cell one product and one launch a step."""

from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import compile_source, for_each, typed_source
from graphcore_ops.cuda.sequence.recurrent_stages import CellSource
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.sequence import recurrent
from graphcore_ops.primitives.sequence.cell_graph import CellGraph


def _compiled(xp: ArrayModule, step: CellGraph, unused: tuple[int, ...]) -> Any:
    if (xp, unused) not in step.compiled:
        cell = CellSource(step, unused)
        header = "blocks" if cell.is_resident else "steps"
        source = typed_source(f'{cell.text}#include "sequence/recurrent_{header}.cuh"', cell.dtype)
        step.compiled[xp, unused] = cell, compile_source(xp, source)
    return step.compiled[xp, unused]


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
) -> Any:
    if inputs[0].dtype == np.float16:
        return recurrent.recur.function(xp, step, offsets, inputs, initial, shared, reverse=reverse, unused=unused)
    cell, find = _compiled(xp, step, unused)
    dense, count, values = xp.ascontiguousarray, len(offsets) - 1, step.values + step.states
    results: list[Any] = [None] * len(values)
    for position in cell.kept:
        height = len(inputs[0]) if position < len(step.values) else count
        results[position] = xp.empty((height, values[position].shape[1]), cell.dtype)
    if not count:
        return results

    shared = tuple(map(dense, shared))
    arguments = [cell.lanes, int(reverse), xp.asarray(np.ascontiguousarray(offsets, INDEX)), *cell.numbers.values()]
    arguments += [*map(dense, inputs), *shared]
    for state in initial:  # where there is none, any array does, as it is not read
        arguments += [0, results[-1]] if state is None else [1, dense(state)]
    arguments += [results[position] for position in cell.kept]
    if cell.is_resident:
        find("sweep")((count,), (cell.threads,), tuple(arguments))
    else:
        _step_by_step(xp, cell, find("advance"), offsets, shared, arguments)
    return results


def _step_by_step(
    xp: ArrayModule, cell: CellSource, advance: Any, offsets: Array, shared: tuple[Array, ...], arguments: list[Any]
) -> None:
    """The sequences go longest first, so those that are still going are the leading rows of each plane."""
    count = len(offsets) - 1
    scratch = xp.empty((count * cell.scratch_width,), cell.dtype)

    def plane(start: int, width: int) -> Any:
        return scratch[count * start : count * (start + width)].reshape(count, width)

    products = [(plane(p.left, p.depth), shared[p.matrix], plane(p.result, p.width)) for p in cell.products]
    arguments = [xp.asarray(recurrent.longest_first(offsets)), scratch, count, *arguments]
    arrived = count  # the sequences that took the step before, which the next launch completes
    for time, going in enumerate((count - np.bincount(np.diff(offsets)).cumsum()).tolist()):
        for_each(advance, arrived * cell.lanes, time, 0, *arguments)
        for k, (left, matrix, result) in enumerate(products if going else ()):
            if k:
                for_each(advance, going * cell.lanes, time, k, *arguments)
            xp.dot(left[:going], matrix, result[:going])
        arrived = going
