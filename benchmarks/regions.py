"""The jobs of layers.py that are the layers of two-stage detectors.

A count of 4 gives 2 feature maps of 12 by 12 with 16 ROIs each, and 512 gives 23 of 64 by 64 with 128 each.
"""

import numpy as np
from layer_inputs import CLASSES

STRIDE, KINDS, TRUTHS, BINS = 16, 3, 6, 7


def side(b):
    return 2 * b.side


def lengths(b, each):
    return np.full(b.image_count, each)


def roi_count(b):
    return b.side**2 // 8 if b.side > 16 else 16


def features(b, channels=32, **options):
    return b.floats(b.image_count, channels, side(b), side(b), **options)


def box_array(b, count):
    corners = b.rng.uniform(0, 0.6, (count, 2))
    return (np.hstack([corners, corners + b.rng.uniform(0.05, 0.4, (count, 2))]) * STRIDE * side(b)).astype("float32")


def boxes(b, each=None, gradient=False):
    each = each or roi_count(b)
    return b.input(box_array(b, each * b.image_count), lengths(b, each), gradient)


def labels(b, each, low, high):
    return b.input(b.rng.randint(low, high, (each * b.image_count, 1)).astype("int32"), lengths(b, each))


def distinct(b, *shape):
    """Scores without ties, whose order Fluid leaves to chance."""
    return (b.rng.permutation(np.prod(shape)).reshape(shape) / np.prod(shape)).astype("float32")


def image_info(b):
    return b.input(np.tile(np.float32([STRIDE * side(b), STRIDE * side(b), 1]), (b.image_count, 1)))


def anchor_array(cells, stride):
    centres = (np.indices((cells, cells))[::-1].reshape(2, -1, 1).transpose(1, 2, 0) + 0.5) * stride
    halves = np.array([[1.4, 0.7], [1, 1], [0.7, 1.4]]) * 2 * stride
    return np.concatenate([centres - halves, centres + halves], 2).astype("float32").reshape(-1, 4)


def perspective(layers, b):
    corners = box_array(b, 4 * b.image_count)[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    skewed = (corners + b.rng.uniform(0, 4, corners.shape)).astype("float32")
    # Fluid's gradient visits every output for each input pixel, so the images are kept small.
    images = b.floats(b.image_count, 2, b.side, b.side)
    return layers.roi_perspective_transform(images, b.input(skewed, lengths(b, 4)), 4, 8, 0.5 / STRIDE)


def deformable(layers, b):
    shifts = b.floats(b.image_count * roi_count(b), 2, BINS, BINS)
    return layers.deformable_roi_pooling(features(b), boxes(b), shifts, False, 1 / STRIDE, [1, 1], BINS, BINS, None, 2)


def proposals(layers, b):
    scores = b.input(distinct(b, b.image_count, KINDS, side(b), side(b)))
    anchors = anchor_array(side(b), STRIDE).reshape(side(b), side(b), KINDS, 4)
    deltas, variances = features(b, 4 * KINDS, gradient=False), b.input(np.full_like(anchors, 0.3))
    return layers.generate_proposals(scores, deltas, image_info(b), b.input(anchors), variances, 1000, 1000, 0.7)


def anchor_inputs(b, classes):
    anchors = anchor_array(side(b), STRIDE)
    deltas, logits = (b.floats(b.image_count, len(anchors), width, gradient=width != 4) for width in (4, classes))
    return deltas, logits, b.input(anchors), b.input(np.ones_like(anchors)), boxes(b, TRUTHS)


def proposal_labels(layers, b):
    truth = labels(b, TRUTHS, 1, CLASSES), labels(b, TRUTHS, 0, 1), boxes(b, TRUTHS), image_info(b)
    rois, kept = boxes(b, 4 * roi_count(b)), roi_count(b)
    return layers.generate_proposal_labels(rois, *truth, kept, class_nums=CLASSES, use_random=False)


def mask_labels(layers, b):
    objects, corners = TRUTHS * b.image_count, 20
    bounds, angles = box_array(b, objects)[:, None], np.linspace(0, 2 * np.pi, corners, endpoint=False)
    shares = 0.5 + b.rng.uniform(0.3, 0.5, (objects, corners, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    points = (bounds[..., :2] + shares * (bounds[..., 2:] - bounds[..., :2])).astype("float32").reshape(-1, 2)
    polygons = b.fluid.data("polygons", [-1, 2], lod_level=3)
    levels = [[TRUTHS] * b.image_count, [1] * objects, [corners] * objects]
    b.feed["polygons"] = b.fluid.create_lod_tensor(points, levels, b.fluid.CPUPlace())
    truth = image_info(b), labels(b, TRUTHS, 1, CLASSES), labels(b, TRUTHS, 0, 1), polygons
    return layers.generate_mask_labels(*truth, boxes(b), labels(b, roi_count(b), 0, 2), CLASSES, 14)


def distribute(layers, b):
    levels, restore_index = layers.distribute_fpn_proposals(boxes(b, 4 * roi_count(b)), 2, 5, 4, 3 * side(b))
    return [*levels, restore_index]


def collect(layers, b):
    each, count = 4 * roi_count(b), 4 * roi_count(b) * b.image_count
    scores = [b.input(level, lengths(b, each)) for level in distinct(b, 5, count, 1)]
    return layers.collect_fpn_proposals([boxes(b, each) for _ in scores], scores, 2, 6, count)


def decode_and_assign(layers, b):
    deltas, scores = (b.floats(b.image_count * roi_count(b), k * CLASSES, gradient=False) for k in (4, 1))
    return layers.box_decoder_and_assign(
        boxes(b), b.floats(4, low=0, gradient=False, fixed=True), deltas, scores, 4.135
    )


def retinanet_output(layers, b):
    anchors = [anchor_array(side(b) >> level, STRIDE << level) for level in range(3)]
    deltas = [b.floats(b.image_count, len(each), 4, low=0, high=0.3, gradient=False) for each in anchors]
    scores = [b.input(distinct(b, b.image_count, len(each), CLASSES) ** 100) for each in anchors]
    return layers.retinanet_detection_output(deltas, scores, list(map(b.input, anchors)), image_info(b))


JOBS = {
    "roi_pool": lambda layers, b: layers.roi_pool(features(b), boxes(b), BINS, BINS, 1 / STRIDE),
    "roi_align": lambda layers, b: layers.roi_align(features(b), boxes(b), BINS, BINS, 1 / STRIDE),
    "roi_align 2 samples": lambda layers, b: layers.roi_align(features(b), boxes(b), BINS, BINS, 1 / STRIDE, 2),
    "psroi_pool": lambda layers, b: layers.psroi_pool(features(b, 8 * BINS**2), boxes(b), 8, 1 / STRIDE, BINS, BINS),
    "prroi_pool": lambda layers, b: layers.prroi_pool(features(b, 8), boxes(b, None, True), 1 / STRIDE, BINS, BINS),
    "deformable_roi_pooling": deformable,
    "roi_perspective_transform": perspective,
    "anchor_generator": lambda layers, b: layers.anchor_generator(
        features(b, 1, gradient=False), [32, 64, 128, 256, 512], [0.5, 1, 2], stride=[STRIDE, STRIDE]
    ),
    "generate_proposals": proposals,
    "rpn_target_assign": lambda layers, b: layers.rpn_target_assign(
        *anchor_inputs(b, 1), labels(b, TRUTHS, 0, 1), image_info(b), use_random=False
    ),
    "retinanet_target_assign": lambda layers, b: layers.retinanet_target_assign(
        *anchor_inputs(b, 8), labels(b, TRUTHS, 1, 9), labels(b, TRUTHS, 0, 1), image_info(b), 8
    ),
    "generate_proposal_labels": proposal_labels,
    "generate_mask_labels": mask_labels,
    "distribute_fpn_proposals": distribute,
    "collect_fpn_proposals": collect,
    "box_decoder_and_assign": decode_and_assign,
    "retinanet_detection_output": retinanet_output,
}
