"""The names that Fluid exported from its compiled core."""

from graphcore.dtypes import VarType
from graphcore.errors import ProgramError, unsupported
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.scope import Scope
from graphcore_runtime.tensor import LoDTensor

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "EnforceNotMet",
    "LoDTensor",
    "Place",
    "Scope",
    "Tensor",
    "VarDesc",
    "is_compiled_with_cuda",
]

EnforceNotMet = ProgramError
Tensor = LoDTensor


class VarDesc:
    VarType = VarType


def CUDAPlace(device_id: int) -> Place:
    raise unsupported("CUDAPlace")


def is_compiled_with_cuda() -> bool:
    return False
