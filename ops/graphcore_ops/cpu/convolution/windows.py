"""Sliding windows as tables of offsets, which make one kernel serve any rank, stride and dilation.

A kernel copies a channel into a padded plane. Tap k at position p is then at `positions[p] + taps[k]`.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from graphcore_ops.cpu.native.emitting import I64
from graphcore_ops.cpu.native.jit import helper, inline
from graphcore_ops.cpu.native.simd import Pointer, Vector, emit_maximum, lanes, load, load_first, pointer, store, zero
from graphcore_ops.cpu.native.tiles import transpose
from graphcore_ops.cpu.tables.arguments import Each
from graphcore_ops.cpu.tables.integers import Integer
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.windows import Sweep

Tables = TypeVar("Tables")
_MOST_PIXELS_CACHED = 1 << 16


class Plane(NamedTuple):
    """Offsets into one padded channel."""

    size: int
    pixels: int  # in the image, before padding
    positions: Array
    taps: Array
    # Each row of the image that some window reads: where it starts there and here, and its length.
    sources: Array
    targets: Array
    run: int


def _offsets(axes: Iterable[range], shape: Iterable[int]) -> Array:
    """The row-major offsets of a grid of indices."""
    offsets = np.zeros(1, np.int64)
    for indices, extent in zip(axes, shape, strict=True):
        offsets = np.add.outer(offsets * extent, np.array(indices, np.int64)).ravel()
    return offsets


def cached_if_small(build: Callable[..., Tables]) -> Callable[..., Tables]:
    """Keep a sweep's tables, unless they are large: those cost little beside their kernel, and would pile up."""
    cached = functools.lru_cache(256)(build)
    return lambda sweep, *rest: (cached if math.prod(map(int, sweep.image)) <= _MOST_PIXELS_CACHED else build)(
        sweep, *rest
    )


@cached_if_small
def plane_of(sweep: Sweep) -> Plane:
    positions = [range(0, count * step, step) for count, step in zip(sweep.positions, sweep.strides, strict=True)]
    taps = [range(0, count * step, step) for count, step in zip(sweep.window, sweep.dilations, strict=True)]
    shape = [position[-1] + tap[-1] + 1 for position, tap in zip(positions, taps, strict=True)]
    targets = [range(max(b, 0), min(b + n, end)) for b, n, end in zip(sweep.before, sweep.image, shape, strict=True)]
    sources = [range(span.start - b, span.stop - b) for span, b in zip(targets, sweep.before, strict=True)]
    return Plane(
        math.prod(shape),
        math.prod(sweep.image),
        _offsets(positions, shape),
        _offsets(taps, shape),
        _offsets([*sources[:-1], sources[-1][:1]], sweep.image),
        _offsets([*targets[:-1], targets[-1][:1]], shape),
        len(targets[-1]),
    )


def scratch(xp: ArrayModule, tasks: Integer, count: Integer, dtype: DType, fill: float | None = None) -> Each:
    """Memory for each task, with the slack that `aligned` needs."""
    memory = xp.empty((tasks, count + 16), dtype)
    if fill is not None:
        memory.fill(fill)
    return Each(memory)


def offset(builder: Any, base: Any, index: Any) -> Any:
    """Emit `base + index`."""
    return builder.gep(base, [I64(index) if isinstance(index, int) else index], inbounds=True)


def emit_clamp(builder: Any, vector: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""
    vector = emit_maximum(builder, low, vector)
    return builder.select(builder.fcmp_ordered("<", high, vector), high, vector)


@inline
def pad(target: Pointer, source: Pointer, plane: Plane, width: int, fill: Vector) -> None:
    """Copy an image whose pixels are `width` numbers each, into a plane whose padding holds `fill`.

    Masked stores are slow, so a row's last vector spills `fill` over what follows, even beyond the plane.
    """
    length = plane.run * width
    whole = length - length % lanes(source)
    for row in range(len(plane.sources)):
        here, there = target + pointer(plane.targets)[row] * width, source + pointer(plane.sources)[row] * width
        for i in range(0, whole, lanes(source)):
            store(here + i, load(there + i))
        if whole < length:
            store(here + whole, load_first(there + whole, length - whole, fill))


@helper
def pad_in_lanes(target: Pointer, spare: Pointer, source: Pointer, channels: int, plane: Plane) -> None:
    """Make a padded plane of vectors, with one of the `channels` in each lane. `spare` holds the unpadded one."""
    width = lanes(source)
    if plane.size == plane.pixels == plane.run * len(plane.sources):
        transpose(target, width, source, plane.pixels, channels, plane.pixels)
    else:
        transpose(spare, width, source, plane.pixels, channels, plane.pixels)
        pad(target, spare, plane, width, zero(source))
