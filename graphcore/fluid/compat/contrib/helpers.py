"""contrib's helpers for programs and readers."""

import math
import os
from collections.abc import Iterator
from typing import Any

from graphcore.errors import fail
from graphcore.fluid import distributed
from graphcore.fluid.io.decorators import Reader, batch, require_reader
from graphcore.program.program import Program


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """Fluid's low and high estimate, and their unit, from the size of every tensor that the main block writes.

    Runs need less, since they fuse ops and reuse memory. An unknown size counts as `batch_size`.
    """
    if not isinstance(program, Program):
        raise TypeError(f"memory_usage takes a Program, not {type(program).__name__}")
    if batch_size <= 0:
        raise fail(f"batch_size must be positive, not {batch_size}")
    block = program.global_block()
    written = {name for op in block.ops for name in op.output_arg_names}
    layouts = [variable.layout for name, variable in block.vars.items() if name in written]
    total: float = sum(
        layout.dtype.itemsize * math.prod(batch_size if size is None else size for size in layout.shape)
        for layout in layouts
        if not layout.is_list
    )
    unit, size = next((each for each in (("MB", 1 << 20), ("KB", 1 << 10)) if total > each[1]), ("B", 1))
    return 1.05 * total / size, 1.1 * total / size, unit


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Deal out the reader's batches among the trainers in turn, and drop a last round that is too short for all.

    The trainers are those of `PADDLE_TRAINERS_NUM` and `PADDLE_TRAINER_ID`, or else the ranks of `mpiexec`.
    """
    require_reader(batch_reader)
    count = int(os.environ.get("PADDLE_TRAINERS_NUM") or distributed.world_size())
    own = int(os.environ.get("PADDLE_TRAINER_ID") or distributed.rank())
    if not 0 <= own < count:
        raise fail(f"PADDLE_TRAINER_ID is {own}, but PADDLE_TRAINERS_NUM is {count}")

    def dealt() -> Iterator[Any]:
        return (hand[own] for hand in batch(batch_reader, count, drop_last=True)())

    return dealt
