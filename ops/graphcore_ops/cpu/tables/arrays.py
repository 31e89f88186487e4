"""What a kernel's Python sees in place of an array while a table is built. It has NumPy's views, and no elements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from graphcore_ops.cpu.tables.integers import Atom, Integer, NeedsValues, expect_equal, is_known, key_of
from graphcore_ops.ir.dtypes import DType

if TYPE_CHECKING:
    from graphcore_ops.cpu.tables.builder import TableBuilder

Shape = tuple[Integer, ...]


class Memory:
    """The bytes behind some arrays. Until its `address` has been given a meaning, it is a part of the arena."""

    def __init__(self, size: Integer) -> None:
        self.size, self.address = size, Atom(0)


class _Flags(NamedTuple):
    c_contiguous: bool
    carray: bool


def is_one(length: Integer) -> bool:
    """Whether it is surely 1."""
    return is_known(length) and length == 1


def dense_steps(shape: Shape) -> Shape:
    return tuple(itertools.accumulate(reversed(shape), operator.mul, initial=1))[-2::-1]


def strided(x: Any) -> tuple[Any, Shape]:
    """A real or staged array as a kernel can take it, dense or not: its first element, and its steps from there."""
    steps = x.steps if type(x) is StagedArray else tuple(stride // x.itemsize for stride in x.strides)
    return x[(*[0] * x.ndim, None)], steps


class StagedArray:
    """`start` and `steps` count elements."""

    def __init__(
        self, table: TableBuilder, memory: Memory, dtype: DType, shape: Shape, start: Integer = 0, steps: Any = None
    ) -> None:
        self.table, self.memory, self.dtype, self.shape, self.start = table, memory, dtype, shape, start
        dense = dense_steps(shape)
        self.steps: Shape = dense if steps is None else steps
        triples = zip(shape, self.steps, dense, strict=True)
        is_dense = steps is None or all(is_one(n) or key_of(own) == key_of(step) for n, own, step in triples)
        self.flags = _Flags(is_dense, is_dense)
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def _view(self, shape: Sequence[Integer], steps: Any = None, start: Integer = 0) -> StagedArray:
        return StagedArray(
            self.table, self.memory, self.dtype, tuple(shape), self.start + start, steps and tuple(steps)
        )

    def reshape(self, *given: Any) -> StagedArray:
        shape = list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)
        for axis in [axis for axis, length in enumerate(shape) if is_known(length) and length == -1]:
            shape[axis] = self.size // -math.prod(shape)
        expect_equal(self.size, math.prod(self.table.checked(shape)))
        if self.flags.carray:
            return self._view(shape)
        own = [
            (key_of(length), step) for length, step in zip(self.shape, self.steps, strict=True) if not is_one(length)
        ]
        if [key for key, _ in own] != [key_of(length) for length in shape if not is_one(length)]:
            return self.copy().reshape(shape)
        steps = (step for _, step in own)  # only axes of one come and go
        return self._view(shape, [0 if is_one(length) else next(steps) for length in shape])

    def ravel(self) -> StagedArray:
        return self.reshape(self.size)

    def transpose(self, *given: Any) -> StagedArray:
        axes = given[0] if isinstance(given[0], tuple | list) else given
        return self._view([self.shape[axis] for axis in axes], [self.steps[axis] for axis in axes])

    def swapaxes(self, first: int, second: int) -> StagedArray:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    @property
    def T(self) -> StagedArray:
        return self.transpose(tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> StagedArray:
        return self.swapaxes(-1, -2)

    def broadcast_to(self, shape: Shape) -> StagedArray:
        """An axis whose length is not known is taken not to stretch."""
        extra, shape = len(shape) - self.ndim, self.table.checked(shape)
        steps = [0] * extra + [0 if is_one(n) else step for n, step in zip(self.shape, self.steps, strict=True)]
        for own, length in zip(self.shape, shape[extra:], strict=True):
            if not is_one(own):
                expect_equal(own, length)
        stretches = any(is_one(own) > is_one(n) for own, n in zip((1,) * extra + self.shape, shape, strict=True))
        return self._view(shape, None if self.flags.carray and not stretches else steps)

    def __getitem__(self, index: Any) -> StagedArray:
        """Integers, and the bounds of a slice along an axis of unknown length, must lie within the axis."""
        items = list(index if isinstance(index, tuple) else (index,))
        rest = [slice(None)] * (self.ndim - sum(item is not None and item is not ... for item in items))
        at = next((at for at, item in enumerate(items) if item is ...), len(items))
        items[at : at + 1] = rest
        axes, shape, steps, start = zip(self.shape, self.steps, strict=True), [], [], 0
        for item in items:
            length, step = (1, 0) if item is None else next(axes)
            if isinstance(item, slice):
                first, length, stride = self._sliced(item, length)
                start, step = start + first * step, step * stride
            elif item is not None:
                start += (length + item if operator.index(item) < 0 else item) * step
                continue
            shape.append(length)
            steps.append(step)
        return self._view(shape, steps, start)

    def _sliced(self, span: slice, length: Integer) -> tuple[Integer, Integer, int]:
        if is_known(length, span.start, span.stop, span.step):
            picked = range(length)[span]
            return picked.start, len(picked), picked.step
        if span.step is not None and operator.index(span.step) != 1:
            raise NeedsValues
        first, last = 0 if span.start is None else span.start, length if span.stop is None else span.stop
        self.table.expect_ordered(0, first, last, length)
        return first, last - first, 1

    def __setitem__(self, index: Any, source: Any) -> None:
        target = self[index]
        given = source if type(source) is StagedArray else self.table.constant(np.asarray(source, self.dtype))
        self.table.copy_into(target, given.astype(self.dtype, copy=False).broadcast_to(target.shape))

    def fill(self, number: float) -> None:
        self[...] = number

    def copy(self) -> StagedArray:
        result = self.table.empty(self.shape, self.dtype)
        self.table.copy_into(result, self)
        return result

    def view(self, dtype: Any) -> StagedArray:
        if (dtype := np.dtype(dtype)).itemsize != self.itemsize:
            raise NeedsValues
        return StagedArray(self.table, self.memory, dtype, self.shape, self.start, self.steps)

    def astype(self, dtype: Any, copy: bool = True) -> StagedArray:
        if dtype != self.dtype:
            raise NeedsValues
        return self.copy() if copy else self

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def _unknown(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsValues

    __array__ = __array_function__ = __array_ufunc__ = __bool__ = __iter__ = __getattr__ = _unknown
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __invert__ = _unknown
    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __truediv__ = __floordiv__ = _unknown
