import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import PLACE, check_gradients, declare, evaluate, fresh, sequences, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

X = np.arange(24.0).reshape(4, 6) / 10


def lod_of(build, **feed):
    with fresh():
        output = build(*declare(**feed))
        return started().run(feed=feed, fetch_list=[output], return_numpy=False)[0].lod()


@pytest.mark.parametrize(("asked", "shape"), [((-1, 3), (8, 3)), ((0, -1), (4, 6)), ((2, 12), (2, 12))])
def test_a_fed_shape_may_hold_zero_and_minus_one(asked, shape):
    def build(x, s):
        return layers.reshape(x, s[0]), layers.reshape(x, [s[0, 0], s[0, 1]]), layers.reshape(x, [-1, 6], s[0])

    for result in evaluate(build, x=X, s=np.array([asked], "int32")):
        assert_array_equal(result, X.reshape(shape))


@pytest.mark.parametrize("batch", [0, 1, 4])
def test_sizes_computed_from_shapes(batch):
    def build(x):
        rows, columns = layers.shape(x)
        return [
            layers.reshape(x, [rows, 2, -1]),
            layers.reshape(x, layers.concat([rows * columns, layers.ones([1], "int32")])),
            layers.expand(x, [1, rows + 1]),
            layers.zeros([(rows + 3) // 2, 9 - columns], "bool"),
        ]

    shapes = [each.shape for each in evaluate(build, x=X[:batch])]
    assert shapes == [(batch, 2, 3), (6 * batch, 1), (batch, 6 * batch + 6), ((batch + 3) // 2, 3)]


def test_a_batch_of_one_is_not_squeezed_unasked():
    assert evaluate(lambda x: layers.squeeze(x, []), x=np.zeros((1, 1, 2))).shape == (1, 2)


def test_size_and_rank():
    assert [each.tolist() for each in evaluate(lambda x: [layers.size(x), layers.rank(x)], x=X)] == [[24], [2]]


@pytest.mark.parametrize(
    ("build", "lod"),
    [
        (lambda x: layers.reshape(x, [-1, 2, 3]), [[0, 1, 4]]),
        (lambda x: layers.reshape(x, [4, 6, 1]), [[0, 1, 4]]),
        (lambda x: layers.reshape(x, [-1, 3]), []),
        (lambda x: layers.squeeze(layers.unsqueeze(x, 1), [1]), [[0, 1, 4]]),
        (lambda x: layers.unsqueeze(x, 0), []),
        (lambda x: layers.expand(x, [1, 2]), [[0, 1, 4]]),
        (lambda x: layers.expand(x, [2, 1]), []),
        (lambda x: layers.stack([x, x], 1), [[0, 1, 4]]),
        (lambda x: layers.concat([x, x]), [[0, 1, 4, 5, 8]]),
        (lambda x: layers.concat([x, layers.ones([1, 6], "float64")]), []),
        (lambda x: layers.split(x, 2, 0)[0], []),
    ],
)
def test_the_lod_follows_the_rows(build, lod):
    assert lod_of(build, x=sequences(X, [1, 3])) == lod


def test_concat_chains_every_level():
    a = fluid.create_lod_tensor(X, [[2], [1, 3]], PLACE)
    b = fluid.create_lod_tensor(X[:2], [[1, 1], [2, 0]], PLACE)
    assert lod_of(lambda a, b: layers.concat([a, b]), a=a, b=b) == [[0, 2, 3, 4], [0, 1, 4, 6, 6]]


@pytest.mark.parametrize(("n", "other"), [(2, -1), (-1, 4)])
def test_sections_may_be_variables(n, other):
    first, second = evaluate(lambda x, n: layers.split(x, [n, other], 1), x=X, n=np.array([n]))
    assert_array_equal(first, X[:, :2])
    assert_array_equal(second, X[:, 2:])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: layers.stack(layers.unstack(x, 0, 4)[::-2], 1),
        lambda x: layers.concat([layers.split(x, 2, 0)[1], x]),
        lambda x: layers.expand(layers.transpose(x, [1, 0]), [2, layers.shape(x)[0]]),
    ],
)
def test_second_derivatives(build):
    check_gradients(build, order=2, x=X)


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda x: layers.reshape(x, [5, -1]), "cannot reshape"),
        (lambda x: layers.reshape(x, [-1, -1]), "only one size"),
        (lambda x: layers.reshape(x, [0, 0, 0]), "no size to copy"),
        (lambda x: layers.squeeze(x, [0]), r"expected shape \[1, 6\]"),
        (lambda x: layers.split(x, 4, 1), "cannot be split"),
        (lambda x: layers.split(x, 3, 0), r"expected shape \[3, 6\]"),
        (lambda x: layers.split(x, [5, -1], 0), "cannot reshape"),
        (lambda x: layers.unstack(x), "give it as num"),
        (lambda x: layers.expand(x, [2]), "one count for each axis"),
        (lambda x: layers.expand_as(x, layers.ones([6, 6], "bool")), "expected shape"),
        (lambda x: layers.unsqueeze(x, [layers.ones([1], "int32")]), "not supported"),
    ],
)
def test_mistakes_are_named(build, problem):
    with pytest.raises(ProgramError, match=problem):
        evaluate(build, x=X)


def test_an_axis_cannot_be_a_variable():
    with pytest.raises(NotImplementedError, match="axis that is a variable"):
        evaluate(lambda x: layers.concat([x, x], layers.ones([1], "int32")), x=X)
