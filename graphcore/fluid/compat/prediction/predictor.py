"""Fluid's predictor: an inference model with a scope and an executor of its own."""

from __future__ import annotations

import copy
import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphcore.errors import fail
from graphcore.fluid.compat.prediction.config import AnalysisConfig, NativeConfig
from graphcore.fluid.executor import Executor
from graphcore.fluid.io.inference import load_model
from graphcore.program.program import Program
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.cuda import CUDAPlace
from graphcore_runtime.places import CPUPlace
from graphcore_runtime.state.scope import Scope
from graphcore_runtime.state.tensor import LoDTensor, from_dlpack


class PaddleDType(enum.Enum):
    FLOAT32 = np.dtype("float32")
    INT64 = np.dtype("int64")
    INT32 = np.dtype("int32")
    UINT8 = np.dtype("uint8")
    # Fluid's predictor has none of these, though its models may.
    FLOAT64 = np.dtype("float64")
    FLOAT16 = np.dtype("float16")
    INT16 = np.dtype("int16")
    INT8 = np.dtype("int8")
    BOOL = np.dtype("bool")


class PaddleBuf:
    """A tensor's elements, flat. A list gives float32."""

    def __init__(self, data: ArrayLike = ()) -> None:
        self.reset(data)

    def reset(self, data: ArrayLike) -> None:
        self._array: Array = data.flatten() if isinstance(data, np.ndarray) else np.array(data, "float32").ravel()

    def length(self) -> int:
        """The size in bytes."""
        return self._array.nbytes

    def empty(self) -> bool:
        return not self._array.size

    def tolist(self, dtype: str) -> list[Any]:
        if self._array.dtype != dtype:
            raise fail(f"the buffer holds {self._array.dtype}, not {dtype}")
        elements: list[Any] = self._array.tolist()
        return elements

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")


class PaddleTensor:
    """An input or output of `run`. `shape` and `lod`, which holds offsets, may be set afterwards."""

    def __init__(
        self, data: ArrayLike = (), name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True
    ) -> None:
        array = np.asarray(from_dlpack(data))
        self.data, self.shape, self.name, self.lod = PaddleBuf(array), list(array.shape), name, list(lod)

    @property
    def dtype(self) -> PaddleDType:
        return PaddleDType(self.data._array.dtype)

    @dtype.setter
    def dtype(self, dtype: PaddleDType) -> None:
        """The buffer knows its own type, and `run` converts it to the input's."""

    def as_ndarray(self) -> Array:
        return _shaped(self.name, self.data._array, self.shape).copy()


class ZeroCopyTensor:
    """A handle on one input or output of a predictor, for `zero_copy_run`."""

    def __init__(self, variable: Variable) -> None:
        self._variable, self._tensor = variable, LoDTensor()
        self._shape: list[int] | None = None

    def reshape(self, shape: Sequence[int]) -> None:
        """Set the shape that the next data will be given."""
        self._shape = list(shape)

    def copy_from_cpu(self, data: ArrayLike) -> None:
        array, shape, self._shape = np.asarray(from_dlpack(data)), self._shape, None
        self._tensor.set(array.reshape(shape) if shape and array.ndim == 1 and min(shape) >= 0 else array)

    def copy_to_cpu(self) -> Array:
        if not self._tensor._is_initialized():
            raise fail(f"{self._variable.name!r} has not been given a value, by copy_from_cpu or by a run")
        return np.array(self._tensor)

    def shape(self) -> list[int]:
        return self._shape or self._tensor.shape()

    def type(self) -> PaddleDType:
        tensor = self._tensor
        return PaddleDType(tensor.contents[0].dtype if tensor._is_initialized() else self._variable.layout.dtype)

    def lod(self) -> list[list[int]]:
        return self._tensor.lod()

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        self._tensor.set_lod(lod)


class AnalysisPredictor:
    """Threads may share a predictor for `run`. For `zero_copy_run`, each needs a `clone`."""

    def __init__(self, config: AnalysisConfig, handle_type: type[ZeroCopyTensor] = ZeroCopyTensor) -> None:
        self._handle_type = handle_type
        self._executor = Executor(CUDAPlace(config.gpu_device_id()) if config.use_gpu() else CPUPlace())
        self._scope, self._by_name = Scope(), config.specify_input_name()
        self._program = load_model(*config._files(), self._scope)
        self._new_handles()

    def _new_handles(self) -> None:
        self._inputs = {name: self._new_handle(name) for name in self._program.feed_names}
        self._outputs = {name: self._new_handle(name) for name in self._program.fetch_names}
        self._latest_feed: dict[str, LoDTensor] | None = None

    def _new_handle(self, name: str) -> ZeroCopyTensor:
        return self._handle_type(self._program.global_block().var(name))

    def clear_intermediate_tensor(self) -> None:
        """Empty the handles. Nothing else outlives a run."""
        self._latest_feed = None
        for handle in (*self._inputs.values(), *self._outputs.values()):
            handle._tensor = LoDTensor()

    def try_shrink_memory(self) -> int:
        """Also give back the memory that is kept for later runs, which those then have to ask for again."""
        self.clear_intermediate_tensor()
        self._executor.close()
        return 0

    def clone(self) -> AnalysisPredictor:
        """A predictor that shares this one's parameters and plans."""
        clone = copy.copy(self)
        clone._new_handles()
        return clone

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:
        """The outputs for one tensor for each input, in the order of `get_input_names()`."""
        names = [given.name for given in inputs] if self._by_name else self._program.feed_names
        self._require_all(inputs)
        feed = {}
        for name, given in zip(names, inputs, strict=True):
            feed[name] = LoDTensor((_shaped(name, given.data._array, given.shape), ()))
            try:
                feed[name].set_lod(given.lod)
            except ValueError as error:
                raise fail(f"the LoD of {name!r} is wrong: {error}") from None
        return [PaddleTensor(result, name, result.lod()) for name, result in self._run(feed, self.get_output_names())]

    def zero_copy_run(self) -> bool:
        """Compute the output handles' data from the input handles'."""
        feed = {name: handle._tensor for name, handle in self._inputs.items() if handle._tensor._is_initialized()}
        for name, result in self._run(feed, list(self._outputs)):
            self._outputs[name]._tensor = result
        self._latest_feed = {name: LoDTensor(tensor.contents) for name, tensor in feed.items()}
        return True

    def _require_all(self, inputs: Sequence[object]) -> None:
        if len(inputs) != len(self._inputs):
            raise fail(f"the model takes the inputs {self.get_input_names()}, but was given {len(inputs)}")

    def _run(self, feed: dict[str, Any], names: list[str]) -> zip[tuple[str, LoDTensor]]:
        results = self._executor.run(self._program, feed, names, scope=self._scope, return_numpy=False)
        return zip(names, results, strict=True)

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._program.fetch_names)

    def get_input_tensor(self, name: str) -> ZeroCopyTensor:
        return _handle(self._inputs, name)

    def get_output_tensor(self, name: str) -> ZeroCopyTensor:
        """A handle on an output, or on any other variable of the model, which later runs then compute too."""
        if name not in self._outputs and self._program.global_block().has_var(name):
            self._outputs[name] = handle = self._new_handle(name)
            if self._latest_feed is not None:
                ((_, handle._tensor),) = self._run(self._latest_feed, [name])
        return _handle(self._outputs, name)

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        return {name: list(self._program.global_block().var(name).shape) for name in self._inputs}

    def program(self) -> Program:
        return self._program

    def scope(self) -> Scope:
        return self._scope

    def get_serialized_program(self) -> bytes:
        return bytes(self._program.desc.serialize_to_string())


def _handle(handles: dict[str, ZeroCopyTensor], name: str) -> ZeroCopyTensor:
    if name not in handles:
        raise fail(f"{name!r} is not one of {list(handles)}")
    return handles[name]


def _shaped(name: str, elements: Array, shape: Sequence[int]) -> Array:
    if math.prod(shape) != elements.size or min(shape, default=0) < 0:
        raise fail(f"the tensor {name!r} has {elements.size} elements, which do not fill the shape {list(shape)}")
    return elements.reshape(shape or 1)


def create_paddle_predictor(config: AnalysisConfig | NativeConfig) -> AnalysisPredictor:
    """Load the model that `config` names."""
    return AnalysisPredictor(config._as_analysis_config() if isinstance(config, NativeConfig) else config)
