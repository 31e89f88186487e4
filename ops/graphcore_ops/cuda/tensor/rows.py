"""Accumulating rows by index. CuPy's own `add.at` lacks most integer types."""

import math
from typing import Any

import numpy as np

from graphcore_ops.cuda.launch import as_indices, for_each, kernels
from graphcore_ops.ir.dtypes import INDEX, is_float
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.tensor.rows import check_indices


def spread_rows(xp: ArrayModule, rows: Array, ids: Array, height: int, *, sparse: bool = False) -> Any:
    require(len(ids) == len(rows), f"there are {len(ids)} indices for {len(rows)} rows")
    check_indices(ids, height)
    return accumulated(xp, rows, ids, height)


def accumulated(xp: ArrayModule, rows: Array, ids: Array, height: int) -> Any:
    """`height` rows of zeros, with `rows[i]` added to row `ids[i]` if there is one."""
    wide = np.promote_types(rows.dtype, np.float32) if is_float(rows.dtype) else INDEX
    table = xp.zeros((height, *rows.shape[1:]), wide)
    arguments = xp.ascontiguousarray(rows.astype(wide, copy=False)), as_indices(xp, ids), height
    for_each(kernels(xp, "tensor/rows", wide)("add_rows"), rows.size, *arguments, math.prod(rows.shape[1:]), table)
    return table.astype(rows.dtype, copy=False)


def spread_slices(xp: ArrayModule, x: Array, ids: Array, axis: int, height: int) -> Any:
    return spread_rows(xp, x.swapaxes(0, axis), ids, height).swapaxes(0, axis).copy()
