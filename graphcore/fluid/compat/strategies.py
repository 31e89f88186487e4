"""Fluid's settings for compiling and scheduling. Nearly all are accepted and change nothing."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import ClassVar, NoReturn

from graphcore.errors import unsupported

_Reduce = enum.Enum("_Reduce", "AllReduce Reduce")
Scale = enum.Enum("Scale", "CoeffNumDevice One Customized")


@dataclasses.dataclass(slots=True)
class BuildStrategy:
    """Fluid's choices of fusion, memory reuse and communication. Only two change results, on several places or ranks.

    They are `gradient_scale_strategy`, and `sync_batch_norm`, which is refused there.
    """

    ReduceStrategy: ClassVar = _Reduce
    GradientScaleStrategy: ClassVar = Scale

    reduce_strategy: _Reduce = _Reduce.AllReduce
    gradient_scale_strategy: Scale = Scale.CoeffNumDevice
    sync_batch_norm: bool = False
    num_trainers: int = 1
    trainer_id: int = 0
    trainers_endpoints: Sequence[str] = ()
    is_distribution: bool = False
    async_mode: bool = False
    nccl_comm_num: int = 1
    use_hierarchical_allreduce: bool = False
    hierarchical_allreduce_inter_nranks: int = 0
    cache_runtime_context: bool = False
    debug_graphviz_path: str = ""
    enable_auto_fusion: bool = False
    enable_backward_optimizer_op_deps: bool = True
    enable_inplace: bool = True
    enable_sequential_execution: bool = False
    fuse_all_optimizer_ops: bool = False
    fuse_all_reduce_ops: bool = True
    fuse_bn_act_ops: bool = False
    fuse_broadcast_ops: bool = True
    fuse_elewise_add_act_ops: bool = False
    fuse_relu_depthwise_conv: bool = False
    memory_optimize: bool | None = None
    mkldnn_enabled_op_types: set[str] = dataclasses.field(default_factory=set)
    remove_unnecessary_lock: bool = True

    def _finalize_strategy_and_create_passes(self) -> NoReturn:
        raise unsupported("adding Paddle's passes to a BuildStrategy", "graphcore's compiler has passes of its own.")


@dataclasses.dataclass(slots=True)
class ExecutionStrategy:
    """Fluid's choices of scheduling, which change no result."""

    num_threads: int = 0
    use_cuda: bool = True
    allow_op_delay: bool = False
    num_iteration_per_drop_scope: int = 100
    num_iteration_per_run: int = 1
    use_experimental_executor: bool = True
    use_thread_barrier: bool = False
