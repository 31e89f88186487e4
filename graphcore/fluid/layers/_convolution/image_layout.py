"""What the image layers share: where the channels are, and arguments given for each spatial axis.

Primitives take [batch, channels, *spatial axes]. An op on channels-last data transposes around them.
"""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphcore.errors import fail, wrong_type
from graphcore.fluid._layer_call import require_choice, require_variable
from graphcore.optypes.convolution.image_layout import FORMATS, is_channels_last
from graphcore.program.variable import Variable

# One number for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
# That, or a (before, after) pair for each axis, flat or nested, or "SAME" or "VALID".
Padding: TypeAlias = PerAxis | Sequence[Sequence[int]] | str


def channel_axis(layer: str, x: Variable, data_format: str, rank: int | None = None) -> int:
    """Check that `x` is a batch of images, with `rank` spatial axes if that is given."""
    require_variable(layer, input=x)
    require_choice(layer, "the data format", data_format, FORMATS[rank or 2])
    if len(x.shape) < 2 or rank not in (None, len(x.shape) - 2):
        raise fail(f"{layer} needs {data_format} data, not {x.describe()}")
    return len(x.shape) - 1 if is_channels_last(data_format) else 1


def channel_count(layer: str, x: Variable, axis: int) -> int:
    if x.shape[axis] < 1:
        raise fail(f"{layer} needs a known number of channels on axis {axis} of {x.describe()}")
    return x.shape[axis]


def per_axis(layer: str, argument: str, given: Any, count: int) -> list[int]:
    items = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * count
    if len(items) != count or not all(isinstance(item, numbers.Integral) for item in items):
        raise wrong_type(f"{layer}: {argument} must be an integer or {count} of them, not {given!r}")
    return [int(item) for item in items]


def padding_attributes(layer: str, padding: Any, rank: int, channels_at: int) -> dict[str, Any]:
    """An op's `paddings`, one number for each axis or two if the sides differ, and its `padding_algorithm`."""
    if isinstance(padding, str):
        require_choice(layer, "padding", padding.upper(), ("SAME", "VALID"))
        return {"paddings": [0] * rank, "padding_algorithm": padding.upper()}
    listed = isinstance(padding, list | tuple | np.ndarray)
    if listed and len(padding) == rank + 2 and np.ndim(padding[0]):
        pairs = [per_axis(layer, "each pair of padding", pair, 2) for pair in padding]
        if any(pairs.pop(channels_at) + pairs.pop(0)):
            raise fail(f"{layer}: padding {padding} pads the batch or the channels")
        padding = [side for pair in pairs for side in pair]
    sides = per_axis(layer, "padding", padding, 2 * rank if listed and len(padding) == 2 * rank else rank)
    symmetric = len(sides) > rank and sides[::2] == sides[1::2]
    return {"paddings": sides[::2] if symmetric else sides, "padding_algorithm": "EXPLICIT"}
