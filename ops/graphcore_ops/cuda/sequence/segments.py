"""Copying, summing and searching the rows of sequences, each in one launch."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import as_indices, for_each, kernels, widening_halves
from graphcore_ops.cuda.tensor.rows import accumulated
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.ir.primitive import Array, ArrayModule

# A copy only moves bits, so one kernel serves all dtypes of a size.
_BY_SIZE = {np.dtype(name).itemsize: np.dtype(name) for name in ("uint8", "int16", "float32", "float64")}


def copy_rows(xp: ArrayModule, x: Array, sources: Array, *, fill: Array | None = None) -> Any:
    row, bits = x.shape[1:], _BY_SIZE[x.itemsize]
    y = xp.empty((*sources.shape, *row), x.dtype)
    if y.size:
        filler = y if fill is None else fill if fill.size == 1 else xp.broadcast_to(fill, (1, *row))
        arrays = [xp.ascontiguousarray(each).view(bits) for each in (x, filler, y)]
        sizes = len(x), math.prod(row), 0 if fill is None else filler.size
        for_each(kernels(xp, "sequence/segments", bits)("copy_rows"), y.size, *sizes, as_indices(xp, sources), *arrays)
    return y


def sum_rows(xp: ArrayModule, x: Array, targets: Array, height: int) -> Any:
    if x.shape[: targets.ndim] != targets.shape:
        raise OperandError(f"there are {list(targets.shape)} indices for rows of shape {list(x.shape)}")
    return accumulated(xp, x.reshape(targets.size, *x.shape[targets.ndim :]), targets, height)


@widening_halves
def segment_argmax(xp: ArrayModule, x: Array, offsets: Array) -> Any:
    winners = xp.empty((len(offsets) - 1, x.shape[1]), INDEX)
    kernel = kernels(xp, "sequence/segments", x.dtype)("segment_argmax")
    for_each(kernel, winners.size, x.shape[1], xp.ascontiguousarray(x), as_indices(xp, offsets), winners)
    return winners
