"""Concatenation as one copy for each part, which a table can make."""

import itertools
from typing import Any

from graphcore_ops.cpu.tables.arrays import StagedArray
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule


def concatenate(xp: ArrayModule, parts: tuple[Array, ...], axis: int, *, out: Array | None = None) -> Any:
    axis %= parts[0].ndim
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    for part in parts[1:]:
        if part.shape[:axis] != before or part.shape[axis + 1 :] != after:
            raise OperandError(f"cannot join {list(parts[0].shape)} and {list(part.shape)} on axis {axis}")
    edges = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    out = xp.empty((*before, edges[-1], *after), parts[0].dtype) if out is None else out
    for part, span in zip(parts, itertools.pairwise(edges), strict=True):
        if not (type(part) is type(out) is StagedArray and part.memory is out.memory):  # or it was made in place
            out[(slice(None),) * axis + (slice(*span),)] = part
    return out
