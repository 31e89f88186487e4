"""Cutting images and videos up, and moving the pieces between axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.fluid._layer_call import LayerCall
from graphcore.fluid.layers._convolution.image_layout import PerAxis, per_axis
from graphcore.fluid.layers._tensor.creation import create_global_var
from graphcore.program import names
from graphcore.program.variable import Variable


def unfold(
    x: Variable,
    kernel_sizes: PerAxis,
    strides: PerAxis = 1,
    paddings: PerAxis = 0,
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Variable:
    """Each window of the images as a column: [N, C * taps, positions]. Four `paddings` are top, left, bottom, right."""
    given = {"kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    attrs: dict[str, Any] = {argument: per_axis("unfold", argument, each, 2) for argument, each in given.items()}
    count = 4 if np.size(paddings) == 4 else 2
    attrs["paddings"] = per_axis("unfold", "paddings", paddings, count) * (4 // count)
    return LayerCall("unfold", name).op("unfold", {"X": x}, output="Y", **attrs)


def space_to_depth(x: Variable, blocksize: int, name: str | None = None) -> Variable:
    """[N, C, H, W] as [N, C * b * b, H / b, W / b], in the order of Darknet's reorg layer, which is not by blocks."""
    return LayerCall("space_to_depth", name).op("space_to_depth", {"X": x}, blocksize=blocksize)


def temporal_shift(x: Variable, seg_num: int, shift_ratio: float = 0.25, name: str | None = None) -> Variable:
    """In clips of `seg_num` frames, a share of the channels comes from the frame before, and as many from the next."""
    attrs: dict[str, Any] = {"seg_num": seg_num, "shift_ratio": float(shift_ratio)}
    return LayerCall("temporal_shift", name).op("temporal_shift", {"X": x}, **attrs)


def random_crop(x: Variable, shape: Sequence[int], seed: int | Variable | None = None) -> Variable:
    """A random window of `shape` on the last axes, drawn for each sample. A `seed` fixes the series of crops."""
    layer = LayerCall("random_crop")
    if seed is not None and not isinstance(seed, Variable):
        seed = create_global_var([1], seed, "int64", True, name=names.generate("random_crop_seed"))
    outputs = {"Out": 1, "SeedOut": [] if seed is None else [seed]}
    return layer.multi_op("random_crop", {"X": x, "Seed": seed}, outputs, shape=list(shape))[0]  # type: ignore[arg-type]
