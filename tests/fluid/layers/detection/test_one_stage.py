"""What the recorded cases cannot show of the one-stage detection layers: gradients, and what Fluid fails on."""

import numpy as np
import pytest
from support import PLACE, check_gradients, declare, evaluate, fresh, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

ANCHORS = [10, 13, 30, 25, 50, 60]


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def boxes(rng, *shape):
    corners = rng.uniform(0, 0.5, (*shape, 2))
    return np.concatenate([corners, corners + rng.uniform(0.2, 0.5, (*shape, 2))], -1)


def single(rows, lengths=None):
    array = np.asarray(rows, "float32")
    return array if lengths is None else sequences(array, lengths)


def yolo_loss(x, truths, labels):
    truths.stop_gradient = True
    return layers.yolov3_loss(x, truths, labels, ANCHORS, [0, 1], 2, 0.5, 16)


def test_yolo_s_gradient_counts_each_of_two_boxes_in_a_cell(rng):
    truths = np.array([[[0.3, 0.3, 0.5, 0.5], [0.25, 0.2, 0.55, 0.45], [0.8, 1.0, 0.2, 0.3]], [[0] * 4] * 3])
    feed = {"x": rng.standard_normal((2, 14, 3, 3)), "truths": truths, "labels": np.array([[0, 1, 1], [0, 0, 0]])}
    check_gradients(lambda *inputs: 0.05 * yolo_loss(*inputs), **feed)


@pytest.mark.parametrize("slots", [0, 2])
def test_without_true_boxes_yolo_only_learns_to_find_nothing(rng, slots):
    x = single(rng.standard_normal((2, 14, 3, 3)))
    loss = evaluate(yolo_loss, x=x, truths=single(np.zeros((2, slots, 4))), labels=np.zeros((2, slots), "int32"))
    np.testing.assert_allclose(loss, np.logaddexp(0, x[:, 4::7]).sum((1, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize(
    ("centre", "label", "message"), [(24, 0, "shares of the image.* 24"), (0.5, 2, r"label 2 is outside \[0, 2\)")]
)
def test_yolo_refuses_pixels_and_unknown_classes(centre, label, message):
    truths, labels = single([[[centre, 0.5, 0.2, 0.3]]]), np.array([[label]], "int32")
    with pytest.raises(ValueError, match=message):
        evaluate(yolo_loss, x=single(np.zeros((1, 14, 3, 3))), truths=truths, labels=labels)


def ssd_feed(rng, lengths, dtype):
    truths = sequences(boxes(rng, sum(lengths)).astype(dtype), lengths)
    labels = sequences(rng.integers(1, 3, (sum(lengths), 1)), lengths)
    x, logits = (rng.standard_normal((len(lengths), 12, width)).astype(dtype) for width in (4, 3))
    return {"x": x, "logits": logits, "truths": truths, "labels": labels, "priors": boxes(rng, 12).astype(dtype)}


def test_ssd_s_gradient(rng):
    check_gradients(layers.ssd_loss, **ssd_feed(rng, [2, 0, 1], "float64"))


def test_an_image_without_true_boxes_costs_ssd_nothing(rng):
    loss = evaluate(layers.ssd_loss, **ssd_feed(rng, [2, 0, 1], "float32"))
    assert loss[1] == 0 and loss[[0, 2]].all()
    assert evaluate(layers.ssd_loss, **ssd_feed(rng, [0, 0], "float32")).tolist() == [[0], [0]]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: layers.iou_similarity(x, y),
        lambda x, y: layers.box_coder(x, x, y),
        lambda x, y: layers.box_coder(x, [1, 2, 1, 2], layers.stack([y, y * y]), "decode_center_size"),
    ],
    ids=["overlap", "encode", "decode"],
)
def test_box_arithmetic_has_a_gradient_only_on_request(rng, build):
    def opened(x, y):
        result = build(x, y)
        assert fluid.gradients(layers.mean(result), x) == [None]
        result.stop_gradient = False
        return result

    check_gradients(opened, x=boxes(rng, 3), y=boxes(rng, 3))


def test_images_without_boxes_are_passed_over():
    info = single([[10, 10, 1], [99, 99, 1], [20, 30, 1]])
    clipped = evaluate(layers.box_clip, x=single([[-1, 5, 50, 50]] * 2, [1, 0, 1]), info=info)
    assert clipped.tolist() == [[0, 5, 9, 9], [0, 5, 29, 19]]
    rows, _ = evaluate(layers.bipartite_match, x=single([[0.2, 0.9], [0.5, 0.1]], [1, 0, 1]))
    assert rows.tolist() == [[-1, 0], [-1, -1], [0, -1]]
    for count, lengths, expected in [(1, [0, 1], [[1] * 6]), (0, [0, 0], [[-1]])]:
        feed = {"x": single(np.ones((count, 2, 4)), lengths), "scores": single(np.ones((count, 2)), lengths)}
        assert evaluate(lambda *inputs: layers.multiclass_nms(*inputs, 0.5, 9, 9), **feed).tolist() == expected


@pytest.mark.parametrize(
    ("matches", "negative", "message"), [([1, -1], 1, "row 1, but has only 1"), ([0, -1], 2, r"2 is outside \[0, 2\)")]
)
def test_target_assign_refuses_what_is_out_of_range(matches, negative, message):
    indices = {"matches": np.array([matches], "int32"), "negatives": sequences(np.array([[negative]], "int32"), [1])}
    with pytest.raises(ValueError, match=message):
        evaluate(layers.target_assign, x=single([[[1]]], [1]), **indices)


@pytest.mark.parametrize(("trainer", "label"), [("graphcore", 0), ("fluid", 1)])
def test_detection_output_s_background_is_ignored_only_for_fluid_s_weights(trained_by, trainer, label):
    trained_by(trainer)
    feed = {"x": single([[[0] * 4]]), "logits": single([[[0, 0]]]), "priors": single([[0, 0, 1, 1]])}
    found = evaluate(lambda x, logits, priors: layers.detection_output(x, logits, priors, priors, 1), **feed)
    assert found.tolist() == [[label, 0.5, 0, 0, 1, 1]]


def test_a_batch_without_detections_counts_against_the_precision():
    box = [0, 0, 0.5, 0.5]
    feed = {"x": single([[box]] * 2), "scores": single([[[1]]] * 2), "truths": single([box] * 2, [1, 1])}
    feed["labels"] = sequences(np.zeros((2, 1), "int64"), [1, 1])
    x, scores, truths, labels = declare(**feed)
    found = layers.multiclass_nms(x, scores, 0.5, 9, 9, background_label=-1)
    metric, exe = fluid.metrics.DetectionMAP(found, labels, truths, class_num=1), fluid.Executor(PLACE)
    metric.reset(exe)  # which stands in for the startup program
    assert exe.run(feed=feed, fetch_list=metric.get_map_var()) == [1, 1]
    assert exe.run(feed=feed | {"scores": 0 * feed["scores"]}, fetch_list=metric.get_map_var()) == [0, 0.5]


def test_a_background_class_is_left_out_of_the_precision():
    feed = {"found": single([[1, 0.9, 0, 0, 1, 1]], [1]), "truths": single([[1, 0, 0, 1, 1], [2, 0, 0, 1, 1]], [2])}
    scores = evaluate(lambda *inputs: [layers.detection.detection_map(*inputs, 3, label) for label in (-1, 2)], **feed)
    assert scores == [0.5, 1]
    with pytest.raises(ValueError, match=r"class 2 is outside \[0, 2\)"):
        evaluate(lambda *inputs: layers.detection.detection_map(*inputs, 2), **feed)


def test_a_saved_detector_takes_images_of_any_size(rng, tmp_path):
    image = fluid.data("image", [-1, 1, -1, -1])
    maps = [layers.pool2d(image, size, "avg", size) for size in (2, 4, 8)]
    found = layers.detection_output(*layers.multi_box_head(maps, image, 16, 3, [2.0] * 3, 30, 90), keep_top_k=5)
    exe, feeds = started(), [{"image": single(rng.random((2, 1, 16, width)))} for width in (16, 24)]
    expected = [exe.run(feed=feed, fetch_list=[found], return_numpy=False)[0] for feed in feeds]
    fluid.io.save_inference_model(tmp_path, ["image"], [found], exe)
    with fresh():
        program, _, fetches = fluid.io.load_inference_model(tmp_path, exe)
        for feed, wanted in zip(feeds, expected, strict=True):
            (result,) = exe.run(program, feed, fetches, return_numpy=False)
            assert result.lod() == [[0, 5, 10]]
            np.testing.assert_array_equal(result, wanted)
