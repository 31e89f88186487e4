"""The names that Fluid exported from its compiled core."""

import enum

from graphcore.dtypes import VarType
from graphcore.errors import EOFException as EOFException
from graphcore.errors import ProgramError
from graphcore.fluid.compat.predictor import AnalysisPredictor as AnalysisPredictor
from graphcore.fluid.compat.predictor import PaddleBuf as PaddleBuf
from graphcore.fluid.compat.predictor import PaddleDType as PaddleDType
from graphcore.fluid.compat.predictor import PaddleTensor as PaddleTensor
from graphcore.fluid.compat.predictor import ZeroCopyTensor as ZeroCopyTensor
from graphcore.fluid.compat.predictor import create_paddle_predictor as create_paddle_predictor
from graphcore.fluid.compat.predictor_config import AnalysisConfig as AnalysisConfig
from graphcore.fluid.compat.predictor_config import NativeConfig as NativeConfig
from graphcore.fluid.framework import is_compiled_with_cuda
from graphcore_runtime.cuda import CUDAPlace, get_cuda_device_count
from graphcore_runtime.places import CPUPlace, Place
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import LoDTensor

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EnforceNotMet",
    "LoDTensor",
    "LoDTensorArray",
    "Place",
    "Scope",
    "Tensor",
    "VarDesc",
    "get_cuda_device_count",
    "is_compiled_with_cuda",
]

EnforceNotMet = ProgramError
Tensor = LoDTensor
LoDTensorArray = list


class VarDesc:
    VarType = VarType


class op_proto_and_checker_maker:
    class OpRole(enum.IntFlag):
        """The numbers in a saved op's `op_role`. In a Program, see `op.role`."""

        Forward, Backward, Optimize, RPC, Dist, LRSched, Loss = 0, 1, 2, 4, 8, 16, 256


class CUDAPinnedPlace(CPUPlace):
    """Host memory. CuPy stages its copies through pinned memory by itself."""
