"""Launching the CRF's recurrences: a whole batch at once, one block for each sequence."""

import functools
from typing import Any

from graphcore_ops.cuda.launch import C_TYPES, WARP, compile_source, read_source
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule

_TEAM = 4
# At this size even the most registers that a thread may take fit in a block.
_LARGEST_BLOCK = 256


@functools.cache
def _kernels(xp: ArrayModule, file: str, dtype: DType) -> Any:
    source = read_source(f"sequence/{file}")
    return compile_source(xp, f"typedef {C_TYPES[dtype]} T;\n" + read_source("sequence/chains.cuh") + source)


def run_chains(xp: ArrayModule, file: str, name: str, emission: Array, offsets: Array, *arguments: Any) -> None:
    if sequences := len(offsets) - 1:
        threads = min(-(-_TEAM * emission.shape[1] // WARP) * WARP, _LARGEST_BLOCK)
        dense = tuple(x if isinstance(x, int) else xp.ascontiguousarray(x) for x in arguments)
        _kernels(xp, file, emission.dtype)(name)((sequences,), (threads,), dense)
