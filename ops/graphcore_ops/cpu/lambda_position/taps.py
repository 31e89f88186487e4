"""The lambda layer's local position term, with a vector's lanes on consecutive pixels.

In a flattened map each tap of the window is one shift. For a chunk of pixels, R @ queries gives each
tap's weights, which are zeroed where the shift would wrap around a side of the map. The output is then
the sum over taps of weights times shifted values. Nothing is transposed, and the work is linear in the pixels.
"""

from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.lambda_position.layouts import clear
from graphcore_ops.cpu.native.jit import helper, kernel
from graphcore_ops.cpu.native.simd import (
    Pointer,
    aligned,
    all_at_least,
    copy_run,
    lanes,
    load,
    padded,
    pointer,
    store,
)
from graphcore_ops.cpu.native.tiles import multiply, multiply_lanewise
from graphcore_ops.cpu.native.transposing import transpose
from graphcore_ops.cpu.tables.arguments import Each, Span
from graphcore_ops.cpu.tables.integers import Integer
from graphcore_ops.cpu.tables.threads import task_count
from graphcore_ops.cpu.tensor.reduction import reduce_sum
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, ArrayModule

# A chunk's weights should stay within this many bytes of cache.
_WEIGHT_BYTES = 250_000
# One vector of pixels has weights for so many taps in the first-level cache.
_TAPS_AT_ONCE = 64


class _Sizes(NamedTuple):
    heads: int
    k: int
    u: int
    v: int
    width: int
    pixels: int
    side: int
    chunk: int  # pixels, in whole vectors
    halo: int  # the room beyond a chunk that the window's width needs, in whole vectors
    margin: int  # the zeros before each plane of values, which stand for the rows above and below the map
    plane: int  # from one plane of values to the next
    k_row: int


def _measure(queries: Array, position: Array, values: Array) -> _Sizes:
    (_, heads, k, height, width), (_, v, u, _, _), dtype = queries.shape, values.shape, queries.dtype
    side, pixels, vector = len(position), height * width, padded(1, dtype)
    longest = min(max(_WEIGHT_BYTES // (side * side * u * heads * dtype.itemsize), 3 * vector), 16 * vector)
    chunk = padded(-(-pixels // -(-pixels // longest)), dtype)
    margin = padded(side // 2 * (width + 1), dtype) + vector
    # Planes an odd number of vectors apart do not all fall into the same cache sets.
    plane = (padded(pixels, dtype) + margin) | vector
    return _Sizes(heads, k, u, v, width, pixels, side, chunk, padded(side - 1, dtype), margin, plane, padded(k, dtype))


def _inside(s: _Sizes, dtype: DType) -> Array:
    """1 where the pixel that is `dx` taps along the window's row is in the map, as [dx, x], for any run of x."""
    columns = np.arange(s.width + s.chunk + s.halo) % s.width + np.arange(s.side)[:, None] - s.side // 2
    return ((columns >= 0) & (columns < s.width)).astype(dtype)


def _scratch(xp: ArrayModule, s: _Sizes, dtype: DType, tasks: Integer, *more: int) -> tuple[Each, ...]:
    """Room for queries, weights, outputs or their gradient, and one image's padded values."""
    row = _row(s, s.chunk + s.halo, padded(1, dtype))
    sizes = (s.k * row, s.side * s.side * s.u * row, s.v * row, s.v * s.u * s.plane + s.margin, *more)
    return tuple(Each(xp.empty((tasks, size + padded(1, dtype)), dtype)) for size in sizes)


def _row(s: _Sizes, span: int, vector: int) -> int:
    """The stride of scratch rows that hold `span` pixels for each head."""
    return s.heads * span | vector


_compiled_row = helper(_row)


def _work(s: _Sizes, batch: Integer) -> Integer:
    return batch * s.pixels * s.heads * (s.side * s.side * s.u + 16) * (s.k + s.v)


def forward(xp: ArrayModule, queries: Array, position: Array, values: Array, local: bool, out: Array) -> None:
    s, dtype = _measure(queries, position, values), out.dtype
    operands = (s, queries, xp.ascontiguousarray(position.swapaxes(2, 3)), values, _inside(s, dtype), out)
    chunks = out.shape[0] * -(-s.pixels // s.chunk)
    tasks = task_count(_work(s, out.shape[0]), chunks)
    xp.launch(_forward, *operands, _scratch(xp, s, dtype, tasks), Span(chunks), tasks=tasks)


def backward(xp: ArrayModule, g: Array, queries: Array, position: Array, values: Array, local: bool) -> Any:
    s, dtype, batch = _measure(queries, position, values), g.dtype, g.shape[0]
    tasks, taps = task_count(2 * _work(s, batch), batch), s.side * s.side * s.u
    d_queries, d_values = xp.empty(queries.shape, dtype), xp.empty(values.shape, dtype)
    d_tables, table = xp.empty((tasks, taps * s.k_row), dtype), xp.ascontiguousarray(position.swapaxes(2, 3))
    operands = (s, g, queries, table, values, _inside(s, dtype), d_queries, d_values, Each(d_tables))
    more = (s.v * s.u * s.plane + s.margin, s.heads * s.chunk * s.k_row, taps * s.k_row)
    xp.launch(_backward, *operands, _scratch(xp, s, dtype, tasks, *more), Span(batch), tasks=tasks)
    d_table = reduce_sum(xp, d_tables, (0,)).reshape(s.side, s.side, s.u, s.k_row)
    return d_queries, xp.copy(d_table[..., : s.k].swapaxes(2, 3)), d_values


@helper
def _pad_values(s: _Sizes, padded_planes: Pointer, planes: Pointer) -> None:
    clear(padded_planes, s.v * s.u * s.plane + s.margin)
    for index in range(s.v * s.u):
        copy_run(padded_planes + s.margin + index * s.plane, planes + index * s.pixels, s.pixels)


@helper
def _move_chunk(s: _Sizes, packed: Pointer, planes: Pointer, depth: int, start: int, span: int, back: bool) -> None:
    """Between `span` pixels of [head, depth] planes and [depth, (head, pixel)], which is zero beyond the map."""
    row, first = _compiled_row(s, span, lanes(packed)), max(start, 0)
    count = min(start + span, s.pixels) - first
    if not back and count < span:
        clear(packed, depth * row)
    for head in range(s.heads):
        for d in range(depth):
            inside, outside = (
                packed + d * row + head * span + (first - start),
                planes + (head * depth + d) * s.pixels + first,
            )
            copy_run(outside if back else inside, inside if back else outside, count)


@helper
def _mask(s: _Sizes, weights: Pointer, inside: Array, start: int, span: int) -> None:
    row = _compiled_row(s, span, lanes(weights))
    for dx in range(s.side):
        for j in range(0, span, lanes(weights)):
            mask = load(pointer(inside) + dx * inside.shape[1] + start % s.width + j)
            for dy in range(0 if all_at_least(mask, 1.0) else s.side):
                for depth in range(s.u):
                    for head in range(s.heads):
                        at = weights + ((dy * s.side + dx) * s.u + depth) * row + head * span + j
                        store(at, load(at) * mask)


@kernel
def _forward(
    s: _Sizes, queries: Array, table: Array, values: Array, inside: Array, y: Array, work: Any, first: int, last: int
) -> None:
    q, weights, out, planes = aligned(work[0]), aligned(work[1]), aligned(work[2]), aligned(work[3])
    chunks, reach, step = (s.pixels + s.chunk - 1) // s.chunk, s.side // 2, lanes(q)
    together = max(1, _TAPS_AT_ONCE // s.side)
    for index in range(first, last):
        image, start = index // chunks, index % chunks * s.chunk
        if start == 0 or index == first:
            _pad_values(s, planes, pointer(values) + image * s.v * s.u * s.pixels)
        span = min(s.chunk, (s.pixels - start + step - 1) // step * step)
        row = _compiled_row(s, span, step)
        _move_chunk(s, q, pointer(queries) + image * s.heads * s.k * s.pixels, s.k, start, span, False)
        multiply(weights, row, pointer(table), s.k, 1, q, row, s.side * s.side * s.u, s.heads * span, s.k)
        _mask(s, weights, inside, start, span)
        for j in range(0, span, step):
            for depth in range(s.u):  # out[v, h] += sum over dy and dx of shifted values * weights
                for dy in range(0, s.side, together):
                    at = s.margin + depth * s.plane + start + j + (dy - reach) * s.width - reach
                    shifted, counts = (planes + at, s.u * s.plane, s.width, 1), (min(together, s.side - dy), s.side)
                    taps = (weights + (dy * s.side * s.u + depth) * row + j, span, s.side * s.u * row, s.u * row)
                    multiply_lanewise((out + j, row, span), shifted, taps, (s.v, s.heads, *counts), depth + dy > 0)
        _move_chunk(s, out, pointer(y) + image * s.heads * s.v * s.pixels, s.v, start, span, True)


@kernel
def _backward(
    s: _Sizes,
    g: Array,
    queries: Array,
    table: Array,
    values: Array,
    inside: Array,
    d_queries: Array,
    d_values: Array,
    d_table: Array,
    work: Any,
    first: int,
    last: int,
) -> None:
    """The weights are computed again, which is cheaper than keeping them."""
    q, weights, d_out, planes = aligned(work[0]), aligned(work[1]), aligned(work[2]), aligned(work[3])
    d_planes, q_rows, d_part = aligned(work[4]), aligned(work[5]), aligned(work[6])
    reach, step, taps = s.side // 2, lanes(q), s.side * s.side * s.u
    apart = s.side if s.width >= step else 1  # how many of the window's rows fall on vectors that do not overlap
    clear(pointer(d_table), len(d_table))
    for image in range(first, last):
        own_q, own_g = (
            pointer(queries) + image * s.heads * s.k * s.pixels,
            pointer(g) + image * s.heads * s.v * s.pixels,
        )
        _pad_values(s, planes, pointer(values) + image * s.v * s.u * s.pixels)
        clear(d_planes, s.v * s.u * s.plane + s.margin)
        for start in range(0, s.pixels, s.chunk):
            span = min(s.chunk, (s.pixels - start + step - 1) // step * step)

            # Each value collects from the pixels whose windows hold it, some of which lie in the halo.
            wide = span + s.halo
            row = _compiled_row(s, wide, step)
            _move_chunk(s, q, own_q, s.k, start - reach, wide, False)
            _move_chunk(s, d_out, own_g, s.v, start - reach, wide, False)
            multiply(weights, row, pointer(table), s.k, 1, q, row, taps, s.heads * wide, s.k)
            _mask(s, weights, inside, start - reach, wide)
            for j in range(0, span, step):
                for depth in range(s.u):  # d_values[v, dy] += sum over h and dx of d_out * weights, both shifted back
                    for dy in range(0, s.side, apart):
                        at = s.margin + depth * s.plane + start + j + (dy - reach) * s.width
                        target, incoming = (
                            (d_planes + at, s.u * s.plane, s.width),
                            (d_out + j + 2 * reach, row, wide, -1),
                        )
                        tap = weights + (dy * s.side * s.u + depth) * row + j + 2 * reach
                        sources = (tap, s.side * s.u * row, wide, s.u * row - 1)
                        multiply_lanewise(target, incoming, sources, (s.v, apart, s.heads, s.side), True)

            row, columns = _compiled_row(s, span, step), s.heads * span
            _move_chunk(s, q, own_q, s.k, start, span, False)
            _move_chunk(s, d_out, own_g, s.v, start, span, False)
            for j in range(0, span, step):
                for dy in range(s.side):
                    for depth in range(s.u):  # d_weights[dx, h] = sum over v of shifted values * d_out
                        target = (weights + (dy * s.side * s.u + depth) * row + j, s.u * row, span)
                        at = s.margin + depth * s.plane + start + j + (dy - reach) * s.width - reach
                        shifted = (planes + at, 1, 0, s.u * s.plane)
                        multiply_lanewise(target, shifted, (d_out + j, span, 0, row), (s.side, s.heads, 1, s.v), False)
            _mask(s, weights, inside, start, span)
            clear(q_rows, columns * s.k_row if s.k < s.k_row else 0)
            transpose(q_rows, s.k_row, q, row, s.k, columns)
            multiply(d_part, s.k_row, weights, row, 1, q_rows, s.k_row, taps, s.k, columns)
            for j in range(0, taps * s.k_row, step):
                store(pointer(d_table) + j, load(pointer(d_table) + j) + load(d_part + j))
            multiply(q, row, pointer(table), 1, s.k, weights, row, s.k, columns, taps)
            _move_chunk(s, q, pointer(d_queries) + image * s.heads * s.k * s.pixels, s.k, start, span, True)
        for index in range(s.v * s.u):
            copy_run(
                pointer(d_values) + (image * s.v * s.u + index) * s.pixels,
                d_planes + s.margin + index * s.plane,
                s.pixels,
            )
