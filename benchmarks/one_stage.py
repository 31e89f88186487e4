"""The jobs of layers.py for one-stage detectors: each layer, and whole steps of the example's SSD and YOLOv3.

A small batch has 2 images with 144 priors, and a large one 23 with 4,096. An image has 1 to 8 true boxes.
"""

import importlib
import itertools
import sys
from pathlib import Path

import numpy as np

CLASSES = 21
ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119]


def _count(b):
    return 4 * b.side**2


def _lengths(b):
    return b.lengths[: b.image_count] % 8 + 1


def _boxes(b, *shape):
    corners = b.rng.uniform(0, 0.6, (*shape, 2))
    return np.concatenate([corners, corners + b.rng.uniform(0.1, 0.4, (*shape, 2))], -1).astype("float32")


def _priors(b):
    return b.input(_boxes(b, _count(b)), shape=[_count(b), 4])


def _variances(b):
    return b.floats(_count(b), 4, low=0.1, high=0.2, gradient=False, fixed=True)


def _truths(b):
    return b.input(_boxes(b, _lengths(b).sum()), _lengths(b))


def _by_truth(b, *row):
    return b.input(b.rng.rand(_lengths(b).sum(), *row).astype("float32"), _lengths(b))


def _by_prior(b, width, gradient=False):
    return b.floats(b.image_count, _count(b), width, gradient=gradient)


def _maps(b):
    return b.images(1, gradient=False), b.floats(1, 1, 8 * b.side, 8 * b.side, gradient=False)


def _scored(b, classes=CLASSES, boxes=None):
    """About a tenth of the scores are above 0.01."""
    scores = (b.rng.rand(b.image_count, classes, _count(b)) ** 40).astype("float32")
    return b.input(_boxes(b, b.image_count, _count(b)) if boxes is None else boxes), b.input(scores)


def _quadrangles(b):
    corners = _boxes(b, b.image_count, _count(b))[..., [0, 1, 2, 1, 2, 3, 0, 3]]
    return corners + b.rng.uniform(0, 0.03, corners.shape).astype("float32")


def target_assign(layers, b):
    matches = np.where(b.rng.rand(b.image_count, _count(b)) < 0.05, 0, -1)
    return layers.target_assign(_by_truth(b, _count(b), 4), b.numbers(matches, "int32"))


def box_clip(layers, b):
    lengths = np.full(b.image_count, _count(b))
    info = b.floats(b.image_count, 3, low=1, high=2, gradient=False)
    return layers.box_clip(b.input(_boxes(b, lengths.sum()), lengths), info)


def ssd_loss(layers, b):
    labels = b.input(b.rng.randint(1, CLASSES, (_lengths(b).sum(), 1)).astype("int32"), _lengths(b))
    predictions = _by_prior(b, 4, True), _by_prior(b, CLASSES, True)
    return layers.ssd_loss(*predictions, _truths(b), labels, _priors(b), _variances(b))


def multi_box_head(layers, b):
    maps = [b.floats(b.image_count, 16, b.side // k, b.side // k) for k in (1, 2, 3)]
    return layers.multi_box_head(maps, _maps(b)[1], 8 * b.side, CLASSES, [[2.0]] * 3, 20, 90)


def yolo_box(threshold):
    def job(layers, b):
        sizes = b.numbers(np.full((b.image_count, 2), 400), "int32")
        return layers.yolo_box(b.images(3 * (5 + CLASSES), gradient=False), sizes, ANCHORS[:6], CLASSES, threshold, 8)

    return job


def yolov3_loss(layers, b):
    truths = np.zeros((b.image_count, 50, 4), "float32")
    for boxes, length in zip(truths, _lengths(b)):
        # No two share a cell, where Fluid's gradient is wrong.
        cells = np.stack(np.divmod(b.rng.permutation(b.side**2)[:length], b.side), 1)
        boxes[:length] = np.hstack([(cells + 0.3) / b.side, b.rng.uniform(1, 5, (length, 2)) / b.side])
    labels = b.numbers(b.rng.randint(0, CLASSES, truths.shape[:2]), "int32")
    head, weights = b.images(3 * (5 + CLASSES)), b.numbers(np.ones(truths.shape[:2]), "float32")
    return layers.yolov3_loss(head, b.input(truths), labels, ANCHORS, [0, 1, 2], CLASSES, 0.7, 8, weights)


def detection_map(layers, b):
    def rows(lengths, *leading):
        columns = [b.rng.randint(1, 4, lengths.sum()), *(b.rng.rand(lengths.sum()) for _ in leading)]
        return b.input(np.column_stack([*columns, _boxes(b, lengths.sum())]).astype("float32"), lengths)

    return layers.detection.detection_map(rows(np.full(b.image_count, 200), "score"), rows(_lengths(b)), CLASSES)


def example(model, training):
    def job(layers, b):
        # Under Fluid too, the example finds what it imports as `graphcore.fluid`.
        sys.modules.setdefault("graphcore", sys.modules[b.fluid.__name__.split(".")[0]])
        sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
        shapes = importlib.import_module("detect_shapes")
        loss, detections = shapes.MODELS[model](shapes.declare_inputs())
        program = b.fluid.default_main_program()
        if training:
            program = program._prune([loss])
            with b.fluid.program_guard(program):
                b.fluid.optimizer.Adam(0.001).minimize(program.global_block().var(loss.name))
        else:
            program = program.clone(for_test=True)._prune([detections])
        for statistic in (each for each in b.initialise() if not each.trainable):  # variances cannot be negative
            b.tensor(statistic).set(np.abs(np.array(b.tensor(statistic))) / 10, b.fluid.CPUPlace())
        used = {name for op in program.global_block().ops for name in op.input_arg_names}
        feeds = [shapes.draw_batch(b.rng, b.image_count) for _ in range(8)]
        feeds = itertools.cycle([{name: x for name, x in feed.items() if name in used} for feed in feeds])
        fetches = [(loss if training else detections).name]
        return lambda: b.exe.run(program, next(feeds), fetches, return_numpy=False, use_program_cache=True)

    return job


JOBS = {
    "iou_similarity": lambda layers, b: layers.iou_similarity(_truths(b), _priors(b)),
    "box_coder encode": lambda layers, b: layers.box_coder(_priors(b), _variances(b), _truths(b)),
    "box_coder decode": lambda layers, b: layers.box_coder(
        _priors(b), _variances(b), _by_prior(b, 4), "decode_center_size"
    ),
    "box_clip": box_clip,
    "polygon_box_transform": lambda layers, b: layers.polygon_box_transform(b.images(8, gradient=False)),
    "prior_box": lambda layers, b: layers.prior_box(*_maps(b), [16.0], [32.0], [2.0, 3.0], flip=True, clip=True),
    "density_prior_box": lambda layers, b: layers.density_prior_box(*_maps(b), [4, 2, 1], [8, 16, 32], [1.0]),
    "multi_box_head": multi_box_head,
    "bipartite_match": lambda layers, b: layers.bipartite_match(_by_truth(b, _count(b)), "per_prediction"),
    "target_assign": target_assign,
    "ssd_loss": ssd_loss,
    "detection_output": lambda layers, b: layers.detection_output(
        _by_prior(b, 4), _by_prior(b, CLASSES), _priors(b), _variances(b)
    ),
    "multiclass_nms": lambda layers, b: layers.multiclass_nms(*_scored(b), 0.01, 400, 200, 0.45),
    "multiclass_nms2": lambda layers, b: b.fluid.contrib.multiclass_nms2(*_scored(b), 0.5, 400, 200, return_index=True),
    "matrix_nms": lambda layers, b: layers.matrix_nms(*_scored(b), 0.01, 0.01, 400, 100),
    "locality_aware_nms": lambda layers, b: layers.locality_aware_nms(*_scored(b, 1, _quadrangles(b)), 0.01, 400, 200),
    "yolo_box of every cell": yolo_box(0.01),
    "yolo_box of few cells": yolo_box(0.72),
    "yolov3_loss": yolov3_loss,
    "detection_map": detection_map,
    **{"%s training step" % model: example(model, True) for model in ("ssd", "yolo")},
    **{"%s detecting step" % model: example(model, False) for model in ("ssd", "yolo")},
}
