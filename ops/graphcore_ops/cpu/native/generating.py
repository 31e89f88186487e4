"""Kernels that write their own LLVM code, for loops whose unrolling or epilogue differs from use to use.

Such a kernel is a Python function that runs once, on stand-ins for its arguments whose operators emit instructions. So
Python's own loops unroll, and `for i in code.loop(...)` is a loop in the machine code. It compiles in a fraction of the
time that Numba takes. No optimiser runs, so a kernel hoists what it wants hoisted.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.elementwise.lanes import Lanes
from graphcore_ops.cpu.native.emitting import I8, I64, begin, call_named, emit_prefetch, emit_span, read, return_if
from graphcore_ops.cpu.native.machine_code import ENTRY, Generated
from graphcore_ops.cpu.native.simd import (
    emit_load_first,
    emit_store,
    emit_store_first,
    filled,
    first_lanes,
    spread,
)
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.ir.dtypes import DType


def _raw(x: Any) -> Any:
    return I64(x) if isinstance(x, int) else x.vector if isinstance(x, Lanes) else x.value


def _operator(name: str, *leading: str, reflected: bool = False) -> Callable[[Int, Any], Int]:
    def emit(self: Int, other: Any) -> Int:
        operands = (_raw(other), self.value) if reflected else (self.value, _raw(other))
        return Int(self.builder, getattr(self.builder, name)(*leading, *operands))

    return emit


class Int:
    """An int64, or the outcome of a comparison. `//` and `%` are for numbers that are not negative."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("udiv"), _operator("udiv", reflected=True)
    __mod__, __and__, __or__ = _operator("urem"), _operator("and_"), _operator("or_")
    __lt__, __le__ = _operator("icmp_signed", "<"), _operator("icmp_signed", "<=")
    equals = _operator("icmp_signed", "==")

    def __invert__(self) -> Int:
        return Int(self.builder, self.builder.not_(self.value))

    def is_index_of(self, length: Any) -> Int:
        """`0 <= self < length`."""
        return Int(self.builder, self.builder.icmp_unsigned("<", self.value, _raw(length)))

    def spread(self, lanes: int) -> Lanes:
        return Lanes(self.builder, spread(self.builder, self.value, lanes))

    def exceeds_lanes(self, lanes: int) -> Lanes:
        """True in so many of the first lanes."""
        return Lanes(self.builder, first_lanes(self.builder, self.value, lanes))

    def __bool__(self) -> bool:
        raise TypeError("use `code.when` or `code.choose`")


class Pointer:
    """An array's address. Only a kernel's own arguments have a `shape`."""

    def __init__(self, builder: Any, value: Any, shape: Sequence[Int] = ()) -> None:
        self.builder, self.value, self.shape, self.element = builder, value, shape, value.type.pointee

    @property
    def itemsize(self) -> int:
        return {ir.FloatType: 4, ir.DoubleType: 8}.get(type(self.element)) or int(self.element.width) // 8

    @property
    def lanes(self) -> int:
        """Of a whole vector."""
        return VECTOR_BYTES // self.itemsize

    def prefetch(self, level: int = 1) -> None:
        emit_prefetch(self.builder, self.value, level)

    def __add__(self, count: Any) -> Pointer:
        return Pointer(self.builder, self.builder.gep(self.value, [_raw(count)]))

    def __getitem__(self, index: Any) -> Int:
        number = self.builder.load((self + index).value)
        return Int(self.builder, number if self.element == I64 else self.builder.sext(number, I64))

    def whole(self, index: Any) -> Int:
        """An element that is a float, rounded towards zero."""
        number = self.builder.load((self + index).value)
        return Int(
            self.builder, call_named(self.builder, f"llvm.fptosi.sat.i64.{self.element.intrinsic_name}", I64, number)
        )

    def __setitem__(self, index: Any, number: Any) -> None:
        self.builder.store(_raw(number), (self + index).value)

    def load(self, lanes: int) -> Lanes:
        at = self.builder.bitcast(self.value, ir.VectorType(self.element, lanes).as_pointer())
        return Lanes(self.builder, self.builder.load(at, align=1))

    def load_first(self, lanes: int, count: Int) -> Lanes:
        """At most `count` elements, and then zeros."""
        return Lanes(self.builder, emit_load_first(self.builder, self.value, count.value, self.filled(lanes, 0).vector))

    def store_first(self, count: Int, x: Lanes) -> None:
        emit_store_first(self.builder, self.value, count.value, x.vector)

    def spread(self, lanes: int) -> Lanes:
        """One element, in every lane."""
        return Lanes(self.builder, spread(self.builder, self.builder.load(self.value), lanes))

    def filled(self, lanes: int, number: float) -> Lanes:
        """A constant vector of this array's type."""
        return Lanes(self.builder, filled(ir.VectorType(self.element, lanes), number))

    def store(self, x: Lanes) -> None:
        emit_store(self.builder, self.value, x.vector)


def lanes_for(count: int, dtype: DType) -> int:
    """The widest vector that fits so many elements. The last one overlaps the one before, so none needs a mask."""
    return min(VECTOR_BYTES // dtype.itemsize, 1 << (max(count, 1).bit_length() - 1))


def _as_written(module: ir.Module) -> Any:
    """Tells the optimiser, which sees the routines that Numba's kernels call, not to spend time unrolling a loop."""
    hint = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    hint.operands = (hint, module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]))
    return hint


class Code:
    """The function that a kernel is writing. A routine that it calls has only a builder."""

    def __init__(self, builder: Any, frame: Any = None, task: Any = None, tasks: Any = None) -> None:
        self.builder, self._frame, self._task, self._tasks = builder, frame, task, tasks
        self._words = itertools.count()

    def loop(self, start: Any, stop: Any, step: Any = 1, carrying: list[Any] | None = None) -> Iterator[Int]:
        """Like `range`. The body may replace the vectors, Ints and Pointers in `carrying`, which stay in registers."""
        builder, carried = self.builder, [] if carrying is None else carrying
        entry, body, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", _raw(start), _raw(stop)), body, done)
        builder.position_at_end(body)
        firsts = [_raw(start), *map(_raw, carried)]
        index, *current = inside = [builder.phi(x.type) for x in firsts]
        carried[:] = [type(old)(builder, x) for old, x in zip(carried, current, strict=True)]
        yield Int(builder, index)
        lasts, end = [builder.add(index, _raw(step), flags=["nsw"]), *map(_raw, carried)], builder.block
        branch = builder.cbranch(builder.icmp_signed("<", lasts[0], _raw(stop)), body, done)
        branch.set_metadata("llvm.loop", _as_written(builder.module))
        builder.position_at_end(done)
        after = [builder.phi(x.type) for x in firsts]
        for phis in (inside, after):
            for phi, first, last in zip(phis, firsts, lasts, strict=True):
                phi.add_incoming(first, entry)
                phi.add_incoming(last, end)
        carried[:] = [type(old)(builder, x) for old, x in zip(carried, after[1:], strict=True)]

    def vectors(self, count: Any, lanes: int) -> Iterator[Int]:
        """A loop over the starts of vectors that cover `count` elements. The last may overlap the one before."""
        last, is_whole = count - lanes, isinstance(count, int) and not count % lanes
        for start in self.loop(0, count, lanes):
            yield start if is_whole else self.smaller(start, last)

    @property
    def tasks(self) -> Int:
        return Int(self.builder, self._tasks)

    def share(self, units: Any) -> tuple[Int, Int]:
        """This task's even share of `range(units)`."""
        first, last = emit_span(self.builder, _raw(units), self._task, self._tasks)
        return Int(self.builder, first), Int(self.builder, last)

    def when(self, condition: Int) -> Any:
        return self.builder.if_then(condition.value)

    def call(self, routine: Callable[..., None], *arguments: Any, **form: Any) -> None:
        """`routine(code, *arguments, **form)` on Ints and Pointers. It is emitted once, and never inlined."""
        values, module = [*map(_raw, arguments)], self.builder.module
        name = "_".join(["graphcore", routine.__name__, str(values[0].type.pointee), *map(str, form.values())])
        if name not in module.globals:
            function = ir.Function(module, ir.FunctionType(ir.VoidType(), [x.type for x in values]), name)
            function.linkage, inner = "linkonce_odr", Code(ir.IRBuilder(function.append_basic_block()))
            function.attributes.add("noinline")
            routine(inner, *inner.wrapped(*function.args), **form)
            inner.builder.ret_void()
        self.builder.call(module.globals[name], values)

    def wrapped(self, *values: Any) -> list[Any]:
        """LLVM's own values, as Ints and Pointers."""
        return [(Pointer if x.type.is_pointer else Int)(self.builder, x) for x in values]

    def cases(self, number: Int, choices: Iterable[int]) -> Iterator[int]:
        """Emits its body once for each of the values that `number` may have."""
        switch = self.builder.switch(number.value, done := self.builder.append_basic_block())
        for choice in choices:
            self.builder.position_at_end(self.builder.append_basic_block())
            switch.add_case(I64(choice), self.builder.block)
            yield choice
            self.builder.branch(done)
        self.builder.position_at_end(done)

    def copy(self, target: Pointer, source: Pointer, count: Any) -> None:
        """So many elements, between places that do not overlap."""
        self._on_bytes("memcpy.p0.p0", target, self.builder.bitcast(source.value, I8.as_pointer()), count)

    def clear(self, target: Pointer, count: Any) -> None:
        self._on_bytes("memset.p0", target, I8(0), count)

    def _on_bytes(self, name: str, target: Pointer, source: Any, count: Any) -> None:
        start = self.builder.bitcast(target.value, I8.as_pointer())
        size = self.builder.mul(_raw(count), I64(target.itemsize))
        call_named(self.builder, f"llvm.{name}.i64", ir.VoidType(), start, source, size, ir.IntType(1)(0))

    def report_if(self, condition: Lanes) -> None:
        """Stop with the status 1 if it holds in any lane."""
        bits = self.builder.bitcast(condition.vector, ir.IntType(condition.vector.type.count))
        return_if(self.builder, self.builder.icmp_unsigned("!=", bits, bits.type(0)), 1)

    def either(self, condition: Int) -> Iterator[bool]:
        """Emits its body twice: as the branch for True, and as that for False."""
        with self.builder.if_else(condition.value) as branches:
            for outcome, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield outcome

    def choose(self, condition: Int, a: Any, b: Any) -> Any:
        kind = Pointer if isinstance(a, Pointer) else Int
        return kind(self.builder, self.builder.select(condition.value, _raw(a), _raw(b)))

    def smaller(self, a: Int, b: Any) -> Any:
        return self.choose(a < b, a, b)

    def larger(self, a: Any, b: Any) -> Any:
        return self.choose(a < b, b, a)

    def argument(self, kind: Any) -> Any:
        """The next one in the frame; see `tables.arguments`."""
        if kind == "int64":
            return Int(self.builder, read(self.builder, self._frame, next(self._words)))
        if kind[0] == "tuple":
            items = [self.argument(each) for each in kind[2:]]
            return getattr(sys.modules[kind[1][0]], kind[1][1])(*items) if kind[1] else tuple(items)
        element = {"f": ir.FloatType(), "d": ir.DoubleType()}.get(kind[1]) or ir.IntType(8 * np.dtype(kind[1]).itemsize)
        start = Pointer(self.builder, read(self.builder, self._frame, next(self._words), element.as_pointer()))
        shape = [self.argument("int64") for _ in range(kind[2])]
        if kind[0] == "each":
            start += math.prod(shape, start=Int(self.builder, self._task))
        return Pointer(self.builder, start.value, shape)


def unravel(index: Int, shape: Sequence[Any]) -> list[Int]:
    """The row-major indices of an element, the first for an outer axis that `shape` leaves out."""
    indices = []
    for length in reversed(shape):
        indices.append(index % length)
        index //= length
    return [index, *reversed(indices)]


class _Specialised:
    def __init__(self, write: Callable[..., None], **form: Any) -> None:
        self._write, self._form = write, form

    def code(self, signature: tuple[Any, ...]) -> Generated:
        description = repr((self._write.__name__, self._form, signature))
        # A form's own methods may write code too.
        others = [name for x in self._form.values() if (name := type(x).__module__).startswith("graphcore_ops.")]
        return Generated(self._write.__module__, description, functools.partial(self._emit, signature), *others)

    def _emit(self, signature: tuple[Any, ...], module: ir.Module) -> None:
        code = Code(*begin(module, ENTRY, 3))
        self._write(code, *map(code.argument, signature), **self._form)
        code.builder.ret(I64(0))


def generated(write: Callable[..., None]) -> Callable[..., _Specialised]:
    """Mark `write(code, *arguments, **form)`. Called with a form, it gives a kernel for `xp.launch`.

    Its arguments may be arrays, `Each`, integers and tuples of those. A form's `repr` must tell it from any other.
    """
    return functools.partial(_Specialised, write)
