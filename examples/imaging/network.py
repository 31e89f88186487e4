"""A small LambdaResNet, and its twin with a 3x3 convolution in place of each lambda layer."""

from collections.abc import Callable

import graphcore.fluid as fluid
from graphcore.fluid import Variable, layers

STEM_WIDTH = 32
STAGE_WIDTHS = (64, 128, 128)
LARGEST_SIDE = 16  # the stem halves an image until it is no larger than this
SMALLEST_SIDE = 4  # and the stages stop halving it here

# Position weights start at unit size by default, which a short schedule has no time to unlearn.
SMALL_WEIGHTS = fluid.initializer.Normal(scale=0.1)

# The layer in the middle of a block, which lets pixels see one another. It keeps its input's shape.
Mixer = Callable[[Variable], Variable]

MIXERS: dict[str, Mixer] = {
    "lambda": lambda x: layers.lambda_layer(x, x.shape[1], dim_k=8, r=5, num_heads=4, param_attr=SMALL_WEIGHTS),
    "conv": lambda x: layers.conv2d(x, x.shape[1], 3, padding=1, bias_attr=False),
}


def convolve(x: Variable, channels: int, size: int = 1, act: str | None = None, gain: float = 1.0) -> Variable:
    """A convolution and its batch norm, whose scale starts at `gain`."""
    x = layers.conv2d(x, channels, size, padding=size // 2, bias_attr=False)
    return layers.batch_norm(x, act, param_attr=fluid.initializer.Constant(gain))


def halve(x: Variable) -> Variable:
    return layers.pool2d(x, 2, "max", pool_stride=2, ceil_mode=True) if min(x.shape[2:]) > SMALLEST_SIDE else x


def bottleneck(x: Variable, channels: int, mix: Mixer) -> Variable:
    """A residual block that narrows to half its channels around the mixer."""
    narrow = layers.batch_norm(mix(convolve(x, channels // 2, act="relu")), "relu")
    shortcut = x if x.shape[1] == channels else convolve(x, channels)
    return layers.relu(shortcut + convolve(narrow, channels, gain=0.5))


def scores(images: Variable, classes: int, mix: Mixer) -> Variable:
    """Each class's logit for each image."""
    x = convolve(images, STEM_WIDTH, 3, "relu")
    while min(x.shape[2:]) > LARGEST_SIDE:
        x = halve(x)
        if min(x.shape[2:]) > LARGEST_SIDE:
            x = convolve(x, STEM_WIDTH, 3, "relu")
    for stage, channels in enumerate(STAGE_WIDTHS):
        x = bottleneck(halve(x) if stage else x, channels, mix)
    return layers.fc(layers.pool2d(x, pool_type="avg", global_pooling=True), classes)
