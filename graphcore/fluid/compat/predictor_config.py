"""Where a predictor finds its model, and where it runs."""

from __future__ import annotations

import dataclasses
import enum
import os
from typing import Any

from graphcore.errors import fail, unsupported
from graphcore.formats.folders import PathLike

# Each of these picks among Paddle's implementations, logs or optimizations, and changes no result.
_TUNING = [
    "delete_pass",
    "disable_glog_info",
    "enable_memory_optim",
    "enable_mkldnn",
    "enable_profile",
    "set_cpu_math_library_num_threads",
    "set_mkldnn_cache_capacity",
    "set_mkldnn_op",
    "set_optim_cache_dir",
    "switch_ir_debug",
    "switch_ir_optim",
    "switch_use_feed_fetch_ops",
]
_ENGINES = ["enable_lite_engine", "enable_quantizer", "enable_tensorrt_engine", "set_trt_dynamic_shape_info"]


class AnalysisConfig:
    """Takes an inference model's folder, or the paths of its program and of its combined parameters."""

    Precision = enum.Enum("Precision", "Float32 Int8 Half")

    def __init__(self, model: PathLike | AnalysisConfig = "", params_file: PathLike | None = None, /) -> None:
        self._folder = self._program = self._parameters = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._device_id: int | None = None
        self._by_name = False
        if isinstance(model, AnalysisConfig):
            vars(self).update(vars(model))
        else:
            self.set_model(model, params_file)

    def set_model(self, model: PathLike, params_file: PathLike | None = None, /) -> None:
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

    def enable_use_gpu(self, memory_pool_init_size_mb: int, device_id: int = 0) -> None:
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

    def __getattr__(self, name: str) -> Any:
        if name in _TUNING:
            return lambda *args, **kwargs: None
        if name in _ENGINES:
            raise unsupported(f"AnalysisConfig.{name}")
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
