"""What a two-stage detector is trained towards: targets for its anchors, its proposals and its masks.

Ground truth is in the pixels of the original image. Anchors and proposals are in those of the resized one.
"""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.detection.proposals import INT32, box_rows, even_offsets, image_facts
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.detection.assignment import closest_truths, draw_masks, sample_boxes
from graphcore_ops.primitives.detection.boxes import centres_and_sizes, columns, encode, from_columns
from graphcore_ops.primitives.detection.grouping import rows_where
from graphcore_ops.primitives.elementwise.basic import cast, equal, fmod, logical_not, where
from graphcore_ops.primitives.sequence.offsets import (
    covering,
    row_owners,
    same_offsets,
    sequence_count,
    sequence_lengths,
)
from graphcore_ops.primitives.sequence.row_indices import joined_rows
from graphcore_ops.primitives.sequence.segments import GAP, copy_rows, merge_rows, segment_max, sum_rows
from graphcore_ops.primitives.tensor.creation import arange, full, placeholder
from graphcore_ops.primitives.tensor.random import Key
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    reshape,
    stop_gradient,
)
from graphcore_runtime.computation import LoDValue

_ALL = 2**62


def _numbers(x: LoDValue, starts: Value) -> tuple[Value, Value]:
    """One integer for each row between `starts`, and those offsets, once it is sure that `x` has them too."""
    require_dtype("iu", x.value)
    return expect_shape(flatten(x.value), x.value.shape[:1]), same_offsets(starts, offsets(x))


def _for_each_row(per_image: Value, starts: Value, rows: Dim) -> Value:
    return expand_dims(copy_rows(per_image, row_owners(starts, rows)), 1)


def _deltas(boxes: Value, truths: Value) -> list[Value]:
    return encode(centres_and_sizes(truths, False), centres_and_sizes(boxes, False))


class _Join:
    """Two batches of rows, joined image by image."""

    def __init__(self, first: Value, first_offsets: Value, second: Value, second_offsets: Value) -> None:
        self.heights = first.shape[0], second.shape[0]
        self.offsets, *self._targets = joined_rows((first_offsets, second_offsets), self.heights)
        self.rows = self(first, second)

    def __call__(self, first: Value, second: Value | int) -> Value:
        """Join something else that each row has. All of the second batch may have one number."""
        second = second if isinstance(second, Value) else full(self.heights[1:], second, first.dtype)
        return merge_rows((first, second), tuple(self._targets))


def _assign_anchors(
    anchors: Value,
    gt_boxes: LoDValue,
    gt_labels: LoDValue | None,
    is_crowd: LoDValue,
    im_info: Value,
    *,
    margin: float,
    overlaps: tuple[float, float],
    quotas: tuple[int, int] = (_ALL, _ALL),
    key: Key | None = None,
) -> dict[str, Value | LoDValue]:
    anchors, truths = box_rows(anchors, "anchor_box"), box_rows(gt_boxes.value, "gt_boxes")
    crowds, starts = _numbers(is_crowd, offsets(gt_boxes))
    if gt_labels is not None:
        classes, starts = _numbers(gt_labels, starts)
    count, size = sequence_count(starts), anchors.shape[0]
    height, width, scale = image_facts(im_info, count, truths)
    single, truth_bounds = rows_where(equal(crowds, 0), starts)
    truths = copy_rows(truths * _for_each_row(scale, starts, truths.shape[0]), single)

    # The candidates are numbered through the batch, as the network's predictions are.
    candidates, bounds = arange(count * size, INDEX), even_offsets(count, size)
    if margin >= 0:
        left, top, right, bottom = columns(anchors)
        inside = (right < expand_dims(width + margin, 1)) & (bottom < expand_dims(height + margin, 1))
        candidates, bounds = rows_where(flatten(inside & ((left >= -margin) & (top >= -margin))), bounds)
        boxes = copy_rows(anchors, fmod(candidates, size))
    else:
        boxes = flatten(broadcast_to(anchors, (count, size, 4)), 2)
    closest, overlap, is_best = closest_truths(boxes, bounds, truths, truth_bounds)
    positive, negative = (is_best | (overlap >= overlaps[0])) & (closest > GAP), overlap < overlaps[1]
    drawn, drawn_bounds, *background = sample_boxes(
        positive, negative, bounds, key, total=quotas[0], most_positive=quotas[1]
    )

    # An anchor that is drawn as both counts as background. It leaves a box of no weight: a copy of the image's first.
    is_background = sum_rows(full(background[0].shape, 1, INT32), background[0], boxes.shape[0])
    twice = copy_rows(is_background, drawn) > 0
    (real, real_bounds), (fake, fake_bounds) = (rows_where(x, drawn_bounds) for x in (logical_not(twice), twice))
    foreground, firsts = copy_rows(drawn, real), copy_rows(drawn_bounds, row_owners(fake_bounds, fake.shape[0]))
    located = _Join(copy_rows(drawn, firsts), fake_bounds, foreground, real_bounds)
    scored = _Join(foreground, real_bounds, *background)
    labels = full(real.shape, 1, INT32)
    if gt_labels is not None:
        labels = cast(copy_rows(copy_rows(classes, single), copy_rows(closest, foreground)), INT32)
    deltas = from_columns(_deltas(copy_rows(boxes, located.rows), copy_rows(truths, copy_rows(closest, located.rows))))
    weights = expand_dims(located(full(fake.shape, 0, deltas.dtype), 1), 1)
    return {
        "LocationIndex": LoDValue(cast(copy_rows(candidates, located.rows), INT32), (located.offsets,)),
        "ScoreIndex": LoDValue(cast(copy_rows(candidates, scored.rows), INT32), (scored.offsets,)),
        "TargetLabel": LoDValue(expand_dims(scored(labels, 0), 1), (scored.offsets,)),
        "TargetBBox": LoDValue(deltas, (located.offsets,)),
        "BBoxInsideWeight": LoDValue(broadcast_to(weights, deltas.shape), (located.offsets,)),
        "ForegroundNumber": LoDValue(
            expand_dims(cast(sequence_lengths(drawn_bounds) + 1, INT32), 1), (even_offsets(count, 1),)
        ),
    }


@fluid_op("rpn_target_assign")
def _rpn_target_assign(
    Anchor: Value,
    GtBoxes: LoDValue,
    IsCrowd: LoDValue,
    ImInfo: Value,
    *,
    key: Key,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    rpn_fg_fraction: float = 0.25,
    use_random: bool = True,
) -> dict[str, Value | LoDValue]:
    quotas = _quotas(rpn_batch_size_per_im, rpn_fg_fraction)
    return _assign_anchors(
        *(Anchor, GtBoxes, None, IsCrowd, ImInfo),
        margin=rpn_straddle_thresh,
        overlaps=(rpn_positive_overlap, rpn_negative_overlap),
        quotas=quotas if min(rpn_batch_size_per_im, rpn_fg_fraction) > 0 else (_ALL, _ALL),
        key=key if use_random else None,
    )


def _quotas(total: int, fraction: float) -> tuple[int, int]:
    return total, int(np.float32(total) * np.float32(fraction))


@fluid_op("retinanet_target_assign")
def _retinanet_target_assign(
    Anchor: Value,
    GtBoxes: LoDValue,
    GtLabels: LoDValue,
    IsCrowd: LoDValue,
    ImInfo: Value,
    *,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> dict[str, Value | LoDValue]:
    overlaps = positive_overlap, negative_overlap
    return _assign_anchors(Anchor, GtBoxes, GtLabels, IsCrowd, ImInfo, margin=-1, overlaps=overlaps)


def _class_slots(labels: Value, classes: int, argument: str) -> Value:
    """In a table with a row for each class of each box, the row of each box's label. The background has none."""
    problem = f"there is a class {{}}, but {argument} is {classes}, counting the background"
    labels = cast(validated(labels, labels < classes, problem=problem), INDEX)
    return where(labels > 0, arange(labels.shape[0], INDEX) * classes + labels, GAP)


def _by_class(rows: Value, slots: Value, classes: int) -> Value:
    """Each row in its slot among zeros, as [boxes, classes * width]."""
    count, width = rows.shape
    return reshape(sum_rows(rows, slots, count * classes), (count, classes * width))


@fluid_op("generate_proposal_labels")
def _generate_proposal_labels(
    RpnRois: LoDValue,
    GtClasses: LoDValue,
    IsCrowd: LoDValue,
    GtBoxes: LoDValue,
    ImInfo: Value,
    *,
    key: Key,
    batch_size_per_im: int,
    fg_fraction: float,
    fg_thresh: float,
    bg_thresh_hi: float,
    bg_thresh_lo: float,
    bbox_reg_weights: Sequence[float],
    class_nums: int,
    use_random: bool = True,
    is_cascade_rcnn: bool = False,
    is_cls_agnostic: bool = False,
) -> dict[str, LoDValue]:
    require(len(bbox_reg_weights) == 4, "there must be 4 bbox_reg_weights")
    require(min(batch_size_per_im, fg_fraction, class_nums - 1) >= 0, "the counts and fg_fraction must be positive")
    rois, truths = box_rows(RpnRois.value, "rpn_rois"), box_rows(GtBoxes.value, "gt_boxes")
    crowds, starts = _numbers(IsCrowd, offsets(GtBoxes))
    classes, starts = _numbers(GtClasses, starts)
    scale, roi_starts = image_facts(ImInfo, sequence_count(starts), rois)[2], offsets(RpnRois)
    resized = rois / _for_each_row(scale, roi_starts, rois.shape[0])
    total, most = _quotas(batch_size_per_im, fg_fraction)
    if is_cascade_rcnn:
        # Fluid takes an image's first ROIs for the truths that the first stage put there, and does not rescale them.
        owners = row_owners(roi_starts, rois.shape[0])
        twins = arange(rois.shape[0], INDEX) + copy_rows(starts - roi_starts, owners)
        is_truth = twins < copy_rows(starts, owners + 1)
        boxes, bounds = where(expand_dims(is_truth, 1), rois, resized), roi_starts
        crowds = copy_rows(crowds, where(is_truth, twins, GAP))
        *_, width, height = centres_and_sizes(boxes, False)
        usable, total, most = (width > 0) & (height > 0), _ALL, _ALL
    else:
        # The ground truth is proposed too, so that there is something to learn from at the start.
        proposed = _Join(truths, starts, resized, roi_starts)
        boxes, bounds, crowds = proposed.rows, proposed.offsets, proposed(crowds, 0)
        usable = copy_rows(sequence_lengths(roi_starts), row_owners(bounds, boxes.shape[0])) > 0
    closest, overlap, _ = closest_truths(boxes, bounds, truths, starts)
    overlap = where(equal(crowds, 0), overlap, -1)
    positive = usable & (overlap >= fg_thresh) & (closest > GAP)
    negative = usable & logical_not(positive) & (overlap >= bg_thresh_lo) & (overlap < bg_thresh_hi)
    chosen = sample_boxes(positive, negative, bounds, key if use_random else None, total=total, most_positive=most)
    sample = _Join(*chosen)

    boxes, matches = copy_rows(boxes, sample.rows), sample(copy_rows(closest, chosen[0]), GAP)
    labels = cast(copy_rows(classes, matches), INT32)
    deltas = _deltas(boxes, copy_rows(truths, matches))
    targets = from_columns([delta / weight for delta, weight in zip(deltas, bbox_reg_weights, strict=True)])
    slots = _class_slots(cast(labels > 0, INT32) if is_cls_agnostic else labels, class_nums, "class_nums")
    weights = _by_class(full(targets.shape, 1, targets.dtype), slots, class_nums)
    results = {
        "Rois": boxes * _for_each_row(scale, sample.offsets, boxes.shape[0]),
        "LabelsInt32": expand_dims(labels, 1),
        "BboxTargets": _by_class(targets, slots, class_nums),
        "BboxInsideWeights": weights,
        "BboxOutsideWeights": weights,
    }
    return {slot: LoDValue(value, (sample.offsets,)) for slot, value in results.items()}


@fluid_op("generate_mask_labels")
def _generate_mask_labels(
    ImInfo: Value,
    GtClasses: LoDValue,
    IsCrowd: LoDValue,
    GtSegms: LoDValue,
    Rois: LoDValue,
    LabelsInt32: LoDValue,
    *,
    num_classes: int,
    resolution: int,
) -> dict[str, LoDValue]:
    require(min(num_classes, resolution) > 0, "num_classes and resolution must be positive")
    rois, points = box_rows(Rois.value, "rois"), stop_gradient(expect_shape(GtSegms.value, (GtSegms.value.shape[0], 2)))
    lod = tuple(placeholder((None,), INDEX) for _ in range(3)) if isinstance(GtSegms, Declared) else GtSegms.lod
    require(len(lod) == 3, "gt_segms needs three LoD levels: objects, their polygons, and the polygons' points")
    starts, polygons, corners = *lod[:2], covering(lod[2], points.shape[0])
    crowds, starts = _numbers(IsCrowd, starts)
    classes, starts = _numbers(GtClasses, starts)
    labels, roi_starts = _numbers(LabelsInt32, expect_shape(offsets(Rois), starts.shape))
    count, owners = sequence_count(starts), row_owners(roi_starts, rois.shape[0])

    # An image with no foreground gives its first ROI, with nothing to learn, so that the mask head has a batch.
    places = arange(rois.shape[0], INDEX) - copy_rows(roi_starts, owners)
    others = copy_rows(sum_rows(cast(labels > 0, INDEX), owners, count), owners)
    rows, bounds = rows_where((labels > 0) | equal(places + others, 0), roi_starts)
    scale = _for_each_row(image_facts(ImInfo, count, rois)[2], bounds, rows.shape[0])
    boxes = copy_rows(rois, rows) / scale

    spans = copy_rows(corners, polygons)
    outlines = concatenate((-segment_max(-points, spans), segment_max(points, spans)), 1)
    usable, usable_bounds = rows_where((classes > 0) & equal(crowds, 0), starts)
    closest, *_ = closest_truths(boxes, bounds, copy_rows(outlines, usable), usable_bounds)
    objects = copy_rows(usable, closest, fill=full((), GAP, INDEX))
    masks = draw_masks(boxes, objects, points, polygons, corners, resolution=resolution)
    # Other classes' masks are -1, which the loss ignores.
    slots, height = _class_slots(copy_rows(labels, rows), num_classes, "num_classes"), rows.shape[0]
    sources = sum_rows(arange(height, INDEX) + 1, slots, height * num_classes) - 1
    table = reshape(copy_rows(masks, sources, fill=full((), -1, INT32)), (height, num_classes * resolution**2))
    results = {"MaskRois": boxes * scale, "RoiHasMaskInt32": expand_dims(cast(copy_rows(places, rows), INT32), 1)}
    return {slot: LoDValue(value, (bounds,)) for slot, value in (results | {"MaskInt32": table}).items()}
