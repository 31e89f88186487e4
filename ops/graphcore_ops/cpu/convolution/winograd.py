"""3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplications for four results, in place of 36.

With d a 4x4 patch and w a filter, the results are `A ((G w G') * (B d B')) A'`. Summed over channels, each
of the 16 elementwise products becomes a matrix product. A result is made only from its own window's pixels,
so rounding stays close to the direct sum's. An infinity in the window, though, gives NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.convolution.direct import ROWS, add_wide, set_wide
from graphcore_ops.cpu.convolution.windows import offset, scratch
from graphcore_ops.cpu.native import simd
from graphcore_ops.cpu.native.emitting import I64
from graphcore_ops.cpu.native.jit import helper, instruction, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    aligned,
    lanes,
    load,
    load_first,
    maximum,
    minimum,
    pointer,
    store,
    zero,
)
from graphcore_ops.cpu.native.tiles import transpose
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.reduction import reduce_sum
from graphcore_ops.ir.primitive import Array, ArrayModule
from graphcore_ops.primitives.convolution.windows import Sweep

_A = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_B = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
# Patches are taken about this many at a time, in whole rows.
_PATCHES = 64
# With fewer channels or patches, the transforms cost what the products save.
_FEWEST_CHANNELS, _FEWEST_PATCHES = 24, 9


def _transform(matrix: Array) -> Any:
    """target = matrix @ source @ matrix.T, whose elements are vectors."""

    def combine(builder: Any, row: Array, vectors: Any) -> Any:
        (first, total), *others = [(number, vector) for number, vector in zip(row, vectors, strict=True) if number]
        for number, vector in others:
            total = builder.fadd(
                total, vector if number == first else builder.fmul(vector, filled(total, number / first))
            )
        return total if first == 1 else builder.fmul(total, filled(total, first))

    def filled(like: Any, number: float) -> Any:
        return simd.filled(like.type, float(number))

    @instruction("void")
    def transform(builder: Any, target: Any, t_row: Any, t_column: Any, source: Any, s_row: Any, s_column: Any) -> None:
        def at(base: Any, i: int, row: Any, j: int, column: Any) -> Any:
            return offset(builder, base, builder.add(builder.mul(I64(i), row), builder.mul(I64(j), column)))

        span = range(matrix.shape[1])
        given = [[simd.emit_load(builder, at(source, i, s_row, j, s_column)) for i in span] for j in span]
        for i, left in enumerate(matrix):
            line = [combine(builder, left, column) for column in given]
            for j, right in enumerate(matrix):
                simd.emit_store(builder, at(target, i, t_row, j, t_column), combine(builder, right, line))

    return transform


_of_patch, _of_filter, _to_results, _of_results, _to_filter = map(_transform, (_B, _G, _A, _A.T, _G.T))


class _Grid(NamedTuple):
    """The patches of an image, and the strips that the rows of all images' patches are cut into."""

    rows: int
    columns: int
    top: int  # the padding
    left: int
    strips: int
    most: int  # patches in a strip, in whole tiles
    pitch: int  # from a transformed patch to the next
    patches: Array  # those offsets, for a strip
    channels: Array  # 0, 1, 2, ...


def suits_winograd(sweep: Sweep, groups: int, channels: int, width: int, dtype: Any) -> bool:
    """It does not depend on the batch, so neither do an image's results."""
    if (groups, sweep.window, sweep.strides, sweep.dilations) != (1, (3, 3), (1, 1), (1, 1)):
        return False
    patches = -(-sweep.positions[0] // 2) * -(-sweep.positions[1] // 2)
    is_wide = channels >= _FEWEST_CHANNELS and width == 2 * simd.padded(1, dtype)
    return is_wide and patches >= _FEWEST_PATCHES and min(sweep.positions) > 2


def _grid(sweep: Sweep, batch: int, channels: int) -> _Grid:
    rows, columns = (-(-count // 2) for count in sweep.positions)
    strip = max(1, _PATCHES // columns)
    strips, most = (batch * rows + strip - 1) // strip, -(-strip * columns // ROWS) * ROWS
    pitch = -(-channels // 16) * 16 + 16 * (channels % 64 == 0)  # or patches would compete for a few cache sets
    top, left = sweep.before
    return _Grid(rows, columns, top, left, strips, most, pitch, np.arange(most) * pitch, np.arange(channels))


def _shares(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, panels: int, width: int) -> tuple[Any, ...]:
    """The number of tasks, and the arguments that both kernels take. A unit of work is a panel on a strip."""
    channels = x.shape[1]
    grid = _grid(sweep, x.shape[0], channels)
    band = (2 * grid.most // grid.columns + 2) * (2 * grid.columns + 2) * width
    sizes = (16 * (grid.most * grid.pitch + 16), 16 * (grid.most * width + 16), 16 * (channels * width + 16))
    tasks = task_count(y.size * (4 * channels + 24) + 24 * x.size, grid.strips * panels)
    bands = [scratch(xp, tasks, band, x.dtype, 0.0) for _ in range(2)]
    return tasks, x, y, grid, *[scratch(xp, tasks, n, x.dtype) for n in sizes], *bands, Span(grid.strips * panels)


def convolve_winograd(xp: ArrayModule, x: Array, panels: Array, epilogue: Any, y: Array, sweep: Sweep) -> None:
    """`panels` is [1, panels, channels * 9, width]."""
    tasks, *arguments = _shares(xp, x, y, sweep, panels.shape[1], panels.shape[3])
    xp.launch(_forward, panels, *epilogue, *arguments, tasks=tasks)


def filters_winograd(xp: ArrayModule, x: Array, y: Array, sweep: Sweep, shape: tuple[int, ...]) -> Any:
    """The gradient for the filters, in panels of this shape."""
    tasks, *arguments = _shares(xp, x, y, sweep, shape[1], shape[3])
    sums = xp.zeros((tasks, shape[1], 16, -(-x.shape[1] // ROWS) * ROWS + 1, shape[3]), x.dtype)
    xp.launch(_filters, Each(sums), *arguments, tasks=tasks)
    xp.launch(_finish_filters, panels := xp.empty(shape, x.dtype), reduce_sum(xp, sums, (0,))[0], x.shape[1])
    return panels


@helper
def _read_band(band: Pointer, pitch: int, x: Array, image: int, channel: int, top: int, rows: int, left: int) -> None:
    """Rows of `pitch` pixels from `top` on, with a channel in each lane. The padding at the sides stays zero."""
    (_, channels, height, length), width = x.shape, lanes(band)
    start, stop = max(left, 0), min(left + length, pitch)
    source = pointer(x) + ((image * channels + channel) * height * length + start - left)
    for row in range(rows):
        line = band + row * pitch * width
        if 0 <= top + row < height:
            live = min(width, channels - channel)
            transpose(line + start * width, width, source + (top + row) * length, height * length, live, stop - start)
        else:
            for pixel in range(pitch):
                store(line + pixel * width, zero(band))


@helper
def _strip(grid: _Grid, batch: int, strip: int) -> tuple[int, int]:
    return batch * grid.rows * strip // grid.strips, batch * grid.rows * (strip + 1) // grid.strips


@helper
def _read_patches(patches: Pointer, band: Pointer, x: Array, grid: _Grid, first: int, last: int) -> None:
    """Transform these rows of patches into 16 matrices of [patches, channels]."""
    width, pitch, step = lanes(band), 2 * grid.columns + 2, grid.most * grid.pitch + 16
    for image in range(first // grid.rows, (last - 1) // grid.rows + 1):
        top, bottom = max(first, image * grid.rows), min(last, (image + 1) * grid.rows)
        for channel in range(0, x.shape[1], width):
            row = 2 * (top - image * grid.rows) - grid.top
            _read_band(band, pitch, x, image, channel, row, 2 * (bottom - top) + 2, grid.left)
            for i in range(bottom - top):
                for j in range(grid.columns):
                    target = patches + (((top - first + i) * grid.columns + j) * grid.pitch + channel)
                    _of_patch(target, 4 * step, step, band + 2 * (i * pitch + j) * width, pitch * width, width)


@kernel
def _forward(
    w: Array,
    bias: Array,
    low: float,
    high: float,
    x: Array,
    y: Array,
    grid: _Grid,
    for_patches: Array,
    for_products: Array,
    for_filters: Array,
    for_band: Array,
    for_results: Array,
    first: int,
    last: int,
) -> None:
    (batch, filters, height, length), channels, panels = y.shape, x.shape[1], w.shape[1]
    patches, products, weights = aligned(for_patches), aligned(for_products), aligned(for_filters)
    results, blank, half, width = aligned(for_results), zero(patches), lanes(patches), 2 * lanes(patches)
    patch_step, step, weight_step = grid.most * grid.pitch + 16, grid.most * width + 16, channels * width + 16
    for unit in range(first, last):
        panel, (start, stop) = unit % panels, _strip(grid, batch, unit // panels)
        count, live = (stop - start) * grid.columns, min(width, filters - panel * width)
        if panel == 0 or unit == first:
            _read_patches(patches, aligned(for_band), x, grid, start, stop)
        for i in range(2 * channels):
            source = pointer(w) + ((panel * channels + i // 2) * 9 * width + i % 2 * half)
            _of_filter(weights + i * half, 4 * weight_step, weight_step, source, 3 * width, width)
        for k in range(16):
            a, b = patches + k * patch_step, weights + k * weight_step
            for row in range(0, count, ROWS):
                c, rows = products + (k * step + row * width), pointer(grid.patches) + row
                set_wide(c, a, rows, count - row, pointer(grid.channels), b, channels, 0)
        for image in range(start // grid.rows, (stop - 1) // grid.rows + 1):
            top, bottom = max(start, image * grid.rows), min(stop, (image + 1) * grid.rows)
            row = 2 * (top - image * grid.rows)
            pixels = min(2 * (bottom - top), height - row) * length
            for lane in range(0, live, half):
                for i in range(bottom - top):
                    for j in range(grid.columns - 1, -1, -1):  # an odd row spills into the next, which comes later
                        source = products + (((top - start + i) * grid.columns + j) * width + lane)
                        _to_results(results + 2 * (i * length + j) * half, length * half, half, source, 4 * step, step)
                shift = load_first(pointer(bias) + (panel * width + lane), live - lane, blank)
                for at in range(0, pixels * half, half):
                    store(results + at, minimum(high, maximum(low, load(results + at) + shift)))
                target = pointer(y) + ((image * filters + panel * width + lane) * height + row) * length
                transpose(target, height * length, results, half, pixels, min(half, live - lane))


@kernel
def _filters(
    sums: Array,
    x: Array,
    y: Array,
    grid: _Grid,
    for_patches: Array,
    for_products: Array,
    for_filters: Array,
    for_band: Array,
    for_results: Array,
    first: int,
    last: int,
) -> None:
    """The same formula, transposed. It adds up the gradients for the transformed filters."""
    (batch, filters), channels, (panels, _, depth, _) = y.shape[:2], x.shape[1], sums.shape
    patches, products, band = aligned(for_patches), aligned(for_products), aligned(for_results)
    half, width, pitch = lanes(band), 2 * lanes(band), 2 * grid.columns
    patch_step, step = grid.most * grid.pitch + 16, grid.most * width + 16
    for unit in range(first, last):
        panel, (start, stop) = unit % panels, _strip(grid, batch, unit // panels)
        if panel == 0 or unit == first:
            _read_patches(patches, aligned(for_band), x, grid, start, stop)
        for image in range(start // grid.rows, (stop - 1) // grid.rows + 1):
            top, bottom = max(start, image * grid.rows), min(stop, (image + 1) * grid.rows)
            for lane in range(0, width, half):
                channel = min(panel * width + lane, filters - 1)  # spare lanes only need to hold ordinary numbers
                _read_band(
                    band, pitch, y, image, channel, 2 * (top - image * grid.rows), 2 * (bottom - top), np.int64(0)
                )
                for i in range(bottom - top):
                    for j in range(grid.columns):
                        target = products + (((top - start + i) * grid.columns + j) * width + lane)
                        _of_results(target, 4 * step, step, band + 2 * (i * pitch + j) * half, pitch * half, half)
        for k in range(16):
            a, b, count = patches + k * patch_step, products + k * step, (stop - start) * grid.columns
            for row in range(0, channels, ROWS):
                c = pointer(sums) + ((panel * 16 + k) * depth + row) * width
                add_wide(c, a, pointer(grid.channels) + row, channels - row, pointer(grid.patches), b, count, 0)


@kernel
def _finish_filters(w: Array, sums: Array, channels: int) -> None:
    (panels, _, depth, width), half = sums.shape, lanes(pointer(w))
    for panel in range(panels):
        for i in range(2 * channels):
            target = pointer(w) + ((panel * w.shape[2] + i // 2 * 9) * width + i % 2 * half)
            source = pointer(sums) + (panel * 16 * depth * width + i * half)
            _to_filter(target, 3 * width, width, source, 4 * depth * width, depth * width)
