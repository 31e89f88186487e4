"""The names that Fluid exported from its compiled core."""

from graphcore.dtypes import DTypeSpec, numpy_type
from graphcore.errors import EOFException as EOFException
from graphcore.errors import ProgramError
from graphcore.fluid.compat.prediction.config import AnalysisConfig as AnalysisConfig
from graphcore.fluid.compat.prediction.config import NativeConfig as NativeConfig
from graphcore.fluid.compat.prediction.predictor import AnalysisPredictor as AnalysisPredictor
from graphcore.fluid.compat.prediction.predictor import PaddleBuf as PaddleBuf
from graphcore.fluid.compat.prediction.predictor import PaddleDType as PaddleDType
from graphcore.fluid.compat.prediction.predictor import PaddleTensor as PaddleTensor
from graphcore.fluid.compat.prediction.predictor import ZeroCopyTensor as ZeroCopyTensor
from graphcore.fluid.compat.prediction.predictor import create_paddle_predictor as create_paddle_predictor
from graphcore.fluid.framework import is_compiled_with_cuda
from graphcore.program.desc import BlockDesc as BlockDesc
from graphcore.program.desc import OpDesc as OpDesc
from graphcore.program.desc import VarDesc
from graphcore.program.operator import OpRole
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
_Scope = Scope


class op_proto_and_checker_maker:
    OpRole = OpRole

    @staticmethod
    def kOpRoleAttrName() -> str:
        return "op_role"

    @staticmethod
    def kOpRoleVarAttrName() -> str:
        return "op_role_var"

    @staticmethod
    def kOpNameScopeAttrName() -> str:
        return "op_namescope"


def size_of_dtype(dtype: DTypeSpec) -> int:
    return numpy_type(dtype).itemsize


def grad_var_suffix() -> str:
    return "@GRAD"


def is_compiled_with_mkldnn() -> bool:
    return False


is_compiled_with_brpc = is_compiled_with_dist = is_compiled_with_mkldnn


def save_op_compatible_info(desc: object) -> None:
    """Does nothing: only Paddle's C++ predictor read this table, and it does without."""


class CUDAPinnedPlace(CPUPlace):
    """Host memory. CuPy stages its copies through pinned memory by itself."""
