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


def _sampled(positive: Value, negative: Value, offsets: Value, *_: Any, **__: Any) -> tuple[TensorType, ...]:
    return TensorType((None,), INDEX), offsets.type, TensorType((None,), INDEX), offsets.type


@primitive(infer=_sampled, several=True, host=True)
def sample_boxes(
    xp: ArrayModule, positive: Array, negative: Array, offsets: Array, key: Any, *, total: int, most_positive: int
) -> tuple[Array, ...]:
    """The rows and offsets of each image's positive boxes, and then those of negative ones that make up the `total`.

    The boxes are drawn at random, or without a `key` are the first. Either way they stay in order.
    """
    generator = None if key is None else np.random.default_rng(key)

    def draw(eligible: Array, quotas: list[int]) -> tuple[Array, Array]:
        rows = eligible.nonzero()[0]
        bounds, parts, ends = rows.searchsorted(offsets).tolist(), [rows[:0]], [0]
        for start, stop, quota in zip(bounds, bounds[1:], quotas, strict=False):
            if generator is None or stop - start <= quota:
                parts.append(rows[start:stop][:quota])
            else:
                parts.append(rows[start:stop][np.sort(generator.choice(stop - start, quota, False, shuffle=False))])
            ends.append(ends[-1] + len(parts[-1]))
        return np.concatenate(parts), np.array(ends, INDEX)

    rows, bounds = draw(positive, [min(most_positive, total)] * len(offsets))
    return rows, bounds, *draw(negative, (total - bounds[1:] + bounds[:-1]).tolist())


def _masks(boxes: Value, *_: Value, resolution: int) -> TensorType:
    return TensorType((boxes.shape[0], resolution * resolution), np.dtype("int32"))


@primitive(infer=_masks, host=True, abstract=True)
def draw_masks(
    xp: ArrayModule, boxes: Array, objects: Array, points: Array, polygons: Array, corners: Array, *, resolution: int
) -> None:
    """For each box, a square grid over it, with 1 where the box's object is. An object of GAP is nowhere.

    An object is a union of polygons. `polygons` holds each object's offset among those, and `corners` each polygon's
    among the `points`. As in COCO's masks, edges run on a grid five times as fine.
    """
