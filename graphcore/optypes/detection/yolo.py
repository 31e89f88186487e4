"""YOLOv3's head: reading boxes off it, and its loss.

The head is [images, anchors * (5 + classes), height, width]. A cell is one anchor at one place of one image, and
its entries are the logits of its box's centre, the logs of its size, and the logits of its objectness and classes.
Few cells find an object or are meant to, so only their entries are read in full.
"""

from collections.abc import Sequence

import numpy as np

from graphcore.optypes.detection.boxes import require_rank
from graphcore.optypes.registry import fluid_op
from graphcore_ops.ir.dtypes import INDEX, INT32
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.ir.sizes import product, require_dtype
from graphcore_ops.primitives.control.validation import validated
from graphcore_ops.primitives.detection.boxes import columns, from_columns, overlap
from graphcore_ops.primitives.elementwise import basic as ew
from graphcore_ops.primitives.elementwise.special import clamp, logistic_loss
from graphcore_ops.primitives.sequence.offsets import unmasked_rows
from graphcore_ops.primitives.sequence.row_indices import padded_rows
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant, full
from graphcore_ops.primitives.tensor.reduction import reduce_sum
from graphcore_ops.primitives.tensor.rows import spread_rows, take_rows
from graphcore_ops.primitives.tensor.searching import extreme_position, last_mentions
from graphcore_ops.primitives.tensor.shaping import (
    concatenate,
    expand_dims,
    expect_shape,
    flatten,
    narrow,
    reshape,
    split,
    stop_gradient,
)

_OBJECTNESS, _FIRST_CLASS = 4, 5


def _take(table: Value, ids: Value) -> Value:
    """`table[ids]`, for a vector and ids of any shape."""
    return reshape(take_rows(table, flatten(ids)), ids.shape)


class _Head:
    def __init__(self, x: Value, anchors: Sequence[Sequence[int]], classes: int, stride: int, stretch: float) -> None:
        require_dtype("f", x)
        require_rank(4, "[images, channels, height, width]", X=x)
        require(classes > 0 and stride > 0, f"class_num, {classes}, and downsample_ratio, {stride}, must be positive")
        self.images, _, self.height, self.width = x.shape
        self.anchors, self.entries, self.stretch = np.array(anchors), _FIRST_CLASS + classes, stretch
        self.x = expect_shape(x, (self.images, len(anchors) * self.entries, self.height, self.width))
        self.places = self.height * self.width
        self.shape = (self.images, len(anchors), self.places)
        self.input_size, self.stride = self.height * stride, stride
        self.grid = self.height, self.height  # Fluid takes the input to be square, whatever the width

    def entry(self, number: int) -> Value:
        """One entry of every cell."""
        by_entry = reshape(self.x, (*self.shape[:2], self.entries, self.places))
        return reshape(narrow(by_entry, 2, number, 1), self.shape)

    def positions(self, cells: Value, entries: Value | int) -> Value:
        """Where these entries of these cells are in the flat head."""
        starts = cells + ew.floor_divide(cells, self.places) * (self.places * (self.entries - 1))
        return starts + entries * self.places

    def corners(self, entries: Sequence[Value], anchors: Value, places: Value) -> list[Value]:
        """The columns of the boxes that cells predict, as shares of the image."""
        spots = ew.fmod(places, self.width), ew.floor_divide(places, self.width)
        centres, sizes = [], []
        for axis, spot in enumerate(spots):
            within = ew.sigmoid(entries[axis]) * self.stretch + -0.5 * (self.stretch - 1)
            centres.append((ew.cast(spot, within.dtype) + within) / self.grid[axis])
            anchor = _take(constant(self.anchors[:, axis], within.dtype), anchors)
            sizes.append(ew.exp(entries[2 + axis]) * anchor / (self.grid[axis] * self.stride))
        return _corners(*centres, *sizes)


def _corners(x: Value, y: Value, width: Value, height: Value) -> list[Value]:
    across, down = width * 0.5, height * 0.5
    return [x - across, y - down, x + across, y + down]


def _pairs(anchors: Sequence[int]) -> list[Sequence[int]]:
    require(len(anchors) and not len(anchors) % 2, f"anchors must be pairs of a width and a height, not {anchors}")
    return [anchors[start : start + 2] for start in range(0, len(anchors), 2)]


@fluid_op("yolo_box")
def _yolo_box(
    X: Value,
    ImgSize: Value,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    is_square: bool = True,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> dict[str, Value]:
    """With `iou_aware`, the head starts with a channel for each anchor: the logit of its box's overlap."""
    if iou_aware:
        require_rank(4, "[images, channels, height, width]", X=X)
        overlaps, X = split(X, 1, (len(anchors) // 2, X.shape[1] - len(anchors) // 2))
    head = _Head(X, _pairs(anchors), class_num, downsample_ratio, scale_x_y)
    head.grid = head.grid if is_square else (head.width, head.height)
    require_dtype("iu", ImgSize)
    confidence = flatten(ew.sigmoid(head.entry(_OBJECTNESS)), 1)
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * flatten(ew.sigmoid(overlaps), 1) ** iou_aware_factor
    cells, _ = unmasked_rows(ew.logical_not(confidence < conf_thresh))
    flat = flatten(head.x)
    logits = _take(flat, head.positions(expand_dims(cells, 1), arange(class_num, INDEX) + _FIRST_CLASS))
    scores = ew.sigmoid(logits) * expand_dims(_take(flatten(confidence), cells), 1)

    entries = [_take(flat, head.positions(cells, entry)) for entry in range(4)]
    owners = ew.fmod(ew.floor_divide(cells, head.places), len(head.anchors))
    shares = head.corners(entries, owners, ew.fmod(cells, head.places))
    sizes = flatten(ew.cast(expect_shape(ImgSize, (head.images, 2)), X.dtype))
    height, width = (_take(sizes, ew.floor_divide(cells, confidence.shape[1]) * 2 + axis) for axis in (0, 1))
    left, top, right, bottom = (share * size for share, size in zip(shares, (width, height) * 2, strict=True))
    if clip_bbox:
        left, top = ew.maximum(left, 0), ew.maximum(top, 0)
        right, bottom = ew.minimum(right, width - 1), ew.minimum(bottom, height - 1)

    def among_zeros(rows: Value) -> Value:
        return reshape(spread_rows(rows, cells, product(head.shape)), (*confidence.shape, rows.shape[1]))

    return {"Boxes": among_zeros(from_columns([left, top, right, bottom])), "Scores": among_zeros(scores)}


@fluid_op("yolov3_loss")
def _yolov3_loss(
    X: Value,
    GTBox: Value,
    GTLabel: Value,
    GTScore: Value | None = None,
    *,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> dict[str, Value]:
    pairs = _pairs(anchors)
    in_range = len(anchor_mask) and all(0 <= anchor < len(pairs) for anchor in anchor_mask)
    require(in_range, f"anchor_mask {list(anchor_mask)} must name some of the {len(pairs)} anchors")
    require_rank(4, "[images, channels, size, size]", X=X)
    square = expect_shape(X, (*X.shape[:3], X.shape[2]))
    head = _Head(square, [pairs[anchor] for anchor in anchor_mask], class_num, downsample_ratio, scale_x_y)
    require_rank(3, "[images, boxes, 4]", GTBox=GTBox)
    require_dtype("f", X, GTBox)
    require_dtype("iu", GTLabel)
    slots = (head.images, GTBox.shape[1])
    padded = expect_shape(stop_gradient(GTBox), (*slots, 4))
    truths = columns(padded)
    is_real = (truths[2] >= 1e-6) & (truths[3] >= 1e-6)  # the rest is padding

    in_head = [list(anchor_mask).index(anchor) if anchor in anchor_mask else -1 for anchor in range(len(pairs))]
    owners = ew.where(is_real, _take(constant(in_head, INDEX), _nearest_anchors(head, pairs, *truths[2:])), -1)
    chosen, _ = unmasked_rows(owners >= 0)
    images = ew.floor_divide(chosen, slots[1])

    def of_chosen(x: Value) -> Value:
        return _take(flatten(expect_shape(x, slots)), chosen)

    truth = list(map(of_chosen, truths))
    weights = full(chosen.shape, 1, X.dtype) if GTScore is None else of_chosen(stop_gradient(GTScore))
    cells, targets = _targets(head, truth, images, of_chosen(owners))
    mentions = reshape(last_mentions(cells, product(head.shape)), head.shape)
    ignored = _finds_a_truth(head, padded, is_real, ignore_thresh)
    objectness = ew.where(mentions >= 0, copy_rows(weights, mentions), -ew.cast(ignored, X.dtype))

    logits, box, classes = _read(head, cells)
    is_object = objectness > 1e-5
    counted = ew.where(is_object, objectness, ew.cast(objectness > -0.5, X.dtype))
    of_cells = logistic_loss(logits, ew.cast(is_object, X.dtype)) * counted
    centre_loss = logistic_loss(box[0], targets[0]) + logistic_loss(box[1], targets[1])
    box_loss = (centre_loss + abs(box[2] - targets[2]) + abs(box[3] - targets[3])) * (2 - truth[2] * truth[3])
    of_truths = (box_loss + _class_loss(classes, of_chosen(GTLabel), class_num, use_label_smooth)) * weights
    return {
        "Loss": flatten(reduce_sum(flatten(of_cells, 1), (1,))) + spread_rows(of_truths, images, head.images),
        "ObjectnessMask": reshape(objectness, (*head.shape[:2], head.height, head.width)),
        "GTMatchMask": ew.cast(owners, INT32),
    }


def _nearest_anchors(head: _Head, anchors: Sequence[Sequence[int]], width: Value, height: Value) -> Value:
    """For each true box, the anchor that would overlap it most if they had one centre."""
    across, down = (constant(sides, width.dtype) / head.input_size for sides in zip(*anchors, strict=True))
    width, height = expand_dims(width, -1), expand_dims(height, -1)
    shared = ew.minimum(width, across) * ew.minimum(height, down)
    return reshape(extreme_position(shared / (across * down + width * height - shared), 2), width.shape[:2])


def _targets(head: _Head, truth: Sequence[Value], images: Value, owners: Value) -> tuple[Value, list[Value]]:
    """The cell that is to find each true box, and the centre within it and the log sizes that it should give."""
    spots, centres, sizes = [], [], []
    for axis in (0, 1):
        scaled = truth[axis] * head.height
        is_near = (scaled > -1) & (scaled < head.height + 1)
        centre = validated(truth[axis], is_near, problem="gt_box must be in shares of the image, but a centre is at {}")
        spot = clamp(ew.floor(centre * head.height), 0, ew.as_tensor(head.height - 1, centre))
        anchor = _take(constant(head.anchors[:, axis], centre.dtype), owners)
        spots.append(spot)
        centres.append(scaled - spot)
        sizes.append(ew.log(truth[2 + axis] * head.input_size / anchor))
    places = ew.cast(spots[1] * head.width + spots[0], INDEX)
    return (images * len(head.anchors) + owners) * head.places + places, centres + sizes


def _finds_a_truth(head: _Head, truths: Value, is_real: Value, threshold: float) -> Value:
    """Whether each cell's box overlaps some true box by more than `threshold`."""
    real, by_image = unmasked_rows(is_real)
    barely_padded = copy_rows(take_rows(flatten(truths, 2), real), padded_rows(by_image, None))
    wanted = _corners(*columns(expand_dims(barely_padded, 2)))
    anchors, places = expand_dims(arange(len(head.anchors), INDEX), 1), arange(head.places, INDEX)
    predicted = head.corners([stop_gradient(head.entry(entry)) for entry in range(4)], anchors, places)
    overlaps = overlap([expand_dims(flatten(x, 1), 1) for x in predicted], wanted, normalized=True)
    return reshape(reduce_sum(ew.cast(overlaps > threshold, overlaps.dtype), (1,)), head.shape) > 0


def _read(head: _Head, cells: Value) -> tuple[Value, Sequence[Value], Value]:
    """Every cell's objectness, and these cells' box entries and [cells, classes] logits.

    They are taken in one go, so that the gradient is one pass over the head.
    """
    count, classes = cells.shape[0], head.entries - _FIRST_CLASS
    parts = (
        head.positions(arange(product(head.shape), INDEX), _OBJECTNESS),
        *(head.positions(cells, entry) for entry in range(4)),
        flatten(head.positions(expand_dims(cells, 1), arange(classes, INDEX) + _FIRST_CLASS)),
    )
    taken = take_rows(flatten(head.x), concatenate(parts, 0))
    objectness, *box, logits = split(taken, 0, [part.shape[0] for part in parts])
    return reshape(objectness, head.shape), box, reshape(logits, (count, classes))


def _class_loss(logits: Value, labels: Value, classes: int, smooth: bool) -> Value:
    labels = ew.cast(labels, INDEX)
    labels = validated(labels, (labels >= 0) & (labels < classes), problem=f"label {{}} is outside [0, {classes})")
    doubt = min(1 / classes, 1 / 40) if smooth else 0
    is_right = ew.equal(expand_dims(labels, 1), arange(classes, INDEX))
    return flatten(reduce_sum(logistic_loss(logits, ew.where(is_right, ew.as_tensor(1 - doubt, logits), doubt)), (1,)))
