"""What recorded values cannot show of the sampled losses: their draws, and where Fluid is wrong."""

import numpy as np
import pytest
from support import check_gradients, declare, evaluate, put, started

from graphcore import fluid
from graphcore.fluid import layers

RNG = np.random.default_rng(0)
X, LABELS = RNG.standard_normal((4, 6)), np.array([[0, 1], [5, 2], [3, 4], [3, 0]])


@pytest.mark.parametrize(
    "build",
    [
        lambda x, label: layers.nce(x, label, 6, sampler="log_uniform", seed=3, is_sparse=True),
        lambda x, label: layers.hsigmoid(x, label[:, :1], 6),
        lambda x, label: layers.sampled_softmax_with_cross_entropy(x, label, 3, num_true=2, seed=3),
    ],
)
def test_gradients(build):
    check_gradients(build, x=X, label=LABELS)


ZIPF = np.diff(np.log(np.arange(1, 6))) / np.log(5)
CUSTOM = [0.05, 0.5, 0, 0.3, 0.15]


@pytest.mark.parametrize(
    "sampler, chances", [("uniform", [0.2] * 5), ("log_uniform", [*ZIPF, 0]), ("custom_dist", CUSTOM)]
)
def test_nce_draws_noise_with_the_chances_that_it_assumes(sampler, chances):
    """With scores of zero, each draw of a class adds a known amount to its bias's gradient."""
    feed = {"x": np.zeros((400, 1)), "label": np.zeros((400, 1), "int64")}
    options = {"sampler": sampler, "custom_dist": CUSTOM if sampler == "custom_dist" else None, "seed": 1}
    cost = layers.nce(*declare(**feed), 5, bias_attr="b", num_neg_samples=50, **options)
    fluid.backward.append_backward(layers.reduce_sum(cost * 51))
    slopes = started().run(feed=feed, fetch_list=["b@GRAD"])[0].ravel()
    share = 0.5 / (0.5 + 50 * np.array(chances))
    slopes[0] += 400 * 0.5 * (1 - share[0])
    np.testing.assert_allclose(slopes / (0.5 * share) / 20_000, chances, atol=0.012)


@pytest.mark.parametrize("classes", [2, 5, 11])
def test_hsigmoid_gives_probabilities_that_add_up_to_one(classes):
    feed = {"x": np.tile(X[:1], (classes, 1)), "label": np.arange(classes)[:, None]}
    np.testing.assert_allclose(np.exp(-evaluate(lambda x, y: layers.hsigmoid(x, y, classes), **feed)).sum(), 1)


def test_hsigmoid_skips_the_padding_of_a_path():
    feed = {"x": np.ones((1, 1)), "label": np.array([[0]]), "table": np.array([[1, -1]]), "code": np.array([[1, -1]])}
    x, label, table, code = declare(**feed)
    cost = layers.hsigmoid(x, label, 2, "w", path_table=table, path_code=code, is_custom=True)
    exe = started()
    put("w", np.array([[5.0], [2.0]]))
    np.testing.assert_allclose(exe.run(feed=feed, fetch_list=[cost])[0], [[np.log1p(np.exp(-2))]])


def test_sampled_softmax_estimates_the_full_loss():
    logits, label = RNG.standard_normal((3, 400)) * 0.3, np.array([[0], [1], [2]])

    def build(x, y):
        return [layers.sampled_softmax_with_cross_entropy(x, y, 200, seed=seed) for seed in (1, 2, 3, 4)]

    exact = np.log(np.exp(logits).sum(1)) - logits[range(3), range(3)]
    np.testing.assert_allclose(np.mean(evaluate(build, x=logits, y=label), 0).ravel(), exact, atol=0.1)


@pytest.mark.parametrize("label", [-1, 6])
def test_a_label_outside_the_classes_is_refused(label):
    for loss in (layers.nce, layers.hsigmoid, layers.sampled_softmax_with_cross_entropy):
        with pytest.raises(ValueError, match=f"label {label} is not one of the classes"):
            evaluate(lambda x, y, loss=loss: loss(x, y, 6), x=X[:1], y=np.array([[label]]))
