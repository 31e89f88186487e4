"""Elementwise arithmetic, comparisons and matrix products, against NumPy."""

import numpy as np
import pytest
from support import check_gradients, evaluate

from graphcore import fluid
from graphcore.fluid import layers


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.mod,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}


@pytest.mark.parametrize("name", BINARY)
def test_an_operand_lines_up_from_axis(name):
    def build(x, y):
        return getattr(layers, "elementwise_" + name)(x, y, axis=1)

    x, y = abs(normal(2, 3, 4)) + 0.5, np.array([-0.7, 0.4, 1.3])
    np.testing.assert_allclose(evaluate(build, x=x, y=y), BINARY[name](x, y[:, None]))
    for order in (1, 2):
        check_gradients(build, order=order, x=x, y=y)


def test_integers_truncate_and_keep_all_their_bits():
    def build(x, y):
        return [layers.elementwise_div(x, y), layers.elementwise_mod(x, y), layers.scale(x, 1, 1), layers.pow(y, -1)]

    results = evaluate(build, x=np.array([-7, 7, 2**60 + 1]), y=np.array([2, -2, -1]))
    assert np.array(results).tolist() == [[-3, -3, -(2**60) - 1], [-1, 1, 0], [-6, 8, 2**60 + 2], [0, 0, -1]]


def test_integers_cannot_be_divided_by_zero():
    with pytest.raises(ValueError, match="integers cannot be divided by 0"):
        evaluate(layers.elementwise_floordiv, x=np.array([1, 2]), y=np.array([1, 0]))


def test_settings_may_be_tensors():
    def build(x, two):
        return [layers.scale(x, two, 1, False), layers.pow(x, two), layers.clip(x, -1, two), layers.clamp(x, two)]

    x = 3 * normal(2, 3)
    expected = [(x + 1) * 2, x**2, x.clip(-1, 2), x.clip(2)]
    np.testing.assert_allclose(evaluate(build, x=x, two=np.float32([2])), expected)


def test_clamp_without_a_lower_bound_keeps_negative_numbers():
    assert evaluate(lambda x: layers.clamp(x, max=1), x=np.float32([-2, 3])).tolist() == [-2, 1]


@pytest.mark.parametrize(("odd", "expected"), [(1, [0, 0, 1]), (np.nan, [1, 0, 0]), (-np.inf, [0, 1, 0])])
def test_finding_numbers_that_are_not_finite(odd, expected):
    results = evaluate(lambda x: [layers.has_nan(x), layers.has_inf(x), layers.isfinite(x)], x=np.float32([[2, odd]]))
    assert np.concatenate(results).tolist() == expected


@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize("pair", [(1, 1 + 1e-6), (1, 1.1), (np.inf, np.inf), (1, np.inf), (np.nan, np.nan)])
def test_allclose(pair, equal_nan):
    x, y = np.array(pair)[:, None]
    close = evaluate(lambda x, y: layers.allclose(x, y, equal_nan=equal_nan), x=x, y=y)
    assert close.tolist() == [np.allclose(x, y, equal_nan=equal_nan)]


PRODUCTS = {
    "matmul": (
        lambda x, y: layers.matmul(x, y, True, True, 0.5),
        (2, 4, 3),
        (5, 4),
        lambda x, y: x.swapaxes(1, 2) @ y.T / 2,
    ),
    "bmm": (layers.bmm, (2, 3, 4), (2, 4, 5), np.matmul),
    "dot": (layers.dot, (2, 3), (2, 3), lambda x, y: (x * y).sum(1, keepdims=True)),
    "kron": (layers.kron, (2, 3), (2, 1, 2), np.kron),
    "addmm": (lambda x, y: layers.addmm(x, x, y, 2, 3), (2, 3), (3, 3), lambda x, y: 2 * x @ y + 3 * x),
    "fsp": (layers.fsp_matrix, (2, 3, 2, 2), (2, 1, 2, 2), lambda x, y: np.einsum("bihw,bjhw->bij", x, y) / 4),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_product(name):
    build, x_shape, y_shape, formula = PRODUCTS[name]
    x, y = normal(*x_shape), normal(*y_shape) + 1
    np.testing.assert_allclose(evaluate(build, x=x, y=y), formula(x, y), strict=True)
    check_gradients(build, order=2, x=x, y=y)


def test_bilinear_tensor_product_has_two_derivatives():
    check_gradients(lambda x, y: layers.bilinear_tensor_product(x, y, 2), order=2, x=normal(2, 3), y=normal(2, 4))


@pytest.mark.parametrize("where", [(0, 0, 1), (1, 0, 2), (1, 2, 0), (-1, -1, 0), (7, 0, 1)])
def test_trace(where):
    x = normal(3, 2, 4)
    np.testing.assert_allclose(evaluate(lambda x: layers.trace(x, *where), x=x), np.trace(x, *where))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.elementwise_add(x, x.astype("float64")), "float32 and float64 do not mix"),
        (lambda x: layers.elementwise_add(x, fluid.data("y", [4])), "do not broadcast"),
        (lambda x: layers.elementwise_add(x, fluid.data("y", [3]), axis=2), "does not fit"),
        (lambda x: layers.scale(x.astype("int32"), 0.5), "integers cannot take scale 0.5"),
        (lambda x: layers.clip(x, 2, 1), "min 2 is above max 1"),
        (lambda x: layers.sums([x, fluid.data("y", [-1, 1])]), "expected shape"),
        (lambda x: layers.logical_and(x, x), "expected bool data"),
        (lambda x: layers.matmul(x, fluid.data("y", [4, 2])), "cannot multiply"),
        (lambda x: layers.trace(x, 0, 1, -1), "both axis 1"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build(fluid.data("x", [-1, 3]))
