"""Reductions, running sums and norms, against NumPy."""

import numpy as np
import pytest
from support import check_gradients, evaluate, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

X = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 4))

REDUCTIONS = {
    layers.reduce_sum: np.sum,
    layers.reduce_mean: np.mean,
    layers.reduce_prod: np.prod,
    layers.reduce_max: np.max,
    layers.reduce_min: np.min,
    layers.logsumexp: lambda x, axis, keepdims: np.log(np.exp(x).sum(axis, keepdims=keepdims)),
}


def with_slope(layer):
    def build(x):
        y = layer(x)
        return [y, *fluid.gradients(y, x)]

    return build


@pytest.mark.parametrize(("dim", "keep"), [(None, True), (None, False), (-1, True), ((2, 0), False), ((0, 1, 2), True)])
@pytest.mark.parametrize("layer", REDUCTIONS)
def test_value_and_derivatives(layer, dim, keep):
    expected = np.atleast_1d(REDUCTIONS[layer](X, dim, keepdims=keep))
    np.testing.assert_allclose(evaluate(lambda x: layer(x, dim, keep), x=X), expected, strict=True)
    for order in (1, 2):
        check_gradients(lambda x: layer(x, dim, keep), order=order, x=X)


def test_a_product_with_a_zero_has_a_slope():
    _, slope = evaluate(with_slope(lambda x: layers.reduce_prod(x, 1)), x=np.float32([[2, 0, 3], [0, 0, 5]]))
    assert slope.tolist() == [[0, 6, 0], [0, 0, 0]]


@pytest.mark.parametrize("layer", [layers.reduce_max, lambda x: layers.maxout(x, 3)])
def test_tied_maxima_share_the_gradient(layer):
    assert evaluate(with_slope(layer), x=np.float32([2, 1, 2]).reshape(1, 3, 1, 1))[1].ravel().tolist() == [0.5, 0, 0.5]


def test_the_mean_of_integers_truncates_and_does_not_overflow():
    x = np.int32([[2**31 - 1, 2**31 - 1], [-1, -2]])
    assert evaluate(lambda x: layers.reduce_mean(x, 1), x=x).tolist() == [2**31 - 1, -1]


def test_an_empty_batch():
    def build(x):
        return [layers.reduce_sum(x), layers.reduce_prod(x), layers.reduce_all(x > 0), layers.reduce_any(x > 0)]

    assert np.concatenate(evaluate(build, x=X[:0])).tolist() == [0, 1, 1, 0]


def test_the_lod_lasts_as_long_as_the_rows():
    x = fluid.data("x", [-1, 4], "float64", lod_level=1)
    fetches = [layers.reduce_sum(x, 1), layers.reduce_sum(x, 0)]
    results = started().run(feed={"x": sequences(X[0], [1, 2])}, fetch_list=fetches, return_numpy=False)
    assert [result.lod() for result in results] == [[[0, 1, 3]], []]


def test_logsumexp_does_not_overflow():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    np.testing.assert_allclose(evaluate(lambda x: layers.logsumexp(x, 1), x=x), [1000 + np.log(2), -np.inf, np.inf])


def test_cumsum_backwards_and_exclusive():
    assert evaluate(lambda x: layers.cumsum(x, 0, True, True), x=np.int32([1, 2, 4])).tolist() == [6, 4, 0]


NORMS = {
    "l2_normalize": lambda x: layers.l2_normalize(x, 1),
    "clip_by_norm": lambda x: layers.clip_by_norm(x, 1),
    "cos_sim": lambda x: layers.cos_sim(x, layers.abs(x)),
    "dist": lambda x: layers.dist(x, layers.relu(x)),
    "dist_3": lambda x: layers.dist(x, layers.relu(x), 3),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_have_derivatives_and_stay_finite_at_zero_and_near_overflow(name):
    for order in (1, 2):
        check_gradients(NORMS[name], order=order, x=X[0] - 1)
    for size in (0, 1e30):
        results = evaluate(with_slope(NORMS[name]), x=np.float32([[3, -4]]) * size)
        assert all(np.isfinite(result).all() for result in results)
        assert results[0].any() == bool(size)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.reduce_sum(x, 2), "axis 2 is out of range"),
        (lambda x: layers.reduce_max(x, [1, -1]), "name one axis twice"),
        (lambda x: layers.reduce_all(x), "expected bool data"),
        (lambda x: layers.clip_by_norm(x, 0), "max_norm must be positive"),
        (lambda x: layers.cos_sim(x, fluid.data("y", [-1, 4])), "rows of one shape"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build(fluid.data("x", [-1, 3]))
