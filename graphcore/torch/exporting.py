"""Exports PyTorch models that hold graphcore's modules as standard ONNX.

PyTorch's exporter leaves one node, a *stand-in*, for each of our operations. Those are then translated as programs are.
"""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphcore.bridge import Trace
from graphcore.torch.operations import TORCH_DTYPES, onnx_stand_in

_DOMAIN = "graphcore"


def export_onnx(
    model: torch.nn.Module,
    args: tuple[Any, ...],
    f: str | os.PathLike[str],
    *,
    kwargs: dict[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Write `model` as the ONNX file `f`. It has the arguments of `torch.onnx.export`, and needs onnxscript."""
    if not importlib.util.find_spec("onnxscript"):
        raise ModuleNotFoundError("PyTorch's exporter needs onnxscript: pip install onnxscript", name="onnxscript")
    from graphcore.torch.translating import OPSET, translate

    token = onnx_stand_in.set(_stand_in)
    try:
        program: Any = torch.onnx.export(
            model,
            args,
            kwargs=kwargs,
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    finally:
        onnx_stand_in.reset(token)
    translate(program.model, _DOMAIN)
    program.save(f)


def _stand_in(trace: Trace, tensors: Sequence[Tensor], settings: dict[str, int]) -> Sequence[Tensor]:
    return torch.onnx.ops.symbolic_multi_out(
        f"{_DOMAIN}::{trace.name}",
        tensors,
        {name: int(value) for name, value in settings.items()},
        dtypes=[TORCH_DTYPES[y.dtype] for y in trace.outputs],
        shapes=[trace.largest_shape(y, [x.shape for x in tensors]) for y in trace.outputs],
        version=1,
    )
