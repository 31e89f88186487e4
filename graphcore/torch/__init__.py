"""The CRF and the lambda layer as PyTorch modules. They replace pytorch-crf's and Holocron's by a change of import."""

import importlib.util

if not importlib.util.find_spec("torch"):
    raise ModuleNotFoundError('graphcore.torch needs PyTorch: pip install "graphcore-fluid[torch]"', name="torch")

from graphcore.torch.crf import CRF
from graphcore.torch.exporting import export_onnx
from graphcore.torch.lambda_layer import LambdaLayer

__all__ = ["CRF", "LambdaLayer", "export_onnx"]
