"""Fluid's names for element types, and their NumPy equivalents."""

import enum
from typing import Any, TypeAlias

import numpy as np

from graphcore.errors import wrong_type
from graphcore_ops.ir.dtypes import DType


class VarType(enum.IntEnum):
    """Element types and kinds of variable, numbered as in Paddle's files."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    LOD_RANK_TABLE = 12
    LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17
    UINT8 = 20
    INT8 = 21

    def __repr__(self) -> str:
        return f"VarType.{self.name}"

    __str__ = __repr__


# A name such as "float32", a NumPy type, or a VarType or its number.
DTypeSpec: TypeAlias = str | int | type | np.dtype[Any]

_NUMPY_TYPES: dict[int, DType] = {
    member: np.dtype(member.name.lower().replace("fp", "float"))
    for member in VarType
    if member.name.startswith(("BOOL", "INT", "UINT", "FP"))
}
_VAR_TYPES = {dtype: VarType(number) for number, dtype in _NUMPY_TYPES.items()}


def numpy_type(spec: DTypeSpec) -> DType:
    """The NumPy dtype that `spec` names. "int" is int64 and "float" is float64, as in Fluid."""
    try:
        dtype = _NUMPY_TYPES[spec] if isinstance(spec, int) else np.dtype(spec)
        return _NUMPY_TYPES[_VAR_TYPES[dtype]]
    except (KeyError, TypeError):
        raise wrong_type(f"dtype {spec!r} is not one of {', '.join(map(str, _VAR_TYPES))}") from None


def var_type(spec: DTypeSpec) -> VarType:
    return _VAR_TYPES[numpy_type(spec)]
