"""Small matrix products and transposes for use inside kernels, where a call to BLAS would cost too much.

A product works on tiles of the result that stay in registers. Each tile shape is its own loop, emitted
here directly, since Numba would take many seconds over that much unrolled source.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from graphcore_ops.cpu import simd
from graphcore_ops.cpu.simd import I64, instruction

# The tile's sums, one row of B and one number of A must all fit in the registers.
_TILE_ROWS, _TILE_VECTORS = (6, 4) if simd.REGISTERS == 32 else (6, 2)

_Step = Callable[[Any, Any, Any, Any], Any]


def _at(builder: Any, base: Any, index: Any, stride: Any) -> Any:
    index, stride = (I64(each) if isinstance(each, int) else each for each in (index, stride))
    return builder.gep(base, [builder.mul(index, stride)], inbounds=True)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _emit_tile(builder: Any, step: _Step, start: float, rows: int, vectors: int, operands: Any) -> None:
    c, c_row, a, a_row, a_column, b, b_row, depth = operands
    vector = simd.vector_at(c)
    a_rows = [_at(builder, a, row, a_row) for row in range(rows)]
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    k = builder.phi(I64)
    sums = {(row, column): builder.phi(vector) for row in range(rows) for column in range(vectors)}
    b_vectors = [
        simd.emit_load(builder, _at(builder, _at(builder, b, k, b_row), j, vector.count)) for j in range(vectors)
    ]
    updated = {}
    for row in range(rows):
        number = simd.spread(builder, builder.load(_at(builder, a_rows[row], k, a_column)), vector.count)
        for column in range(vectors):
            updated[row, column] = step(builder, number, b_vectors[column], sums[row, column])
    following = builder.add(k, I64(1))
    for phi, first, later in [(k, I64(0), following)] + [
        (sums[key], simd.filled(vector, start), updated[key]) for key in sums
    ]:
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    branch = builder.cbranch(builder.icmp_signed("<", following, depth), loop, done)
    _forbid_unrolling(builder, branch)
    builder.position_at_end(done)
    for (row, column), total in updated.items():
        simd.emit_store(builder, _at(builder, _at(builder, c, row, c_row), column, vector.count), total)


def _forbid_unrolling(builder: Any, branch: Any) -> None:
    """Unrolled tiles are no faster, and take several times as long to compile."""
    module = builder.module
    loop = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    loop.operands = (loop, module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]))
    branch.set_metadata("llvm.loop", loop)


def _emit_product(builder: Any, step: _Step, start: float, arguments: Any) -> None:
    """Sweep down each panel of columns, so that its part of B stays in the nearest cache."""
    c, c_row, a, a_row, a_column, b, b_row, rows, columns, depth = arguments
    width = simd.vector_at(c).count
    with cgutils.for_range_slice(builder, I64(0), columns, I64(_TILE_VECTORS * width)) as (column, _):
        vectors = builder.udiv(builder.add(builder.sub(columns, column), I64(width - 1)), I64(width))
        vectors = _smaller(builder, vectors, I64(_TILE_VECTORS))
        row_at = cgutils.alloca_once(builder, I64)
        builder.store(I64(0), row_at)
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        row = builder.load(row_at)
        left = builder.sub(rows, row)
        builder.cbranch(builder.icmp_signed(">", left, I64(0)), body, after)
        builder.position_at_end(body)
        # Seven or eight rows go as 4 + 3 or 4 + 4, since a tile of one or two rows waits on its loads.
        height = builder.select(builder.icmp_signed("<", left, I64(_TILE_ROWS + 3)), I64(4), I64(_TILE_ROWS))
        height = builder.select(builder.icmp_signed("<=", left, I64(_TILE_ROWS)), left, height)
        builder.store(builder.add(row, height), row_at)
        tile = (
            _at(builder, _at(builder, c, row, c_row), column, 1),
            c_row,
            _at(builder, a, row, a_row),
            a_row,
            a_column,
        )
        operands = (*tile, _at(builder, b, column, 1), b_row, depth)
        choice = builder.switch(builder.add(builder.mul(height, I64(8)), vectors), after)
        for tile_rows in range(1, _TILE_ROWS + 1):
            for tile_vectors in range(1, _TILE_VECTORS + 1):
                builder.position_at_end(builder.append_basic_block())
                choice.add_case(I64(8 * tile_rows + tile_vectors), builder.block)
                _emit_tile(builder, step, start, tile_rows, tile_vectors, operands)
                builder.branch(head)
        builder.position_at_end(after)


def _call_shared(builder: Any, name: str, emit: Callable[[Any, Any], None], arguments: Any) -> None:
    """Call a function that is emitted once for the whole kernel, and never inlined."""
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"graphcore_{name}_{arguments[0].type.pointee}"
    )
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block())
        emit(inner, function.args)
        inner.ret_void()
    builder.call(function, arguments)


def _product(name: str, step: _Step, start: float) -> Any:
    @instruction(lambda *_: types.void)
    def product(
        builder: Any,
        c: Any,
        c_row: Any,
        a: Any,
        a_row: Any,
        a_column: Any,
        b: Any,
        b_row: Any,
        rows: Any,
        columns: Any,
        depth: Any,
    ) -> None:
        arguments = (c, c_row, a, a_row, a_column, b, b_row, rows, columns, depth)
        _call_shared(builder, name, lambda inner, given: _emit_product(inner, step, start, given), arguments)

    return product


# c[i, j] = sum over k of a[i, k] * b[k, j]. Each matrix is a pointer and its strides, in elements.
# The rows of b and c must be padded to whole vectors, and depth must be at least one.
multiply = _product("multiply", simd.emit_fma, 0.0)

# The same with the maximum for the sum and + for *, which is one step of Viterbi's algorithm.
max_plus = _product("max_plus", lambda builder, a, b, c: simd.emit_maximum(builder, builder.fadd(a, b), c), -math.inf)


def _emit_transpose(builder: Any, arguments: Any) -> None:
    target, target_row, source, source_row, rows, columns = arguments
    vector = simd.vector_at(source)
    width, blank = vector.count, ir.Constant(vector, None)

    def lanes_in(line: int, line_count: Any, lane_count: Any) -> Any:
        return builder.select(
            builder.icmp_signed("<", I64(line), line_count), _smaller(builder, lane_count, I64(width)), I64(0)
        )

    with (
        cgutils.for_range_slice(builder, I64(0), columns, I64(width)) as (column, _),
        cgutils.for_range_slice(builder, I64(0), rows, I64(width)) as (row, _),
    ):
        rows_left, columns_left = builder.sub(rows, row), builder.sub(columns, column)
        corner = _at(builder, _at(builder, source, row, source_row), column, 1)
        block = [
            simd.emit_load_first(
                builder, _at(builder, corner, i, source_row), lanes_in(i, rows_left, columns_left), blank
            )
            for i in range(width)
        ]
        for _ in range(width.bit_length() - 1):  # perfect shuffles, each of which rotates the index bits by one
            block = [
                simd.shuffle(builder, first, second, [half + lane // 2 + lane % 2 * width for lane in range(width)])
                for first, second in zip(block[: width // 2], block[width // 2 :], strict=True)
                for half in (0, width // 2)
            ]
        corner = _at(builder, _at(builder, target, column, target_row), row, 1)
        for j in range(width):
            simd.emit_store_first(
                builder, _at(builder, corner, j, target_row), lanes_in(j, columns_left, rows_left), block[j]
            )


@instruction(lambda *_: types.void)
def transpose(
    builder: Any, target: Any, target_row: Any, source: Any, source_row: Any, rows: Any, columns: Any
) -> None:
    """target[j, i] = source[i, j], for a source of that many rows and columns. It needs no padding."""
    _call_shared(builder, "transpose", _emit_transpose, (target, target_row, source, source_row, rows, columns))
