"""What a two-stage detector is trained towards: targets for its anchors, its proposals and its masks.

Ground truth is in the pixels of the original image. Anchors and proposals are in those of the resized one.
"""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.detection.proposals import box_rows, image_facts
from graphcore.optypes.registry import Declared, fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX, INT32, SINGLE
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.detection.assignment import closest_truths, draw_masks, sample_boxes
from graphcore_ops.primitives.detection.boxes import centres_and_sizes, columns, encode, from_columns
from graphcore_ops.primitives.detection.grouping import rows_at, rows_where, sort_into_groups
from graphcore_ops.primitives.elementwise.basic import cast, equal, fmod, keep, logical_not, maximum, where
from graphcore_ops.primitives.sequence.offsets import (
    covering,
    even_offsets,
    row_owners,
    same_offsets,
    sequence_count,
    sequence_lengths,
)
from graphcore_ops.primitives.sequence.segments import GAP, segment_argmax
from graphcore_ops.primitives.tensor.creation import arange, constant, full, placeholder
from graphcore_ops.primitives.tensor.random import Key, uniform
from graphcore_ops.primitives.tensor.rows import spread_rows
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
    return expand_dims(rows_at(per_image, row_owners(starts, rows)), 1)


def _rows_or(x: Value, rows: Value, fill: int = 0) -> Value:
    """`x[rows]`, with `fill` for each GAP, which counts as the last row."""
    return rows_at(concatenate((x, full((1, *x.shape[1:]), fill, x.dtype)), 0), rows)


def _deltas(boxes: Value, truths: Value) -> list[Value]:
    return encode(centres_and_sizes(truths, False), centres_and_sizes(boxes, False))


def _sample(
    closest: Value, positive: Value, negative: Value, starts: Value, quotas: tuple[int, int], key: Key | None
) -> tuple[Value, ...]:
    draws = None if key is None else uniform(key, closest.shape, SINGLE)
    return sample_boxes(closest, positive, negative, starts, draws, total=quotas[0], most_positive=quotas[1])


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
    truths = rows_at(truths * _for_each_row(scale, starts, truths.shape[0]), single)

    # Anchors are numbered through the batch, as the network's predictions are.
    bounds = even_offsets(count, size)
    if margin >= 0:
        left, top, right, bottom = columns(anchors)
        inside = (right < expand_dims(width + margin, 1)) & (bottom < expand_dims(height + margin, 1))
        candidates, bounds = rows_where(flatten(inside & ((left >= -margin) & (top >= -margin))), bounds)
        boxes = rows_at(anchors, fmod(candidates, size))
    else:
        boxes = flatten(broadcast_to(anchors, (count, size, 4)), 2)
    closest, overlap, is_best = closest_truths(boxes, bounds, truths, truth_bounds)
    positive, negative = is_best | (overlap >= overlaps[0]), overlap < overlaps[1]
    scored, matches, scored_bounds, moved, goals, moved_bounds = _sample(
        closest, positive, negative, bounds, quotas, key
    )

    labels = matches > GAP if gt_labels is None else _rows_or(rows_at(classes, single), matches)
    goals = expect_shape(goals, moved.shape)
    deltas = from_columns(_deltas(rows_at(boxes, moved), rows_at(truths, maximum(goals, -1 - goals))))
    weights = cast(expand_dims(goals, 1) >= constant([0] * 4, INDEX), deltas.dtype)
    if margin >= 0:
        scored, moved = rows_at(candidates, scored), rows_at(candidates, moved)
    counts = cast(sequence_lengths(moved_bounds) + 1, INT32)
    return {
        "LocationIndex": LoDValue(cast(moved, INT32), (moved_bounds,)),
        "ScoreIndex": LoDValue(cast(scored, INT32), (scored_bounds,)),
        "TargetLabel": LoDValue(expand_dims(cast(labels, INT32), 1), (scored_bounds,)),
        "TargetBBox": LoDValue(deltas, (moved_bounds,)),
        "BBoxInsideWeight": LoDValue(weights, (moved_bounds,)),
        "ForegroundNumber": LoDValue(expand_dims(counts, 1), (even_offsets(count, 1),)),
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


def _known_classes(labels: Value, classes: int, argument: str) -> Value:
    problem = f"there is a class {{}}, but {argument} is {classes}, counting the background"
    return cast(validated(labels, labels < classes, problem=problem), INT32)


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
    scale, roi_starts = (
        image_facts(ImInfo, sequence_count(starts), rois)[2],
        expect_shape(offsets(RpnRois), starts.shape),
    )
    owners = row_owners(roi_starts, rois.shape[0])
    resized, quotas = rois / expand_dims(rows_at(scale, owners), 1), _quotas(batch_size_per_im, fg_fraction)
    if is_cascade_rcnn:
        # Fluid takes an image's first ROIs for the truths that the first stage put there, and does not rescale them.
        twins = arange(rois.shape[0], INDEX) + rows_at(starts - roi_starts, owners)
        is_truth = twins < rows_at(starts, owners + 1)
        boxes, bounds = where(expand_dims(is_truth, 1), rois, resized), roi_starts
        *_, width, height = centres_and_sizes(boxes, False)
        usable = equal(_rows_or(crowds, where(is_truth, twins, GAP)), 0) & (width > 0) & (height > 0)
        quotas = _ALL, _ALL
    else:
        # The ground truth is proposed too, so that there is something to learn from at the start.
        truth_owners = row_owners(starts, truths.shape[0])
        order, bounds = sort_into_groups(concatenate((truth_owners, owners), 0), sequence_count(starts))
        boxes = rows_at(concatenate((truths, resized), 0), order)
        # As in Fluid, an image with no other proposals has no ROIs.
        proposed = equal(crowds, 0) & (rows_at(sequence_lengths(roi_starts), truth_owners) > 0)
        usable = rows_at(concatenate((proposed, owners >= 0), 0), order)
    closest, overlap, _ = closest_truths(boxes, bounds, truths, starts)
    positive = usable & (overlap >= fg_thresh) & (closest > GAP)
    negative = usable & logical_not(positive) & (overlap >= bg_thresh_lo) & (overlap < bg_thresh_hi)
    rows, matches, bounds, *_ = _sample(closest, positive, negative, bounds, quotas, key if use_random else None)

    count = rows.shape[0]
    matches = expect_shape(matches, (count,))
    boxes, labels = rows_at(boxes, rows), cast(_rows_or(classes, matches), INT32)
    deltas = _deltas(boxes, _rows_or(truths, matches))
    targets = from_columns([delta / weight for delta, weight in zip(deltas, bbox_reg_weights, strict=True)])
    # A box has four columns for each class, and fills those of its own unless that is the background.
    own = _known_classes(cast(labels > 0, INT32) if is_cls_agnostic else labels, class_nums, "class_nums")
    slots = arange(count, INDEX) * class_nums + cast(maximum(own, 0), INDEX)
    weights = cast(equal(expand_dims(own, 1), constant(np.r_[class_nums, 1:class_nums].repeat(4), INT32)), rois.dtype)
    results = {
        "Rois": boxes * _for_each_row(scale, bounds, count),
        "LabelsInt32": expand_dims(labels, 1),
        "BboxTargets": reshape(
            spread_rows(keep(expand_dims(own, 1) > 0, targets), slots, count * class_nums), weights.shape
        ),
        "BboxInsideWeights": weights,
        "BboxOutsideWeights": weights,
    }
    return {slot: LoDValue(value, (bounds,)) for slot, value in results.items()}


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
    places = arange(rois.shape[0], INDEX) - rows_at(roi_starts, owners)
    others = rows_at(sequence_lengths(rows_where(labels > 0, roi_starts)[1]), owners)
    rows, bounds = rows_where((labels > 0) | equal(places + others, 0), roi_starts)
    scale = _for_each_row(image_facts(ImInfo, count, rois)[2], bounds, rows.shape[0])
    boxes = rows_at(rois, rows) / scale

    signed = concatenate((-points, points), 1)
    extremes = _rows_or(flatten(signed), segment_argmax(signed, rows_at(corners, polygons)))
    outlines = extremes * constant([-1, -1, 1, 1], points.dtype)
    usable, usable_bounds = rows_where((classes > 0) & equal(crowds, 0), starts)
    closest, *_ = closest_truths(boxes, bounds, rows_at(outlines, usable), usable_bounds)
    objects = _rows_or(usable, closest, GAP)
    labels = _known_classes(rows_at(labels, rows), num_classes, "num_classes")
    masks = draw_masks(boxes, labels, objects, points, polygons, corners, classes=num_classes, resolution=resolution)
    results = {"MaskRois": boxes * scale, "RoiHasMaskInt32": expand_dims(cast(rows_at(places, rows), INT32), 1)}
    return {slot: LoDValue(value, (bounds,)) for slot, value in (results | {"MaskInt32": masks}).items()}
