"""Small matrix products and transposes for use inside kernels, where a call to BLAS would cost too much.

A product works on tiles of the result that stay in registers. Each tile shape is its own loop, emitted
here directly, since Numba would take many seconds over that much unrolled source. A matrix is passed as
a pointer and its strides, in elements.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from graphcore_ops.cpu.native.emitting import I64, emit_prefetch, for_range, unpack
from graphcore_ops.cpu.native.jit import instruction
from graphcore_ops.cpu.native.simd import (
    emit_fma,
    emit_load,
    emit_load_first,
    emit_maximum,
    emit_store,
    emit_store_first,
    filled,
    shuffle,
    spread,
    vector_at,
)
from graphcore_ops.cpu.native.target import REGISTERS, VECTOR_BYTES

# Rows and columns of a tile. Its sums, and the operands of one step, must all fit in the registers.
_TILE = (6, 4) if REGISTERS == 32 else (6, 2)
# The tiles for products of up to so many rows. A flat tile must be wide, or each sum waits for the one before.
_FLAT_TILES = [(1, (1, 8))] if REGISTERS == 32 else [(1, (1, 8)), (3, (3, 3))]
_LANEWISE_TILE = (6, 4) if REGISTERS == 32 else (3, 4)
# How many rows of the right operand a product of one row asks for in advance.
_AHEAD = 4


def _at(builder: Any, base: Any, *terms: tuple[Any, Any]) -> Any:
    """`base` moved on by each index times its stride."""
    for term in terms:
        base = builder.gep(base, [builder.mul(*[I64(x) if isinstance(x, int) else x for x in term])], inbounds=True)
    return base


@instruction("void")
def prefetch(builder: Any, at: Any) -> None:
    emit_prefetch(builder, at)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _repeat(builder: Any, count: Any, carried: list[Any], body: Callable[[Any, list[Any]], list[Any]]) -> list[Any]:
    """Emit `for index in range(max(count, 1)): carried = body(index, carried)`, with `carried` in registers."""
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    index, *current = (builder.phi(value.type) for value in (I64(0), *carried))
    updated = body(index, current)
    following = builder.add(index, I64(1))
    for phi, first, later in zip((index, *current), (I64(0), *carried), (following, *updated), strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, builder.block)
    # Unrolled tiles are no faster, and take several times as long to compile.
    module = builder.module
    hint = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    hint.operands = (hint, module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]))
    builder.cbranch(builder.icmp_signed("<", following, count), loop, done).set_metadata("llvm.loop", hint)
    builder.position_at_end(done)
    return updated


def _pieces(builder: Any, total: Any, most: int, body: Callable[[Any, Any], None]) -> None:
    """Emit `body(start, size)` for pieces of `total`. The last two are evened out, since thin tiles are slow."""

    def piece(_: Any, carried: list[Any]) -> list[Any]:
        left = builder.sub(total, carried[0])
        half = builder.lshr(builder.add(left, I64(1)), I64(1))
        size = builder.select(builder.icmp_signed("<=", left, I64(most)), left, _smaller(builder, half, I64(most)))
        body(carried[0], size)
        return [builder.add(carried[0], size)]

    _repeat(builder, builder.udiv(builder.add(total, I64(most - 1)), I64(most)), [I64(0)], piece)


def _tiles(builder: Any, rows: Any, columns: Any, largest: tuple[int, int], emit: Callable[..., None]) -> None:
    """Emit `emit(row, column, height, width)` for each tile, down each panel so that B's part stays in cache."""

    def tile(column: Any, width: Any, row: Any, height: Any) -> None:
        done = builder.append_basic_block()
        choice = builder.switch(builder.add(builder.mul(height, I64(8)), width), done)
        for shape in itertools.product(*[range(1, most + 1) for most in largest]):
            builder.position_at_end(builder.append_basic_block())
            choice.add_case(I64(8 * shape[0] + shape[1]), builder.block)
            emit(row, column, *shape)
            builder.branch(done)
        builder.position_at_end(done)

    _pieces(
        builder, columns, largest[1], lambda *panel: _pieces(builder, rows, largest[0], functools.partial(tile, *panel))
    )


def _emit_product(
    step: Callable[..., Any], start: float, builder: Any, *arguments: Any, b_strip: Any = None, tile: Any = _TILE
) -> None:
    c, c_row, a, a_row, a_column, b, b_row, rows, columns, depth = arguments
    vector = vector_at(c)
    lanes, strip = vector.count, b_strip or vector.count

    def emit(row: Any, column: Any, height: int, width: int) -> None:
        cells = list(itertools.product(range(height), range(width)))

        def advance(k: Any, sums: list[Any]) -> list[Any]:
            right = [emit_load(builder, _at(builder, b, (column, strip), (k, b_row), (j, strip))) for j in range(width)]
            for j in range(0, width, 64 // VECTOR_BYTES) if tile[0] == 1 else ():  # one row only waits for the cache
                emit_prefetch(builder, _at(builder, b, (column, strip), (k, b_row), (j, strip), (_AHEAD, b_row)))
            results = []
            for i in range(height):
                left = spread(builder, builder.load(_at(builder, a, (row, a_row), (k, a_column), (i, a_row))), lanes)
                results += [step(builder, left, right[j], sums[i * width + j]) for j in range(width)]
            return results

        for (i, j), total in zip(
            cells, _repeat(builder, depth, [filled(vector, start)] * len(cells), advance), strict=True
        ):
            emit_store(builder, _at(builder, c, (row, c_row), (column, lanes), (i, c_row), (j, lanes)), total)

    _tiles(builder, rows, builder.udiv(builder.add(columns, I64(lanes - 1)), I64(lanes)), tile, emit)


def emit_multiply(builder: Any, *arguments: Any) -> None:
    """`multiply`, for kernels that write their own code."""
    _call_shared(builder, "multiply", functools.partial(_emit_product, emit_fma, 0.0), *arguments)


def _emit_lanewise(builder: Any, *arguments: Any) -> None:
    c, c_row, c_column, a, a_row, a_outer, a_inner, b, b_column, b_outer, b_inner = arguments[:11]
    rows, columns, outer, inner, accumulate = arguments[11:]

    def emit(row: Any, column: Any, height: int, width: int) -> None:
        corner = _at(builder, c, (row, c_row), (column, c_column))
        cells = [_at(builder, corner, (i, c_row), (j, c_column)) for j in range(width) for i in range(height)]

        def advance(p: Any, q: Any, sums: list[Any]) -> list[Any]:
            a_step = _at(builder, a, (row, a_row), (p, a_outer), (q, a_inner))
            b_step = _at(builder, b, (column, b_column), (p, b_outer), (q, b_inner))
            left = [emit_load(builder, _at(builder, a_step, (i, a_row))) for i in range(height)]
            results = []
            for j in range(width):
                right = emit_load(builder, _at(builder, b_step, (j, b_column)))
                results += [emit_fma(builder, left[i], right, sums[j * height + i]) for i in range(height)]
            return results

        starts = [builder.select(accumulate, emit_load(builder, cell), filled(vector_at(c), 0.0)) for cell in cells]
        totals = _repeat(
            builder, outer, starts, lambda p, sums: _repeat(builder, inner, sums, functools.partial(advance, p))
        )
        for cell, total in zip(cells, totals, strict=True):
            emit_store(builder, cell, total)

    _tiles(builder, rows, columns, _LANEWISE_TILE, emit)


def emit_transpose(
    builder: Any, target: Any, target_row: Any, source: Any, source_row: Any, rows: Any, columns: Any
) -> None:
    width, blank = vector_at(source).count, filled(vector_at(source), 0.0)

    def lanes_in(line: int, line_count: Any, lane_count: Any) -> Any:
        exists = builder.icmp_signed("<", I64(line), line_count)
        return builder.select(exists, _smaller(builder, lane_count, I64(width)), I64(0))

    def move_block(row: Any, column: Any, load: Callable[..., Any], store: Callable[..., None]) -> None:
        block = [load(_at(builder, source, (row, source_row), (column, 1), (i, source_row)), i) for i in range(width)]
        for _ in range(width.bit_length() - 1):  # perfect shuffles, each of which rotates the index bits by one
            block = [
                shuffle(builder, first, second, [half + lane // 2 + lane % 2 * width for lane in range(width)])
                for first, second in zip(block[: width // 2], block[width // 2 :], strict=True)
                for half in (0, width // 2)
            ]
        for j in range(width):
            store(_at(builder, target, (column, target_row), (row, 1), (j, target_row)), j, block[j])

    with (
        for_range(builder, 0, columns, width) as column,
        for_range(builder, 0, rows, width) as row,
    ):
        height, length = builder.sub(rows, row), builder.sub(columns, column)
        with builder.if_else(builder.icmp_signed(">=", _smaller(builder, height, length), I64(width))) as (
            whole,
            ragged,
        ):
            with whole:
                move_block(
                    row, column, lambda at, i: emit_load(builder, at), lambda at, j, line: emit_store(builder, at, line)
                )
            with ragged:
                move_block(
                    row,
                    column,
                    lambda at, i: emit_load_first(builder, at, lanes_in(i, height, length), blank),
                    lambda at, j, line: emit_store_first(builder, at, lanes_in(j, length, height), line),
                )


def _call_shared(builder: Any, name: str, emit: Callable[..., None], *arguments: Any) -> None:
    """Call a function that is emitted once for the whole kernel, and never inlined."""
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    name = f"graphcore_{name}_{arguments[0].type.pointee}"
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block())
        emit(inner, *function.args)
        inner.ret_void()
    builder.call(function, arguments)


def _product(name: str, step: Callable[..., Any], start: float) -> Any:
    @instruction("void")
    def product(
        builder: Any, c: Any, c_row: Any, a: Any, a_row: Any, a_column: Any, b: Any, b_row: Any, m: Any, n: Any, k: Any
    ) -> None:
        emit = functools.partial(_emit_product, step, start)
        _call_shared(builder, name, emit, c, c_row, a, a_row, a_column, b, b_row, m, n, k)

    return product


# c[m, n] = a[m, k] @ b[k, n]. The rows of b and c must be padded to whole vectors, and k must be at least one.
multiply = _product("multiply", emit_fma, 0.0)

# The same with the maximum for the sum and + for *, which is one step of Viterbi's algorithm.
max_plus = _product("max_plus", lambda builder, a, b, c: emit_maximum(builder, builder.fadd(a, b), c), -math.inf)


@instruction("void")
def multiply_strips(
    builder: Any, c: Any, c_row: Any, a: Any, a_row: Any, b: Any, b_row: Any, b_strip: Any, m: Any, n: Any, k: Any
) -> None:
    """`multiply`, where the vectors along a row of b are `b_strip` apart, and m may be as small as one."""
    emit = functools.partial(_emit_product, emit_fma, 0.0, builder, c, c_row, a, a_row, I64(1), b, b_row, m, n, k)
    fewer = I64(0)
    for most, tile in (*_FLAT_TILES, (2**62, _TILE)):
        with builder.if_then(builder.and_(builder.icmp_signed(">", m, fewer), builder.icmp_signed("<=", m, I64(most)))):
            emit(b_strip=b_strip, tile=tile)
        fewer = I64(most)


@instruction("void")
def multiply_lanewise(builder: Any, c: Any, a: Any, b: Any, counts: Any, accumulate: Any) -> None:
    """c[i, j] = sum over p and q of a[i, p, q] * b[j, p, q], where every element is a whole vector.

    Each operand is a tuple of its pointer and strides, and `counts` gives the ranges of i, j, p and q. The
    elements of `a` are read less often, so it should be the one that is not aligned.
    """
    arguments = [item for group in (c, a, b, counts) for item in unpack(builder, group)]
    _call_shared(builder, "lanewise", _emit_lanewise, *arguments, accumulate)


@instruction("void")
def transpose(
    builder: Any, target: Any, target_row: Any, source: Any, source_row: Any, rows: Any, columns: Any
) -> None:
    """target[j, i] = source[i, j], for a source of that many rows and columns. It needs no padding."""
    _call_shared(builder, "transpose", emit_transpose, target, target_row, source, source_row, rows, columns)
