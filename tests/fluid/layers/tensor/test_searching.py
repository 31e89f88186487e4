import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import check_gradients, evaluate

from graphcore.errors import ProgramError
from graphcore.fluid import layers

ODD = [2.0, np.nan, -np.inf, 2.0, np.inf, -np.inf, np.nan, 0.0]


@pytest.mark.parametrize("k", [1, 2, 5, 8])
def test_nan_is_largest_and_ties_keep_their_order(k):
    values, positions = evaluate(lambda x: layers.topk(x, k), x=np.array([ODD]))
    assert positions[0].tolist() == [1, 6, 4, 0, 3, 7, 2, 5][:k]
    assert_array_equal(values, np.take(ODD, positions))


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32"])
@pytest.mark.parametrize("k", [3, 64, 65])
def test_topk_is_a_stable_sort(dtype, k):
    x = np.random.default_rng(0).integers(-20, 20, (3, 2, 90)).astype(dtype)
    _, positions = evaluate(lambda x, k: layers.topk(x, k[0]), x=x, k=np.array([k]))
    assert_array_equal(positions, np.argsort(-x, kind="stable")[..., :k], strict=True)


def test_descending_order_handles_the_smallest_integer():
    x = np.array([0, -(2**63), 5])
    assert evaluate(lambda x: layers.argsort(x, descending=True), x=x)[1].tolist() == [2, 0, 1]


@pytest.mark.parametrize("pick", [lambda x: layers.topk(x, 2), lambda x: layers.argsort(x, 0)])
def test_values_take_gradients_on_request(pick):
    def build(x):
        values, _ = pick(x)
        assert values.stop_gradient
        values.stop_gradient = False
        return values * layers.cumsum(values)

    check_gradients(build, x=np.random.default_rng(0).standard_normal((3, 4)))


def test_unique_keeps_the_order_of_appearance():
    results = evaluate(layers.unique_with_counts, x=np.array([5, 2, 5, 7, 2, 5]))
    assert [each.tolist() for each in results] == [[5, 2, 7], [0, 1, 0, 2, 1, 0], [3, 2, 1]]
    assert [each.dtype for each in results] == ["int64", "int32", "int32"]


def test_coordinates():
    x = np.array([[0, 3.0], [1, 0]])
    assert evaluate(lambda x: layers.where(x > 9), x=x).shape == (0, 2)
    assert_array_equal(evaluate(lambda x: layers.nonzero(x, as_tuple=True), x=x), [[[0], [1]], [[1], [0]]])


@pytest.mark.parametrize(
    ("build", "x", "problem"),
    [
        (lambda x: layers.topk(x, 4), np.zeros((2, 3)), "cannot pick 4 of 3"),
        (lambda x: layers.topk(x, 4), np.zeros(3), "cannot pick 4 of 3"),
        (layers.argmax, np.zeros((0, 3)), "empty axis"),
        (layers.unique, np.zeros((2, 3)), "expected a vector"),
    ],
)
def test_mistakes_are_named(build, x, problem):
    with pytest.raises(ProgramError, match=problem):
        evaluate(build, x=x)
