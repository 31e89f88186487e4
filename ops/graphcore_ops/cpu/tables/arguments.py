"""What a kernel may be given, and how that is laid out in a frame of int64 words.

An argument is a dense array, an int, a float, a bool, a tuple of those, or one of the markers here. An array takes a
word for its address and one for each axis.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphcore_ops.cpu.tables.arrays import StagedArray
from graphcore_ops.cpu.tables.integers import Integer, Staged

# Where NumPy's PyArrayObject, whose layout is its C ABI, has its fields.
DATA_FIELD = object.__basicsize__
_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")
_FLOATS, _INTEGERS = (float, np.floating), (int, np.integer, Staged)
_word_at = ctypes.c_int64.from_address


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
    return _word_at(id(array) + DATA_FIELD).value


def lay_out(argument: Any, words: list[Any], located: Callable[[Any], Any]) -> Any:
    """Append an argument's words, and return its kind. `located` gives the word for an array or for generated code."""
    kind = type(argument)
    if kind is np.ndarray or kind is StagedArray:
        words += located(_dense(argument)), *argument.shape
        return "array", argument.dtype.char, argument.ndim
    if kind is int or kind is Staged or isinstance(argument, np.integer):
        words.append(argument)
        return "int64"
    if kind is Span:
        words.append(argument.units)
        return "span"
    if kind is bool or kind is np.bool_:
        words.append(int(argument))
        return "boolean"
    if isinstance(argument, _FLOATS):
        words += _WORD.unpack(_DOUBLE.pack(argument))
        return "float32" if kind is np.float32 else "float64"
    if argument is TASK:
        return "task"
    if kind is Each:
        words += located(_dense(argument.array)), *argument.array.shape[1:]
        return "each", argument.array.dtype.char, argument.array.ndim - 1
    if kind is Words:
        words += (
            len(argument.items),
            *[item if isinstance(item, _INTEGERS) else located(item) for item in argument.items],
        )
        return "words"
    if kind is Address:
        words.append(located(_dense(argument.array)))
        return "address"
    if not isinstance(argument, tuple):
        return lay_out(np.asarray(argument), words, located)
    named = None if kind is tuple else (kind.__module__, kind.__name__)
    return "tuple", named, *[lay_out(item, words, located) for item in argument]


def _dense(array: Any) -> Any:
    if not array.flags.c_contiguous:
        raise TypeError("a kernel takes only dense arrays")
    return array
