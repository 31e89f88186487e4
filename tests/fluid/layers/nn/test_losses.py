"""Losses and metrics: derivatives, extreme scores, ignored rows and bad labels. Conformance has their usual values."""

import numpy as np
import pytest
from support import check_gradients, evaluate, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

SCORES, OTHERS = np.random.default_rng(0).standard_normal((2, 4, 3))
LABELS = np.array([[2], [0], [1], [2]])
SHARES = np.exp(OTHERS) / np.exp(OTHERS).sum(1, keepdims=True)


def shares():
    return layers.assign(SHARES)


BY_LABEL = {
    "cross_entropy": lambda x, y: layers.cross_entropy(layers.softmax(x), y, ignore_index=1),
    "softmax_with_cross_entropy": lambda x, y: layers.softmax_with_cross_entropy(x, y, ignore_index=1),
    "both_results": lambda x, y: layers.elementwise_mul(*layers.softmax_with_cross_entropy(x, y, return_softmax=True)),
    "bpr_loss": layers.bpr_loss,
    "dice_loss": lambda x, y: layers.dice_loss(layers.softmax(x), y),
    "focal": lambda x, y: layers.sigmoid_focal_loss(x, y, layers.fill_constant([1], "int32", 3), 1.5),
    "center_loss": lambda x, y: layers.center_loss(x, y, 3, 0.5, None, update_center=False),
}
OTHERWISE = {
    "soft_cross_entropy": lambda x, y: layers.cross_entropy(layers.softmax(x), shares(), True),
    "soft_softmax": lambda x, y: layers.softmax_with_cross_entropy(x, shares(), True, axis=0),
    "sigmoid": lambda x, y: layers.sigmoid_cross_entropy_with_logits(x, shares(), normalize=True),
    "log_loss": lambda x, y: layers.log_loss(layers.sigmoid(x), shares()),
    "kldiv_loss": lambda x, y: layers.kldiv_loss(x, shares(), "batchmean"),
    "huber_loss": lambda x, y: layers.huber_loss(x, shares(), 0.5),
    "smooth_l1": lambda x, y: layers.smooth_l1(x, shares(), shares(), shares(), 2),
    "rank_loss": lambda x, y: layers.rank_loss(shares(), x, layers.square(x)),
    "margin_rank_loss": lambda x, y: layers.margin_rank_loss(shares(), x, layers.square(x)),
    "npair_loss": lambda x, y: layers.npair_loss(x, layers.square(x), y),
    "teacher_student": lambda x, y: layers.teacher_student_sigmoid_loss(x, shares()),
}
LOSSES = BY_LABEL | OTHERWISE


def with_slope(loss):
    def build(x, y):
        cost = loss(x, y)
        return [cost, *fluid.gradients(cost, x)]

    return build


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", LOSSES)
def test_derivatives(name, order):
    check_gradients(LOSSES[name], order=order, x=SCORES, y=LABELS)


@pytest.mark.parametrize("name", LOSSES)
def test_extreme_scores_stay_finite(name):
    assert all(np.isfinite(each).all() for each in evaluate(with_slope(LOSSES[name]), x=SCORES * 1e4, y=LABELS))


@pytest.mark.parametrize("label", [-2, 4])
@pytest.mark.parametrize("name", BY_LABEL)
def test_a_label_outside_the_classes_is_named(name, label):
    with pytest.raises(ValueError, match=f"(label|index) {label} is"):
        evaluate(BY_LABEL[name], x=SCORES[:1], y=np.array([[label]]))


@pytest.mark.parametrize("name", BY_LABEL)
def test_one_label_is_not_spread_over_a_batch(name):
    with pytest.raises(ValueError, match="expected shape"):
        evaluate(BY_LABEL[name], x=SCORES, y=LABELS[:1])


@pytest.mark.parametrize("loss", [layers.softmax_with_cross_entropy, layers.cross_entropy])
@pytest.mark.parametrize("ignored", [-100, 1])
def test_an_ignored_row_has_no_cost_and_no_gradient_whatever_it_holds(loss, ignored):
    x, y = np.array([[0.5, 0.5], [0.25, 0.75], [np.nan, np.inf]]), np.array([[0], [ignored], [ignored]])
    cost, slope = evaluate(with_slope(lambda x, y: loss(x, y, ignore_index=ignored)), x=x, y=y)
    assert cost.ravel().tolist() == [pytest.approx(np.log(2)), 0, 0]
    assert slope[0].any()
    assert not slope[1:].any()


def test_a_very_unlikely_label_costs_what_it_should():
    assert evaluate(layers.softmax_with_cross_entropy, x=np.float32([[0, -500]]), y=np.array([[1]])).item() == 500


def test_accuracy_counts_the_labels_among_the_top_k():
    def build(x, y):
        correct, total = layers.create_tensor("int32"), layers.create_tensor("int32")
        return [layers.accuracy(x, y), layers.accuracy(x, y, 2, correct, total), correct, total]

    x = np.float32([[0, 1, 2]] * 4)
    assert np.concatenate(evaluate(build, x=x, y=LABELS)).tolist() == [0.5, 0.75, 3, 4]
    assert np.concatenate(evaluate(build, x=x, y=np.int32(LABELS.ravel()))).tolist() == [0.5, 0.75, 3, 4]
    assert not np.any(evaluate(build, x=x[:0], y=LABELS[:0]))
    with pytest.raises(ValueError, match="label -2 is negative"):
        evaluate(build, x=x, y=-LABELS)


def test_mean_iou_leaves_out_absent_classes():
    mean, wrong, right = evaluate(lambda x, y: layers.mean_iou(x, y, 3), x=np.array([0, 0, 2]), y=np.array([0, 2, 2]))
    assert (mean.tolist(), wrong.tolist(), right.tolist()) == ([0.5], [1, 0, 1], [1, 0, 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.cross_entropy(x, x), "distributions need soft_label"),
        (lambda x: layers.softmax_with_cross_entropy(x, x.astype("int64")), "one label for each row"),
        (lambda x: layers.huber_loss(x, fluid.data("y", [-1, 1]), 1), "expected shape"),
        (lambda x: layers.kldiv_loss(x, x, "total"), "not 'total'"),
        (lambda x: layers.label_smooth(x, epsilon=2), "epsilon must be between 0 and 1"),
        (lambda x: layers.accuracy(x, fluid.data("y", [-1, 1])), "expected integer data"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build(fluid.data("x", [-1, 3]))


def through_a_loop(x):
    steps, rnn = layers.unsqueeze(x, 0), layers.StaticRNN()
    with rnn.step():
        rnn.output(layers.softmax(rnn.step_input(steps)))
    return rnn()[0]


IDENTITY = fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(np.eye(3)))
# From logits to probabilities, and whether the logits are still in sight of the loss.
ROUTES = {
    "softmax": (layers.softmax, True),
    "fc": (lambda x: layers.fc(x, 3, act="softmax", param_attr=IDENTITY), True),
    "reshape": (lambda x: layers.reshape(layers.softmax(layers.reshape(x, [1, -1, 3])), [-1, 3]), True),
    "transpose": (lambda x: layers.transpose(layers.softmax(layers.transpose(x, [1, 0]), axis=0), [1, 0]), True),
    "concat": (lambda x: layers.concat([layers.softmax(x[:1]), layers.softmax(x[1:])]), False),
    "loop": (through_a_loop, False),
}
LOG_LOSSES = {
    "hard": lambda p, label, _: layers.cross_entropy(p, label),
    "soft": lambda p, _, marks: layers.cross_entropy(p, marks, soft_label=True),
    "log": lambda p, _, marks: -layers.reduce_sum(marks * layers.log(p), 1),
}


@pytest.mark.parametrize("loss", LOG_LOSSES)
@pytest.mark.parametrize("route", ROUTES)
def test_a_confidently_wrong_sample_still_teaches_through_softmax(route, loss):
    probabilities, is_exact = ROUTES[route]

    def model(x, label, marks):
        cost = LOG_LOSSES[loss](probabilities(x), label, marks)
        return [cost, *fluid.gradients(cost, x)]

    x, label = np.array([[110, 0, 0], [0, 0, -3000], [0, 0, 0]], "float32"), np.array([[1], [2], [0]])
    cost, slope = evaluate(model, x=x, label=label, marks=np.eye(3, dtype="float32")[label.ravel()])
    np.testing.assert_allclose(cost.ravel(), [*([110, 3000.693] if is_exact else [64, 64]), np.log(3)], rtol=1e-5)
    np.testing.assert_allclose(slope, [[1, -1, 0], [0.5, 0.5, -1], [-2 / 3, 1 / 3, 1 / 3]], atol=1e-5)


@pytest.mark.parametrize("order", [1, 2])
def test_the_gradients_of_a_cross_entropy_after_a_softmax(order):
    def model(x, label):
        p = layers.softmax(x)
        return layers.cross_entropy(p, label, ignore_index=2) + layers.log(p)

    check_gradients(model, order=order, x=np.array([[90.0, 0, 1], [1, 2, 3]]), label=np.array([[1], [2]]))


def test_a_confidently_wrong_ranking_still_teaches():
    def model(x):
        return fluid.gradients(layers.log(layers.sequence_softmax(x))[1], x)

    (slope,) = evaluate(model, x=sequences(np.array([[200], [0], [5]], "float32"), [2, 1]))
    np.testing.assert_allclose(slope.ravel(), [-1, 1, 0], atol=1e-6)


def test_a_loaded_classifier_is_tuned_on_a_confidently_wrong_sample(tmp_path):
    p, exe = layers.fc(fluid.data("x", [None, 3]), 3, act="softmax", param_attr=IDENTITY), started()
    fluid.io.save_inference_model(tmp_path, ["x"], [p], exe)
    program, _, (p,) = fluid.io.load_inference_model(tmp_path, exe)
    with fluid.program_guard(program):
        loss = layers.cross_entropy(p, fluid.data("label", [None, 1], "int64"))
        slope = fluid.gradients(loss, program.global_block().var("fc_0.b_0"))
    found = exe.run(program, {"x": [[0, 500.0, 0]], "label": [[0]]}, slope)
    np.testing.assert_allclose(found, [[-1, 1, 0]], atol=1e-6)
