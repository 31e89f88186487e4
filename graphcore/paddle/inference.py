"""Paddle 2's predictor, as `paddle.inference`. It is Fluid's, with other names and tensors of rank 0."""

from __future__ import annotations

import copy
import enum
import sys
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

import graphcore
from graphcore.errors import fail, wrong_type
from graphcore.fluid.compat.absent import explain_missing_names
from graphcore.fluid.compat.prediction.config import AnalysisConfig
from graphcore.fluid.compat.prediction.predictor import AnalysisPredictor, PaddleDType, ZeroCopyTensor
from graphcore.fluid.compat.refused import refused
from graphcore.formats.model_files import find_model
from graphcore.lowering.inputs import convert
from graphcore_runtime.places import to_host
from graphcore_runtime.state.tensor import LoDTensor, from_dlpack

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]

Config, DataType, PrecisionType = AnalysisConfig, PaddleDType, AnalysisConfig.Precision
PlaceType = enum.Enum("PlaceType", {"UNK": -1, "CPU": 0, "GPU": 1, "XPU": 2, "CUSTOM": 4})


class Tensor(ZeroCopyTensor):
    """A handle on one input or output of a predictor."""

    def copy_from_cpu(self, data: ArrayLike) -> None:
        """Hold a copy of `data`, in the input's dtype. Its own shape counts, whatever `reshape` was told."""
        self._hold(np.array(convert(self._variable, data), order="C"), self._tensor.contents[1])

    def share_external_data(self, data: Any) -> None:
        """Hold `data` itself: an array, a LoDTensor, or another library's tensor. Runs read it, and never write it."""
        if isinstance(data, LoDTensor):
            self._hold(*data.contents)
        elif hasattr(data, "__dlpack__"):
            self._hold(from_dlpack(data), self._tensor.contents[1])
        else:
            raise wrong_type(f"{self._variable.name!r} can share an array or a tensor, but not a {type(data).__name__}")

    def _hold(self, array: Any, lod: tuple[Any, ...]) -> None:
        self._tensor.contents, self._shape = (array, lod), None


class Predictor:
    """Threads may share a predictor for `run(inputs)`. To use handles, each needs a `clone`."""

    register_output_hook = refused("Predictor.register_output_hook", "get_output_handle takes any variable's name")

    def __init__(self, config: AnalysisConfig) -> None:
        if not isinstance(config, AnalysisConfig):
            raise wrong_type(f"a predictor is made from a Config, not from {config!r:.100}")
        if config.model_dir() and not (config.prog_file() or config.model_from_memory()):
            config, (folder, program, parameters) = Config(config), find_model(config.model_dir())
            config.set_prog_file(folder / program)
            config.set_params_file(folder / parameters if parameters else "")
        self._fluid = AnalysisPredictor(config, Tensor)

    def get_input_names(self) -> list[str]:
        return self._fluid.get_input_names()

    def get_output_names(self) -> list[str]:
        return self._fluid.get_output_names()

    def get_input_handle(self, name: str) -> Tensor:
        return self._fluid.get_input_tensor(name)  # type: ignore[return-value]

    def get_output_handle(self, name: str) -> Tensor:
        """A handle on an output, or on any other variable of the model, which later runs then compute too."""
        return self._fluid.get_output_tensor(name)  # type: ignore[return-value]

    @overload
    def run(self) -> None: ...
    @overload
    def run(self, inputs: Sequence[Any]) -> list[Any]: ...
    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """Compute the output handles' data from the input handles'.

        Or, given an array for each of `get_input_names()`, return the outputs, without copying either. Sequences go
        in and come out as LoDTensors.
        """
        if inputs is None:
            self._fluid.zero_copy_run()
            return None
        if not isinstance(inputs, list | tuple):
            raise wrong_type(f"run takes a list with an array for each input, not a {type(inputs).__name__}")
        self._fluid._require_all(inputs)
        results = self._fluid._run(dict(zip(self.get_input_names(), inputs, strict=True)), self.get_output_names())
        return [result if result.contents[1] else to_host(result.contents[0]) for _, result in results]

    def clone(self) -> Predictor:
        """A predictor with handles of its own, which shares this one's parameters and plans."""
        clone = copy.copy(self)
        clone._fluid = self._fluid.clone()
        return clone

    def clear_intermediate_tensor(self) -> None:
        """Empty the handles. Nothing else outlives a run."""
        self._fluid.clear_intermediate_tensor()

    def try_shrink_memory(self) -> int:
        """Also give back the memory that is kept for later runs, which those then have to ask for again."""
        return self._fluid.try_shrink_memory()


class PredictorPool:
    """`size` clones of one predictor."""

    def __init__(self, config: AnalysisConfig, size: int) -> None:
        if size < 1:
            raise fail(f"a pool needs at least one predictor, not {size}")
        first = Predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < len(self._predictors):
            raise fail(f"the pool has {len(self._predictors)} predictors, so none has the index {index}")
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2 spells it


def create_predictor(config: AnalysisConfig) -> Predictor:
    """Load the model that `config` names."""
    return Predictor(config)


def get_version() -> str:
    """The release whose predictor this stands in for, and our own."""
    return f"version: 2.6.2\ngraphcore: {graphcore.__version__}\n"


def get_num_bytes_of_data_type(dtype: PaddleDType) -> int:
    return int(dtype.value.itemsize)


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as from a Paddle that was built without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version

explain_missing_names(sys.modules[__name__])
