"""What a kernel may be given, and how that is laid out in a frame of int64 words.

An argument is a dense array, an int, a float, a bool, a tuple of those, or one of the markers here. An array takes a
word for its address and one for each axis.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.tables.integers import Integer, Staged

# Where NumPy's PyArrayObject, whose layout is its C ABI, has its fields.
DATA_FIELD = object.__basicsize__
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")


class Span(NamedTuple):
    """Fills two parameters, `first` and `last`, with the task's even share of `range(units)`."""

    units: Integer


class Each(NamedTuple):
    """The task's own part of an array whose first axis counts the tasks."""

    array: Any


class Words(NamedTuple):
    """A vector of integers, and of the address of each array or generated code among them. It may have any length."""

    items: Sequence[Any]


class Address(NamedTuple):
    """Only an array's address, for generated code."""

    array: Any


# The task's number.
TASK = object()


def address_of(array: Any) -> int:
    """`array.ctypes.data`, several times faster."""
    return ctypes.c_int64.from_address(id(array) + DATA_FIELD).value


def lay_out(argument: Any, words: list[Any]) -> Any:
    """Append an argument's words, in which an array stands for its address, and return its kind."""
    kind = type(argument)
    if kind is int or kind is Staged or isinstance(argument, np.integer):
        words.append(argument)
        return "int64"
    if kind is bool or kind is np.bool_:
        words.append(int(argument))
        return "boolean"
    if isinstance(argument, float | np.floating):
        words += _WORD.unpack(_DOUBLE.pack(argument))
        return "float32" if kind is np.float32 else "float64"
    if argument is TASK:
        return "task"
    if not isinstance(argument, tuple):
        words += _dense(argument), *argument.shape
        return "array", argument.dtype.char, argument.ndim
    if isinstance(argument, Span):
        words.append(argument.units)
        return "span"
    if isinstance(argument, Each):
        words += _dense(argument.array), *argument.array.shape[1:]
        return "each", argument.array.dtype.char, argument.array.ndim - 1
    if isinstance(argument, Words):
        words += len(argument.items), *argument.items
        return "words"
    if isinstance(argument, Address):
        words.append(_dense(argument.array))
        return "address"
    named = None if kind is tuple else (kind.__module__, kind.__name__)
    return "tuple", named, *[lay_out(item, words) for item in argument]


def _dense(array: Any) -> Any:
    if not array.flags.c_contiguous:
        raise TypeError("a kernel takes only dense arrays")
    return array
