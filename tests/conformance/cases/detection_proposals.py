"""Anchors, proposals, feature pyramids, and the targets of two-stage detectors."""

import numpy as np
from probe import case

IMAGES = np.array([[64, 80, 1.0], [60, 72, 1.5], [48, 80, 0.8]], "float32")
TRUTHS, CROWDS = [3, 1, 4], [0, 1, 0, 0, 0, 0, 1, 0]


def given(t, name, array, lengths=None, **options):
    return t.input(name, array, lengths and [lengths], grad=False, **options)


def results(t, *outputs):
    """Without their declared shapes, where Fluid declares rows that a run need not have."""
    return {key: value for key, value in t.run(*outputs, grad=False).items() if "declared" not in key}


def boxes(t, count, reach=30, largest=30):
    corners = t.uniform(0, reach, count, 2)
    return np.hstack([corners, corners + t.uniform(4, largest, count, 2)])


def anchors(fluid, t):
    features = given(t, "features", t.normal(3, 1, 8, 10))
    return fluid.layers.anchor_generator(features, [16, 28], [0.5, 1, 2], [1, 0.9, 0.8, 0.7], [8, 8])


@case
def anchor_generator(fluid, t):
    features = given(t, "features", t.normal(2, 1, 3, 4))
    return t.run(
        *fluid.layers.anchor_generator(features, [32, 50], [0.3, 1, 2], stride=[16, 9], offset=0.3), grad=False
    )


def proposals(fluid, t, spread=0.5, **options):
    scores, deltas = given(t, "scores", t.uniform(0, 1, 3, 6, 8, 10)), given(t, "d", spread * t.normal(3, 24, 8, 10))
    made = fluid.layers.generate_proposals(scores, deltas, given(t, "images", IMAGES), *anchors(fluid, t), **options)
    return results(t, *made)


@case
def generate_proposals(fluid, t):
    return proposals(fluid, t, pre_nms_top_n=100, post_nms_top_n=30, min_size=9, return_rois_num=True)


@case
def generate_proposals_far_outside(fluid, t):
    return proposals(fluid, t, 4, nms_thresh=0.9, eta=0.9, post_nms_top_n=-1)


@case
def generate_proposals_without_nms(fluid, t):
    return proposals(fluid, t, nms_thresh=0, post_nms_top_n=5, min_size=30)


@case
def generate_proposals_of_nothing_for_one_image(fluid, t):
    return proposals(fluid, t, min_size=34)


@case
def distribute_fpn_proposals(fluid, t):
    odd = [[0, 0, 30, 30], [0, 0, 55, 55], [0, 0, 111, 111], [9, 9, 2, 200], [0, 0, 0, 0]]
    rois = given(t, "rois", np.concatenate([boxes(t, 12, 30, 200), odd]).astype("float32"), [7, 10])
    levels, restore = fluid.layers.distribute_fpn_proposals(rois, 2, 5, 4, 56)
    return t.run(restore, *levels, grad=False)


@case
def collect_fpn_proposals(fluid, t):
    lengths = [[4, 5], [0, 3], [6, 2]]
    rois = [given(t, "rois%d" % k, boxes(t, sum(each)), each) for k, each in enumerate(lengths)]
    scores = [given(t, "s%d" % k, t.uniform(0, 1, sum(each), 1).round(1), each) for k, each in enumerate(lengths)]
    return results(t, *[fluid.layers.collect_fpn_proposals(rois, scores, 2, 4, kept) for kept in (11, 99)])


@case
def box_decoder_and_assign(fluid, t):
    priors, variances = given(t, "p", boxes(t, 7), [3, 4]), given(t, "v", t.uniform(0.1, 1, 4), shape=[4])
    deltas, scores = given(t, "deltas", 3 * t.normal(7, 12), [5, 2]), given(t, "scores", t.normal(7, 3) - 1)
    return t.run(*fluid.layers.box_decoder_and_assign(priors, variances, deltas, scores, 1.5), grad=False)


@case
def retinanet_detection_output(fluid, t):
    sizes = list(enumerate([30, 12, 4]))
    deltas = [given(t, "deltas%d" % k, 0.5 * t.normal(3, size, 4)) for k, size in sizes]
    scores = [given(t, "scores%d" % k, t.uniform(0, 1, 3, size, 3)) for k, size in sizes]
    priors = [given(t, "anchors%d" % k, boxes(t, size, 60), shape=[size, 4]) for k, size in sizes]
    found = fluid.layers.retinanet_detection_output(deltas, scores, priors, given(t, "images", IMAGES), 0.7, 15, 25)
    return results(t, found)


def ground_truth(t):
    classes = given(t, "classes", 1 + t.ints(3, 8, 1, dtype="int32"), TRUTHS)
    return classes, given(t, "crowds", np.array(CROWDS, "int32")[:, None], TRUTHS), given(t, "images", IMAGES)


def anchor_targets(fluid, t, classes=None, truths=None, **options):
    priors, variances = (fluid.layers.reshape(each, [-1, 4]) for each in anchors(fluid, t))
    deltas, logits = given(t, "deltas", t.normal(3, 480, 4)), t.input("logits", t.normal(3, 480, classes or 1))
    labels, is_crowd, images = ground_truth(t)
    first = deltas, logits, priors, variances, given(t, "truths", boxes(t, 8) if truths is None else truths, TRUTHS)
    if classes:
        return t.run(*fluid.layers.retinanet_target_assign(*first, labels, is_crowd, images, classes, **options))
    return t.run(*fluid.layers.rpn_target_assign(*first, is_crowd, images, use_random=False, **options))


@case
def rpn_target_assign(fluid, t):
    return anchor_targets(fluid, t, rpn_batch_size_per_im=20, rpn_fg_fraction=0.3, rpn_positive_overlap=0.5)


@case
def rpn_target_assign_of_truth_outside(fluid, t):
    """Every anchor is such a truth's best, so that many are drawn as both foreground and background."""
    truths = boxes(t, 8)
    truths[0] += 500
    return anchor_targets(fluid, t, truths=truths, rpn_batch_size_per_im=64, rpn_straddle_thresh=5)


@case
def retinanet_target_assign(fluid, t):
    return anchor_targets(fluid, t, 3)


def proposal_labels(fluid, t, lengths=(20, 12, 28), **options):
    rois = boxes(t, sum(lengths))
    rois[5] = [20, 20, 10, 30]
    classes, crowds, images = ground_truth(t)
    inputs = given(t, "rois", rois, list(lengths)), classes, crowds, given(t, "truths", boxes(t, 8), TRUTHS), images
    return t.run(*fluid.layers.generate_proposal_labels(*inputs, use_random=False, **options), grad=False)


@case
def generate_proposal_labels(fluid, t):
    return proposal_labels(fluid, t, batch_size_per_im=16, class_nums=4, fg_thresh=0.3, bg_thresh_lo=0.01)


@case
def generate_proposal_labels_without_proposals(fluid, t):
    return proposal_labels(fluid, t, (20, 0, 9), class_nums=4)


@case
def generate_proposal_labels_in_a_cascade(fluid, t):
    options = {"is_cls_agnostic": True, "is_cascade_rcnn": True, "bbox_reg_weights": [0.05, 0.06, 0.1, 0.2]}
    return proposal_labels(fluid, t, class_nums=2, **options)


@case
def generate_mask_labels(fluid, t):
    polygons = [1, 1, 2, 1, 3, 1, 1, 2]
    corners = [int(each) for each in 3 + t.ints(6, sum(polygons))]
    points = np.concatenate([t.uniform(0, 30, count, 2) + t.uniform(-5, 25, 2) for count in corners])
    segments = t.input("segments", points, [TRUTHS, polygons, corners], grad=False)
    labels = t.ints(4, 24, 1, dtype="int32")
    labels[10:13] = 0
    rois, labels = given(t, "rois", boxes(t, 24), [10, 3, 11]), given(t, "labels", labels, [10, 3, 11])
    classes, crowds, images = ground_truth(t)
    return t.run(*fluid.layers.generate_mask_labels(images, classes, crowds, segments, rois, labels, 4, 14), grad=False)
