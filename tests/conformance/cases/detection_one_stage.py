"""Boxes, priors, matching, non-maximum suppression, SSD, YOLOv3 and the mean average precision."""

import numpy as np
from probe import case

VARIANCES = [0.1, 0.15, 0.2, 0.25]
ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45]


def _boxes(t, *shape, scale=1.0):
    corners = t.uniform(0, 0.6, *shape, 2)
    return np.concatenate([corners, corners + t.uniform(0.1, 0.4, *shape, 2)], -1) * np.float32(scale)


def _quadrangles(t, *shape):
    """Some are not convex, and some run clockwise."""
    angles = (np.arange(4) * np.pi / 2 + t.uniform(0, 1.2, *shape, 4)) * (2 * t.ints(2, *shape, 1) - 1)
    corners = t.uniform(2, 12, *shape, 4, 1) * np.stack([np.cos(angles), np.sin(angles)], -1)
    return (corners + t.uniform(0, 8, *shape, 1, 2)).reshape(*shape, 8).astype("float32")


def _fixed(t, name, array):
    return t.input(name, array, shape=list(array.shape), grad=False)


def _fed(t, name, array, lengths=None):
    return t.input(name, array, lengths and [lengths], grad=False)


def _results(t, *outputs, grad=False):
    """Without the declared shapes, in which Fluid puts the number of boxes for that of detections or images."""
    return {key: each for key, each in t.run(*outputs, grad=grad).items() if not key.endswith("declared")}


@case
def iou_similarity(fluid, t):
    first, second = _boxes(t, 5, scale=20), _boxes(t, 7, scale=20)
    first[0] = second[0] = 3
    x, y = _fed(t, "x", first, [2, 0, 3]), _fixed(t, "y", second)
    return t.run(fluid.layers.iou_similarity(x, y), fluid.layers.iou_similarity(x, y, False), grad=False)


@case
def box_coder_encodes(fluid, t):
    priors, targets = _fixed(t, "priors", _boxes(t, 6, scale=30)), _fed(t, "x", _boxes(t, 5, scale=30), [2, 3])
    variances, code = _fixed(t, "variances", t.uniform(0.1, 0.3, 6, 4)), fluid.layers.box_coder
    return t.run(code(priors, variances, targets), code(priors, VARIANCES, targets, box_normalized=False), grad=False)


@case
def box_coder_decodes(fluid, t):
    columns, rows = _fixed(t, "columns", _boxes(t, 6)), _fed(t, "rows", _boxes(t, 3, scale=30), [1, 2])
    deltas, variances = _fed(t, "x", t.normal(3, 6, 4)), _fixed(t, "variances", t.uniform(0.1, 0.3, 6, 4))
    shared = fluid.layers.box_coder(columns, variances, deltas, "decode_center_size")
    return t.run(
        shared, fluid.layers.box_coder(rows, VARIANCES, deltas, "decode_center_size", False, axis=1), grad=False
    )


@case
def box_clip(fluid, t):
    info = _fed(t, "info", np.array([[25, 35, 2], [9, 9, 1], [40, 21, 1.3]], "float32"))
    plain, by_class = (_fed(t, "x%d" % len(row), t.uniform(-9, 40, 5, *row), [2, 1, 2]) for row in ([4], [3, 4]))
    return t.run(fluid.layers.box_clip(plain, info), fluid.layers.box_clip(by_class, info), grad=False)


@case
def polygon_box_transform(fluid, t):
    return t.run(fluid.layers.polygon_box_transform(_fed(t, "x", t.normal(2, 4, 3, 5))), grad=False)


def _maps(t):
    return _fed(t, "features", t.normal(1, 2, 3, 4)), _fed(t, "image", np.zeros((1, 1, 31, 50), "float32"))


@case(rtol=0, atol=0)  # which prior wins a tie depends on the last bit
def prior_box(fluid, t):
    maps, priors = _maps(t), fluid.layers.prior_box
    return t.run(
        *priors(*maps, 9),
        *priors(*maps, [8, 20], [13.0, 30.0], [2, 1, 3, 0.5], VARIANCES, True, True, [11, 9], 0.25),
        *priors(*maps, [8], [13.0], 2, steps=[7, 0], min_max_aspect_ratios_order=True),
        grad=False,
    )


@case
def density_prior_box(fluid, t):
    maps, priors = _maps(t), fluid.layers.density_prior_box
    flat = priors(*maps, [2], [9], [1], VARIANCES, True, [19, 16], 0.75, True)
    return _results(t, *priors(*maps, [3, 1], [4, 20], [1, 2]), *flat)


@case
def bipartite_match_with_ties(fluid, t):
    levels = (t.ints(5, 16, 6) / 4).astype("float32")
    batch, alone, match = _fed(t, "x", levels, [3, 9, 4]), _fed(t, "y", levels[:4]), fluid.layers.bipartite_match
    return t.run(*match(batch), *match(batch, "per_prediction", 0.75), *match(alone, "per_prediction"), grad=False)


@case
def target_assign(fluid, t):
    matches = _fed(t, "matches", np.array([[1, -1, 0, -1], [-1] * 4, [2, 2, -1, 0]], "int32"))
    negatives = _fed(t, "negatives", np.array([[1], [0], [3], [1]], "int32"), [1, 2, 1])
    boxes, labels = (
        _fed(t, "x", t.normal(5, 4, 3), [2, 0, 3]),
        _fed(t, "y", t.ints(9, 5, 1, 1, dtype="int32"), [2, 0, 3]),
    )
    assign = fluid.layers.target_assign
    return t.run(*assign(boxes, matches), *assign(labels, matches, negatives, 7), grad=False)


@case
def mine_hard_examples(fluid, t):
    matches = np.where(t.ints(4, 3, 12) == 0, t.ints(2, 3, 12), -1).astype("int32")
    matches[1] = -1
    inputs = {slot: _fed(t, slot, t.uniform(0, 1, 3, 12)) for slot in ("ClsLoss", "LocLoss", "MatchDist")}
    inputs["MatchIndices"], results = _fed(t, "matches", matches), []
    helper = fluid.layer_helper.LayerHelper("mine")
    for attrs in ({"neg_pos_ratio": 1.5, "neg_dist_threshold": 0.7}, {"mining_type": "hard_example", "sample_size": 5}):
        results += [helper.create_variable_for_type_inference("int32") for _ in range(2)]
        outputs = dict(zip(["NegIndices", "UpdatedMatchIndices"], results[-2:]))
        helper.append_op(type="mine_hard_examples", inputs=inputs, outputs=outputs, attrs=attrs)
    return _results(t, *results)


def _scored(t, boxes, classes=3, levels=None):
    scores = t.uniform(0, 1, len(boxes), classes, boxes.shape[1])
    scores[1] = 0.01  # so that this image has no detections
    return _fed(t, "boxes", boxes), _fed(t, "scores", np.round(scores * levels) / levels if levels else scores)


@case
def multiclass_nms_with_ties(fluid, t):
    boxes = _boxes(t, 3, 40, scale=12)
    boxes[0, :3], boxes[0, 3] = 5, [6, 6, 2, 2]  # points, and a box that is inside out
    inputs, nms = _scored(t, boxes, levels=8), fluid.layers.multiclass_nms
    return _results(
        t,
        nms(*inputs, 0.25, -1, -1),
        nms(*inputs, 0.1, 15, 11, 0.5, False, background_label=-1),
        nms(*inputs, 0.1, 30, 100, 0.8, nms_eta=0.9, background_label=1),
    )


@case
def multiclass_nms_of_each_class_s_boxes(fluid, t):
    boxes = _fed(t, "boxes", _boxes(t, 30, 3), [12, 1, 17])
    scores = _fed(t, "scores", np.round(t.uniform(0, 8, 30, 3)) / 8, [12, 1, 17])
    indexed = fluid.contrib.multiclass_nms2(boxes, scores, 0.2, 9, 7, return_index=True)
    return _results(t, fluid.layers.multiclass_nms(boxes, scores, 0.2, -1, -1, background_label=-1), *indexed)


@case
def multiclass_nms_of_polygons(fluid, t):
    return _results(t, fluid.layers.multiclass_nms(*_scored(t, _quadrangles(t, 3, 30)), 0.1, -1, -1, 0.25, False))


@case
def nothing_is_detected(fluid, t):
    inputs = _scored(t, _boxes(t, 2, 5), classes=1)
    marked = [nms(*inputs, 1.0, 5, 5) for nms in (fluid.layers.multiclass_nms, fluid.layers.locality_aware_nms)]
    empty = fluid.contrib.multiclass_nms2(*inputs, 1.0, 5, 5), fluid.layers.matrix_nms(*inputs, 1.0, 0.0, 5, 5)
    # Fluid gives a tensor without rows no dtype.
    return {key: each if np.size(each) else "no rows" for key, each in _results(t, *marked, *empty).items()}


@case
def matrix_nms(fluid, t):
    inputs, nms = _scored(t, _boxes(t, 3, 30, scale=12)), fluid.layers.matrix_nms
    gaussian = nms(*inputs, 0.1, 0.3, 20, 25, True, 1.5, -1, False, return_index=True)
    return _results(t, nms(*inputs, 0.2, 0.2, -1, -1), *gaussian)


@case
def locality_aware_nms(fluid, t):
    (boxes, scores), polygons = _scored(t, _boxes(t, 3, 40, scale=12), 1), _fed(t, "polygons", _quadrangles(t, 3, 40))
    nms = fluid.layers.locality_aware_nms
    return _results(t, nms(boxes, scores, 0.3, 20, 6, 0.2, False), nms(polygons, scores, 0.3, -1, -1, 0.3))


def _ssd_head(fluid, t, **options):
    maps = [t.input("map%d" % side, t.normal(3, 2, side, side)) for side in (4, 2, 1)]
    image = _fed(t, "image", np.zeros((3, 1, 32, 32), "float32"))
    options = options or {"min_ratio": 30, "max_ratio": 90}
    return fluid.layers.multi_box_head(maps, image, 32, 4, [[2.0], [2.0, 3.0], 2.0], **options)


def _truths(t, lengths):
    count = sum(lengths)
    return _fed(t, "boxes", _boxes(t, count), lengths), _fed(
        t, "labels", 1 + t.ints(3, count, 1, dtype="int32"), lengths
    )


@case
def multi_box_head(fluid, t):
    sizes = {"min_sizes": [6.0, [10.0, 14.0], 20.0], "max_sizes": [[], [12.0, 20.0], 30.0]}
    return t.run(*_ssd_head(fluid, t, steps=[8, 16, 32], kernel_size=3, pad=1, clip=True, **sizes)[:2], grad=False)


@case
def ssd_loss(fluid, t):
    locations, logits, *priors = _ssd_head(fluid, t)
    return _results(t, fluid.layers.ssd_loss(locations, logits, *_truths(t, [2, 1, 4]), *priors), *priors, grad=True)


@case
def ssd_loss_with_other_settings(fluid, t):
    locations, logits, *priors = _ssd_head(fluid, t)
    settings = (2, 0.3, 1.5, 0.2, 0.5, 2.0, "bipartite", "max_negative", False)
    return _results(t, fluid.layers.ssd_loss(locations, logits, *_truths(t, [1, 5, 2]), *priors, *settings), grad=True)


@case
def detection_output(fluid, t):
    head, detect = _ssd_head(fluid, t), fluid.layers.detection_output
    return _results(t, detect(*head, keep_top_k=20), *detect(*head, 0, 0.45, 10, 15, 0.3, return_index=True))


@case
def yolo_box(fluid, t):
    sizes = _fed(t, "sizes", np.array([[120, 90], [64, 200]], "int32"))
    square, wide = _fed(t, "square", t.normal(2, 16, 3, 3)), _fed(t, "wide", t.normal(2, 16, 2, 3))
    find = fluid.layers.yolo_box
    return t.run(
        *find(square, sizes, ANCHORS[6:], 3, 0.4, 32),
        *find(wide, sizes, ANCHORS[6:], 3, 0.0, 16, False, scale_x_y=1.2),
        *find(square, sizes, ANCHORS[6:], 3, 1.0, 32),
        grad=False,
    )


def _yolo_loss(fluid, t, crowded=False, grad=True, **options):
    """Unless they are `crowded`, no two true boxes share a cell, where Fluid's gradient is only the last one's."""
    places = t.ints(2, 3, 6) if crowded else np.stack([t.rng.permutation(16)[:6] for _ in range(3)])
    centres = (np.stack([places % 4, places // 4], -1) + t.uniform(0.1, 0.9, 3, 6, 2)) / 4
    boxes = np.concatenate([centres, t.uniform(0.1, 0.9, 3, 6, 2)], -1).astype("float32")
    boxes[0, 2] = boxes[1] = boxes[2, 5] = 0
    truths = _fed(t, "boxes", boxes), _fed(t, "labels", t.ints(3, 3, 6, dtype="int32"))
    x = t.input("x", 0.5 * t.normal(3, 24, 4, 4))
    loss = fluid.layers.yolov3_loss(x, *truths, ANCHORS, [4, 1, 2], 3, 0.4, 16, **options)
    return t.run(fluid.layers.scale(loss, 0.02), grad=grad)


@case
def yolov3_loss(fluid, t):
    return _yolo_loss(fluid, t, gt_score=_fed(t, "scores", np.ones((3, 6), "float32")))


@case
def yolov3_loss_of_mixed_images(fluid, t):
    scores = _fed(t, "scores", np.round(t.uniform(0, 4, 3, 6)) / 4)
    return _yolo_loss(fluid, t, gt_score=scores, use_label_smooth=False, scale_x_y=1.6)


@case
def yolov3_loss_of_boxes_that_share_a_cell(fluid, t):
    return _yolo_loss(fluid, t, crowded=True, grad=False, gt_score=_fed(t, "scores", t.uniform(0, 1, 3, 6)))


def _judged_batch(fluid, t, lengths):
    """Each true box is found three times, more or less well, and at times as another class."""
    count = sum(lengths)
    boxes, labels = _boxes(t, count), t.ints(4, count, 1).astype("float32")
    guesses = np.where(t.ints(5, 3 * count, 1) == 0, t.ints(5, 3 * count, 1), labels.repeat(3, 0))
    found = np.hstack([guesses, t.uniform(0, 1, 3 * count, 1), boxes.repeat(3, 0) + 0.04 * t.normal(3 * count, 4)])
    arrays = {"found": found.astype("float32"), "labels": labels, "boxes": boxes, "hard": t.ints(3, count, 1) // 2}
    spread = {"found": [3 * lengths[0] - 1, 3 * lengths[1] + 1, 3 * lengths[2]]}
    return {name: fluid.create_lod_tensor(x, [spread.get(name, lengths)], t.place) for name, x in arrays.items()}


@case
def detection_map(fluid, t):
    feeds = [_judged_batch(fluid, t, lengths) for lengths in ([4, 0, 6], [1, 1, 1], [7, 5, 3], [2, 9, 2])]
    found, labels, boxes, hard = (
        fluid.data(name, [-1, np.array(x).shape[1]], np.array(x).dtype, 1) for name, x in feeds[0].items()
    )
    metrics = [
        fluid.metrics.DetectionMAP(found, labels, boxes, None, 5),
        fluid.metrics.DetectionMAP(found, labels, boxes, hard, 5, 0, 0.6, False, "11point"),
        fluid.evaluator.DetectionMAP(found, labels, boxes, hard, 5, -1, 0.4, False),
    ]
    fetches, history = [variable for metric in metrics for variable in metric.get_map_var()], []
    t.start()
    for step, feed in enumerate(feeds):
        for metric in metrics if step == 3 else ():
            metric.reset(t.exe)
        history.append(t.exe.run(feed=feed, fetch_list=fetches))
    return {"history": np.array(history), "counts": t.value("map_eval_0_0_accum_pos_count")}
