"""The element types that the primitives share, and the tests of their kinds."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INDEX, SINGLE, DOUBLE = map(np.dtype, ("bool", "int32", "int64", "float32", "float64"))


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def is_single_or_double(dtype: DType) -> bool:
    """The floats that compiled kernels take."""
    return dtype.char in "fd"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_bool(dtype: DType) -> bool:
    return dtype.kind == "b"


def is_real(dtype: DType) -> bool:
    """A bool, an integer or a float: what a tensor may hold."""
    return dtype.kind in "biuf"


def is_of_kind(dtype: DType, kinds: str) -> bool:
    """`kinds` has NumPy's letters: f for floats, i and u for integers, b for bool."""
    return dtype.kind in kinds
