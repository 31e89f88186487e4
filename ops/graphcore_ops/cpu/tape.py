"""Records the compiled calls that some kernels make, and turns them into one function.

For small tensors the Python between kernels costs more than the kernels. Given the same shapes, that
Python makes the same calls again, on other addresses. So it need not run.
"""

import collections
import ctypes
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from graphcore_ops.cpu.fused_loop import FusedLoop, fused_loop
from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.machine_code import MachineCode, array_data, begin, read, return_if, tuple_item
from graphcore_ops.cpu.simd import I32, I64
from graphcore_ops.fused import Body
from graphcore_ops.graph import DType
from graphcore_ops.primitive import Array

_ALIGNMENT = 64
# No likely number is made of this byte.
_BLANK = 0xA5


class Unrecordable(Exception):
    """The kernels did something that a tape cannot repeat."""


class _Call(NamedTuple):
    function: Any  # a Numba kernel or a FusedLoop
    arguments: tuple[Any, ...]
    result: Any


def _root(array: Array) -> Array:
    """The array that owns this one's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _offset(array: Array) -> int:
    return int(array.ctypes.data - _root(array).ctypes.data)


def _flattened(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from _flattened(argument) if isinstance(argument, tuple) else [argument]


@kernel
def _gather(source: Array, indices: Array, target: Array) -> None:
    for i in range(len(indices)):
        target[i] = source[indices[i]]


class Recorder:
    """It hands out all memory, and so can tell when anything but a compiled call has made or changed an array."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.constants: dict[int, Array] = {}
        self._last_seen: dict[int, tuple[Array, bytes]] = {}

    def _note(self, *arguments: Any) -> None:
        roots = [_root(x) for x in _flattened(arguments) if isinstance(x, np.ndarray)]
        self._last_seen.update((id(root), (root, root.tobytes())) for root in roots)

    def require_untouched(self, *arguments: Any) -> None:
        for x in _flattened(arguments):
            if isinstance(x, np.generic) or (isinstance(x, np.ndarray) and x.size):
                root = _root(x)  # type: ignore[arg-type]
                if id(root) not in self._last_seen or self._last_seen[id(root)][1] != root.tobytes():
                    raise Unrecordable("an array was computed outside the compiled calls")

    def operand(self, given: Array) -> Array:
        self._note(array := np.array(given, order="C"))
        return array

    def constant(self, given: Array) -> Array:
        array = self.operand(given)
        return self.constants.setdefault(id(array), array)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(_BLANK)
        self._note(array)
        return array

    def run_tasks(self, function: Any, tasks: Sequence[Sequence[Any]]) -> list[Any]:
        if len(tasks) != 1 or not hasattr(function, "overloads"):
            raise Unrecordable("work for several threads is worth its Python")
        self.require_untouched(*tasks[0])
        self.calls.append(_Call(function, tuple(tasks[0]), function(*tasks[0])))
        self._note(*tasks[0])
        return [self.calls[-1].result]

    def copy(self, array: Array) -> Array:
        root, result = _root(array), self.empty(array.shape, array.dtype)
        if root.dtype != array.dtype or not root.flags.carray:
            raise Unrecordable("the array is no view of a dense one")
        offset, *strides = (count // array.itemsize * 8 for count in (_offset(array), *array.strides))
        indices = np.ndarray(array.shape, np.int64, np.arange(root.size), offset, strides)
        self.run_tasks(_gather, [(root.reshape(-1), self.constant(indices.ravel()), result.reshape(-1))])
        return result

    def dense(self, array: Array) -> Array:
        return array if array.flags.carray else self.copy(array)

    def fused(
        self, body: Body, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any, targets: Any = None
    ) -> Any:
        loop = fused_loop(body)
        results = targets or [self.empty(shape, body.dtype(position)) for position in body.results]
        arrays = (*map(self.dense, operands[: loop.tensor_count]), *results)
        numbers = (*operands[loop.tensor_count :], *loops[1:], 0, loops[0])
        self.require_untouched(*arrays)
        if loop.on_arrays(loop.slots.pack(*map(id, arrays), *numbers)):
            raise Unrecordable("a result is not dense")
        self.calls.append(_Call(loop, (*arrays, *numbers), None))
        self._note(*results)
        return results


class Tape:
    """`tape(*operands)` gives new results. It gives None if an operand is not dense or a kernel's verdict differs."""

    def __init__(self, recorder: Recorder, operands: Sequence[Array], results: Sequence[Array]) -> None:
        """The operands must each own their memory. Any other memory that the calls used is taken to be scratch."""
        recorder.require_untouched(*results)
        given = {id(operand): index for index, operand in enumerate(operands)}
        for result in results:
            root = _root(result)
            is_whole = result.flags.carray and result.nbytes == root.nbytes
            if not is_whole or id(root) in given or id(root) in recorder.constants:
                root = recorder.copy(result)
            given[id(root)] = len(given)
        self._makers = [functools.partial(np.empty, result.shape, result.dtype) for result in results]
        self._kept = [call.function for call in recorder.calls], recorder.constants
        offsets, self.scratch_bytes = _lay_out(recorder.calls, given.keys() | recorder.constants.keys())
        self._idle_scratch: list[Array] = []

        module = ir.Module()
        builder, items = begin(module, "refuses")
        for index in range(len(operands)):
            array_data(builder, tuple_item(builder, items, index))
        builder.ret(I64(0))
        builder, items = begin(module, "run")
        slots = builder.alloca(I64, max([2, *[len(call.arguments) for call in recorder.calls]]))
        starts = {key: array_data(builder, tuple_item(builder, items, index)) for key, index in given.items()}
        starts |= {key: I64(array.ctypes.data) for key, array in recorder.constants.items()}
        if offsets:
            scratch = array_data(builder, tuple_item(builder, items, len(given)))
            scratch = builder.and_(builder.add(scratch, I64(_ALIGNMENT - 1)), I64(-_ALIGNMENT))
            starts |= {key: builder.add(scratch, I64(offset)) for key, offset in offsets.items()}
        for call in recorder.calls:
            arguments = [
                (builder.add(starts[id(_root(x))], I64(_offset(x))), x) if isinstance(x, np.ndarray) else (None, x)
                for x in _flattened(call.arguments)
            ]
            (_emit_loop_call if isinstance(call.function, FusedLoop) else _emit_kernel_call)(
                builder, slots, call, arguments
            )
        builder.ret(I64(0))
        code = MachineCode(module, optimised=False)
        self.refuses, self.run = code.function("refuses", ctypes.py_object), code.function("run", ctypes.py_object)

    def __call__(self, *operands: Array) -> list[Array] | None:
        results = [make() for make in self._makers]
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = np.empty(self.scratch_bytes + _ALIGNMENT, np.uint8)
        failed = self.run((*operands, *results, scratch))
        self._idle_scratch.append(scratch)
        return None if failed else results


def _lay_out(calls: list[_Call], placed: set[int]) -> tuple[dict[int, int], int]:
    """Each other array's offset in one block, and the block's size. An array may take a dead one's place."""
    owners = [[_root(x) for x in _flattened(call.arguments) if isinstance(x, np.ndarray)] for call in calls]
    used = [{id(root): root for root in roots if id(root) not in placed} for roots in owners]
    last_use = {key: index for index, roots in enumerate(used) for key in roots}
    offsets: dict[int, int] = {}
    vacant: dict[int, list[int]] = collections.defaultdict(list)
    total = 0
    for index, roots in enumerate(used):
        sizes = {key: root.nbytes + -root.nbytes % _ALIGNMENT for key, root in roots.items()}
        for key, size in sizes.items():
            if key not in offsets:
                offsets[key], total = (vacant[size].pop(), total) if vacant[size] else (total, total + size)
        for key, size in sizes.items():
            if last_use[key] == index:
                vacant[size].append(offsets[key])
    return offsets, total


def _call_address(builder: Any, address: int, result: Any, values: list[Any]) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.inttoptr(I64(address), signature.as_pointer()), values)


def _emit_loop_call(builder: Any, slots: Any, call: _Call, arguments: list[tuple[Any, Any]]) -> None:
    packed = call.function.slots.pack(*[x if address is None else 0 for address, x in arguments])
    for index, ((address, _), (bits,)) in enumerate(zip(arguments, struct.iter_unpack("q", packed), strict=True)):
        builder.store(I64(bits) if address is None else address, builder.gep(slots, [I64(index)]))
    _call_address(builder, call.function.address, I64, [builder.ptrtoint(slots, I64)])


def _emit_kernel_call(builder: Any, slots: Any, call: _Call, arguments: list[tuple[Any, Any]]) -> None:
    """Numba's convention: where the result and an exception go, then each argument's fields. It returns a status."""
    dispatcher = call.function
    compiled = dispatcher.overloads[tuple(map(dispatcher.typeof_pyval, call.arguments))]
    values = [slots, builder.gep(slots, [I64(1)])]
    for address, x in arguments:
        if address is not None:  # memory info, parent, size, item size, data, shape, strides
            values += [I64(0), I64(0), I64(x.size), I64(x.itemsize), address, *map(I64, (*x.shape, *x.strides))]
        elif type(x) in (bool, int, float):
            values.append({bool: ir.IntType(8), int: I64, float: ir.DoubleType()}[type(x)](x * 1))
        else:
            raise Unrecordable(f"a {type(x).__name__} is passed")
    builder.store(I64(0), slots)
    _call_address(builder, compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name), I32, values)
    if call.result is not None:
        if type(call.result) not in (bool, int):
            raise Unrecordable("a kernel returns data")
        verdict = read(builder, builder.ptrtoint(slots, I64), 0)
        return_if(builder, builder.icmp_signed("!=", verdict, I64(int(call.result))), 1)
