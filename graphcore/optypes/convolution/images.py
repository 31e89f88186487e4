"""Padding, resizing and rearranging images, and the rectifier with a learned slope."""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.convolution.image_layout import along, channels_first, in_format, take_along, widened
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_integers
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, require_dtype, to_size
from graphcore_ops.primitives.elementwise.basic import absolute, cast, floor, keep, maximum, minimum, where
from graphcore_ops.primitives.tensor.creation import arange, from_sizes
from graphcore_ops.primitives.tensor.shaping import WHOLE, embed, flatten, reshape, swap_axes, transpose

_SINGLE, _DOUBLE = np.dtype("float32"), np.dtype("float64")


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
    axes = list(zip(x.shape[2:], sides[::2], sides[1::2], strict=True))
    if mode == "constant":
        spans = (WHOLE, WHOLE, *[(before, before + n, 1) for n, before, _ in axes])
        shape = (*x.shape[:2], *[n + before + after for n, before, after in axes])
        return in_format(embed(x, spans, shape, fill=pad_value), data_format)
    for axis, (n, before, after) in enumerate(axes, 2):
        pixels, last = arange(n + before + after, INDEX) - before, n - 1
        if mode == "edge":
            x = take_along(x, minimum(maximum(pixels, 0), last), axis)
        else:
            excess = larger(before, after) - last
            require(not isinstance(excess, int) or excess <= 0, f"{n} pixels can reflect at most {last}")
            x = take_along(x, where(pixels < 0, -pixels, last - absolute(pixels - last)), axis)
    return in_format(x, data_format)


def _scaled(size: Dim, scale: float | Value) -> Dim:
    """Fluid multiplies in single precision, and rounds down."""
    if isinstance(size, int) and not isinstance(scale, Value):
        return int(np.float32(size) * np.float32(scale))
    factor = cast(scale, _SINGLE) if isinstance(scale, Value) else scale
    return to_size(cast(from_sizes((size,), _SINGLE) * factor, INDEX), 0)


def _cubic_weights(fraction: Value) -> list[Value]:
    """Keys's kernel, with a = -0.75, at the two pixels on each side of a position."""
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [-0.75 * (((d - 5) * d + 8) * d - 4) for d in (1 + fraction, 2 - fraction)]
    return [far[0], *near, far[1]]


def _resize_axis(x: Value, axis: int, count: Dim, method: str, align_corners: bool, half_pixel: bool) -> Value:
    pixels, nearest = x.shape[axis], method == "nearest"
    # Single precision decides which pixel is nearest, so it has to be Fluid's.
    dtype = _SINGLE if nearest else _DOUBLE
    step = from_sizes((pixels - align_corners,), dtype) / larger(count - align_corners, 1)
    step = keep(from_sizes((count,), INDEX) > 1, step)
    if nearest:
        sources = cast(cast(arange(count, dtype) * step, _DOUBLE) + 0.5 * align_corners, INDEX)
        return take_along(x, minimum(sources, pixels - 1), axis)
    shift = 0.5 * half_pixel
    source = (arange(count, dtype) + shift) * step - shift
    if method == "bicubic":
        below = cast(floor(source), INDEX)
        taps = [take_along(x, minimum(maximum(below + side, 0), pixels - 1), axis) for side in (-1, 0, 1, 2)]
        weights = _cubic_weights(cast(source - floor(source), x.dtype))
        first, *rest = [tap * along(weight, axis, tap) for tap, weight in zip(taps, weights, strict=True)]
        return sum(rest, first)
    source = maximum(source, 0)
    low, high = (take_along(x, minimum(cast(source, INDEX) + side, pixels - 1), axis) for side in (0, 1))
    share = along(cast(source - floor(source), x.dtype), axis, low)
    return low * (1 - share) + high * share


def _define_resize(method: str, rank: int) -> None:
    @fluid_op(f"{method}_interp", lod="X")
    def lower(
        X: Value,
        OutSize: Value | None = None,
        SizeTensor: Sequence[Value] = (),
        Scale: Value | None = None,
        *,
        out_d: int = -1,
        out_h: int = -1,
        out_w: int = -1,
        scale: float = 0.0,
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: int = 1,
        data_layout: str = "NCHW",
    ) -> Value:
        require(interp_method == method, f"interp_method {interp_method!r} does not match the op")
        require(align_mode in (0, 1), f"align_mode must be 0 or 1, not {align_mode!r}")
        x, nearest = channels_first(X, data_layout, rank), method == "nearest"
        size: Shape
        if OutSize is None and not SizeTensor and (Scale is not None or scale > 0):
            size = tuple(_scaled(n, scale if Scale is None else Scale) for n in x.shape[2:])
        else:
            size = read_integers([out_d, out_h, out_w][-rank:], None if SizeTensor else OutSize, SizeTensor)
        positive = all(count > 0 for count in size if isinstance(count, int))
        require(len(size) == rank and positive, f"the output size must be {rank} positive numbers, not {list(size)}")
        if not nearest:
            x = cast(x, _SINGLE) if x.dtype == "uint8" else widened(x)
        half_pixel = (align_mode == 0 or method == "bicubic") and not align_corners
        for axis, count in enumerate(size, 2):
            x = _resize_axis(x, axis, count, method, bool(align_corners), half_pixel)
        if X.dtype == "uint8" and not nearest:
            x = minimum(maximum(x, 0), 255) + 0.5  # cubics overshoot, and the cast truncates
        return in_format(cast(x, X.dtype), data_layout)


RESAMPLING_RANKS = {"BICUBIC": 2, "BILINEAR": 2, "NEAREST": 2, "TRILINEAR": 3}
for _resample, _rank in RESAMPLING_RANKS.items():
    _define_resize(_resample.lower(), _rank)


def _channels_per_group(x: Value, groups: int) -> Dim:
    require(x.ndim == 4, "the input must be [batch, channels, height, width]")
    channels = x.shape[1]
    divides = groups > 0 and not (isinstance(channels, int) and channels % groups)
    require(divides, f"{channels} channels do not divide by {groups}")
    return channels // groups


@fluid_op("pixel_shuffle")
def _pixel_shuffle(X: Value, *, upscale_factor: int = 1) -> Value:
    require(upscale_factor > 0, f"upscale_factor must be positive, not {upscale_factor}")
    channels, factor = _channels_per_group(X, upscale_factor**2), upscale_factor
    batch, _, height, width = X.shape
    blocks = transpose(reshape(X, (batch, channels, factor, factor, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (batch, channels, height * factor, width * factor))


@fluid_op("shuffle_channel")
def _shuffle_channel(X: Value, *, group: int = 1) -> Value:
    shape = group, _channels_per_group(X, group)
    order = flatten(swap_axes(reshape(arange(X.shape[1], INDEX), shape)))
    return reshape(take_along(X, order, 1), X.shape)


@fluid_op("prelu", lod="X")
def _prelu(X: Value, Alpha: Value, *, mode: str = "all") -> Value:
    require(mode in ("all", "channel", "element"), f"mode must be 'all', 'channel' or 'element', not {mode!r}")
    require(mode != "channel" or X.ndim >= 2, "the input needs a batch axis and a channel axis")
    slope = along(Alpha, 1, X) if mode == "channel" else reshape(Alpha, X.shape[1:] if mode == "element" else ())
    require_dtype("f", X)
    return where(X > 0, X, X * cast(slope, X.dtype))
