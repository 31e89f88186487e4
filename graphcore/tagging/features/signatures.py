"""Knowing a dict's entry by a 64-bit signature: the two loops over every feature, compiled.

Looking each entry up in Python takes four times as long as the model that it feeds. Signatures come from Python's
string hashes, which differ between processes, so they are never stored. Two entries share one with a chance of 2**-64.
"""

from typing import Any

import numba
import numpy as np
from numba.types import ExternalFunction, float64, int32, int64, intp, void

from graphcore.tagging.sentences import Bags, Floats, Ids

LARGEST = float(np.finfo(np.float32).max)
MISSING = -1

# CPython's stable C API, which knows an object by its address. `_sign` holds the GIL and runs no Python code, so the
# references that it borrows stay valid.
_list_item = ExternalFunction("PyList_GetItem", intp(intp, intp))
_next_entry = ExternalFunction("PyDict_Next", int32(intp, intp, intp, intp))
_contains = ExternalFunction("PySet_Contains", int32(intp, intp))
_type = ExternalFunction("PyObject_Type", intp(intp))
_release = ExternalFunction("Py_DecRef", void(intp))
_hash = ExternalFunction("PyObject_Hash", intp(intp))
_length = ExternalFunction("PyUnicode_GetLength", intp(intp))
_as_int = ExternalFunction("PyLong_AsLongLongAndOverflow", int64(intp, intp))
_as_float = ExternalFunction("PyFloat_AsDouble", float64(intp))

# The types that always convert to a float. An int may be too large.
_FLOATS = frozenset([bool, float, np.bool_, np.float16, np.float32, np.float64, np.int32, np.int64])
_MIXER = 0x2545F4914F6CDD1D  # any large odd number keeps {"a": "b"} apart from {"b": "a"}


def sign(tokens: list[dict[Any, Any]]) -> Bags | None:
    """Every entry's signature and value, or None unless each has a plain string as its key, and a string or a finite
    number as its value. A string is signed with its key, and counts for 1. A number is signed by its key alone."""
    size = sum(map(dict.__len__, tokens))
    bags = Bags(np.zeros(size, np.int64), np.zeros(len(tokens) + 1, np.int64), np.zeros(size, np.float32))
    return bags if _sign(id(tokens), id(str), id(int), id(_FLOATS), *bags) else None


class SignatureTable:
    """Numbers some signatures in order. It is a hash table with linear probing, at most half full."""

    def __init__(self, signatures: Ids) -> None:
        self._slots = np.full((2 << len(signatures).bit_length(), 2), MISSING, np.int64)  # a signature, and its number
        _probe(self._slots, signatures, np.empty_like(signatures), True)

    def find(self, signatures: Ids) -> Ids:
        """The number of each, or MISSING."""
        _probe(self._slots, signatures, numbers := np.empty_like(signatures), False)
        return numbers


def _compiled(function: Any) -> Any:
    try:
        return numba.njit(function, cache=True)
    except RuntimeError:  # there is no folder that a cache can be written to
        return numba.njit(function)


@_compiled
def _type_of(value: int) -> int:
    kind: int = _type(value)
    _release(kind)  # the value keeps its type alive
    return kind


@_compiled
def _string_hash(string: int) -> int:
    # Python hashes a string's bytes as it stores them, which are the same for "ab" and "\u6261".
    total: int = _hash(string) + _length(string)
    return total


@_compiled
def _sign(tokens: int, str_type: int, int_type: int, floats: int, signatures: Ids, starts: Ids, values: Floats) -> bool:
    written = np.zeros(4, np.intp)  # by C: the position in a dict, a key, its value, and whether an int overflowed
    address, step = written.ctypes.data, written.itemsize
    used = 0
    for index in range(len(starts) - 1):
        token = _list_item(tokens, index)
        written[0] = 0
        while _next_entry(token, address, address + step, address + 2 * step):
            key, value = written[1], written[2]
            if _type_of(key) != str_type or used == len(signatures):
                return False
            kind, signature, number = _type_of(value), _string_hash(key) * _MIXER, 1.0
            if kind == str_type:
                signature += _string_hash(value) + 1  # the empty string's hash is 0
            elif kind == int_type:
                number = _as_int(value, address + 3 * step)
            elif _contains(floats, kind) == 1:
                number = _as_float(value)
            else:
                return False
            if written[3] or not abs(number) <= LARGEST:
                return False
            signatures[used], values[used] = signature, number
            used += 1
        starts[index + 1] = used
    return True


@_compiled
def _probe(slots: Ids, signatures: Ids, numbers: Ids, inserting: bool) -> None:
    mask = len(slots) - 1
    for index in range(len(signatures)):
        signature = signatures[index]
        at = signature & mask
        while slots[at, 0] != signature and slots[at, 1] != MISSING:
            at = (at + 1) & mask
        if inserting:
            slots[at, 0], slots[at, 1] = signature, index
        numbers[index] = slots[at, 1]
