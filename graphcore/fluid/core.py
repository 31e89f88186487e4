"""The names that Fluid exported from its compiled core."""

from graphcore.dtypes import VarType
from graphcore.errors import ProgramError, unsupported
from graphcore.fluid.predictor import AnalysisPredictor as AnalysisPredictor
from graphcore.fluid.predictor import PaddleBuf as PaddleBuf
from graphcore.fluid.predictor import PaddleDType as PaddleDType
from graphcore.fluid.predictor import PaddleTensor as PaddleTensor
from graphcore.fluid.predictor import ZeroCopyTensor as ZeroCopyTensor
from graphcore.fluid.predictor import create_paddle_predictor as create_paddle_predictor
from graphcore.fluid.predictor_config import AnalysisConfig as AnalysisConfig
from graphcore.fluid.predictor_config import NativeConfig as NativeConfig
from graphcore.fluid.reader import EOFException as EOFException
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
