"""From scored boxes to detections: rows of a class, a score and a box, with a sequence for each image.

Each kind ranks the candidates of each class of each image, thins those, and keeps each image's best.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcore.optypes.detection.boxes import require_rank
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import larger, may_equal, require_dtype
from graphcore_ops.primitives.detection.boxes import columns
from graphcore_ops.primitives.detection.suppression import (
    best_in_groups,
    marked_if_empty,
    merge_neighbours,
    score_decay,
    suppress_overlaps,
    unstable_best_in_groups,
)
from graphcore_ops.primitives.elementwise.basic import cast, equal, floor_divide, fmod, where
from graphcore_ops.primitives.sequence.offsets import even_offsets, sequence_lengths
from graphcore_ops.primitives.sequence.row_indices import padded_rows
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.searching import sorted_positions
from graphcore_ops.primitives.tensor.shaping import (
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    stop_gradient,
    swap_axes,
)
from graphcore_runtime.computation import LoDValue


class _Candidates:
    """A candidate is a position in `scores`, which is [images, classes, boxes] laid flat."""

    def __init__(self, boxes: LoDValue, scores: Value, background: int) -> None:
        require_dtype("f", boxes.value, scores)
        require_rank(3, "[images, boxes, 4] or [boxes, classes, 4]", BBoxes=boxes.value)
        width = boxes.value.shape[2]
        require(any(may_equal(width, n) for n in (4, 8, 16, 24, 32)), f"a box cannot have {width} numbers")
        self.boxes = flatten(stop_gradient(boxes.value), 2)
        self.starts = None  # of each image's rows, if each class has boxes of its own
        if scores.ndim == 2:
            self.starts, scores = offsets(boxes), expect_shape(scores, boxes.value.shape[:2])
            scores = swap_axes(copy_rows(scores, padded_rows(self.starts, None), fill=constant(-np.inf, scores.dtype)))
        else:
            require_rank(3, "[images, classes, boxes] or [boxes, classes]", Scores=scores)
            scores = expect_shape(scores, (boxes.value.shape[0], scores.shape[1], boxes.value.shape[1]))
        self.images, self.classes, self.count = scores.shape
        if background >= 0:
            scores = where(expand_dims(equal(arange(self.classes, INDEX), background), 1), -np.inf, scores)
        self.scores = flatten(stop_gradient(scores))

    def ranked(self, above: float, limit: int, best: Callable[..., Any] = best_in_groups) -> tuple[Value, Value]:
        groups = even_offsets(self.images * self.classes, self.count)
        chosen, groups = best(self.scores, groups, above=above, limit=limit)
        return chosen, groups

    def by_image(self, groups: Value) -> Value:
        return take_rows(groups, even_offsets(self.images, self.classes))

    def labels(self, chosen: Value) -> Value:
        return fmod(floor_divide(chosen, self._stride), self.classes)

    def box_rows(self, chosen: Value) -> Value:
        image, box = floor_divide(chosen, self._stride * self.classes), fmod(chosen, self._stride)
        if self.starts is None:
            return image * self.count + box
        return (take_rows(self.starts, image) + box) * self.classes + self.labels(chosen)

    @property
    def _stride(self) -> Dim:
        return larger(self.count, 1)

    def detections(self, chosen: Value, scores: Value, images: Value) -> dict[str, LoDValue]:
        rows = self.box_rows(chosen)
        leading = (expand_dims(x, 1) for x in (cast(self.labels(chosen), scores.dtype), scores))
        table = concatenate((*leading, take_rows(self.boxes, rows)), 1)
        index, counts = expand_dims(cast(rows, INT32), 1), cast(sequence_lengths(images), INT32)
        return {"Out": LoDValue(table, (images,)), "Index": LoDValue(index, (images,)), "RoisNum": LoDValue(counts)}


def _rising(x: Value) -> Value:
    return take_rows(x, sorted_positions(x, x.shape[0]))


def _suppressed(found: _Candidates, above: float, considered: int, limit: int, **how: Any) -> dict[str, LoDValue]:
    """An image's detections come class by class: by score if the classes share their boxes, else by row."""
    chosen, groups = found.ranked(above, considered)
    # No class can give its image more than `limit` detections.
    kept, groups = suppress_overlaps(take_rows(found.boxes, found.box_rows(chosen)), groups, limit=limit, **how)
    chosen, images = take_rows(chosen, kept), found.by_image(groups)
    if limit >= 0:
        best, images = best_in_groups(take_rows(found.scores, chosen), images, limit=limit)
        chosen = take_rows(chosen, _rising(best))
    chosen = chosen if found.starts is None else _rising(chosen)
    return found.detections(chosen, take_rows(found.scores, chosen), images)


def _marked(detections: LoDValue, boxes: LoDValue) -> LoDValue:
    if isinstance(boxes, Declared):  # so that the width is declared
        return detections
    table, images = marked_if_empty(detections.value, *detections.lod)
    return LoDValue(table, (images,))


@fluid_op("multiclass_nms2")
def _multiclass_nms2(
    BBoxes: LoDValue,
    Scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = 0,
) -> dict[str, LoDValue]:
    found = _Candidates(BBoxes, Scores, background_label)
    how = {"threshold": nms_threshold, "eta": nms_eta, "normalized": normalized}
    return _suppressed(found, score_threshold, nms_top_k, keep_top_k, **how)


@fluid_op("multiclass_nms")
def _multiclass_nms(
    BBoxes: LoDValue,
    Scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = 0,
) -> LoDValue:
    return _marked(_multiclass_nms2(**locals())["Out"], BBoxes)


@fluid_op("nms", output="KeepBoxesIdxs")
def _nms(Boxes: Value, *, iou_threshold: float = 1.0) -> Value:
    """The boxes that no earlier one overlaps by more than that."""
    left, top, right, bottom = columns(boxes := stop_gradient(Boxes))
    # Here a box with no area overlaps none. Turned inside out, it does not even meet its like.
    boxes = where(expand_dims((right > left) & (bottom > top), 1), boxes, constant([1, 1, 0, 0], boxes.dtype))
    return suppress_overlaps(boxes, even_offsets(1, boxes.shape[0]), threshold=iou_threshold)[0]


@fluid_op("locality_aware_nms")
def _locality_aware_nms(
    BBoxes: LoDValue,
    Scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = -1,
) -> LoDValue:
    require_rank(3, "[images, 1, boxes]", Scores=Scores)
    found = _Candidates(BBoxes, expect_shape(Scores, (Scores.shape[0], 1, Scores.shape[2])), background_label)
    images, how = even_offsets(found.images, found.count), {"threshold": nms_threshold, "normalized": normalized}
    found.boxes, found.scores = merge_neighbours(found.boxes, found.scores, images, **how)
    return _marked(_suppressed(found, score_threshold, nms_top_k, keep_top_k, eta=nms_eta, **how)["Out"], BBoxes)


@fluid_op("matrix_nms")
def _matrix_nms(
    BBoxes: LoDValue,
    Scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    normalized: bool = True,
    background_label: int = 0,
    stable: bool = True,
) -> dict[str, LoDValue]:
    require_rank(3, "[images, classes, boxes]", Scores=Scores)
    rank = best_in_groups if stable else functools.partial(unstable_best_in_groups, algorithm="heap")
    found = _Candidates(BBoxes, Scores, background_label)
    chosen, groups = found.ranked(score_threshold, nms_top_k, rank)
    boxes = expect_shape(take_rows(found.boxes, found.box_rows(chosen)), (chosen.shape[0], 4))
    decay = score_decay(boxes, groups, sigma=gaussian_sigma if use_gaussian else None, normalized=normalized)
    scores = take_rows(found.scores, chosen) * decay
    best, images = rank(scores, found.by_image(groups), above=post_threshold, limit=keep_top_k)
    return found.detections(take_rows(chosen, best), take_rows(scores, best), images)
