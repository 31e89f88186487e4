"""Notes down the compiled calls that kernels make, and makes sure that they did nothing else."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.fused_loop import fused_loop
from graphcore_ops.cpu.jit import kernel
from graphcore_ops.cpu.machine_code import data_address
from graphcore_ops.fused import Body
from graphcore_ops.graph import DType
from graphcore_ops.primitive import Array

# No likely number is made of this byte.
_BLANK = 0xA5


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
def _gather(source: Array, indices: Array, target: Array) -> None:
    for i in range(len(indices)):
        target[i] = source[indices[i]]


class Recorder:
    """It hands out all memory, and so can tell when anything but a compiled call has made or changed an array."""

    def __init__(self) -> None:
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

    def require_untouched(self, *arguments: Any) -> None:
        if any(isinstance(x, np.generic) for x in flattened(arguments)):
            raise Unrecordable("a number was computed outside the compiled calls")
        for key, array in self.roots(arguments).items():
            contents = self._last_seen[key][1] if key in self._last_seen else b""
            if contents is not None and contents != array.tobytes():
                raise Unrecordable("an array was computed outside the compiled calls")

    def operand(self, given: Array) -> Array:
        """The same numbers, in an array that seems to own them. So operands that share memory are told apart."""
        dense = np.require(given, requirements=["C", "A", "W"])
        array = np.frombuffer(dense.data, dense.dtype)
        self._last_seen[id(array)] = array, None
        return array.reshape(dense.shape)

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
        for function, *arguments in branches:
            results.append(function(*arguments))
            runs.append([call for earlier in self.rounds[start:] for run in earlier for call in run])
            del self.rounds[start:]
        self.rounds.append(runs)
        return results

    def copy(self, array: Array) -> Array:
        whole, result = root(array), self.empty(array.shape, array.dtype)
        if whole.dtype != array.dtype or not whole.flags.carray:
            raise Unrecordable("the array is no view of a dense one")
        start, *strides = (count // array.itemsize * 8 for count in (offset(array), *array.strides))
        indices = np.ndarray(array.shape, np.int64, np.arange(whole.size), start, strides)
        self.run_tasks(_gather, [(whole.reshape(-1), self.constant(indices.flatten()), result.reshape(-1))])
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
        self.rounds.append([[Call(loop, (*arrays, *numbers), None)]])
        self._note(*results)
        return results
