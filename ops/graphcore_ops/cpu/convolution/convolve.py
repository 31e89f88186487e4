"""Picks a convolution's kernel, which is direct, depthwise or Winograd's, and packs the filters for it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphcore_ops.cpu.convolution.depthwise import convolve_depthwise, convolve_product, filters_depthwise
from graphcore_ops.cpu.convolution.direct import convolve_directly, filters_directly, product_of
from graphcore_ops.cpu.convolution.epilogue import Into, Output, result_array
from graphcore_ops.cpu.convolution.layout import fold
from graphcore_ops.cpu.convolution.panels import Tile, gather, scatter, tile_for
from graphcore_ops.cpu.convolution.winograd import convolve_winograd, filters_winograd, square_side, transform_filters
from graphcore_ops.cpu.native.generating import lanes_for
from graphcore_ops.cpu.tables.integers import key_of
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.channels_last import FEW_CHANNELS, Epilogue, Link, rotation
from graphcore_ops.primitives.convolution.convolve import Ints, convolved_shape, filters_shape, transposed_shape
from graphcore_ops.primitives.convolution.windows import Sweep, require_positions

# With a larger dilation, most of Winograd's squares would hang over the image's edge.
_WIDEST_GAP = 4


@dataclasses.dataclass(frozen=True)
class _Bank:
    """Some filters, as offsets into their array. A weight is at the sum of one offset from each table."""

    filters: Array  # by group
    channels: Array
    taps: Array  # in the window's shape
    dtype: DType
    is_plain: bool  # whether it has no stride and little dilation, and makes all of its result

    @property
    def is_depthwise(self) -> bool:
        return self.filters.shape[1] == len(self.channels) == 1

    @property
    def tile(self) -> Tile:
        return tile_for(self.filters.shape[1], self.dtype)

    @property
    def side(self) -> int:
        """Of Winograd's squares, or 0."""
        suits = self.is_plain and len(self.filters) == 1 and self.taps.shape == (3, 3)
        return square_side(len(self.channels), self.filters.shape[1]) if suits else 0

    @functools.cached_property
    def rows(self) -> Array:
        return np.add.outer(self.taps, self.channels).ravel()

    @functools.cached_property
    def columns(self) -> Any:
        if self.is_depthwise:
            return self.filters.ravel()[Tile(1, 1, lanes_for(len(self.filters), self.dtype)).columns(len(self.filters))]
        return np.ascontiguousarray(self.filters[:, self.tile.columns(self.filters.shape[1])]).reshape(
            -1, self.tile.width
        )

    @property
    def packed_shape(self) -> Ints:
        panels, width = self.columns.shape
        depth = ((self.side + 2) ** 2, len(self.channels)) if self.side else (self.taps.size * len(self.channels),)
        return panels, *depth, width


@functools.lru_cache(256)
def _bank(shape: Ints, dtype: DType, strides: Ints, dilations: Ints, groups: int) -> _Bank:
    filters, channels, *window = map(int, shape)
    taps, is_plain = (
        np.arange(math.prod(window)).reshape(window),
        {*strides} <= {1} and max(dilations, default=1) <= _WIDEST_GAP,
    )
    starts = np.arange(filters).reshape(int(groups), filters // int(groups)) * channels * taps.size
    return _Bank(starts, np.arange(channels) * taps.size, taps, dtype, is_plain)


def _packed(xp: ArrayModule, w: Array, bank: _Bank) -> Any:
    panels = gather(xp, xp.ascontiguousarray(w), bank.rows, bank.columns)
    if bank.side:
        panels = transform_filters(xp, panels.reshape(len(panels), 9, -1), bank.side, bank.tile.lanes)
    return panels.reshape(bank.packed_shape)


def packed_length(shape: Ints, dtype: DType, **sweep: Any) -> int:
    return math.prod(_bank(shape, dtype, **sweep).packed_shape)


def pack_filters(xp: ArrayModule, w: Array, length: int, **sweep: Any) -> Any:
    return _packed(xp, w, _bank(w.shape, w.dtype, **sweep)).reshape(length)


def _channels_first(x: Array) -> Any:
    """A view for the shape rules, whose errors then name the shapes that the user knows."""
    return x.transpose(rotation(x.ndim, x.ndim - 1))


def _with_channels(x: Array, channels: int) -> Any:
    """In a table, the number of channels may so far have been only a run's to tell."""
    return x.reshape(*x.shape[:-1], channels) if key_of(x.shape[-1]) != channels else x


def _convolve(
    xp: ArrayModule, x: Array, panels: Array, bank: _Bank, sweep: Sweep, y: Output, epilogue: Epilogue
) -> None:
    x = _with_channels(x, len(bank.filters) * len(bank.channels))
    if bank.is_depthwise:
        convolve_depthwise(xp, x, panels, sweep, y, epilogue)
    elif bank.side:
        convolve_winograd(xp, x, panels, sweep, y, epilogue)
    else:
        convolve_directly(xp, x, panels, sweep, len(bank.filters), y, epilogue)


def convolve_last(
    xp: ArrayModule, x: Array, w: Array, shape: Ints, size: Ints, operands: Any,
    *, epilogue: Epilogue, strides: Ints, dilations: Ints, before: Ints, groups: int, into: Into = None,
) -> Any:  # fmt: skip
    shape = tuple(map(int, shape))
    is_product = math.prod(shape[2:]) == 1  # which, as in `fc`, may have no rows
    convolved_shape(_channels_first(x), np.broadcast_to(0, shape), () if is_product else size, groups)
    y, bank = (
        result_array(xp, (x.shape[0], *size, shape[0]), x, into),
        _bank(shape, x.dtype, strides, dilations, groups),
    )
    if y.size:
        panels = xp.ascontiguousarray(w).reshape(bank.packed_shape) if w.ndim == 1 else _packed(xp, w, bank)
        sweep = Sweep(x.shape[1:-1], shape[2:], size, strides, dilations, before)
        _convolve(xp, x, panels, bank, sweep, Output.filling(xp, y, operands), epilogue)
    return y


def convolve_then_depthwise(
    xp: ArrayModule, x: Array, first: Any, second: Any, *, epilogues: tuple[Epilogue, Epilogue], into: Into = None
) -> Any:
    a, b = Link(*first), Link(*second)
    convolved_shape(_channels_first(x), np.broadcast_to(0, a.shape), a.size, 1)
    require_positions(a.size, b.shape[2:], b.size)
    y = result_array(xp, (x.shape[0], *b.size, a.shape[0]), x, into)
    if y.size:
        (panels, bank, sweep), (filters, _, own_sweep) = (
            _prepared(a, x.shape[1:-1], 1),
            _prepared(b, a.size, b.shape[0]),
        )
        assert not bank.side
        operands, output = Output.filling(xp, y, a.operands).operands, Output.filling(xp, y, b.operands)
        product = product_of(xp, _with_channels(x, a.shape[1]), panels, sweep, operands)
        convolve_product(xp, product, bank.tile, epilogues[0], filters, own_sweep, output, epilogues[1])
    return y


def _prepared(link: Link, image: Ints, groups: int) -> tuple[Any, _Bank, Sweep]:
    bank = _bank(link.shape, link.w.dtype, link.strides, link.dilations, groups)
    sweep = Sweep(image, link.shape[2:], link.size, link.strides, link.dilations, link.before)
    return link.w.reshape(bank.packed_shape), bank, sweep


def _phases(size: int, window: int, stride: int, dilation: int, before: int) -> Iterator[tuple[Any, ...]]:
    """Pixels a stride apart are reached by the same taps: to them the transpose is a plain convolution.

    For each such phase of an axis: its first pixel, its length, its taps in reverse, and their dilation and padding.
    """
    for first in range(stride):
        if taps := [tap for tap in reversed(range(window)) if (first + int(before) - tap * dilation) % stride == 0]:
            count, padding = (size - first + stride - 1) // stride, (taps[0] * dilation - first - before) // stride
            yield first, count, taps, dilation // math.gcd(stride, dilation), padding


def convolve_transposed_last(
    xp: ArrayModule, y: Array, w: Array, size: Ints, operands: Any,
    *, epilogue: Epilogue, strides: Ints, dilations: Ints, before: Ints, groups: int,
) -> Any:  # fmt: skip
    transposed_shape(_channels_first(y), w, size, groups)
    forward, ones = _bank(w.shape, w.dtype, strides, dilations, groups), (1,) * len(size)
    if len(forward.filters) == 1 and len(forward.channels) < FEW_CHANNELS < forward.filters.size and w.size and y.size:
        # So few channels would not fill a vector, but a whole window's do.
        assert not epilogue.terms
        bank = _Bank(forward.rows[None], forward.filters[0], np.zeros(ones, int), w.dtype, False)
        patches, positions = xp.empty((*y.shape[:-1], len(forward.rows)), y.dtype), y.shape[1:-1]
        pointwise = Sweep(positions, ones, positions, ones, ones, (0,) * len(size))
        _convolve(xp, y, _packed(xp, w, bank), bank, pointwise, Output.filling(xp, patches), Epilogue())
        return fold(xp, patches, Sweep(size, w.shape[2:], positions, strides, dilations, before), len(forward.channels))
    x = xp.empty((y.shape[0], *size, len(forward.filters) * len(forward.channels)), y.dtype)
    phases = list(itertools.product(*map(_phases, size, forward.taps.shape, strides, dilations, before)))
    if len(phases) < math.prod(strides) or not w.size:
        x.fill(0)
    if not (x.size and w.size):
        return x
    y, whole = xp.ascontiguousarray(y), Output.filling(xp, x, operands)
    spacing = [a * b for a, b in zip(whole.steps[1:], strides, strict=True)]
    for phase in phases:
        firsts, counts, taps, gaps, padding = zip(*phase, strict=True)
        if all(counts):
            bank = dataclasses.replace(
                forward,
                filters=forward.filters[:, :1] + forward.channels,
                channels=forward.filters[0],
                taps=forward.taps[np.ix_(*taps)],
            )
            start = sum(a * b for a, b in zip(firsts, whole.steps[1:], strict=True))
            output = whole._replace(start=start, steps=(whole.steps[0], *spacing))
            sweep = Sweep(y.shape[1:-1], bank.taps.shape, counts, ones, gaps, padding)
            _convolve(xp, y, _packed(xp, w, bank), bank, sweep, output, epilogue)
    return x


def convolve_filters_last(
    xp: ArrayModule, x: Array, y: Array, size: Ints, *, strides: Ints, dilations: Ints, before: Ints, groups: int
) -> Any:
    shape = tuple(map(int, filters_shape(_channels_first(x), _channels_first(y), size, groups)))
    if not (x.size and y.size):
        return xp.zeros(shape, x.dtype)
    w, y, bank = xp.empty(shape, x.dtype), xp.ascontiguousarray(y), _bank(shape, x.dtype, strides, dilations, groups)
    sweep, rows, columns = (
        Sweep(x.shape[1:-1], size, y.shape[1:-1], strides, dilations, before),
        bank.rows,
        bank.columns,
    )
    if bank.is_depthwise:
        parts = filters_depthwise(xp, x, y, sweep)
    elif bank.side:
        parts = filters_winograd(xp, x, y, sweep, bank.side)
        # Each tap's spare rows repeat its last channel.
        rows = np.add.outer(bank.taps, bank.channels.take(np.arange(parts.shape[3]), mode="clip")).ravel()
        parts = parts.reshape(*parts.shape[:2], len(rows), parts.shape[-1])
    else:
        parts = filters_directly(xp, x, y, sweep, groups)
    scatter(xp, w, rows, columns, parts)
    return w
