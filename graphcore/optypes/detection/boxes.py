"""Arithmetic on boxes: overlaps, offsets from priors and back, and clipping."""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Operand, Value
from graphcore_ops.ir.sizes import may_equal, product, require_dtype
from graphcore_ops.primitives.detection.boxes import centres_and_sizes, columns, decode, encode, from_columns, overlap
from graphcore_ops.primitives.elementwise.basic import floor, maximum, minimum, where
from graphcore_ops.primitives.sequence.offsets import row_owners, sequence_count
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.rows import take_slices
from graphcore_ops.primitives.tensor.shaping import broadcast_to, expand_dims, expect_shape, flatten, narrow, reshape
from graphcore_runtime.computation import LoDValue


def require_rank(rank: int, layout: str, **operands: Value) -> None:
    for slot, x in operands.items():
        require(x.ndim == rank, f"{slot} must be {layout}, not {list(x.shape)}")


@fluid_op("iou_similarity", lod="X")
def _iou_similarity(X: Value, Y: Value, *, box_normalized: bool = True) -> Value:
    require_rank(2, "[boxes, 4]", X=X, Y=Y)
    return overlap(columns(expand_dims(X, 1)), columns(Y), box_normalized, epsilon=1e-10)


@fluid_op("box_coder", output="OutputBox")
def _box_coder(
    PriorBox: LoDValue,
    TargetBox: LoDValue,
    PriorBoxVar: Value | None = None,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> LoDValue:
    require(code_type in ("encode_center_size", "decode_center_size"), f"there is no code_type {code_type!r}")
    require(axis in (0, 1), f"axis must be 0 or 1, not {axis}")
    require(len(variance) in (0, 4), f"there must be 4 variances, not {len(variance)}")
    require(PriorBoxVar is None or not variance, "give the variances as a variable or as numbers, not both")
    priors, targets = PriorBox.value, TargetBox.value
    require_rank(2, "[priors, 4]", PriorBox=priors)
    if code_type == "decode_center_size":
        require_rank(3, "[rows, columns, 4]", TargetBox=targets)
        priors = expect_shape(priors, (targets.shape[1 - axis], 4))

    def beside_targets(x: Value) -> Value:
        return expand_dims(x, 1) if axis and code_type == "decode_center_size" else x

    prior = centres_and_sizes(beside_targets(priors), box_normalized)
    scales: Sequence[Operand] = variance or (1,) * 4
    if PriorBoxVar is not None:
        scales = columns(beside_targets(expect_shape(PriorBoxVar, priors.shape)))
    if code_type == "decode_center_size":
        deltas = [delta * scale for delta, scale in zip(columns(targets), scales, strict=True)]
        return LoDValue(from_columns(decode(deltas, prior, box_normalized)), (PriorBox if axis else TargetBox).lod)

    require_rank(2, "[boxes, 4]", TargetBox=targets)
    left, top, right, bottom = columns(targets := expand_dims(targets, 1))
    # In pixels, Fluid puts a target's centre half a pixel nearer to the origin than a prior's.
    target = ((left + right) * 0.5, (top + bottom) * 0.5, *centres_and_sizes(targets, box_normalized)[2:])
    deltas = [delta / scale for delta, scale in zip(encode(target, prior), scales, strict=True)]
    return LoDValue(from_columns(deltas), TargetBox.lod)


@fluid_op("box_clip", output="Output", lod="Input")
def _box_clip(Input: LoDValue, ImInfo: Value) -> Value:
    boxes = Input.value
    require_dtype("f", boxes, ImInfo)
    require_rank(2, "[images, 3]", ImInfo=ImInfo)
    require(boxes.ndim > 1, f"Input must be [boxes, ..., 4], not {list(boxes.shape)}")
    width = product(boxes.shape[1:])
    require(may_equal(boxes.shape[-1] - boxes.shape[-1] // 4 * 4, 0), "a box has 4 numbers")
    bounds = offsets(Input) if Input.lod or isinstance(Input, Declared) else None
    images = ImInfo.shape[0] if bounds is None else sequence_count(bounds)
    info = expect_shape(ImInfo, (images, 3))
    corner = floor(take_slices(info, constant([1, 0], INDEX), 1) / narrow(info, 1, 2, 1) + 0.5) - 1
    limits = reshape(broadcast_to(expand_dims(corner, 1), (images, width // 2, 2)), (images, width))
    if bounds is not None:
        limits = copy_rows(limits, row_owners(bounds, boxes.shape[0]))
    return reshape(maximum(minimum(flatten(boxes, 1), limits), 0), boxes.shape)


@fluid_op("polygon_box_transform", output="Output")
def _polygon_box_transform(Input: Value) -> Value:
    require_dtype("f", Input)
    require_rank(4, "[batch, channels, height, width]", Input=Input)
    batch, channels, height, width = Input.shape
    require(may_equal(channels // 2 * 2, channels), f"the channels are pairs of x and y, but there are {channels}")
    is_x = constant(np.reshape([True, False], (2, 1, 1)))
    pixels = where(is_x, arange(width, Input.dtype) * 4, expand_dims(arange(height, Input.dtype) * 4, 1))
    return reshape(pixels - reshape(Input, (batch * (channels // 2), 2, height, width)), Input.shape)
