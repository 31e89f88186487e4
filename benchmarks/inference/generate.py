"""Export well-known architectures from paddlepaddle 2.6, with seeded RANDOM weights."""

import shutil

import numpy as np
import paddle
from common import MODELS, describe, make_inputs
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import models


class Encoder(nn.Layer):
    """A sentence classifier with the sizes of ERNIE 3.0 nano, but a smaller vocabulary."""

    def __init__(self, width=312):
        super().__init__()
        self.words, self.places, self.segments = (nn.Embedding(count, width) for count in (8000, 512, 2))
        self.norm, self.pool, self.head = nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, 5)
        self.layers = nn.LayerList(
            nn.TransformerEncoderLayer(width, 12, 4 * width, activation="gelu") for _ in range(4)
        )

    def forward(self, ids, segments):
        places = paddle.cumsum(paddle.ones_like(ids), 1) - 1
        mask = (ids == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        x = self.norm(self.words(ids) + self.places(places) + self.segments(segments))
        for layer in self.layers:
            x = layer(x, mask)
        return F.softmax(self.head(paddle.tanh(self.pool(x[:, 0])))), x


class Recurrent(nn.Layer):
    """Two bidirectional layers, and then a class for the text or the best tags."""

    def __init__(self, kind, tagging):
        super().__init__()
        self.words, self.rnn = nn.Embedding(8000, 128), kind(128, 128, 2, direction="bidirect")
        self.head, self.tagging = nn.Linear(256, 59), tagging
        if tagging:
            self.decoder = paddle.text.ViterbiDecoder(self.create_parameter([59, 59]))

    def forward(self, ids, lengths):
        x, _ = self.rnn(self.words(ids), sequence_length=lengths)
        return self.decoder(self.head(x) * 50, lengths) if self.tagging else self.head(x.max(1))


class UNet(nn.Layer):
    def __init__(self):
        super().__init__()

        def stage(given, made):
            return nn.Sequential(nn.Conv2D(given, made, 3, padding=1), nn.BatchNorm2D(made), nn.ReLU())

        self.down = nn.LayerList([stage(3, 16), stage(16, 32), stage(32, 64)])
        self.up, self.head = nn.LayerList([stage(96, 32), stage(48, 16)]), nn.Conv2D(16, 4, 1)

    def forward(self, x):
        fine = self.down[0](x)
        middle = self.down[1](F.max_pool2d(fine, 2))
        x = self.down[2](F.max_pool2d(middle, 2))
        for layer, skip in zip(self.up, [middle, fine]):
            x = layer(paddle.concat([F.interpolate(x, paddle.shape(skip)[2:], mode="bilinear"), skip], 1))
        return F.softmax(self.head(x), 1)


IMAGES = [{"x": "image 1x3x224x224"}, {"x": "image 2x3x160x192"}]
TEXTS = [{"ids": "ids 1x64 8000", "lengths": "int64 1 64"}, {"ids": "ids 3x17 8000", "lengths": "int64 3 17,5,11"}]
PAIRS = [{"ids": f"ids {size} 8000", "segments": f"ids {size} 2"} for size in ("1x128", "3x17")]
GENERATED = {
    "resnet18": (models.resnet18, IMAGES),
    "resnet50": (models.resnet50, IMAGES),
    "mobilenet_v1": (models.mobilenet_v1, IMAGES),
    "mobilenet_v2": (models.mobilenet_v2, IMAGES),
    "mobilenet_v3_small": (models.mobilenet_v3_small, IMAGES),
    "shufflenet_v2": (models.shufflenet_v2_x1_0, [IMAGES[0], {"x": "image 2x3x224x224"}]),
    "squeezenet": (models.squeezenet1_1, IMAGES),
    "unet": (UNet, IMAGES),
    "ernie_like": (Encoder, PAIRS),
    "bilstm": (lambda: Recurrent(nn.LSTM, False), TEXTS),
    "bigru_viterbi": (lambda: Recurrent(nn.GRU, True), TEXTS),
}


def export(name, build, cases):
    paddle.seed(0)
    np.random.seed(0)
    net = build()
    first, second = ({key: array for key, (array, _) in make_inputs(case).items()} for case in cases)
    # One pass with no momentum gives batch norm real statistics, so that the signal neither dies nor explodes.
    for layer in net.sublayers():
        if hasattr(layer, "_momentum"):
            layer._momentum = 0.0
    with paddle.no_grad():
        net(*[paddle.to_tensor(second[key]) for key in cases[0]])
    net.eval()
    shapes = {key: [a if a == b else None for a, b in zip(first[key].shape, second[key].shape)] for key in cases[0]}
    specs = [paddle.static.InputSpec(shape, str(first[key].dtype), key) for key, shape in shapes.items()]
    folder = MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    paddle.jit.save(net, str(folder / "model"), specs)
    describe(folder, 2, "random", f"paddlepaddle {paddle.__version__}", cases)


if __name__ == "__main__":
    for name, (build, cases) in GENERATED.items():
        if not (MODELS / f"gen_{name}" / "about.json").exists():
            with paddle.utils.unique_name.guard():
                export(f"gen_{name}", build, cases)
