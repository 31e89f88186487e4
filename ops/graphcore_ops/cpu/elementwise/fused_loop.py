"""The machine code of a fused formula: a nest of loops whose innermost one works on whole vectors.

Its frame has the addresses of the results and the tensors, the numbers, and the lengths of the loops. A result may be
in the place of a tensor of its own shape.
"""

import contextlib
import functools
from typing import Any

from llvmlite import ir

from graphcore_ops.cpu.elementwise.lanes import Lanes, apply
from graphcore_ops.cpu.native.emitting import I64, begin, emit_span, for_range, read
from graphcore_ops.cpu.native.machine_code import ENTRY, Generated
from graphcore_ops.cpu.native.simd import emit_load_first, emit_store_first, filled, spread
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.ir.dtypes import DType, is_bool, is_float
from graphcore_ops.primitives.elementwise.fused import Formula, Input

_STORED = {"f4": ir.FloatType(), "f8": ir.DoubleType(), "i8": I64, "b1": ir.IntType(8)}


def _stored(dtype: DType) -> Any:
    return _STORED[dtype.str[1:]]


@functools.lru_cache(256)  # a step outside a table asks on every run
def _described(formula: Formula, signature: tuple[str, ...]) -> str:
    terms = [(formula.expression(term), term.dtype) for term in formula.terms]
    return repr((formula.inputs, terms, formula.results, signature))


class FusedLoop:
    def __init__(self, formula: Formula) -> None:
        self.formula, self.tensor_count = formula, sum(each.varies is not None for each in formula.inputs)
        self._lanes = VECTOR_BYTES // max(4, *[each.dtype.itemsize for each in (*formula.inputs, *formula.terms)])  # type: ignore[attr-defined]

    def code(self, signature: tuple[str, ...]) -> Generated:
        return Generated(__name__, _described(self.formula, signature), functools.partial(self._emit, signature))

    def _emit(self, signature: tuple[str, ...], module: ir.Module) -> None:
        (builder, frame, task, tasks), formula = begin(module, ENTRY, 3), self.formula
        tensors, count = formula.inputs[: self.tensor_count], len(formula.results)
        depth = len(signature) - count - len(formula.inputs)
        patterns = [(True,) * depth] * count + [each.varies or () for each in tensors]
        dtypes = [*map(formula.dtype, formula.results), *[each.dtype for each in tensors]]
        rows = [read(builder, frame, k, _stored(dtype).as_pointer()) for k, dtype in enumerate(dtypes)]
        numbers = [
            self._number(read(builder, frame, k, ir.DoubleType() if signature[k] == "float64" else I64), builder, each)
            for k, each in enumerate(formula.inputs[self.tensor_count :], len(rows))
        ]
        lengths, starts = [read(builder, frame, len(signature) - k) for k in range(depth, 0, -1)], [I64(0)] * len(rows)
        with contextlib.ExitStack() as nest:
            # Tasks share out the outermost loop or, if that is short, as a batch of one is, the next.
            is_short = builder.icmp_signed("<", lengths[0], builder.mul(tasks, I64(4 if depth > 1 else 0)))
            shared = builder.zext(builder.and_(is_short, builder.icmp_signed(">", lengths[1 % depth], lengths[0])), I64)
            for level, length in enumerate(lengths):
                first, last = I64(0), length
                if level < 2:
                    is_shared, span = (
                        builder.icmp_signed("==", shared, I64(level)),
                        emit_span(builder, length, task, tasks),
                    )
                    first, last = builder.select(is_shared, span[0], first), builder.select(is_shared, span[1], last)
                index = nest.enter_context(for_range(builder, first, last)) if level < depth - 1 else I64(0)
                starts = [
                    builder.add(builder.mul(start, length), index) if pattern[level] else start
                    for start, pattern in zip(starts, patterns, strict=True)
                ]
            rows = [builder.gep(row, [start]) for row, start in zip(rows, starts, strict=True)]
            operands = [
                row if pattern[-1] else spread(builder, builder.load(row), self._lanes)
                for row, pattern in zip(rows, patterns, strict=True)
            ]
            operands = operands[count:] + operands[:count]
            left = builder.and_(builder.sub(last, first), I64(self._lanes - 1))
            whole = builder.sub(last, left)
            with for_range(builder, first, whole, self._lanes) as column:
                self._emit_vector(builder, operands, numbers, column, None)
            with builder.if_then(builder.icmp_signed(">", left, I64(0))):
                self._emit_vector(builder, operands, numbers, whole, left)
        builder.ret(I64(0))

    def _number(self, word: Any, builder: Any, wanted: Input) -> Any:
        element = _stored(wanted.dtype)
        if is_float(wanted.dtype):
            return spread(
                builder, (builder.sitofp if word.type == I64 else builder.fptrunc)(word, element), self._lanes
            )
        return spread(builder, builder.trunc(word, element), self._lanes)

    def _emit_vector(self, builder: Any, operands: list[Any], numbers: list[Any], column: Any, count: Any) -> None:
        """`operands` are rows, or vectors where a tensor is the same along the row. `count` marks a partial vector."""

        def whole_vector(row: Any) -> Any:
            return builder.bitcast(
                builder.gep(row, [column]), ir.VectorType(row.type.pointee, self._lanes).as_pointer()
            )

        def load(row: Any) -> Any:
            if count is None:
                return builder.load(whole_vector(row), align=1)
            ones = filled(ir.VectorType(row.type.pointee, self._lanes), 1)
            return emit_load_first(builder, builder.gep(row, [column]), count, ones)

        loaded = [load(each) if each.type.is_pointer else each for each in operands[: self.tensor_count]]
        values = [Lanes(builder, vector) for vector in (*loaded, *numbers)]
        values = [x != 0 if is_bool(each.dtype) else x for x, each in zip(values, self.formula.inputs, strict=True)]
        for term in self.formula.terms:
            result = apply(term.primitive, [values[each] for each in term.arguments if isinstance(each, int)])
            values.append(result.converted(ir.IntType(1) if is_bool(term.dtype) else _stored(term.dtype)))
        for position, row in zip(self.formula.results, operands[self.tensor_count :], strict=True):
            vector = values[position].converted(row.type.pointee).vector
            if count is None:
                builder.store(vector, whole_vector(row), align=1)
            else:
                emit_store_first(builder, builder.gep(row, [column]), count, vector)
