import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import check_gradients, evaluate

from graphcore.errors import ProgramError
from graphcore.fluid import layers

X = np.arange(24.0).reshape(4, 6) / 10


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((1, 100, 2), X[:, 1::2]),
        ((4, 2, 1), X[:, :0]),
        ((-4, -1, 1), X[:, 2:5]),
        ((-1, -7, -2), X[:, ::-2]),
        ((4, -1, -1), X[:, 4::-1]),
    ],
)
def test_bounds_are_numbers_or_variables(bounds, expected):
    def build(x, fed):
        return [
            layers.strided_slice(x, [1], *[[bound] for bound in bounds]),
            layers.strided_slice(x, [1], fed[0], [fed[1]], fed[2]),
        ]

    for result in evaluate(build, x=X, fed=np.array(bounds)):
        assert_array_equal(result, expected)


def test_subscripts_read_minus_one_as_python_does():
    assert evaluate(lambda x: x[:, 4:-1:-1], x=X).shape == (4, 0)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x, n: layers.slice(x, [0, 1], [n, 0], [100, n]), X[2:, :2]),
        (lambda x, n: layers.crop(x, [-1, 2], [0, 3]), X[:, 3:5]),
        (lambda x, n: layers.crop(x, x[1:, 2:], layers.concat([n[0] - 1, n[0]])), X[1:, 2:]),
        (lambda x, n: layers.crop_tensor(x, [n, n - 3], [1, n]), X[1:3, 2:]),
        (
            lambda x, n: layers.pad_constant_like(x, x[:n, :1], 7),
            np.pad(X[:2, :1], [(0, 2), (0, 5)], constant_values=7),
        ),
        (lambda x, n: layers.flip(x, [0, -1]), X[::-1, ::-1]),
        (lambda x, n: layers.roll(x, [-1, 8], [0, 1]), np.roll(X, (-1, 8), (0, 1))),
        (lambda x, n: layers.roll(x, 5), np.roll(X, 5)),
    ],
)
def test_values_and_gradients(build, expected):
    assert_array_equal(evaluate(build, x=X, n=np.array([2])), expected)
    check_gradients(build, x=X, n=np.array([2]))


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda x: layers.crop(x, [2, 5], [1, 3]), "expected shape"),
        (lambda x: layers.crop(x, [2, 2], [3, 0]), "expected shape"),
        (lambda x: layers.pad(x, [1, 1]), "need 4 paddings"),
        (lambda x: layers.pad(x, [0, 0, -1, 0]), "must not be negative"),
        (lambda x: layers.pad_constant_like(x[:2], x), "expected shape"),
        (lambda x: layers.slice(x, [0, 1], [0], [1]), "for each axis"),
        (lambda x: layers.strided_slice(x, [0], [0], [1], [0]), "cannot be zero"),
    ],
)
def test_mistakes_are_named(build, problem):
    with pytest.raises(ProgramError, match=problem):
        evaluate(build, x=X)
