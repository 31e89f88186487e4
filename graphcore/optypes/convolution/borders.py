"""Padding images and volumes: with a constant, or with their own pixels."""

from collections.abc import Sequence

from graphcore.optypes.convolution.image_layout import channels_first, in_format, take_along
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_integers
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, smaller
from graphcore_ops.primitives.elementwise.basic import absolute, floor_divide, maximum, minimum, where
from graphcore_ops.primitives.tensor.creation import arange
from graphcore_ops.primitives.tensor.shaping import WHOLE, embed, narrow


def _padded(x: Value, sides: Shape, mode: str, fill: float) -> Value:
    """A negative side crops."""
    axes = list(zip(x.shape[2:], sides[::2], sides[1::2], strict=True))
    size = [n + before + after for n, before, after in axes]
    require(all(n >= 0 for n in size if isinstance(n, int)), f"paddings {list(sides)} crop more than there is")
    if mode == "constant":
        spans: list[tuple[Dim | None, Dim | None, Dim]] = [WHOLE, WHOLE]
        for axis, (n, before, after) in enumerate(axes, 2):
            if any(not isinstance(side, int) or side < 0 for side in (before, after)):
                x = narrow(x, axis, larger(0 - before, 0), n + smaller(before, 0) + smaller(after, 0))
            spans.append((larger(before, 0), larger(before, 0) + x.shape[axis], 1))
        return embed(x, tuple(spans), (*x.shape[:2], *size), fill=fill)
    for axis, (n, before, after) in enumerate(axes, 2):
        pixels, last = arange(n + before + after, INDEX) - before, n - 1
        if mode == "circular":
            x = take_along(x, pixels - floor_divide(pixels, larger(n, 1)) * n, axis)
        elif mode == "reflect":
            excess = larger(before, after) - last
            require(not isinstance(excess, int) or excess <= 0, f"{n} pixels can reflect at most {last}")
            x = take_along(x, where(pixels < 0, -pixels, last - absolute(pixels - last)), axis)
        else:
            x = take_along(x, minimum(maximum(pixels, 0), last), axis)
    return x


@fluid_op("pad2d", lod="X")
def _pad2d(
    X: Value,
    Paddings: Value | None = None,
    *,
    paddings: Sequence[int] = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Value:
    require(mode in ("constant", "reflect", "edge"), f"mode must be 'constant', 'reflect' or 'edge', not {mode!r}")
    x, sides = channels_first(X, data_format, 2), read_integers(paddings, Paddings, ())
    require(len(sides) == 4, f"paddings must be [top, bottom, left, right], not {list(sides)}")
    require(all(side >= 0 for side in sides if isinstance(side, int)), f"paddings {list(sides)} must not be negative")
    return in_format(_padded(x, sides, mode, pad_value), data_format)


@fluid_op("pad3d", lod="X")
def _pad3d(
    X: Value,
    Paddings: Value | None = None,
    *,
    paddings: Sequence[int] = (),
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCDHW",
) -> Value:
    require(mode in ("constant", "reflect", "replicate", "circular"), f"there is no mode {mode!r}")
    x, sides = channels_first(X, data_format, 3), read_integers(paddings, Paddings, ())
    require(len(sides) == 6, f"paddings must be [left, right, top, bottom, front, back], not {list(sides)}")
    return in_format(_padded(x, (*sides[4:], *sides[2:4], *sides[:2]), mode, value), data_format)
