"""Runs a traced function where its tensors are, on their own memory."""

import functools
import types
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils import dlpack

from graphcore.bridge import Half
from graphcore.errors import ProgramError
from graphcore_ops.ir.primitive import Array
from graphcore_runtime.cuda import CUDAPlace
from graphcore_runtime.neighbours import Neighbour
from graphcore_runtime.places import CPUPlace, Place

_HOST, _PYTORCH = CPUPlace(), Neighbour(torch._C.__file__)
# Work on an input of this many elements outlasts putting PyTorch's threads to sleep and waking them.
_LARGE = 1 << 17


def _is_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def has_data(tensor: Tensor) -> bool:
    """A meta tensor has none, and nor may a subclass, such as the fake tensors that tracing uses."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def kind_of_place(tensors: Sequence[Tensor]) -> type[Place]:
    if len(found := {tensor.device for tensor in tensors}) > 1:
        raise ProgramError(
            f"the module and its input must be on one device, not {' and '.join(sorted(map(str, found)))}"
        )
    if _is_on_gpu(first := tensors[0]):
        return CUDAPlace
    if first.is_cpu or first.is_meta:
        return CPUPlace
    raise NotImplementedError(f"tensors on {first.device} are not supported; use the CPU or a CUDA device")


def run(half: Half, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Autograd must be off, as it is inside a Function."""
    if _is_on_gpu(tensors[0]):
        return _run_on_gpu(half, tensors)
    return [torch.from_numpy(np.asarray(x)) for x in _run_on_host(half, [tensor.numpy() for tensor in tensors])]


def run_to_host(half: Half, tensors: Sequence[Tensor]) -> list[Array]:
    if _is_on_gpu(tensors[0]):
        return [x.numpy(force=True) for x in _run_on_gpu(half, tensors)]
    return _run_on_host(half, [(tensor.detach() if tensor.requires_grad else tensor).numpy() for tensor in tensors])


def _run_on_host(half: Half, arrays: Sequence[Array]) -> list[Array]:
    return _PYTORCH.beside(torch.get_num_threads(), arrays[0].size >= _LARGE, half, _HOST, arrays)


@functools.cache
def _gpu(index: int) -> CUDAPlace:
    place = CUDAPlace(index)
    place.device_id = index  # under mpiexec, 0 would have stood for the rank's own GPU
    return place


def _run_on_gpu(half: Half, tensors: Sequence[Tensor]) -> list[Tensor]:
    """CuPy works on PyTorch's current stream meanwhile, so neither has to wait for the other."""
    with torch.cuda.device(tensors[0].device):
        place, handle = _gpu(torch.cuda.current_device()), torch.cuda.current_stream().cuda_stream
        cupy, stream = place.xp, types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))
        with cupy.cuda.Device(place.device_id), cupy.cuda.Stream.from_external(stream):
            results = half(place, [cupy.from_dlpack(tensor.detach()) for tensor in tensors])
            return [dlpack.from_dlpack(place.adopt(x)) for x in results]
