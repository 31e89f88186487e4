"""Arithmetic on boxes, which are `(left, top, right, bottom)`.

As in Fluid, no gradient flows back through a result, unless you set its `stop_gradient` to False.
"""

from collections.abc import Sequence

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, input_or_attribute, no_gradient
from graphcore.program.variable import Variable


def iou_similarity(x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None) -> Variable:
    """The intersection over union of each of N boxes with each of M, as [N, M] with the LoD of `x`."""
    layer = LayerCall("iou_similarity", name)
    return no_gradient(layer.op("iou_similarity", {"X": x, "Y": y}, box_normalized=box_normalized))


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
    variable, numbers = input_or_attribute(prior_box_var)
    inputs = {"PriorBox": prior_box, "PriorBoxVar": variable, "TargetBox": target_box}
    attrs = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis, "variance": numbers}
    return no_gradient(LayerCall("box_coder", name).multi_op("box_coder", inputs, {"OutputBox": 1}, **attrs)[0])


def box_clip(input: Variable, im_info: Variable, name: str | None = None) -> Variable:
    """Each image's boxes, held within it as it was before scaling. A row of `im_info` is (height, width, scale)."""
    inputs = {"Input": input, "ImInfo": im_info}
    return no_gradient(LayerCall("box_clip", name).op("box_clip", inputs, output="Output"))


def polygon_box_transform(input: Variable, name: str | None = None) -> Variable:
    """EAST's corners: 4 times each cell's x, in even channels, or y, in odd ones, less the offset in `input`."""
    layer = LayerCall("polygon_box_transform", name)
    return no_gradient(layer.op("polygon_box_transform", {"Input": input}, output="Output"))
