"""Pointers and explicit vectors for Numba kernels, as wide as the host's registers.

LLVM will not vectorise a maximum or an exponential without `fastmath`, which assumes that there are no
infinities. These types let a kernel say what it means. Vectors take `+ - * /` with each other and with
numbers; pointers take `+ offset` and `[index]`, and nothing is bounds-checked.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.native.emitting import I32, I64, call_named, emit_prefetch
from graphcore_ops.cpu.native.jit import built_in, inline, instruction
from graphcore_ops.cpu.native.target import VECTOR_BYTES
from graphcore_ops.ir.dtypes import DType

Pointer: TypeAlias = Any
Vector: TypeAlias = Any


def padded(count: Any, dtype: DType) -> Any:
    """`count` elements rounded up to whole vectors."""
    width = VECTOR_BYTES // dtype.itemsize
    return (count + (width - 1)) // width * width


def spread(builder: Any, scalar: Any, count: int) -> Any:
    """Emit a vector that holds `scalar` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, I32(0)), blank, [0] * count)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def vector_at(pointer: Any) -> Any:
    """The LLVM type of a vector of what `pointer` points to."""
    element = pointer.type.pointee
    return ir.VectorType(element, VECTOR_BYTES // (4 if isinstance(element, ir.FloatType) else 8))


def filled(vector: Any, number: float) -> Any:
    """A constant of the LLVM type `vector`."""
    return ir.Constant(vector, [vector.element(number)] * vector.count)


def limits(vector: Any) -> Any:
    return np.finfo(np.float32 if isinstance(vector.element, ir.FloatType) else np.float64)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def emit_load(builder: Any, at: Any) -> Any:
    return builder.load(builder.bitcast(at, vector_at(at).as_pointer()), align=4)


def emit_store(builder: Any, at: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(at, vector.type.as_pointer()), align=1)


def first_lanes(builder: Any, count: Any, width: int) -> Any:
    lanes = ir.Constant(ir.VectorType(I32, width), list(range(width)))
    return builder.icmp_signed("<", lanes, spread(builder, builder.trunc(count, I32), width))


def emit_load_first(builder: Any, at: Any, count: Any, rest: Any) -> Any:
    vector = rest.type
    address, mask = builder.bitcast(at, vector.as_pointer()), first_lanes(builder, count, vector.count)
    return call_named(builder, f"llvm.masked.load.{_suffix(vector)}.p0", vector, address, I32(1), mask, rest)


def emit_store_first(builder: Any, at: Any, count: Any, vector: Any) -> None:
    def masked() -> None:
        address, mask = builder.bitcast(at, vector.type.as_pointer()), first_lanes(builder, count, vector.type.count)
        call_named(
            builder, f"llvm.masked.store.{_suffix(vector.type)}.p0", ir.VoidType(), vector, address, I32(1), mask
        )

    if VECTOR_BYTES == 64:
        return masked()
    # Without AVX-512 a masked store costs as much as twenty plain ones.
    with builder.if_else(builder.icmp_signed(">=", count, I64(vector.type.count)), likely=True) as (whole, part):
        with whole:
            emit_store(builder, at, vector)
        with part, builder.if_then(builder.icmp_signed(">", count, I64(0))):
            masked()


def emit_intrinsic(builder: Any, name: str, *vectors: Any) -> Any:
    return call_named(builder, f"llvm.{name}.{_suffix(vectors[0].type)}", vectors[0].type, *vectors)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_intrinsic(builder, "fmuladd", a, b, c)


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def fold(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    """Combine all lanes, leaving the result in each."""
    width = vector.type.count
    for distance in (width >> shift for shift in range(1, width.bit_length())):
        vector = combine(builder, vector, shuffle(builder, vector, vector, [lane ^ distance for lane in range(width)]))
    return vector


# The address of an array's first element.
pointer = built_in("pointer")
# The first address in an array at which vectors do not straddle cache lines. Allow a vector's slack.
aligned = built_in("aligned")
# `on_stack(count, scalar_type)` points to a constant count of uninitialized numbers, which last for the call.
on_stack = built_in("on_stack")


@instruction("intp")
def lanes(builder: Any, at: Any) -> Any:
    """How many of the elements that `at` points to make a vector."""
    return I64(vector_at(at).count)


@instruction("vector")
def zero(builder: Any, at: Any) -> Any:
    """A vector of zeros, of the type that `at` points to."""
    return ir.Constant(vector_at(at), None)


@instruction("vector")
def lowest_finite(builder: Any, at: Any) -> Any:
    return filled(vector_at(at), float(limits(vector_at(at)).min))


@instruction("vector")
def load(builder: Any, at: Any) -> Any:
    return emit_load(builder, at)


@instruction("void")
def store(builder: Any, at: Any, vector: Any) -> None:
    emit_store(builder, at, vector)


@instruction("void")
def prefetch(builder: Any, at: Any) -> None:
    emit_prefetch(builder, at)


@instruction("vector")
def load_first(builder: Any, at: Any, count: Any, rest: Any) -> Any:
    """Load at most `count` lanes, and take the others from `rest`. `count` must fit 32 bits."""
    return emit_load_first(builder, at, count, rest)


@instruction("void")
def store_first(builder: Any, at: Any, count: Any, vector: Any) -> None:
    emit_store_first(builder, at, count, vector)


@instruction("vector", vectors=True)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the host has it."""
    return emit_fma(builder, a, b, c)


@instruction("vector", vectors=True)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """`b` wherever either is NaN."""
    return emit_maximum(builder, a, b)


@instruction("vector", vectors=True)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """`b` wherever either is NaN."""
    return _emit_minimum(builder, a, b)


@instruction("vector")
def difference(builder: Any, a: Any, b: Any) -> Any:
    """`a - b`, but zero wherever they are equal, even if infinite."""
    return builder.select(builder.fcmp_ordered("==", a, b), filled(a.type, 0.0), builder.fsub(a, b))


@instruction("vector")
def all_sum(builder: Any, vector: Any) -> Any:
    """The sum of the lanes, in every lane."""
    return fold(builder, vector, ir.IRBuilder.fadd)


@instruction("vector")
def all_max(builder: Any, vector: Any) -> Any:
    return fold(builder, vector, emit_maximum)


@instruction(lambda vector: vector.dtype)
def first_lane(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, I32(0))


def _lane_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


@instruction("boolean", vectors=True)
def all_at_least(builder: Any, a: Any, b: Any) -> Any:
    """Whether `a >= b` in every lane, which a NaN spoils."""
    return builder.icmp_unsigned("==", _lane_bits(builder, builder.fcmp_unordered("<", a, b)), I64(0))


@instruction("intp", vectors=True)
def find_equal(builder: Any, a: Any, b: Any) -> Any:
    """The first lane where `a == b`, or 64 if there is none."""
    return builder.cttz(_lane_bits(builder, builder.fcmp_ordered("==", a, b)), ir.IntType(1)(0))


def emit_exp_parts(builder: Any, x: Any, bias: Any = None) -> tuple[Any, Any, Any]:
    """`r`, `series` and `2 ** (n + bias)`, which must be normal, where `exp(x) = (1 + r * series) * 2 ** n`."""
    vector = x.type
    info, number = limits(vector), functools.partial(filled, vector)
    integers = ir.VectorType(ir.IntType(info.bits), vector.count)

    # x = n ln 2 + r. Adding `rounder` leaves n plus the exponent bias in the sum's lowest bits.
    rounder = number(1.5 * 2.0**info.nmant + info.maxexp - 1)
    rounder = rounder if bias is None else builder.fadd(rounder, bias)
    shifted = emit_fma(builder, x, number(1 / math.log(2)), rounder)
    n = builder.fsub(shifted, rounder)
    # ln 2 in two parts, the first so short that its product with n is exact.
    r = emit_fma(builder, n, number(-0.693145751953125), x)
    r = emit_fma(builder, n, number(-1.4286068203094173e-06), r)
    degree = 7 if info.bits == 32 else 13
    series = number(1 / math.factorial(degree))
    for power in reversed(range(1, degree)):
        series = emit_fma(builder, series, r, number(1 / math.factorial(power)))
    two_to_n = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, [info.nmant] * vector.count))
    return r, series, builder.bitcast(two_to_n, vector)


def emit_exp_of_negative(builder: Any, x: Any) -> Any:
    """`exp(x)` for x <= 0, within two ulp. Results too small to be normal numbers are 0, and NaN stays NaN."""
    (r, series, two_to_n), number = emit_exp_parts(builder, x), functools.partial(filled, x.type)
    underflows = builder.fcmp_ordered("<", x, number(math.log(limits(x.type).tiny) + 1))
    return builder.select(underflows, number(0.0), builder.fmul(emit_fma(builder, series, r, number(1.0)), two_to_n))


exp_of_negative = instruction("vector")(emit_exp_of_negative)


@inline
def load_run(at: Pointer, length: int) -> Vector:
    """A vector out of a run of this length. Only a run that is shorter than a vector needs a mask."""
    return load(at) if length >= lanes(at) else load_first(at, length, zero(at))


@inline
def copy_run(target: Pointer, source: Pointer, count: int) -> None:
    """Copy `count` elements. The last vector overlaps the one before, which spares a masked store."""
    if count < lanes(target):
        store_first(target, count, load_first(source, count, zero(source)))
        return
    last = count - lanes(target)
    for j in range(0, last, lanes(target)):
        store(target + j, load(source + j))
    store(target + last, load(source + last))
