"""Where a predictor finds its model, and where it runs."""

from __future__ import annotations

import dataclasses
import enum
import functools
import os
import re
from typing import Any

from graphcore.errors import fail, unsupported
from graphcore.fluid.compat.refused import refused
from graphcore.fluid.io.inference import files_with_prefix
from graphcore.formats.folders import PathLike
from graphcore.tables import table

# Each of these picks among Paddle's implementations, logs or optimizations, and changes no result.
_TUNING = (
    "delete_pass disable_mkldnn_fc_passes disable_onnxruntime enable_memory_optim enable_new_executor enable_new_ir"
    " enable_onnxruntime enable_ort_optimization enable_profile exp_disable_mixed_precision_ops"
    " exp_disable_tensorrt_ops exp_enable_use_cutlass set_mkldnn_cache_capacity set_mkldnn_op set_optim_cache_dir"
    " set_optimization_level switch_ir_debug"
)
# So do these, which can be read back. For each: the method that reads it, and the value that it sets by default.
_SWITCHES = {
    "disable_glog_info": ("glog_info_disabled", True),
    "disable_mkldnn": ("mkldnn_enabled", False),
    "enable_mkldnn": ("mkldnn_enabled", True),
    "set_cpu_math_library_num_threads": ("cpu_math_library_num_threads", 1),
    "switch_ir_optim": ("ir_optim", True),
    "switch_use_feed_fetch_ops": ("use_feed_fetch_ops_enabled", True),
}
# What a new config says of itself.
_SETTINGS = {"cpu_math_library_num_threads": 1, "ir_optim": True} | dict.fromkeys(
    "glog_info_disabled lite_engine_enabled mkldnn_enabled mkldnn_int8_enabled onnxruntime_enabled"  # noqa: SIM905
    " shape_range_info_collected tensorrt_dla_enabled tensorrt_dynamic_shape_enabled tensorrt_engine_enabled"
    " tuned_tensorrt_dynamic_shape use_feed_fetch_ops_enabled use_opencl use_xpu".split(),
    False,
)
_OWN_PRECISION = "a model runs in the precision that it was saved in"
# The rest, by a part of their names, with the reason.
_REFUSED = {
    "tensorrt|trt_|shape_range_info|lite_engine|dlnne": "graphcore runs a model with its own kernels",
    "int8|bfloat16|quantizer|_precision": _OWN_PRECISION,
    "[xi]pu|custom_device|opencl|nnadapter|dist_config": "a predictor runs on the CPU or on one CUDA device",
    "save_optim_model": "write a model with fluid.io.save_inference_model",
}


class PassBuilder:
    """Paddle's list of optimizations. graphcore has its own, so this one stays empty."""

    def all_passes(self) -> list[str]:
        return []

    def _ignore(self, *args: object) -> None:
        pass

    append_pass = delete_pass = insert_pass = set_passes = turn_on_debug = _ignore


class AnalysisConfig:
    """Takes the paths of a program and of its combined parameters; a folder that has a `__model__`; or a folder
    and the name that a .pdmodel and a .pdiparams in it share.
    """

    Precision = enum.Enum("Precision", "Float32 Int8 Half Bfloat16", start=0)

    def __init__(self, model: PathLike | AnalysisConfig = "", params_file: PathLike | None = None, /) -> None:
        self._folder = self._program = self._parameters = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._device_id: int | None = None
        self._by_name, self._settings = False, _SETTINGS
        if isinstance(model, AnalysisConfig):
            vars(self).update(vars(model))
        else:
            self.set_model(model, params_file)

    def set_model(self, model: PathLike, params_file: PathLike | None = None, /) -> None:
        if params_file and os.path.isdir(model):
            model, params_file = files_with_prefix(os.path.join(model, params_file))
        paths = (model, "", "") if params_file is None else ("", model, params_file)
        self._folder, self._program, self._parameters = [os.fspath(path) for path in paths]
        self._buffers = None

    def set_prog_file(self, path: PathLike) -> None:
        self._program = os.fspath(path)

    def set_params_file(self, path: PathLike) -> None:
        self._parameters = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int) -> None:
        self._buffers = program[:program_size], params[:params_size]

    def model_dir(self) -> str:
        return self._folder

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._parameters

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: Precision = Precision.Float32
    ) -> None:
        if precision_mode is not self.Precision.Float32:
            raise unsupported(f"enable_use_gpu with {precision_mode}", _OWN_PRECISION)
        self._device_id = device_id

    def disable_gpu(self) -> None:
        self._device_id = None

    def use_gpu(self) -> bool:
        return self._device_id is not None

    def gpu_device_id(self) -> int:
        return self._device_id or 0

    def switch_specify_input_names(self, x: bool = True) -> None:
        """Have `run` match its inputs by their names, not by their order."""
        self._by_name = x

    def specify_input_name(self) -> bool:
        return self._by_name

    def to_native_config(self) -> NativeConfig:
        paths = self._folder, self._program, self._parameters
        return NativeConfig(*paths, self.use_gpu(), self.gpu_device_id(), specify_input_name=self._by_name)

    def pass_builder(self) -> PassBuilder:
        return PassBuilder()

    def summary(self) -> str:
        model = "in memory" if self._buffers else self._program or self._folder
        device = f"gpu:{self._device_id}" if self.use_gpu() else "cpu"
        return table(["Option", "Value"], [["model", model], ["parameters", self._parameters], ["device", device]])

    def _switch(self, setting: str, default: int, *args: int, **kwargs: int) -> None:
        # A new dict, since copies of this config share the old one.
        self._settings = self._settings | {setting: [*args, *kwargs.values(), default][0]}

    def __getattr__(self, name: str) -> Any:
        if name in _TUNING.split():
            return lambda *args, **kwargs: None
        if name in _SWITCHES:
            return functools.partial(self._switch, *_SWITCHES[name])
        if name in _SETTINGS:
            return lambda: self._settings[name]
        for pattern, reason in _REFUSED.items():
            if re.search(pattern, name):
                return refused(f"AnalysisConfig.{name}", reason)
        raise AttributeError(f"AnalysisConfig has no attribute {name!r}")

    def _files(self) -> tuple[Any, Any]:
        """The program and the parameters: each bytes, or else a folder and a name, which is None for a file each."""
        if self._buffers:
            return self._buffers
        if self._program:
            folder, name = os.path.split(self._program)
            return (folder, name), os.path.split(self._parameters) if self._parameters else (folder, None)
        if not self._folder:
            raise fail("the config names no model")
        return (self._folder, "__model__"), (self._folder, None)


@dataclasses.dataclass
class NativeConfig:
    """The older, plainer config."""

    model_dir: str = ""
    prog_file: str = ""
    param_file: str = ""
    use_gpu: bool = False
    device: int = 0
    fraction_of_gpu_memory: float = -1.0
    specify_input_name: bool = False

    def _as_analysis_config(self) -> AnalysisConfig:
        config = AnalysisConfig(self.model_dir) if self.model_dir else AnalysisConfig(self.prog_file, self.param_file)
        config.switch_specify_input_names(self.specify_input_name)
        if self.use_gpu:
            config.enable_use_gpu(0, self.device)
        return config
