"""From anchors to proposals, across a feature pyramid, and on to detections. Boxes are pixels, with no gradient."""

import math
from collections.abc import Sequence

import numpy as np

from graphcore.optypes.elementwise.activations import rounded
from graphcore.optypes.registry import fluid_op, offsets
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_equal, product, require_dtype, smaller
from graphcore_ops.primitives.detection.boxes import centres_and_sizes, clip, columns, decode, from_columns
from graphcore_ops.primitives.detection.grouping import rows_at, rows_where, sort_into_groups, split_by_level
from graphcore_ops.primitives.detection.suppression import best_in_groups, suppress_overlaps, unstable_best_in_groups
from graphcore_ops.primitives.elementwise.basic import cast, equal, floor_divide, fmod, keep, minimum, sqrt, where
from graphcore_ops.primitives.sequence.offsets import even_offsets, row_owners, sequence_count, sequence_lengths
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import take_rows
from graphcore_ops.primitives.tensor.searching import extreme_position, sorted_positions, true_coordinates
from graphcore_ops.primitives.tensor.shaping import (
    broadcast_to,
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    narrow,
    reshape,
    split,
    stop_gradient,
    transpose,
    window,
)
from graphcore_runtime.computation import LoDValue

# A proposal is at most 1000 / 16 times as wide or high as its anchor.
_LARGEST_LOG_GROWTH = math.log(1000 / 16)


def box_rows(boxes: Value, name: str) -> Value:
    require(boxes.ndim == 2 and may_equal(boxes.shape[1], 4), f"{name} must be [boxes, 4], not {boxes}")
    require_dtype("f", boxes)
    return stop_gradient(expect_shape(boxes, (boxes.shape[0], 4)))


def image_facts(im_info: Value, count: Dim, like: Value) -> tuple[Value, ...]:
    """Each image's height and width as the network sees it, and the factor by which it was resized."""
    require(im_info.ndim == 2, f"im_info must be [images, 3], not {im_info}")
    facts = stop_gradient(cast(expect_shape(im_info, (count, 3)), like.dtype))
    return tuple(map(flatten, split(facts, 1, (1, 1, 1))))


@fluid_op("anchor_generator")
def _anchor_generator(
    Input: Value,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> dict[str, Value]:
    require(Input.ndim == 4, f"the input must be [N, C, H, W], not {Input}")
    require_dtype("f", Input)
    require(len(stride) == 2 and len(variances) == 4, "there must be 2 strides and 4 variances")
    given = (anchor_sizes, aspect_ratios, variances, stride)
    require(all(min(each, default=0) > 0 for each in given), "sizes, ratios, variances and strides must be positive")
    sizes, ratios, _, steps = (np.array(each, np.float32).astype(Input.dtype) for each in given)
    # Each ratio's base anchor has whole sides, and about the area of one stride's cell.
    wide = np.floor(np.sqrt(steps.prod() / ratios) + 0.5)
    bases = np.stack([wide, np.floor(wide * ratios + 0.5)], 1)
    halves = (sizes[:, None] / steps * bases[:, None] - 1).reshape(-1, 2) / 2
    (height, width), count = Input.shape[2:], len(halves)

    def centres(axis: int, cells: Dim) -> Value:
        """[cells, anchors * 4], with zeros for the other axis's coordinates."""
        step = float(steps[axis])
        middles = expand_dims(arange(cells, Input.dtype) * step + offset * (step - 1), 1)
        return middles * constant(np.arange(4 * count) % 2 == axis, Input.dtype)

    around = constant(np.hstack([-halves, halves]).ravel(), Input.dtype)
    anchors = expand_dims(centres(1, height), 1) + centres(0, width) + around
    repeated = broadcast_to(constant(np.tile(variances, count), Input.dtype), anchors.shape)
    shape = (height, width, count, 4)
    return {"Anchors": reshape(anchors, shape), "Variances": reshape(repeated, shape)}


@fluid_op("generate_proposals")
def _generate_proposals(
    Scores: Value,
    BboxDeltas: Value,
    ImInfo: Value,
    Anchors: Value,
    Variances: Value,
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
    never_empty: bool = False,
    stable: bool = True,
) -> dict[str, Value | LoDValue]:
    """With `pixel_offset`, both ends are inside a box. With `never_empty`, an image with no proposal gets zeros.

    Unless `stable`, equal scores come in Paddle's order.
    """
    require(Scores.ndim == 4, f"the scores must be [N, anchors, H, W], not {Scores}")
    require_dtype("f", Scores, BboxDeltas, Anchors, Variances)
    count, kinds, cells = *Scores.shape[:2], product(Scores.shape[2:])
    scores, deltas = flatten(Scores), flatten(expect_shape(BboxDeltas, (count, 4 * kinds, *Scores.shape[2:])))
    limit = pre_nms_topN if pre_nms_topN > 0 else -1
    if stable:
        ranked, bounds = best_in_groups(scores, even_offsets(count, kinds * cells), limit=limit)
    else:
        ranked, bounds = _best_by_cell(Scores, limit)

    # Only the best are decoded. Scores and deltas go plane by plane, one for each kind of anchor. Anchors go by cell.
    plane, cell = floor_divide(ranked, cells), fmod(ranked, cells)
    anchors, variances = (
        take_rows(reshape(each, (cells * kinds, 4)), cell * kinds + fmod(plane, kinds)) for each in (Anchors, Variances)
    )
    first = plane * (4 * cells) + cell
    dx, dy, *growth = (take_rows(deltas, first + k * cells) * each for k, each in enumerate(columns(variances)))
    growth, normalized = [minimum(x, _LARGEST_LOG_GROWTH) for x in growth], not pixel_offset
    corners = decode([dx, dy, *growth], centres_and_sizes(anchors, normalized), normalized)
    owners = floor_divide(plane, kinds)
    height, width, scale = (take_rows(each, owners) for each in image_facts(ImInfo, count, Scores))
    left, top, right, bottom = corners = clip(corners, width + int(normalized), height + int(normalized))

    large = minimum(right - left, bottom - top) / scale + int(pixel_offset) >= max(min_size, 1)
    centred = (left + (right - left + 1) / 2 <= width) & (top + (bottom - top + 1) / 2 <= height)
    rows, bounds = rows_where(large & centred if pixel_offset else large, bounds)
    boxes = stop_gradient(from_columns(corners))
    if nms_thresh > 0:
        if not stable:
            order, bounds = _later_first(take_rows(scores, rows_at(ranked, rows)), bounds)
            rows = rows_at(rows, order)
        limit = post_nms_topN if post_nms_topN > 0 else -1
        kept, bounds = suppress_overlaps(
            rows_at(boxes, rows), bounds, threshold=nms_thresh, eta=eta, normalized=normalized, limit=limit
        )
        rows = rows_at(rows, kept)
    boxes, chances = rows_at(boxes, rows), expand_dims(rows_at(stop_gradient(take_rows(scores, ranked)), rows), 1)
    if never_empty:
        boxes, chances, bounds = _zeros_where_empty(boxes, chances, bounds)
    return {
        "RpnRois": LoDValue(boxes, (bounds,)),
        "RpnRoiProbs": LoDValue(chances, (bounds,)),
        "RpnRoisLod": narrow(bounds, 0, 1, count),
        "RpnRoisNum": cast(sequence_lengths(bounds), INT32),
    }


def _best_by_cell(scores: Value, limit: int) -> tuple[Value, Value]:
    """Positions in the flat scores. Paddle partitions them with each cell's anchors side by side."""
    count, kinds, cells = *scores.shape[:2], product(scores.shape[2:])
    by_cell, images = flatten(transpose(scores, (0, 2, 3, 1))), even_offsets(count, kinds * cells)
    best, bounds = unstable_best_in_groups(by_cell, images, algorithm="partition", limit=limit)
    planes = floor_divide(best, kinds * cells) * kinds + fmod(best, kinds)
    return planes * cells + fmod(floor_divide(best, kinds), cells), bounds


def _later_first(scores: Value, bounds: Value) -> tuple[Value, Value]:
    """Each image's rows, best first. Of equal ones, the later comes first."""
    order = window(sorted_positions(scores, scores.shape[0]), ((None, None, -1),))
    rows, bounds = sort_into_groups(rows_at(row_owners(bounds, scores.shape[0]), order), sequence_count(bounds))
    return rows_at(order, rows), bounds


def _zeros_where_empty(boxes: Value, scores: Value, bounds: Value) -> tuple[Value, Value, Value]:
    empty = flatten(true_coordinates(equal(sequence_lengths(bounds), 0)))
    owners = concatenate((row_owners(bounds, boxes.shape[0]), empty), 0)
    rows, bounds = sort_into_groups(owners, sequence_count(bounds))
    boxes, scores = (concatenate((x, full((*empty.shape, x.shape[1]), 0, x.dtype)), 0) for x in (boxes, scores))
    return rows_at(boxes, rows), rows_at(scores, rows), bounds


@fluid_op("distribute_fpn_proposals")
def _distribute_fpn_proposals(
    FpnRois: LoDValue, *, min_level: int, max_level: int, refer_level: int, refer_scale: int, pixel_offset: bool = True
) -> dict[str, Value | list[Value] | list[LoDValue]]:
    require(0 <= max_level - min_level < 64 and refer_scale > 0, "the levels must rise, and refer_scale be positive")
    rois = box_rows(FpnRois.value, "fpn_rois")
    left, top, right, bottom = columns(rois)
    pixel = int(pixel_offset)
    area = keep((right >= left) & (bottom >= top), (right - left + pixel) * (bottom - top + pixel))
    # A box goes up a level each time that its side doubles.
    doublings = constant(2.0 ** (np.arange(min_level + 1, max_level + 1) - refer_level)[:, None], rois.dtype)
    level = flatten(reduce_sum(cast(sqrt(area) / refer_scale + 1e-6 >= doublings, INDEX), (0,)))
    places, *parts = split_by_level(rois, level, offsets(FpnRois), count=max_level - min_level + 1)
    levels = [LoDValue(rows, (bounds,)) for rows, bounds in zip(parts[::2], parts[1::2], strict=True)]
    counts = [cast(sequence_lengths(bounds), INT32) for bounds in parts[1::2]]
    return {"MultiFpnRois": levels, "RestoreIndex": expand_dims(places, 1), "MultiLevelRoIsNum": counts}


@fluid_op("collect_fpn_proposals", output="FpnRois")
def _collect_fpn_proposals(
    MultiLevelRois: list[LoDValue], MultiLevelScores: list[LoDValue], *, post_nms_topN: int
) -> LoDValue:
    require(len(MultiLevelRois) == len(MultiLevelScores), "each level needs both ROIs and scores")
    require(post_nms_topN >= 0, f"post_nms_top_n must not be negative, but is {post_nms_topN}")
    images, rois, scores, owners = sequence_count(offsets(MultiLevelRois[0])), [], [], []
    for boxes, chances in zip(MultiLevelRois, MultiLevelScores, strict=True):
        rois.append(box_rows(boxes.value, "multi_rois"))
        scores.append(expect_shape(flatten(chances.value), rois[-1].shape[:1]))
        owners.append(row_owners(expect_shape(offsets(boxes), (images + 1,)), rois[-1].shape[0]))
    all_rois, all_scores, all_owners = (concatenate(tuple(each), 0) for each in (rois, scores, owners))
    total = all_scores.shape[0]
    backwards = total - 1 - arange(total, INDEX)  # as in Fluid, the later ROI wins a tie
    best = (
        total - 1 - sorted_positions(take_rows(all_scores, backwards), smaller(total, post_nms_topN), descending=True)
    )
    rows, bounds = sort_into_groups(rows_at(all_owners, best), images)
    return LoDValue(rows_at(all_rois, rows_at(best, rows)), (bounds,))


@fluid_op("box_decoder_and_assign")
def _box_decoder_and_assign(
    PriorBox: LoDValue, PriorBoxVar: Value, TargetBox: LoDValue, BoxScore: Value, *, box_clip: float = 4.135
) -> dict[str, LoDValue]:
    require(BoxScore.ndim == 2, f"box_score must be [boxes, classes], not {BoxScore}")
    priors, classes = box_rows(PriorBox.value, "prior_box"), BoxScore.shape[1]
    count = priors.shape[0]
    deltas = reshape(stop_gradient(expect_shape(TargetBox.value, (count, 4 * classes))), (count, classes, 4))
    variances = columns(stop_gradient(expect_shape(PriorBoxVar, (4,))))
    dx, dy, *growth = (delta * variance for delta, variance in zip(columns(deltas), variances, strict=True))
    prior = centres_and_sizes(expand_dims(priors, 1), False)
    decoded = from_columns(decode([dx, dy, *(minimum(x, box_clip) for x in growth)], prior, False))
    # The background wins only if no other class scores over -1, and then the box stays as it was.
    scores = where(arange(classes, INDEX) > 0, expect_shape(BoxScore, (count, classes)), -1)
    winners = extreme_position(scores, 1)
    moved = take_rows(flatten(decoded, 2), arange(count, INDEX) * classes + flatten(winners))
    return {
        "DecodeBox": LoDValue(flatten(decoded, 1), TargetBox.lod),
        "OutputAssignBox": LoDValue(where(winners > 0, moved, priors), PriorBox.lod),
    }


@fluid_op("retinanet_detection_output")
def _retinanet_detection_output(
    BBoxes: list[Value],
    Scores: list[Value],
    Anchors: list[Value],
    ImInfo: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float = 1.0,
) -> LoDValue:
    require(len(BBoxes) == len(Scores) == len(Anchors), "each level needs boxes, scores and anchors")
    require(all(each.ndim == 3 for each in Scores), "each level's scores must be [N, anchors, classes]")
    count, _, classes = Scores[0].shape
    found = []
    for level, (deltas, scores, anchors) in enumerate(zip(BBoxes, Scores, Anchors, strict=True), 1):
        size = box_rows(anchors, "anchors").shape[0]
        deltas, scores = expect_shape(deltas, (count, size, 4)), flatten(expect_shape(scores, (count, size, classes)))
        threshold = score_threshold if level < len(Scores) else 0.0  # so that an image hardly ever has no detection
        ranked, _ = best_in_groups(scores, even_offsets(count, size * classes), above=threshold, limit=nms_top_k)
        box = floor_divide(ranked, classes)
        group = floor_divide(box, size) * classes + fmod(ranked, classes)
        picked = take_rows(flatten(deltas, 2), box), take_rows(scores, ranked), take_rows(anchors, fmod(box, size))
        found.append((*picked, group))
    deltas, scores, anchors, groups = (concatenate(parts, 0) for parts in zip(*found, strict=True))
    height, width, scale = (take_rows(x, floor_divide(groups, classes)) for x in image_facts(ImInfo, count, deltas))
    corners = decode(columns(deltas), centres_and_sizes(anchors, False), False)
    boxes = from_columns(clip([x / scale for x in corners], rounded(width / scale), rounded(height / scale)))

    rows, bounds = sort_into_groups(groups, count * classes)
    ranked, bounds = best_in_groups(rows_at(scores, rows), bounds)
    rows = rows_at(rows, ranked)
    kept, bounds = suppress_overlaps(
        rows_at(boxes, rows), bounds, threshold=nms_threshold, eta=nms_eta, normalized=False
    )
    rows = rows_at(rows, kept)
    best, bounds = best_in_groups(
        rows_at(scores, rows), rows_at(bounds, even_offsets(count, classes)), limit=keep_top_k
    )
    labels = cast(fmod(groups, classes) + 1, scores.dtype)  # 0 is the background, which has no score
    table = concatenate((expand_dims(labels, 1), expand_dims(scores, 1), boxes), 1)
    return LoDValue(rows_at(stop_gradient(table), rows_at(rows, best)), (bounds,))
