import numpy as np
import pytest
from support import check_gradients, evaluate, sequences

from graphcore import extend

X = np.random.default_rng(0).standard_normal((3, 2))


@extend.primitive
def arcsinh(xp, x):
    return xp.arcsinh(x)


arcsinh.gradient(x=lambda g, y, x: g / extend.math.sqrt(1 + x * x))


@extend.layer
def squash(x, *, gain=1.0):
    return arcsinh(gain * x)


def test_a_users_op_computes_and_differentiates_twice():
    np.testing.assert_allclose(evaluate(lambda x: squash(x, gain=2.0), x=sequences(X, [1, 2])), np.arcsinh(2 * X))
    check_gradients(squash, x=X)
    check_gradients(squash, order=2, x=X)


def test_a_kernel_that_breaks_its_shape_rule_is_caught():
    @extend.primitive
    def first_row(xp, x):
        return x[:1]

    @extend.layer
    def careless(x):
        return first_row(x)

    with pytest.raises(ValueError, match=r"first_row gave shape \[1, 2\], not \[3, 2\]"):
        evaluate(careless, x=X)


def test_a_kernel_cannot_spoil_the_feed_or_take_a_built_in_name():
    @extend.primitive
    def add(xp, x):
        x += 1
        return x

    @extend.layer
    def increased(x):
        return add(x) + x

    before = X.copy()
    np.testing.assert_allclose(evaluate(increased, x=X), 2 * before + 1)
    assert np.array_equal(X, before)
    with pytest.raises(ValueError, match="built in"):

        @extend.layer
        def tanh(x):
            return x
