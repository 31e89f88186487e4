"""The names that Fluid exported from its compiled core."""

from graphcore.dtypes import VarType
from graphcore.errors import ProgramError
from graphcore.fluid.predictor import AnalysisPredictor as AnalysisPredictor
from graphcore.fluid.predictor import PaddleBuf as PaddleBuf
from graphcore.fluid.predictor import PaddleDType as PaddleDType
from graphcore.fluid.predictor import PaddleTensor as PaddleTensor
from graphcore.fluid.predictor import ZeroCopyTensor as ZeroCopyTensor
from graphcore.fluid.predictor import create_paddle_predictor as create_paddle_predictor
from graphcore.fluid.predictor_config import AnalysisConfig as AnalysisConfig
from graphcore.fluid.predictor_config import NativeConfig as NativeConfig
from graphcore.fluid.reader import EOFException as EOFException
from graphcore_runtime.cuda import CUDAPlace, get_cuda_device_count
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.scope import Scope
from graphcore_runtime.tensor import LoDTensor

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EnforceNotMet",
    "LoDTensor",
    "Place",
    "Scope",
    "Tensor",
    "VarDesc",
    "get_cuda_device_count",
    "is_compiled_with_cuda",
]

EnforceNotMet = ProgramError
Tensor = LoDTensor


class VarDesc:
    VarType = VarType


class CUDAPinnedPlace(CPUPlace):
    """Host memory. CuPy stages its copies through pinned memory by itself."""


def is_compiled_with_cuda() -> bool:
    """Whether CUDAPlace can be used: CuPy is installed and finds a GPU."""
    return get_cuda_device_count() > 0
