"""The machine code of a fused formula: a nest of loops whose innermost one works on whole vectors.

It takes a row of eight-byte slots: the tensors, the results, the numbers, the inner loops' lengths, and
the range of the outermost loop. A result may be in the place of a tensor of its own shape.
"""

import contextlib
import ctypes
import functools
import struct
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from graphcore_ops.cpu.elementwise.lanes import Lanes, apply
from graphcore_ops.cpu.native.machine_code import MachineCode, array_data, begin, read
from graphcore_ops.cpu.native.simd import I64, VECTOR_BYTES, emit_load_first, emit_store_first, filled, spread
from graphcore_ops.ir.dtypes import DType, is_bool, is_float
from graphcore_ops.primitives.elementwise.fused import Formula

_STORED = {"f4": ir.FloatType(), "f8": ir.DoubleType(), "i8": I64, "b1": ir.IntType(8)}


def _stored(dtype: DType) -> Any:
    return _STORED[dtype.str[1:]]


class FusedLoop:
    def __init__(self, formula: Formula) -> None:
        self.formula, self.depth = formula, max(len(each.varies or ()) for each in formula.inputs)
        self.tensor_count = sum(each.varies is not None for each in formula.inputs)
        self.array_count = self.tensor_count + len(formula.results)
        numbers = "".join("d" if is_float(each.dtype) else "q" for each in formula.inputs[self.tensor_count :])
        self.slots = struct.Struct("Q" * self.array_count + numbers + "q" * (self.depth + 1))
        self._lanes = VECTOR_BYTES // max(4, *[each.dtype.itemsize for each in (*formula.inputs, *formula.terms)])  # type: ignore[attr-defined]
        module = ir.Module()
        self._emit_unwrapping(module, self._emit_loops(module))
        code = MachineCode(module)
        # The first takes the arrays' addresses. The second takes their ids, and returns 1 if one is not dense.
        self.address, self.on_arrays = code.address("loops"), code.function("on_arrays", ctypes.c_char_p)

    def _emit_unwrapping(self, module: Any, loops: Any) -> None:
        builder, given = begin(module, "on_arrays")
        slots = builder.alloca(I64, self.slots.size // 8)
        for index in range(self.slots.size // 8):
            slot = read(builder, given, 8 * index)
            builder.store(
                array_data(builder, slot) if index < self.array_count else slot, builder.gep(slots, [I64(index)])
            )
        builder.ret(builder.call(loops, [builder.ptrtoint(slots, I64)]))

    def _emit_loops(self, module: Any) -> Any:
        (builder, slots), formula = begin(module, "loops"), self.formula
        patterns = [each.varies or () for each in formula.inputs[: self.tensor_count]]
        patterns += [(True,) * self.depth] * len(formula.results)
        dtypes = [*[each.dtype for each in formula.inputs[: self.tensor_count]], *map(formula.dtype, formula.results)]
        bases = [read(builder, slots, 8 * k, _stored(dtype).as_pointer()) for k, dtype in enumerate(dtypes)]
        numbers = [
            self._number(builder, slots, 8 * k, each.dtype)
            for k, each in enumerate(formula.inputs[self.tensor_count :], self.array_count)
        ]
        *lengths, first, last = (read(builder, slots, self.slots.size - 8 * k) for k in range(self.depth + 1, 0, -1))
        ranges, offsets = [(first, last), *[(I64(0), length) for length in lengths]], [I64(0)] * len(bases)
        with contextlib.ExitStack() as nest:
            for level, (start, stop) in enumerate(ranges):
                is_outer = level < self.depth - 1
                index = (
                    nest.enter_context(cgutils.for_range_slice(builder, start, stop, I64(1)))[0] if is_outer else I64(0)
                )
                offsets = [
                    builder.add(builder.mul(offset, stop), index) if pattern[level] else offset
                    for offset, pattern in zip(offsets, patterns, strict=True)
                ]
            rows = [builder.gep(base, [offset]) for base, offset in zip(bases, offsets, strict=True)]
            operands = [
                row if pattern[-1] else spread(builder, builder.load(row), self._lanes)
                for row, pattern in zip(rows, patterns, strict=True)
            ]
            left = builder.and_(builder.sub(stop, start), I64(self._lanes - 1))
            whole = builder.sub(stop, left)
            with cgutils.for_range_slice(builder, start, whole, I64(self._lanes)) as (column, _):
                self._emit_vector(builder, operands, numbers, column, None)
            with builder.if_then(builder.icmp_signed(">", left, I64(0))):
                self._emit_vector(builder, operands, numbers, whole, left)
        builder.ret(I64(0))
        return builder.function

    def _number(self, builder: Any, slots: Any, offset: int, dtype: DType) -> Any:
        wide = read(builder, slots, offset, ir.DoubleType() if is_float(dtype) else I64)
        return spread(
            builder, (builder.fptrunc if is_float(dtype) else builder.trunc)(wide, _stored(dtype)), self._lanes
        )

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


fused_loop = functools.lru_cache(maxsize=1024)(FusedLoop)
