"""Choosing what a two-stage detector learns from: each box's ground truth, a sample of the boxes, and their masks.

Boxes count pixels. Boxes and truths are grouped into images by their offsets.
"""

from typing import Any

import numpy as np

from graphcore_ops.ir.dtypes import BOOL, INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import TensorType, Value
from graphcore_ops.ir.primitive import Array, ArrayModule, primitive
from graphcore_ops.ir.sizes import require_dtype


def _closest(boxes: Value, offsets: Value, truths: Value, truth_offsets: Value) -> tuple[TensorType, ...]:
    require_dtype("f", boxes, truths)
    require(boxes.dtype.itemsize >= 4, f"expected float32 or float64, not {boxes.dtype}")
    return tuple(TensorType(boxes.shape[:1], dtype) for dtype in (INDEX, boxes.dtype, BOOL))


@primitive(infer=_closest, several=True, host=True, abstract=True)
def closest_truths(xp: ArrayModule, boxes: Array, offsets: Array, truths: Array, truth_offsets: Array) -> None:
    """For each box: the first truth that it overlaps most (or GAP), by how much, and whether it is a truth's best box.

    Overlap is intersection over union, and all boxes that tie for a truth are its best.
    """


def _sampled(closest: Value, positive: Value, negative: Value, offsets: Value, *_: Any, **__: Any) -> Any:
    some = TensorType((None,), INDEX)
    return some, some, offsets.type, some, some, offsets.type


@primitive(infer=_sampled, several=True, host=True, abstract=True)
def sample_boxes(
    xp: ArrayModule,
    closest: Array,
    positive: Array,
    negative: Array,
    offsets: Array,
    draws: Array | None,
    *,
    total: int,
    most_positive: int,
) -> None:
    """Draw some of each image's positive boxes that have a `closest` truth, then negative ones to make up the `total`.

    `draws` has a uniform number for each box, and without it the first boxes are taken. There are two lists of
    (rows, their truths, offsets): the boxes to classify, foreground first, and those to move. The background's truth
    is GAP. A box that is drawn as both counts as background. It leaves a stand-in at the front of the second list:
    the image's first positive box, with `-1 - truth` for its truth.
    """


def _masks(boxes: Value, *_: Value, classes: int, resolution: int) -> TensorType:
    return TensorType((boxes.shape[0], classes * resolution * resolution), np.dtype("int32"))


@primitive(infer=_masks, host=True, abstract=True)
def draw_masks(
    xp: ArrayModule,
    boxes: Array,
    labels: Array,
    objects: Array,
    points: Array,
    polygons: Array,
    corners: Array,
    *,
    classes: int,
    resolution: int,
) -> None:
    """For each box and class, a square grid over the box: 1 on its object and 0 off it, or -1 for other classes.

    An object is GAP or a union of polygons. `polygons` holds each object's offset among those, and `corners` each
    polygon's among the `points`. As in COCO's masks, edges run on a grid five times as fine.
    """
