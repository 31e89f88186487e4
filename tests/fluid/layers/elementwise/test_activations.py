"""Each activation against its formula, with two derivatives, and at the ends of the number line."""

import math

import numpy as np
import pytest
from support import check_gradients, evaluate

from graphcore import fluid
from graphcore.fluid import layers

erf = np.vectorize(math.erf)
WIDE, UNIT = np.linspace(-6.9, 7.2, 24).reshape(4, 6), np.linspace(0.05, 0.9, 24).reshape(4, 6)


def softplus(x):
    return np.logaddexp(x, 0)


# The layer, its arguments after x, and its formula.
EVERYWHERE = [
    ("abs", (), np.abs),
    ("atan", (), np.arctan),
    ("brelu", (-1, 2), lambda x: x.clip(-1, 2)),
    ("ceil", (), np.ceil),
    ("cos", (), np.cos),
    ("elu", (0.5,), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    ("erf", (), erf),
    ("floor", (), np.floor),
    ("gelu", (), lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    ("gelu", (True,), lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
    ("hard_shrink", (2,), lambda x: x * (abs(x) > 2)),
    ("hard_sigmoid", (0.25, 0.75), lambda x: (x / 4 + 0.75).clip(0, 1)),
    ("hard_swish", (), lambda x: x * (x + 3).clip(0, 6) / 6),
    ("hard_swish", (5, 4, 2), lambda x: x * (x + 2).clip(0, 5) / 4),
    ("leaky_relu", (0.25,), lambda x: np.maximum(x, x / 4)),
    ("log_softmax", (0,), lambda x: x - np.log(np.exp(x).sum(0))),
    ("logsigmoid", (), lambda x: -softplus(-x)),
    ("mish", (), lambda x: x * np.tanh(softplus(x))),
    ("mish", (2,), lambda x: x * np.tanh(np.select([x > 2, x < -2], [x, np.exp(x)], softplus(x)))),
    ("relu", (), lambda x: x.clip(0)),
    ("relu6", (4,), lambda x: x.clip(0, 4)),
    ("round", (), np.rint),
    ("selu", (1.5, 0.5), lambda x: 1.5 * np.where(x > 0, x, 0.5 * np.expm1(x))),
    ("sigmoid", (), lambda x: 1 / (1 + np.exp(-x))),
    ("sign", (), np.sign),
    ("sin", (), np.sin),
    ("soft_relu", (2,), lambda x: softplus(x.clip(-2, 2))),
    ("softmax", (), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    ("softplus", (), softplus),
    ("softshrink", (2,), lambda x: x - x.clip(-2, 2)),
    ("softsign", (), lambda x: x / (1 + abs(x))),
    ("stanh", (0.5, 3), lambda x: 3 * np.tanh(x / 2)),
    ("swish", (2,), lambda x: x / (1 + np.exp(-2 * x))),
    ("tanh", (), np.tanh),
    ("tanh_shrink", (), lambda x: x - np.tanh(x)),
    ("thresholded_relu", (2,), lambda x: x * (x > 2)),
]
ON_THE_UNIT_INTERVAL = [
    ("acos", (), np.arccos),
    ("asin", (), np.arcsin),
    ("exp", (), np.exp),
    ("log", (), np.log),
    ("log1p", (), np.log1p),
    ("reciprocal", (), np.reciprocal),
    ("rsqrt", (), lambda x: x**-0.5),
    ("sqrt", (), np.sqrt),
    ("square", (), np.square),
]
ALL = [(*row, WIDE) for row in EVERYWHERE] + [(*row, UNIT) for row in ON_THE_UNIT_INTERVAL]
STEPS = {"ceil", "floor", "round", "sign"}


def rows(table):
    return [pytest.param(*row, id=row[0]) for row in table]


@pytest.mark.parametrize(("name", "arguments", "formula", "x"), rows(ALL))
def test_formula(name, arguments, formula, x):
    for dtype, tolerance in (("float64", 1e-13), ("float32", 2e-6), ("float16", 2e-2)):
        y = evaluate(lambda x: getattr(layers, name)(x, *arguments), x=x.astype(dtype))
        assert y.dtype == dtype
        np.testing.assert_allclose(y, formula(x), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("name", "arguments", "formula", "x"), rows(row for row in ALL if row[0] not in STEPS))
def test_two_derivatives(name, arguments, formula, x):
    for order in (1, 2):
        check_gradients(lambda x: getattr(layers, name)(x, *arguments), order=order, x=x / 2 + 0.2)


@pytest.mark.parametrize(("name", "arguments", "formula"), rows(row for row in EVERYWHERE if row[0] not in STEPS))
def test_large_inputs_give_finite_values_and_slopes_and_nan_shows(name, arguments, formula):
    def build(x):
        y = getattr(layers, name)(x, *arguments)
        return [y, *fluid.gradients(y, x)]

    assert np.isfinite(evaluate(build, x=np.float32([[-1e4, 0], [1e4, 100]]))).all()
    assert np.isnan(evaluate(build, x=np.float32([[np.nan]]))[0])


def test_the_second_derivative_of_tanh():
    def build(x):
        return fluid.gradients(fluid.gradients(layers.tanh(x), x), x)

    np.testing.assert_allclose(evaluate(build, x=WIDE)[0], -2 * np.tanh(WIDE) / np.cosh(WIDE) ** 2, atol=1e-14)


def test_halves_round_away_from_zero_wherever_they_stand():
    x = np.float32([0.5, 2.5, -0.5, -4.5, np.nextafter(np.float32(0.5), 0), 2**23 + 1, np.inf] * 3)
    assert evaluate(layers.round, x=x).tolist() == [1, 3, -1, -5, 0, 2**23 + 1, np.inf] * 3


def test_log_softmax_does_not_underflow_and_takes_a_dtype():
    y = evaluate(lambda x: layers.log_softmax(x, dtype="float64"), x=np.float32([[0, -1e4]]))
    assert (y.tolist(), y.dtype) == ([[0, -1e4]], "float64")


def test_any_activation_serves_as_act_with_its_defaults():
    by_name, called = evaluate(lambda x: [layers.scale(x, act="softshrink"), layers.softshrink(x, 0.5)], x=WIDE)
    np.testing.assert_array_equal(by_name, called)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.sigmoid(x.astype("int64")), "expected floating-point data, not int64"),
        (lambda x: layers.softmax(x, axis=2), "axis 2 is out of range"),
        (lambda x: layers.softshrink(x, -1), "alpha cannot be negative"),
        (lambda x: layers.elu(x, -1), "alpha cannot be negative"),
        (lambda x: layers.mish(x, 0), "threshold must be positive"),
        (lambda x: layers.relu(WIDE), "must be a Variable"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build(fluid.data("x", [-1, 3]))
