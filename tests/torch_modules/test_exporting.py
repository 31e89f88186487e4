"""PyTorch models with both modules, as ONNX."""

import numpy as np
import pytest
import torch
from support.onnx_runtime import open_session
from torch import nn

from graphcore.torch import CRF, LambdaLayer, export_onnx

pytest.importorskip("onnxscript")
pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")]  # from PyTorch


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole, self.in_part = LambdaLayer(2, 4, 2, r=3, num_heads=2), LambdaLayer(4, 3, 2, r=3, num_heads=1)
        self.in_part.norm_q.eps = 0.1
        self.crf = CRF(3, True, allowed_transitions=np.arange(15).reshape(5, 3) != 8)

    def forward(self, images, tags, mask):
        scores, crf = self.in_part(self.whole(images)).flatten(2).transpose(1, 2), self.crf
        paths = crf.decode_padded(scores, mask), crf.decode_padded(-scores), *crf.nbest(scores, 2, mask)
        return *paths, crf.marginals(scores, mask), crf(scores, tags, mask, "none")


def batch(count, height, width):
    tokens = count, height * width
    return torch.randn(count, 2, height, width), torch.randint(2, tokens), torch.rand(tokens) < 0.7


def test_an_export_agrees_on_other_sizes(tmp_path):
    torch.manual_seed(0)
    model, names, free = Model().eval(), ["images", "tags", "mask"], torch.export.Dim.DYNAMIC
    shapes = [dict.fromkeys(axes, free) for axes in ((0, 2, 3), (0, 1), (0, 1))]
    export_onnx(model, batch(2, 3, 4), tmp_path / "model.onnx", input_names=names, dynamic_shapes=shapes)
    inputs = batch(3, 5, 2)
    found = open_session(tmp_path / "model.onnx").run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
    for result, wanted in zip(found, model(*inputs), strict=True):
        np.testing.assert_allclose(result, wanted.detach().numpy(), atol=1e-4)


def test_the_plain_exporter_names_ours():
    with pytest.raises(torch.onnx.OnnxExporterError, match="export_onnx"):
        torch.onnx.export(CRF(3).eval(), (torch.randn(4, 2, 3), torch.randint(3, (4, 2))), verbose=False)


def test_decoding_to_lists_is_refused():
    class Decoder(CRF):
        forward = CRF.decode

    with pytest.raises(NotImplementedError, match="decode_padded"):
        torch.export.export(Decoder(3), (torch.randn(4, 2, 3),))
