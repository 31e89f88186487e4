"""Programs and their parts, under the module name that Fluid gave them."""

import os

from graphcore.dtypes import var_type as convert_np_dtype_to_dtype_
from graphcore.fluid.backward import grad_var_name
from graphcore.program.block import Block
from graphcore.program.operator import Operator
from graphcore.program.program import Program, default_main_program, default_startup_program, name_scope, program_guard
from graphcore.program.variable import Parameter, Variable
from graphcore_runtime.places import CPUPlace

__all__ = [
    "Block",
    "Operator",
    "Parameter",
    "Program",
    "Variable",
    "convert_np_dtype_to_dtype_",
    "cpu_places",
    "default_main_program",
    "default_startup_program",
    "grad_var_name",
    "in_dygraph_mode",
    "name_scope",
    "program_guard",
]


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """`device_count` CPU places; by default as many as the environment's CPU_NUM, or one."""
    return [CPUPlace()] * (int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count)


def in_dygraph_mode() -> bool:
    """Always false: every program here is a static graph."""
    return False
