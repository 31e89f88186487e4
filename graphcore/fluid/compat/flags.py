"""Fluid's global flags. Two of them do something: the rest tuned Paddle's allocators and kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphcore.errors import fail, suggestion, wrong_type
from graphcore.formats.paddle import provenance
from graphcore.lowering import instruments

__all__ = ["get_flags", "set_flags"]

_CHECK = "FLAGS_check_nan_inf"

_idle: dict[str, Any] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_benchmark": False,
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cpu_deterministic": False,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_enable_parallel_graph": False,
    "FLAGS_fraction_of_cpu_memory_to_use": 1.0,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_free_idle_chunk": False,
    "FLAGS_free_when_no_cache_hit": False,
    "FLAGS_fuse_parameter_groups_size": 1,
    "FLAGS_fuse_parameter_memory_size": -1.0,
    "FLAGS_init_allocated_mem": False,
    "FLAGS_initial_cpu_memory_in_mb": 500,
    "FLAGS_inner_op_parallelism": 0,
    "FLAGS_memory_fraction_of_eager_deletion": 1.0,
    "FLAGS_paddle_num_threads": 1,
    "FLAGS_sync_nccl_allreduce": True,
    "FLAGS_use_mkldnn": False,
    "FLAGS_use_pinned_memory": True,
    "FLAGS_use_system_allocator": False,
}


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The value of one flag, or of several, by name."""
    known = _idle | provenance.flags | {_CHECK: instruments.active.check_nan_inf}
    names = [flags] if isinstance(flags, str) else list(flags)
    for name in names:
        if name not in known:
            raise fail(f"there is no flag {name!r}{suggestion(name, known)}")
    return {name: known[name] for name in names}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set flags for the whole process. With FLAGS_check_nan_inf, a run fails at the first NaN or infinity.

    With FLAGS_weights_trained_by set to "fluid", layers that are built from then on have Fluid's quirks.
    """
    if not isinstance(flags, Mapping):
        raise wrong_type(f"set_flags takes a dict from names to values, not {type(flags).__name__}")
    get_flags(list(flags))
    if provenance.FLAG in flags:
        provenance.flags[provenance.FLAG] = provenance.checked_trainer(flags[provenance.FLAG])
    _idle.update({name: value for name, value in flags.items() if name in _idle})
    if _CHECK in flags:
        instruments.active = instruments.active._replace(check_nan_inf=instruments.is_true(flags[_CHECK]))
