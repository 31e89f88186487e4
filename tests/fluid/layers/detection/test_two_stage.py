"""Proposals and their targets, where Fluid fails or draws at random; and a whole Faster R-CNN."""

from pathlib import Path

import numpy as np
import pytest
from saved_by_fluid import faster_rcnn
from support import PLACE, declare, evaluate, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

FIXTURE = str(Path(faster_rcnn.__file__).parent / "models" / "faster_rcnn")
INFO = np.float32([[100, 100, 1]] * 2)
BOX = np.float32([[10, 10, 29, 29]])
# Ten boxes that are nearly BOX, and ten that are far from it.
SHIFTED = BOX + np.float32([*np.arange(10) / 10, *np.arange(50, 60)])[:, None]


def numbers(values, lengths):
    return sequences(np.array(values, "int32").reshape(-1, 1), lengths)


def run(outputs, feed, exe=None):
    """Each output's rows and sequence lengths."""
    tensors = (exe or started()).run(feed=feed, fetch_list=list(outputs), return_numpy=False)
    return [(np.array(tensor), tensor.recursive_sequence_lengths()) for tensor in tensors]


def anchor_sample(truths, crowds, **options):
    """The logits are the anchors' numbers."""
    feed = {"deltas": np.zeros((2, 20, 4), "float32"), "logits": np.arange(40, dtype="float32").reshape(2, 20, 1)}
    feed |= {"anchors": SHIFTED, "variances": SHIFTED, "truths": truths, "crowds": crowds, "info": INFO}
    return layers.rpn_target_assign(*declare(**feed), **options), feed


def roi_sample(truths, classes, crowds, class_nums=3, **options):
    feed = {"rois": sequences(np.tile(SHIFTED, (2, 1)), [20, 20]), "classes": classes, "crowds": crowds}
    feed |= {"truths": truths, "info": INFO}
    return layers.generate_proposal_labels(*declare(**feed), class_nums=class_nums, **options), feed


@pytest.mark.parametrize("lengths", [[1, 0], [1, 1]], ids=["none", "a crowd"])
def test_an_image_without_truth_has_only_background_anchors(lengths):
    truths, crowds = sequences(BOX.repeat(sum(lengths), 0), lengths), numbers([0, 1][: sum(lengths)], lengths)
    (logits, _), _, (labels, counts), (_, moved), _ = run(
        *anchor_sample(truths, crowds, rpn_batch_size_per_im=4, use_random=False)
    )
    assert logits.ravel().tolist() == [0, 1, 10, 11, 20, 21, 22, 23]
    assert (labels.ravel().tolist(), counts, moved) == ([1, 1, 0, 0, 0, 0, 0, 0], [[4, 4]], [[2, 0]])


def test_a_batch_without_truth_has_only_background_rois():
    nothing = numbers([], [0, 0])
    (_, counts), *others = run(*roi_sample(sequences(BOX[:0], [0, 0]), nothing, nothing, batch_size_per_im=5))
    assert counts == [[5, 5]]
    assert not any(array.any() for array, _ in others)


@pytest.mark.cpu_only
def test_anchors_are_drawn_evenly():
    outputs, feed = anchor_sample(sequences(BOX.repeat(2, 0), [1, 1]), numbers([0, 0], [1, 1]), rpn_batch_size_per_im=6)
    exe = started()
    draws = np.array([run(outputs[:1], feed, exe)[0][0].ravel() for _ in range(300)]).astype(int)
    assert (draws // 10 == np.repeat(range(4), 3)).all()
    assert (np.diff(draws) > 0).all()
    np.testing.assert_allclose(np.bincount(draws.ravel()) / 300, 0.3, atol=0.1)


def test_a_seeded_program_draws_the_same_rois_again():
    fluid.default_main_program().random_seed = 3
    truths, ones = sequences(BOX.repeat(2, 0), [1, 1]), [1, 1]
    outputs, feed = roi_sample(truths, numbers([1, 2], ones), numbers([0, 0], ones), batch_size_per_im=8)
    histories = []
    for _ in range(2):
        with fluid.scope_guard(fluid.Scope()):
            exe = started()
            histories.append([run(outputs[:2], feed, exe) for _ in range(2)])
    ((first, labels), (second, _)), ((again, _), _) = histories
    assert labels[0].ravel().tolist() == [1] * 2 + [0] * 6 + [2] * 2 + [0] * 6
    assert np.array_equal(first[0], again[0])
    assert not np.array_equal(first[0], second[0])


def test_a_cascade_keeps_more_rois_than_the_batch_size():
    truth = sequences(BOX.repeat(2, 0), [1, 1]), numbers([1, 2], [1, 1]), numbers([0, 0], [1, 1])
    assert run(*roi_sample(*truth, batch_size_per_im=4, is_cascade_rcnn=True))[0][1] == [[20, 20]]


@pytest.mark.parametrize(
    ("classes", "message"),
    [(numbers([1, 3], [1, 1]), "class 3, but class_nums is 3"), (numbers([1, 1], [2, 0]), "lengths differ")],
)
def test_truth_that_does_not_fit_is_refused(classes, message):
    with pytest.raises(fluid.core.EnforceNotMet, match=message):
        run(*roi_sample(sequences(BOX.repeat(2, 0), [1, 1]), classes, numbers([0, 0], [1, 1])))


def test_masks_of_a_triangle_a_crowd_and_a_huge_square():
    points = np.float32([[10, 10], [29, 10], [10, 29]] * 2 + [[-1e7, -1e7], [1e7, -1e7], [1e7, 1e7], [-1e7, 1e7]])
    ones = [1, 1, 1]
    feed = {"info": INFO[[0, 0, 0]], "classes": numbers(ones, ones), "crowds": numbers([0, 1, 0], ones)}
    feed["points"] = fluid.create_lod_tensor(points, [ones, ones, [3, 3, 4]], PLACE)
    feed |= {"rois": sequences(BOX.repeat(3, 0), ones), "labels": numbers(ones, ones)}
    masks = evaluate(lambda *inputs: layers.generate_mask_labels(*inputs, 2, 4)[2], **feed).reshape(3, 2, 4, 4)
    assert (masks[:, 0] == -1).all()
    assert masks[:, 1].sum(2).tolist() == [[3, 2, 1, 0], [0] * 4, [4] * 4]


def test_a_pyramid_keeps_the_places_of_images_and_levels_without_rois():
    feed = {"rois": sequences(np.float32([[0, 0, 200, 200], [0, 0, 9, 9], [1, 1, 9, 9]]), [0, 3, 0])}
    feed["scores"] = sequences(np.float32([[0.1], [0.2], [0.3]]), [0, 3, 0])
    rois, scores = declare(**feed)
    levels, restore_index = layers.distribute_fpn_proposals(rois, 2, 4, 4, 100)
    best = layers.collect_fpn_proposals([rois], [scores], 2, 2, 2)
    *parts, (places, _) = run([*levels, best, restore_index], feed)
    assert [lengths for _, (lengths,) in parts] == [[0, 2, 0], [0, 0, 0], [0, 1, 0], [0, 2, 0]]
    assert places.ravel().tolist() == [2, 0, 1]


@pytest.mark.parametrize(("trainer", "score", "count"), [("", 0.9, 1), ("fluid", 0.9, 2), ("", 0, 0)])
def test_retinanet_adapts_its_threshold_unless_fluid_trained_it(trained_by, trainer, score, count):
    trained_by(trainer)
    found = evaluate(
        lambda *x: layers.retinanet_detection_output([x[0]], [x[1]], [x[2]], x[3], nms_threshold=0.9, nms_eta=0.5),
        deltas=np.zeros((1, 2, 4), "float32"),
        scores=np.full((1, 2, 1), score, "float32"),
        anchors=BOX + np.float32([[0], [2]]),
        info=INFO[:1],
    )
    assert found.shape == (count, 6)


def test_faster_rcnn_detects_and_trains_as_in_fluid():
    faster_rcnn.check(fluid, fluid.Executor(PLACE), FIXTURE)


@pytest.mark.cpu_only
def test_faster_rcnn_learns_to_find_rectangles(tmp_path):
    exe, feed = fluid.Executor(PLACE), faster_rcnn.batch(fluid, 1000, 8)
    faster_rcnn.train(fluid, exe, 250, use_random=True)
    faster_rcnn.export(fluid, exe, str(tmp_path))
    found, offsets = faster_rcnn.detect(fluid, exe, str(tmp_path), feed)
    truths = np.hstack([np.array(feed["classes"]), np.array(feed["boxes"])])
    owners = np.repeat(range(8), feed["boxes"].recursive_sequence_lengths()[0])
    hits = [
        any(row[0] == truth[0] and np.abs(row[2:] - truth[1:]).max() < 5 for row in found[offsets[n] : offsets[n + 1]])
        for truth, n in zip(truths, owners, strict=True)
    ]
    assert np.mean(hits) > 0.7
    assert len(found) < 2 * len(truths)


def test_branches_may_give_one_variable_different_ranks():
    """Mask R-CNN predicts masks only if there are boxes, and otherwise passes on the boxes' mark."""
    boxes = fluid.data("boxes", [None, None])
    masks = layers.create_global_var([1], 0.0, "float32")

    def pass_on():
        layers.assign(boxes, masks)

    def predict():
        layers.assign(layers.reshape(boxes, [-1, 1, 2, 2]) * 2.0, masks)

    layers.cond(layers.reduce_prod(layers.shape(boxes)) < 4, pass_on, predict)
    exe, mark = started(), np.float32([[-1]])
    for given, expected in [(SHIFTED, 2 * SHIFTED.reshape(-1, 1, 2, 2)), (mark, mark)] * 2:
        np.testing.assert_array_equal(exe.run(feed={"boxes": given}, fetch_list=[masks])[0], expected, strict=True)
