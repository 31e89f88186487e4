"""Compiles a kernel to an object file, through Numba. This is the main module of the processes in `workers`.

The file has one function, `entry(frame, task, tasks)`, which reads the kernel's arguments from a frame of int64 words.
"""

import functools
import gc
import importlib
import itertools
import os
import pickle
import sys
import threading
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from graphcore_ops.cpu.native import numba_types
from graphcore_ops.cpu.native.emitting import I64, emit_span, offset
from graphcore_ops.cpu.native.machine_code import ENTRY, Compiled, object_file

# A worker that has had nothing to do for this many seconds gives its memory back.
_PATIENCE = 15
# Numba's way to report an exception, which no kernel raises.
_RAISING = ("numba_gil_ensure", "numba_gil_release")


def _type_of(kind: Any) -> list[Any]:
    """The parameters that one argument fills."""
    match kind:
        case "span":
            return [types.int64] * 2
        case "task":
            return [types.int64]
        case "words":
            return [types.Array(types.int64, 1, "C")]
        case ("array" | "each", dtype, rank):
            return [types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C")]
        case ("tuple", named, *items):
            cls = named and getattr(importlib.import_module(named[0]), named[1])
            return [types.BaseTuple.from_types([each for item in items for each in _type_of(item)], cls)]
    return [getattr(types, kind)]


class _Frame:
    """Emits the reading of arguments, in the order in which `tables.arguments` lays them out."""

    def __init__(self, context: Any, builder: Any, next_word: Any, task: Any, tasks: Any) -> None:
        self._context, self._builder, self._next, self._task, self._tasks = context, builder, next_word, task, tasks

    def _take(self, count: Any = 1) -> Any:
        here, self._next = self._next, offset(self._builder, self._next, count)
        return here

    def _word(self) -> Any:
        return self._builder.load(self._take())

    def read(self, kind: Any) -> list[Any]:
        builder = self._builder
        match kind:
            case "int64":
                return [self._word()]
            case "boolean":
                return [builder.icmp_signed("!=", self._word(), I64(0))]
            case "float64" | "float32":
                return [
                    self._context.cast(
                        builder, builder.bitcast(self._word(), ir.DoubleType()), types.float64, *_type_of(kind)
                    )
                ]
            case "span":
                return list(emit_span(builder, self._word(), self._task, self._tasks))
            case "task":
                return [self._task]
            case "words":
                count = self._word()
                return [self._array(kind, builder.ptrtoint(self._take(count), I64), [count])]
            case ("array" | "each", _, rank):
                return [self._array(kind, self._word(), [self._word() for _ in range(rank)])]
        items = [each for item in kind[2:] for each in self.read(item)]
        return [self._context.make_tuple(builder, _type_of(kind)[0], items)]

    def _array(self, kind: Any, address: Any, shape: list[Any]) -> Any:
        context, builder, (type_,) = self._context, self._builder, _type_of(kind)
        itemsize = I64(context.get_abi_sizeof(context.get_data_type(type_.dtype)))
        size, *strides = reversed(list(itertools.accumulate(reversed(shape), builder.mul, initial=itemsize)))
        if kind[0] == "each":
            address = builder.add(address, builder.mul(self._task, size))
        array = context.make_array(type_)(context, builder)
        data = builder.inttoptr(address, array.data.type)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
        return array._getvalue()


def _caller(kernel: Any, signature: tuple[Any, ...]) -> Any:
    """An intrinsic `(frame, task, tasks)` that calls the kernel, and gives its status."""
    parameters = _type_of(("tuple", None, *signature))[0].types
    callee = numba_types.type_of(kernel)

    def call(typing: Any, frame: Any, task: Any, tasks: Any) -> Any:
        inner = typing.resolve_function_type(callee, parameters, {})

        if not isinstance(inner.return_type, types.Integer | types.Boolean | types.NoneType):
            raise TypeError(f"a kernel returns a status, not {inner.return_type}")

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            reader = _Frame(context, builder, *values)
            arguments = [each for kind in signature for each in reader.read(kind)]
            status = context.get_function(callee, inner)(builder, arguments)
            is_silent = inner.return_type == types.none
            return I64(0) if is_silent else context.cast(builder, status, inner.return_type, types.int64)

        return types.int64(frame, task, tasks), generate

    return intrinsic(call)


@functools.cache
def _dispatcher(module: str, name: str) -> Any:
    return numba_types.function(getattr(importlib.import_module(module), name).function, False)


def compile_kernel(code: Compiled) -> bytes:
    call = _caller(_dispatcher(code.module, code.name), code.signature)
    signature = types.int64(types.CPointer(types.int64), types.int64, types.int64)
    entry = numba.cfunc(signature, **numba_types.OPTIONS)(lambda frame, task, tasks: call(frame, task, tasks))
    module = binding.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = ENTRY
    traps = "".join(f"define void @{name}() {{ call void @llvm.trap() unreachable }}\n" for name in _RAISING)
    module.link_in(binding.parse_assembly(f"declare void @llvm.trap()\n{traps}"))
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != ENTRY:
            each.linkage = "internal"
    return object_file(module, optimise=True)


def serve() -> None:
    """Answer each pickled request on the standard input with a pickled object file."""
    gc.disable()  # Numba keeps nearly all that it makes
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        (idle := threading.Timer(_PATIENCE, os._exit, [0])).start()
        try:
            code = pickle.load(sys.stdin.buffer)
            idle.cancel()
            pickle.dump(compile_kernel(code), answers)
            answers.flush()
        except BaseException:  # the caller then compiles it by itself, and sees what is wrong
            os._exit(1)
