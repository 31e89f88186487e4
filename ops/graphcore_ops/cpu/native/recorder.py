"""Notes down the compiled calls that kernels make, and makes sure that they did nothing else."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.elementwise.fused import work_per_element
from graphcore_ops.cpu.elementwise.fused_loop import fused_loop
from graphcore_ops.cpu.native.jit import kernel
from graphcore_ops.cpu.native.machine_code import data_address
from graphcore_ops.cpu.native.simd import pointer
from graphcore_ops.cpu.native.threads import even_ranges, task_count
from graphcore_ops.cpu.sequence.segments import as_bits
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array
from graphcore_ops.primitives.elementwise.fused import Formula

# No likely number is made of this byte.
_BLANK = 0xA5
# A tape hands work to threads that are already awake, so this many times less of it pays.
_EAGERNESS = 8


class Unrecordable(Exception):
    """The kernels did something that a tape cannot repeat."""


class Call(NamedTuple):
    function: Any  # a Numba kernel or a FusedLoop
    arguments: tuple[Any, ...]
    result: Any


def root(array: Array) -> Array:
    """The array that owns this one's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def offset(array: Array) -> int:
    return data_address(array) - data_address(root(array))


def flattened(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from flattened(argument) if isinstance(argument, tuple) else [argument]


@kernel
def _gather(source: Array, starts: Array, term: int, target: Array) -> None:
    width = target.shape[1]
    for i in range(len(starts)):
        given, row = pointer(source) + starts[i], pointer(target) + i * width
        if term == 1:
            for j in range(width):
                row[j] = given[j]
        else:
            for j in range(width):
                row[j] = given[j * term]


class Recorder:
    """It hands out all memory, and so can tell when anything but a compiled call has made or changed an array."""

    def __init__(self) -> None:
        self.eagerness = _EAGERNESS
        # A round has one or more runs of calls, which may go side by side.
        self.rounds: list[list[list[Call]]] = []
        self.constants: dict[int, Array] = {}
        self.tables: dict[int, Sequence[Any]] = {}
        # None stands for the contents of an array that kernels only read.
        self._last_seen: dict[int, tuple[Array, bytes | None]] = {}

    def roots(self, arguments: Sequence[Any]) -> dict[int, Array]:
        """All the memory that a call can reach."""
        found: dict[int, Array] = {}
        for x in flattened(arguments):
            if id(x) in self.tables:
                found |= self.roots(self.tables[id(x)])
            elif isinstance(x, np.ndarray):
                found[id(root(x))] = root(x)
        return found

    def _note(self, *arguments: Any) -> None:
        for key, array in self.roots(arguments).items():
            if key not in self._last_seen or self._last_seen[key][1] is not None:
                self._last_seen[key] = array, array.tobytes()

    def refuse(self, reason: str) -> None:
        raise Unrecordable(reason)

    def require_untouched(self, *arguments: Any) -> None:
        if any(isinstance(x, np.generic) for x in flattened(arguments)):
            raise Unrecordable("a number was computed outside the compiled calls")
        for key, array in self.roots(arguments).items():
            contents = self._last_seen[key][1] if key in self._last_seen else b""
            if contents is not None and contents != array.tobytes():
                raise Unrecordable("an array was computed outside the compiled calls")

    def operand(self, given: Array) -> Array:
        """The same numbers, in an array that seems to own them. So operands that share memory are told apart."""
        if given.flags.carray:
            memory, strides = np.frombuffer(given.data, given.dtype), None
        else:
            terms = [stride // given.itemsize for stride in given.strides]
            span = 1 + sum((length - 1) * term for length, term in zip(given.shape, terms, strict=True))
            if min(terms, default=0) < 0 or not given.flags.aligned:
                raise Unrecordable("an operand is reversed or misaligned")
            memory, strides = np.zeros(span, given.dtype), given.strides
        self._last_seen[id(memory)] = memory, None
        array = np.ndarray(given.shape, given.dtype, memory, 0, strides)
        if strides is not None:
            array[...] = given
        return array

    def constant(self, given: Array) -> Array:
        array = self.operand(given)
        self.constants[id(root(array))] = array
        return array

    def table(self, numbers: Array, items: Sequence[Any]) -> None:
        """`numbers` are the `items`, with its address for each array among them."""
        self.tables[id(numbers)] = items
        self._last_seen[id(numbers)] = numbers, None

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(_BLANK)
        self._note(array)
        return array

    def run_tasks(self, function: Any, tasks: Sequence[Sequence[Any]]) -> list[Any]:
        if not hasattr(function, "overloads"):
            raise Unrecordable("a task is not compiled")
        arguments = tuple(map(tuple, tasks))
        self.require_untouched(*arguments)
        self.rounds.append([[Call(function, task, function(*task))] for task in arguments])
        self._note(*arguments)
        return [call.result for (call,) in self.rounds[-1]]

    def together(self, branches: Sequence[tuple[Any, ...]]) -> list[Any]:
        start, runs, results = len(self.rounds), [], []
        self.eagerness = 0  # each branch has just its own thread
        for function, *arguments in branches:
            results.append(function(*arguments))
            runs.append([call for earlier in self.rounds[start:] for run in earlier for call in run])
            del self.rounds[start:]
        self.rounds.append(runs)
        self.eagerness = _EAGERNESS
        return results

    def copy(self, array: Array) -> Array:
        whole, result = root(array), self.empty(array.shape, array.dtype)
        if whole.dtype != array.dtype or not whole.flags.carray:
            raise Unrecordable("the array is no view of a dense one")
        rows = array.reshape(1, -1) if array.flags.c_contiguous else np.atleast_2d(array.squeeze())
        start, *terms = (count // array.itemsize for count in (offset(array), *rows.strides))
        starts = self.constant(start + np.dot(terms[:-1], np.indices(rows.shape[:-1]).reshape(rows.ndim - 1, -1)))
        self.run_tasks(_gather, [(as_bits(whole), starts, terms[-1], as_bits(result).reshape(len(starts), -1))])
        return result

    def dense(self, array: Array) -> Array:
        return array if array.flags.carray else self.copy(array)

    def fused(
        self, formula: Formula, loops: tuple[int, ...], shape: tuple[int, ...], *operands: Any, targets: Any = None
    ) -> Any:
        loop = fused_loop(formula)
        results = targets or [self.empty(shape, formula.dtype(position)) for position in formula.results]
        arrays = (*map(self.dense, operands[: loop.tensor_count]), *results)
        numbers = (*operands[loop.tensor_count :], *loops[1:])
        self.require_untouched(*arrays)
        if loop.on_arrays(loop.slots.pack(*map(id, arrays), *numbers, 0, loops[0])):
            raise Unrecordable("a result is not dense")
        spans = even_ranges(loops[0], task_count(work_per_element(formula) * results[0].size, loops[0]))
        self.rounds.append([[Call(loop, (*arrays, *numbers, *span), None)] for span in spans])
        self._note(*results)
        return results
