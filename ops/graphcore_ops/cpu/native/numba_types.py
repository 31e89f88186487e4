"""Teaches Numba the kernels' language: vectors, pointers and instructions. Only the compiler imports it."""

import inspect
import logging
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from graphcore_ops.cpu.native.emitting import I64
from graphcore_ops.cpu.native.numba_pipeline import Pipeline
from graphcore_ops.cpu.native.simd import spread
from graphcore_ops.cpu.native.target import VECTOR_BYTES

if numba.config.DISABLE_JIT:
    raise RuntimeError("graphcore's kernels must be compiled; unset NUMBA_DISABLE_JIT")
# Numba logs every bytecode that it reads, which would bury the user's own DEBUG messages.
if not logging.getLogger("numba").level:
    logging.getLogger("numba").setLevel(logging.WARNING)

# Kernels allocate nothing, so they need no reference counting. Division by zero follows IEEE.
OPTIONS = {"_nrt": False, "error_model": "numpy", "pipeline_class": Pipeline}


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.llvm = ir.VectorType(element, VECTOR_BYTES * 8 // dtype.bitwidth)
        super().__init__(f"Vector({dtype})")


register_model(VectorType)(lambda manager, type_: models.PrimitiveModel(manager, type_, type_.llvm))


def type_of(declared: Any) -> Any:
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(declared)


def function(python: Callable[..., Any], inline: bool) -> Any:
    return numba.njit(python, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=inline, **OPTIONS)


def named(name: str) -> Any:
    return globals()[name]


def instruction(emit: Callable[..., Any], result: str | Callable[..., Any], vectors: bool) -> Any:
    def typer(_: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            made = emit(builder, *(_as_vectors(context, builder, given, values) if vectors else values))
            return context.get_dummy_value() if made is None else made

        given = tuple(map(types.unliteral, given))
        return _result_type(result, given)(*given), generate

    typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
    typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
    return intrinsic(typer)


def _result_type(result: str | Callable[..., Any], given: tuple[Any, ...]) -> Any:
    if not isinstance(result, str):
        return result(*given)
    if result == "vector":
        return VectorType(next(each.dtype for each in given if isinstance(each, VectorType | types.CPointer)))
    return VectorType(types.float64) if result == "doubles" else getattr(types, result)


def _first_vector(*given: Any) -> Any:
    return next((each for each in given if isinstance(each, VectorType)), None)


def _as_vectors(context: Any, builder: Any, given: Any, values: Any) -> list[Any]:
    like = _first_vector(*given)
    return [
        spread(builder, context.cast(builder, value, type_, like.dtype), like.llvm.count)
        if isinstance(type_, types.Number)
        else value
        for type_, value in zip(given, values, strict=True)
    ]


@intrinsic  # type: ignore[untyped-decorator]
def pointer(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    # Numba cannot point to a bool, so those are seen as bytes.
    return types.CPointer(types.uint8 if array.dtype == types.boolean else array.dtype)(array), generate


@intrinsic  # type: ignore[untyped-decorator]
def aligned(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(array)(context, builder, values[0]).data
        gap = builder.and_(builder.neg(builder.ptrtoint(start, I64)), I64(VECTOR_BYTES - 1))
        return builder.gep(start, [builder.udiv(gap, I64(array.dtype.bitwidth // 8))])

    return types.CPointer(array.dtype)(array), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def on_stack(_: Any, count: Any, scalar_type: Any) -> Any:
    element = scalar_type.instance_type

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(element), count.literal_value)

    return types.CPointer(element)(count, scalar_type), generate


def _define_arithmetic(functions: tuple[Any, Any], name: str) -> None:
    def result(a: Any, b: Any) -> Any:
        moves_pointer = name == "fadd" and isinstance(a, types.CPointer) and isinstance(b, types.Integer)
        return a if moves_pointer else _first_vector(a, b)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(signature.args[0], types.CPointer):
            return builder.gep(values[0], values[1:], inbounds=True)
        return getattr(builder, name)(*_as_vectors(context, builder, signature.args, values))

    pairs = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for function in functions:
        type_callable(function)(lambda _: result)
        for pair in pairs + [(types.CPointer, types.Integer)] * (name == "fadd"):
            lower_builtin(function, *pair)(generate)


_define_arithmetic((operator.add, operator.iadd), "fadd")
_define_arithmetic((operator.sub, operator.isub), "fsub")
_define_arithmetic((operator.mul, operator.imul), "fmul")
_define_arithmetic((operator.truediv, operator.itruediv), "fdiv")
