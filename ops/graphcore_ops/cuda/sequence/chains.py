"""Launching the CRF's recurrences: a whole batch at once, one block for each sequence."""

from typing import Any

from graphcore_ops.cuda.launch import kernels, whole_warps
from graphcore_ops.ir.primitive import Array, ArrayModule

# The threads that share a tag: TEAM in chains.cuh.
_TEAM = 4


def run_chains(xp: ArrayModule, file: str, name: str, emission: Array, offsets: Array, *arguments: Any) -> None:
    if sequences := len(offsets) - 1:
        dense = tuple(x if isinstance(x, int) else xp.ascontiguousarray(x) for x in arguments)
        kernel = kernels(xp, f"sequence/{file}", emission.dtype)(name)
        kernel((sequences,), (whole_warps(_TEAM * emission.shape[1]),), dense)
