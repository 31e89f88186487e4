"""Fluid 1.8's static-graph API: `import graphcore.fluid as fluid`."""

# Each name is spelled out, so that editors and type checkers see exactly the public ones.
# ruff: isort: skip_file
# fmt: off
from graphcore.fluid import (
    backward as backward, compiler as compiler, core as core, distributed as distributed, executor as executor,
    framework as framework, initializer as initializer, io as io, layer_helper as layer_helper, layers as layers,
    metrics as metrics, nets as nets, optimizer as optimizer, param_attr as param_attr, profiler as profiler,
    unique_name as unique_name,
)
from graphcore.fluid.backward import gradients as gradients
from graphcore.fluid.compat import (
    average as average, debugger as debugger, evaluator as evaluator, install_check as install_check,
    parallel_executor as parallel_executor, wrapped_decorator as wrapped_decorator,
)
from graphcore.fluid.io import data_feeder as data_feeder, reader as reader
from graphcore.fluid.io.checkpoints import (
    load as load, load_program_state as load_program_state, save as save, set_program_state as set_program_state,
)
from graphcore.fluid.optimizer import clip as clip, regularizer as regularizer
from graphcore.fluid.compat.inert import disable_dygraph as disable_dygraph, disable_imperative as disable_imperative
from graphcore.fluid.layer_class import Layer as Layer
from graphcore.fluid.compat.parallel_executor import ParallelExecutor as ParallelExecutor
from graphcore.fluid.compiler import (
    BuildStrategy as BuildStrategy, CompiledProgram as CompiledProgram, ExecutionStrategy as ExecutionStrategy,
)
from graphcore.fluid.core import (
    CPUPlace as CPUPlace, CUDAPinnedPlace as CUDAPinnedPlace, CUDAPlace as CUDAPlace, EnforceNotMet as EnforceNotMet,
    LoDTensor as LoDTensor, LoDTensorArray as LoDTensorArray, Place as Place, Scope as Scope, Tensor as Tensor,
    VarDesc as VarDesc, get_cuda_device_count as get_cuda_device_count,
)
from graphcore.fluid.executor import Executor as Executor, global_scope as global_scope, scope_guard as scope_guard
from graphcore.fluid.framework import (
    Block as Block, Operator as Operator, Parameter as Parameter, Program as Program, Variable as Variable,
    convert_np_dtype_to_dtype_ as convert_np_dtype_to_dtype_, cpu_places as cpu_places,
    cuda_pinned_places as cuda_pinned_places, cuda_places as cuda_places, default_main_program as default_main_program,
    default_startup_program as default_startup_program, device_guard as device_guard, get_flags as get_flags,
    grad_var_name as grad_var_name, in_dygraph_mode as in_dygraph_mode, is_compiled_with_cuda as is_compiled_with_cuda,
    is_compiled_with_xpu as is_compiled_with_xpu, memory_optimize as memory_optimize, name_scope as name_scope,
    program_guard as program_guard, release_memory as release_memory, require_version as require_version,
    set_flags as set_flags,
)
from graphcore.fluid.io.data_feeder import DataFeeder as DataFeeder
from graphcore.fluid.io.lod_tensor import (
    create_lod_tensor as create_lod_tensor, create_random_int_lodtensor as create_random_int_lodtensor,
)
from graphcore.fluid.layers._nn.top_level import data as data, embedding as embedding, one_hot as one_hot
from graphcore.fluid.param_attr import ParamAttr as ParamAttr, WeightNormParamAttr as WeightNormParamAttr
from graphcore.fluid.compat.module_paths import publish as _publish
# fmt: on

_publish()
