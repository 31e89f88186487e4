"""Concatenation as one copy for each part, which a table can make."""

import itertools
from typing import Any

from graphcore_ops.cpu.tables.arrays import StagedArray
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor.shaping import cannot_join


def concatenate(
    xp: ArrayModule, parts: tuple[Array, ...], axis: int, *, moved: tuple[int, ...] = (), out: Array | None = None
) -> Any:
    axis %= parts[0].ndim
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    for part in parts[1:]:
        if part.shape[:axis] != before or part.shape[axis + 1 :] != after:
            raise cannot_join(parts[0].shape, part.shape, axis, moved)
    edges = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    out = xp.empty((*before, edges[-1], *after), parts[0].dtype) if out is None else out
    for part, span in zip(parts, itertools.pairwise(edges), strict=True):
        if not (type(part) is type(out) is StagedArray and part.memory is out.memory):  # or it was made in place
            out[(slice(None),) * axis + (slice(*span),)] = part
    return out
