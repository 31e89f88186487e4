"""What the image layers share: where the channels are, and arguments given for each spatial axis.

Primitives take [batch, channels, *spatial axes]. An op on channels-last data transposes around them.
"""

from collections.abc import Sequence

from graphcore_ops.ir.dtypes import SINGLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, may_equal, product, require_dtype
from graphcore_ops.primitives.elementwise.basic import cast
from graphcore_ops.primitives.tensor.rows import take_rows, take_slices
from graphcore_ops.primitives.tensor.shaping import reshape, transpose

FORMATS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def padding_sides(
    paddings: Sequence[int], algorithm: str, size: Shape, window: Sequence[Dim], strides: Sequence[int]
) -> tuple[Shape, Shape]:
    """The padding before and after each spatial axis, from the attributes that `padding_attributes` gives."""
    require(len(strides) == len(size) and min(strides) > 0, f"strides {list(strides)} must be positive, one an axis")
    require(algorithm in ("EXPLICIT", "SAME", "VALID"), f"there is no padding algorithm {algorithm!r}")
    if algorithm == "SAME":
        totals = [larger((n - 1) // s * s + k - n, 0) for n, k, s in zip(size, window, strides, strict=True)]
        return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    sides = tuple(paddings) if algorithm == "EXPLICIT" else (0,) * len(size)
    require(len(sides) in (len(size), 2 * len(size)), f"padding {list(sides)} does not fit {len(size)} axes")
    require(min(sides) >= 0, f"padding {list(sides)} must not be negative")
    return (sides, sides) if len(sides) == len(size) else (sides[::2], sides[1::2])


def is_channels_last(data_format: str) -> bool:
    require(data_format in (*FORMATS[2], *FORMATS[3], "AnyLayout"), f"there is no data format {data_format!r}")
    return data_format.endswith("C")


def channels_first(x: Value, data_format: str, rank: int | None = None) -> Value:
    require(x.ndim >= 2 and rank in (None, x.ndim - 2), f"the input must have {(rank or 0) + 2} axes")
    return transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))) if is_channels_last(data_format) else x


def in_format(x: Value, data_format: str) -> Value:
    """Undo `channels_first`."""
    return transpose(x, (0, *range(2, x.ndim), 1)) if is_channels_last(data_format) else x


def along(vector: Value, axis: int, x: Value) -> Value:
    """One number for each entry on an axis of `x`, shaped to broadcast against it."""
    require(may_equal(product(vector.shape), x.shape[axis]), f"{vector} does not fit axis {axis} of {x}")
    return reshape(vector, (x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim)))


def take_along(x: Value, ids: Value, axis: int) -> Value:
    """The slices of `x` at `ids` on one axis."""
    return take_slices(x, ids, axis) if axis else take_rows(x, ids)


def widened(x: Value) -> Value:
    """Half precision is for storage. Sums are taken in single precision."""
    require_dtype("f", x)
    return cast(x, SINGLE) if x.dtype.itemsize < 4 else x
