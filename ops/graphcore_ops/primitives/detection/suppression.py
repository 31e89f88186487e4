"""Non-maximum suppression, in two steps: ranking candidates, and dropping those that overlap better ones.

Both work on groups, such as each class of each image, which are runs of rows between `offsets`. They give the
rows that remain, and the groups' offsets in those. A negative `limit` means none.
"""

from typing import Any

from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype


def _chosen_rows(x: Value, offsets: Value, *_: Any, **__: Any) -> tuple[TensorType, TensorType]:
    require_dtype("f", x)
    require(x.dtype.itemsize >= 4, f"expected float32 or float64, not {x.dtype}")
    return TensorType((None,), INDEX), offsets.type


@primitive(infer=_chosen_rows, several=True, host=True, abstract=True)
def best_in_groups(
    xp: ArrayModule, scores: Array, offsets: Array, *, above: float = -float("inf"), limit: int = -1
) -> None:
    """Each group's `limit` best scores that exceed `above`, best first. Of equal ones, the earlier comes first."""


@primitive(infer=_chosen_rows, several=True, host=True, abstract=True)
def suppress_overlaps(
    xp: ArrayModule,
    boxes: Array,
    offsets: Array,
    *,
    threshold: float,
    eta: float = 1.0,
    normalized: bool = True,
    limit: int = -1,
) -> None:
    """Going down each group's `[rows, 4]` boxes, up to `limit` that overlap no box kept so far by over `threshold`.

    While the threshold is above a half, each box that is kept multiplies it by `eta`, if that is below 1.
    """
