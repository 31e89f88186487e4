"""Programs and their parts, under the module name that Fluid gave them."""

import os
from collections.abc import Sequence

from graphcore.dtypes import var_type as convert_np_dtype_to_dtype_
from graphcore.fluid.backward import grad_var_name
from graphcore.fluid.compat.flags import get_flags, set_flags
from graphcore.fluid.compat.inert import (
    device_guard,
    in_dygraph_mode,
    is_compiled_with_xpu,
    memory_optimize,
    release_memory,
)
from graphcore.fluid.compat.internals.op_protos import OpProtoHolder as OpProtoHolder
from graphcore.fluid.compat.version import require_version
from graphcore.formats.paddle.program_reader import parse_program
from graphcore.formats.paddle.program_writer import ProgramDesc
from graphcore.program.block import Block
from graphcore.program.operator import Operator
from graphcore.program.program import (
    FileFormat,
    Program,
    default_main_program,
    default_startup_program,
    name_scope,
    program_guard,
)
from graphcore.program.program import switch_main_program as switch_main_program
from graphcore.program.program import switch_startup_program as switch_startup_program
from graphcore.program.variable import Parameter, Variable
from graphcore_runtime.cuda import CUDAPlace, get_cuda_device_count
from graphcore_runtime.distributed.ranks import world
from graphcore_runtime.places import CPUPlace

__all__ = [
    "Block",
    "Operator",
    "Parameter",
    "Program",
    "Variable",
    "convert_np_dtype_to_dtype_",
    "cpu_places",
    "cuda_pinned_places",
    "cuda_places",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "get_flags",
    "grad_var_name",
    "in_dygraph_mode",
    "is_compiled_with_cuda",
    "is_compiled_with_xpu",
    "memory_optimize",
    "name_scope",
    "program_guard",
    "release_memory",
    "require_version",
    "set_flags",
]

Program.file_format = FileFormat(ProgramDesc, parse_program)


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """`device_count` CPU places; by default as many as the environment's CPU_NUM, or one."""
    return [CPUPlace()] * (int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count)


cuda_pinned_places = cpu_places


def cuda_places(device_ids: int | Sequence[int] | None = None) -> list[CUDAPlace]:
    """These GPUs; by default those in the environment's FLAGS_selected_gpus, or all. Having none is an error.

    Under `mpiexec` the default is this rank's own GPU.
    """
    if device_ids is None and world():
        device_ids = 0
    if device_ids is None:
        selected = os.environ.get("FLAGS_selected_gpus")  # noqa: SIM112
        device_ids = [int(each) for each in selected.split(",")] if selected else range(get_cuda_device_count() or 1)
    return [CUDAPlace(each) for each in (device_ids if isinstance(device_ids, Sequence) else [device_ids])]


def is_compiled_with_cuda() -> bool:
    """Whether CUDAPlace can be used: CuPy is installed and finds a GPU."""
    return get_cuda_device_count() > 0


def _get_var(name: str, program: Program | None = None) -> Variable:
    """The variable of that name in `program`, or in the default one."""
    return (program or default_main_program()).global_block().var(name)


def _current_expected_place() -> None:
    """None, as in Fluid outside dygraph mode."""


def _dygraph_tracer() -> None:
    """None, as in Fluid outside dygraph mode."""


def _cpu_num() -> int:
    return len(cpu_places())
