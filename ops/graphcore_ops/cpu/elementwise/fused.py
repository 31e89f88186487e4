"""Launches a fused formula's loop."""

import math
from collections.abc import Sequence
from typing import Any

from graphcore_ops.cpu.elementwise.fusable import is_costly
from graphcore_ops.cpu.elementwise.fused_loop import FusedLoop
from graphcore_ops.cpu.tables.arguments import Address
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.ir.dtypes import DType, is_float
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.elementwise.fused import Formula

# In multiply-adds, for deciding on threads.
_WORK_PER_ACCESS, _WORK_PER_FUNCTION = 6, 30


def _work_per_element(formula: Formula) -> int:
    accesses = sum(all(each.varies or [False]) for each in formula.inputs) + len(formula.results)
    return _WORK_PER_ACCESS * accesses + _WORK_PER_FUNCTION * sum(is_costly(term.primitive) for term in formula.terms)


def _number(x: Any, dtype: DType) -> Any:
    """A Python int may be too large for a word."""
    return float(x) if is_float(dtype) and isinstance(x, int) else x


def fused(
    xp: ArrayModule,
    formula: Formula,
    loops: Sequence[int],
    shape: Sequence[int],
    *operands: Any,
    out: Sequence[Array] = (),
) -> Any:
    """The arrays in `out` may be among the operands."""
    results = out or [xp.empty(shape, formula.dtype(position)) for position in formula.results]
    arguments = [
        _number(x, each.dtype) if each.varies is None else Address(xp.ascontiguousarray(x))
        for x, each in zip(operands, formula.inputs, strict=True)
    ]
    tasks = task_count(_work_per_element(formula) * math.prod(loops), math.prod(loops[:2]))
    xp.launch(FusedLoop(formula), *map(Address, results), *arguments, *loops, tasks=tasks)
    return results
