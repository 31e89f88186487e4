"""Compiling generated LLVM IR at once, and reading arrays from it.

Numba spends a tenth of a second on the least function. Code that is generated for each program skips it.
"""

import array
import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config

from graphcore_ops.cpu.native.simd import FEATURES, I32, I64
from graphcore_ops.cpu.native.threads import recording

# Where the fields are in CPython's objects and tuples, and in NumPy's PyArrayObject, whose layout is its C ABI.
_TYPE, _DATA = object.__basicsize__ - 8, object.__basicsize__
_LENGTH, _ITEMS = object.__basicsize__, tuple.__basicsize__
_FLAGS, _DENSE_AND_ALIGNED, _WRITABLE = _DATA + 48, 0x101, 0x400


def data_address(array: np.ndarray[Any, Any]) -> int:
    """`array.ctypes.data`, several times faster."""
    return ctypes.c_int64.from_address(id(array) + _DATA).value


class _Table(array.array):  # type: ignore[type-arg]
    items: Sequence[Any]


def address_table(items: Sequence[Any]) -> np.ndarray[Any, Any]:
    """Integers, and the address of each array among them. So one kernel can take any number of arrays.

    The table keeps them alive: after Ctrl-C, a task on another thread outlasts its caller.
    """
    table = _Table("q", [each if type(each) is int else data_address(each) for each in items])
    table.items, numbers = items, np.frombuffer(table, np.int64)
    if recorder := recording.get():
        recorder.table(numbers, items)
    return numbers


def _target_machine(optimised: bool) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    cpu = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu, FEATURES, opt=2 if optimised else 0, jit=True)


# A target machine that has compiled anything holds most of a megabyte, so an engine's own one is left unused.
_compiler = functools.cache(_target_machine)


class MachineCode:
    """The functions of a module. They last as long as this object."""

    def __init__(self, module: ir.Module, optimised: bool = True) -> None:
        compiler, parsed = _compiler(optimised), binding.parse_assembly(str(module))
        parsed.triple, parsed.data_layout = compiler.triple, str(compiler.target_data)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine(False))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(compiler.emit_object(parsed)))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def function(self, name: str, parameter: Any) -> Any:
        """One that takes a pointer and returns an int64. Calling it releases the GIL."""
        function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, parameter)(self.address(name))
        function.code, function.address = self, self.address(name)
        return function


def begin(module: ir.Module, name: str) -> tuple[Any, Any]:
    """A builder for a new function of that kind, and its parameter as an integer."""
    function = ir.Function(module, ir.FunctionType(I64, [I64]), name)
    return ir.IRBuilder(function.append_basic_block()), function.args[0]


def read(builder: Any, address: Any, offset: int, type_: Any = I64) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, I64(offset)), type_.as_pointer()))


def word(builder: Any, address: Any, index: Any) -> Any:
    """A pointer to one of the int64 words that start at `address`."""
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [I64(index) if isinstance(index, int) else index])


def call_address(builder: Any, address: Any, result: Any, values: list[Any]) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), values)


def tuple_length(builder: Any, items: Any) -> Any:
    return read(builder, items, _LENGTH)


def tuple_item(builder: Any, items: Any, index: Any) -> Any:
    return builder.load(word(builder, builder.add(items, I64(_ITEMS)), index))


def return_if(builder: Any, condition: Any, status: int) -> None:
    with builder.if_then(condition, likely=False):
        builder.ret(I64(status))


def array_data(builder: Any, array: Any, writable: bool = True) -> Any:
    """The address of an array's elements. The function returns 1 if it is no dense, aligned and writable ndarray."""
    wanted = I32(_DENSE_AND_ALIGNED | _WRITABLE * writable)
    return_if(builder, builder.icmp_unsigned("!=", read(builder, array, _TYPE), I64(id(np.ndarray))), 1)
    flags = builder.and_(read(builder, array, _FLAGS, I32), wanted)
    return_if(builder, builder.icmp_unsigned("!=", flags, wanted), 1)
    return read(builder, array, _DATA)
