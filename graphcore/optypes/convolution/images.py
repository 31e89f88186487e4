"""Resizing and rearranging images, and the rectifier with a learned slope."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.optypes.convolution.image_layout import along, channels_first, in_format, take_along, widened
from graphcore.optypes.registry import fluid_op
from graphcore.optypes.tensor.runtime_integers import read_integers
from graphcore_ops.ir.dtypes import DOUBLE, INDEX, SINGLE, is_single_or_double
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Shape, Value
from graphcore_ops.ir.sizes import larger, require_dtype, static_size, to_size
from graphcore_ops.primitives.convolution.resampling import resample
from graphcore_ops.primitives.elementwise.basic import cast, floor, keep, maximum, minimum, where
from graphcore_ops.primitives.tensor.creation import arange, constant, from_sizes
from graphcore_ops.primitives.tensor.shaping import flatten, reshape, split, swap_axes, transpose

# These round nothing in any image that fits in memory, so the compiler can be told the size.
_EXACT_SCALES = (1, 2, 4, 8, 16, 32)


def _scaled(size: Dim, scale: float | Value) -> Dim:
    """Fluid multiplies in single precision, and rounds down."""
    if isinstance(size, int) and not isinstance(scale, Value):
        require(abs(size * scale) < 2**63, f"a size of {size} cannot be scaled by {scale:g}")
        return int(np.float32(size) * np.float32(scale))
    if not isinstance(scale, Value) and scale in _EXACT_SCALES:
        return size * int(scale)
    factor = cast(scale, SINGLE) if isinstance(scale, Value) else scale
    return to_size(cast(from_sizes((size,), SINGLE) * factor, INDEX), 0)


def _cubic_weights(fraction: Value) -> list[Value]:
    """Keys's kernel, with a = -0.75, at the two pixels on each side of a position."""
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [-0.75 * (((d - 5) * d + 8) * d - 4) for d in (1 + fraction, 2 - fraction)]
    return [far[0], *near, far[1]]


def _taps(
    x: Value, axis: int, count: Dim, method: str, align_corners: bool, half_pixel: bool, given_step: Value | None
) -> tuple[Value, tuple[Value, ...]]:
    """For `resample`: the first old pixel of each new one on an axis, and the weights."""
    pixels, nearest = x.shape[axis], method == "nearest"
    # Single precision decides which pixel is nearest, so it has to be Fluid's.
    dtype = SINGLE if nearest else DOUBLE
    step = from_sizes((pixels - align_corners,), dtype) / larger(count - align_corners, 1)
    step = keep(from_sizes((count,), INDEX) > 1, step if given_step is None else cast(given_step, dtype))
    if nearest:
        return floor(cast(arange(count, dtype) * step, DOUBLE) + 0.5 * align_corners), ()
    shift = 0.5 * half_pixel
    source = (arange(count, dtype) + shift) * step - shift
    source = source if method == "bicubic" else maximum(source, 0)
    below = floor(source)
    share = cast(source - below, x.dtype)
    return (below - 1, tuple(_cubic_weights(share))) if method == "bicubic" else (below, (1 - share, share))


def _elements(vector: Value) -> tuple[Value, ...]:
    return split(flatten(vector), 0, [1] * (static_size(vector.shape) or 1))


def _by_factors(x: Value, factors: Sequence[Any]) -> tuple[Shape, list[Value]]:
    """Paddle 2's size for these factors, and its steps, which come from the factors unless the size stays."""
    factors = list(factors) * (x.ndim - 2) if len(factors) == 1 else factors
    require(len(factors) == x.ndim - 2, f"there must be one scale factor, or {x.ndim - 2}")
    size = tuple(map(_scaled, x.shape[2:], factors))
    change = sum(larger(new - old, old - new) for new, old in zip(size, x.shape[2:], strict=True))
    steps = [1 / (cast(each, SINGLE) if isinstance(each, Value) else constant(each, SINGLE)) for each in factors]
    return size, [where(from_sizes((change,), INDEX) > 0, step, 1) for step in steps]


def _define_resize(method: str, usual_rank: int) -> None:
    @fluid_op(f"{method}_interp", lod="X")
    def lower(
        X: Value,
        OutSize: Value | None = None,
        SizeTensor: Sequence[Value] = (),
        Scale: Value | None = None,
        Scales: Value | None = None,
        *,
        out_d: int = -1,
        out_h: int = -1,
        out_w: int = -1,
        scale: float = 0.0,
        scales: Sequence[float] | None = None,
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: int = 1,
        data_layout: str = "NCHW",
    ) -> Value:
        require(interp_method == method, f"interp_method {interp_method!r} does not match the op")
        require(align_mode in (0, 1), f"align_mode must be 0 or 1, not {align_mode!r}")
        rank = 3 if (nearest := method == "nearest") and X.ndim == 5 and scales is not None else usual_rank
        x = channels_first(X, data_layout, rank)
        steps: Sequence[Value | None] = [None] * rank
        if OutSize is None and not SizeTensor and (Scales is not None or scales):
            size, exact = _by_factors(x, (scales or ()) if Scales is None else _elements(Scales))
            steps = steps if align_corners else exact
        elif OutSize is None and not SizeTensor and (Scale is not None or scale > 0):
            size = tuple(_scaled(n, scale if Scale is None else Scale) for n in x.shape[2:])
        else:
            size = read_integers([out_d, out_h, out_w][-rank:], None if SizeTensor else OutSize, SizeTensor)
        positive = all(count > 0 for count in size if isinstance(count, int))
        require(len(size) == rank and positive, f"the output size must be {rank} positive numbers, not {list(size)}")
        if not nearest:
            x = cast(x, SINGLE) if x.dtype == "uint8" else widened(x)
        half_pixel = (align_mode == 0 or method == "bicubic") and not align_corners
        taps = [
            _taps(x, axis, count, method, bool(align_corners), half_pixel, step)
            for axis, (count, step) in enumerate(zip(size, steps, strict=True), 2)
        ]
        x = (resample if is_single_or_double(x.dtype) else resample.function)(x, *zip(*taps, strict=True))
        if X.dtype == "uint8" and not nearest:
            x = minimum(maximum(x, 0), 255) + 0.5  # cubics overshoot, and the cast truncates
        return in_format(cast(x, X.dtype), data_layout)


RESAMPLING_RANKS = {"BICUBIC": 2, "BILINEAR": 2, "NEAREST": 2, "TRILINEAR": 3}
for _resample, _rank in RESAMPLING_RANKS.items():
    _define_resize(_resample.lower(), _rank)
_define_resize("linear", 1)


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


@fluid_op("pixel_unshuffle")
def _pixel_unshuffle(X: Value, *, downscale_factor: int = 1) -> Value:
    require(X.ndim == 4 and downscale_factor > 0, "it needs [N, C, H, W] images, and a positive factor")
    (batch, channels, *size), factor = X.shape, downscale_factor
    height, width = (n // factor for n in size)
    blocks = transpose(reshape(X, (batch, channels, height, factor, width, factor)), (0, 1, 3, 5, 2, 4))
    return reshape(blocks, (batch, channels * factor**2, height, width))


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
