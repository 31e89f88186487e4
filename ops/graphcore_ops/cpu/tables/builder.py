"""Builds a call table by standing in for `xp`: the kernels' own Python runs once, on arrays that have no elements."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphcore_ops.cpu.tables import threads
from graphcore_ops.cpu.tables.arena import Call
from graphcore_ops.cpu.tables.arguments import lay_out
from graphcore_ops.cpu.tables.arrays import Memory, StagedArray, dense_steps, is_one
from graphcore_ops.cpu.tables.copying import copy_into
from graphcore_ops.cpu.tables.driver import DENSE_AND_ALIGNED, WRITABLE
from graphcore_ops.cpu.tables.integers import (
    Arithmetic,
    Atom,
    Integer,
    NeedsValues,
    Op,
    Staged,
    expect_equal,
    is_known,
    key_of,
    larger,
    smaller,
)
from graphcore_ops.cpu.tables.launching import Launchable
from graphcore_ops.cpu.tables.table import Table
from graphcore_ops.ir import sizes
from graphcore_ops.ir.dtypes import DType
from graphcore_ops.ir.primitive import Array, Primitive

_TYPICAL_SIZE = 64
# The driver gets the table and the arena first.
_FIRST_ARRAY = 2
_EXTREMES: dict[object, Any] = {sizes.larger: larger, sizes.smaller: smaller}


class TableBuilder:
    """A kernel uses it as it uses NumPy. Whatever needs real numbers raises NeedsValues."""

    def __init__(self) -> None:
        self.arithmetic = Arithmetic()
        self.calls: list[Call] = []
        self.commit_start = 0
        self.constants: list[Array] = []
        self.arrays: list[Atom] = []

    # What kernels call

    def empty(self, shape: Sequence[Integer], dtype: Any) -> StagedArray:
        shape, dtype = self.checked(shape), np.dtype(dtype)
        return StagedArray(self, Memory(math.prod(shape) * dtype.itemsize), dtype, shape)

    def zeros(self, shape: Sequence[Integer], dtype: DType) -> StagedArray:
        (array := self.empty(shape, dtype)).fill(0)
        return array

    def copy(self, x: Any) -> StagedArray:
        return self._staged(x).copy()

    def ascontiguousarray(self, x: Any) -> Any:
        return x if x.flags.c_contiguous else self.copy(x)

    def broadcast_to(self, x: Any, shape: Sequence[Integer]) -> StagedArray:
        return self._staged(x).broadcast_to(tuple(shape))

    def launch(self, kernel: Launchable, *arguments: Any, tasks: Integer = 1) -> int:
        """The status is 0 here. Any other stops the table, and the steps then run one by one to deal with it."""
        if key_of(tasks) == 0:
            return 0
        words: list[Any] = []
        code = kernel.code(tuple([lay_out(argument, words, self._located) for argument in arguments]))
        self.calls.append(Call(code, tasks, words))
        return 0

    def _located(self, x: Any) -> Any:
        """Staged arrays and generated code stand for their addresses until the table is finished."""
        return self._staged(x) if isinstance(x, np.ndarray) else x

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsValues

    # What arrays call

    def constant(self, array: Array) -> StagedArray:
        """An array that stays the same on every run."""
        self.constants.append(dense := np.require(array, requirements=["C", "A"]))
        (result := self.empty(array.shape, array.dtype)).memory.address = Atom(0, Op.ADD, dense.ctypes.data, 0)
        return result

    def _staged(self, x: Any) -> StagedArray:
        return x if type(x) is StagedArray else self.constant(np.asarray(x))

    def copy_into(self, target: StagedArray, source: StagedArray) -> None:
        if key_of(target.size) != 0:
            copy_into(self, target, source)

    def checked(self, shape: Sequence[Integer]) -> tuple[Integer, ...]:
        """An axis whose length is not known is taken not to be empty."""
        for length in shape:
            self.expect_ordered(int(not is_known(length)), length)
        return tuple(shape)

    def expect_ordered(self, *numbers: Integer) -> None:
        for low, high in itertools.pairwise(numbers):
            if not is_known(gap := high - low):
                self.arithmetic.guard(Op.AT_MOST, low, high)
            elif gap < 0:
                raise NeedsValues

    # What the runtime calls

    def size(self, array: int, position: int, is_element: bool = False) -> Staged:
        """The length on one axis of the table's array with that number, or one of its elements."""
        op = Op.ELEMENT if is_element else Op.DIMENSION
        return self.arithmetic.unknown(Atom(_TYPICAL_SIZE, op, _FIRST_ARRAY + array, position))

    def combine(self, primitive: Primitive[Any], a: Integer, b: Integer) -> Integer:
        """Arithmetic on Sizes. Two that are broadcast together are taken to be equal."""
        if primitive is sizes.broadcast_sizes and not is_known(a, b):
            if not (is_one(a) or is_one(b)):
                expect_equal(a, b)
            return b if is_one(a) else a
        return (_EXTREMES.get(primitive) or primitive.portable_kernel(self))(a, b)

    def channels_of(self, x: StagedArray, shape: Sequence[Integer]) -> StagedArray:
        """`x`, which is a slice of a dense array's last axis, with its lengths stated as these."""
        for own, length in zip(x.shape, shape, strict=True):
            expect_equal(own, length)
        steps = [step * x.steps[-2] for step in dense_steps(tuple(shape[:-1]))]
        return StagedArray(self, x.memory, x.dtype, tuple(shape), x.start, (*steps, 1))

    def operand(self, shape: Sequence[Integer], dtype: DType, writable: bool) -> StagedArray:
        """The next of the table's arrays."""
        return self._given(self.empty(shape, dtype), writable)

    def result(self, x: Any, shape: Sequence[Integer]) -> None:
        """Have the table leave `x` in the next of its arrays."""
        x = self._staged(x)
        expect_equal(x.size, math.prod(shape))
        is_whole = x.flags.carray and key_of(x.nbytes) == key_of(x.memory.size) and x.memory.address.op is None
        self._given(x if is_whole else x.copy(), True)

    def _given(self, x: StagedArray, writable: bool) -> StagedArray:
        atom = x.memory.address
        atom.op, atom.operands = Op.DATA, (_FIRST_ARRAY + len(self.arrays), DENSE_AND_ALIGNED | WRITABLE * writable)
        self.arrays.append(atom)
        return x

    def side_by_side(self, first: Callable[[], object], second: Callable[[], object], work: Integer) -> None:
        """Add the two sides of a fork. They get a thread each, if there is enough work, unless they could use more."""
        sides = []
        for side in (first, second):
            start = len(self.calls)
            side()
            sides.append(self.calls[start:])
            del self.calls[start:]
        could_use_more = larger(0, sides[0][-1].tasks - 2) if sides[0] else 0
        self.calls.append(Call(None, larger(1, smaller(threads.task_count(work, 2), 2 - could_use_more)), sides))

    def start_commit(self) -> None:
        """Later calls change state. They are made only when the run has succeeded, and cannot fail."""
        self.commit_start = len(self.calls)

    def finish(self, *arguments: Any) -> Table:
        return Table(self, *arguments)
