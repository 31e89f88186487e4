"""Arithmetic on boxes, which are `(left, top, right, bottom)`.

As in Fluid, no gradient flows back through a result, unless you set its `stop_gradient` to False.
"""

from collections.abc import Sequence

from graphcore.errors import fail
from graphcore.fluid.layer_helper import Layer
from graphcore.program.variable import Variable


def without_gradient(*results: Variable) -> tuple[Variable, ...]:
    for result in results:
        result.stop_gradient = True
    return results


def iou_similarity(x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None) -> Variable:
    """The intersection over union of each of N boxes with each of M, as [N, M] with the LoD of `x`."""
    layer = Layer("iou_similarity", name)
    return without_gradient(layer.op("iou_similarity", {"X": x, "Y": y}, box_normalized=box_normalized))[0]


def box_coder(
    prior_box: Variable,
    prior_box_var: Variable | Sequence[float] | None,
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Variable:
    """N boxes as offsets from each of M priors, [N, M, 4]; or with "decode_center_size", such offsets as boxes.

    The offsets are in units of `prior_box_var`. To decode with a prior for each row instead, set `axis` to 1.
    """
    if not isinstance(prior_box_var, Variable | list | tuple | None):
        raise fail(f"box_coder: prior_box_var must be a Variable or four numbers, not {prior_box_var!r}")
    variable, numbers = (prior_box_var, None) if isinstance(prior_box_var, Variable) else (None, prior_box_var)
    inputs = {"PriorBox": prior_box, "PriorBoxVar": variable, "TargetBox": target_box}
    attrs = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis, "variance": numbers}
    return without_gradient(Layer("box_coder", name).multi_op("box_coder", inputs, {"OutputBox": 1}, **attrs)[0])[0]


def box_clip(input: Variable, im_info: Variable, name: str | None = None) -> Variable:
    """Each image's boxes, held within it as it was before scaling. A row of `im_info` is (height, width, scale)."""
    inputs = {"Input": input, "ImInfo": im_info}
    return without_gradient(Layer("box_clip", name).op("box_clip", inputs, output="Output"))[0]


def polygon_box_transform(input: Variable, name: str | None = None) -> Variable:
    """EAST's corners: 4 times each cell's x, in even channels, or y, in odd ones, less the offset in `input`."""
    layer = Layer("polygon_box_transform", name)
    return without_gradient(layer.op("polygon_box_transform", {"Input": input}, output="Output"))[0]
