"""The first values of parameters."""

import numpy as np
import pytest
from support import fresh, get, started

from graphcore import fluid
from graphcore.fluid import initializer as init


def drawn(initializer, shape, dtype="float32", seed=1):
    with fresh():
        fluid.default_startup_program().random_seed = seed
        fluid.layers.create_parameter(shape, dtype, name="w", default_initializer=initializer)
        started()
        return get("w")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("initializer", "mean", "variance", "reach"),
    [
        (init.Uniform(1, 4), 2.5, 9 / 12, 1.5),
        (init.Normal(2, 0.5), 2, 0.25, None),
        (init.TruncatedNormal(2, 0.5), 2, 0.25 * 0.7737, 1),
        (init.Xavier(), 0, 2 / (300 + 1200), (6 / 1500) ** 0.5),
        (init.Xavier(False, fan_in=10, fan_out=30), 0, 2 / 40, None),
        (init.MSRA(), 0, 2 / 300, (6 / 300) ** 0.5),
        (init.MSRA(False, fan_in=8), 0, 2 / 8, None),
    ],
)
def test_distribution(initializer, mean, variance, reach, dtype):
    values = drawn(initializer, [80, 20, 5, 3], dtype)
    assert values.dtype == dtype
    assert values.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.04)
    farthest = abs(values - mean).max()
    assert farthest > 3 * variance**0.5 if reach is None else farthest == pytest.approx(reach, rel=0.01)


def test_seeds():
    assert np.array_equal(drawn(init.Normal(), [9], seed=1), drawn(init.Normal(), [9], seed=1))
    assert not np.array_equal(drawn(init.Normal(), [9], seed=1), drawn(init.Normal(), [9], seed=2))
    assert not np.array_equal(drawn(init.Normal(), [9], seed=0), drawn(init.Normal(), [9], seed=0))
    assert np.array_equal(drawn(init.Normal(seed=5), [9], seed=1), drawn(init.Normal(seed=5), [9], seed=2))


def test_exact_values():
    assert drawn(init.Constant(0.1), [2], "float64").tolist() == [0.1, 0.1]
    assert drawn(init.NumpyArrayInitializer(np.array([1, 2**40 + 1])), [2], "int64").tolist() == [1, 2**40 + 1]
    np.testing.assert_array_equal(drawn(init.Uniform(0, 0, 0, 3, 4, 7), [4, 4]), np.diag([7, 7, 7, 0]))


@pytest.mark.parametrize("tent", [[1 / 4, 3 / 4, 3 / 4, 1 / 4], [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]])
def test_bilinear_filters_are_the_same_tent_along_both_axes(tent):
    shape = (2, 3, len(tent), len(tent))
    np.testing.assert_allclose(drawn(init.Bilinear(), shape), np.broadcast_to(np.outer(tent, tent), shape), rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: init.Uniform(1, -1), "high must be a number of at least 1"),
        (lambda: init.Normal(scale=-1), "scale must be a number of at least 0"),
        (lambda: init.Uniform(diag_num=3, diag_step=3), "do not fit"),
        (lambda: init.NumpyArrayInitializer(np.zeros((3, 2))), "cannot initialize"),
        (init.Bilinear, "square filters"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        drawn(make(), [2, 3])
