import numpy as np
import pytest
from support import check_gradients, evaluate, get, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

IMAGES = np.random.default_rng(0).standard_normal((3, 4, 2, 6)) * 2 + 1
NORMS = {
    "batch": layers.batch_norm,
    "batch_nhwc": lambda x: layers.batch_norm(x, data_layout="NHWC"),
    "batch_global": lambda x: layers.batch_norm(x, use_global_stats=True),
    "layer": lambda x: layers.layer_norm(x, begin_norm_axis=2),
    "instance": layers.instance_norm,
    "group_without_parameters": lambda x: layers.group_norm(x, 2),
    "group_nhwc": lambda x: layers.group_norm(x, 3, param_attr="w", bias_attr="b", data_layout="NHWC"),
    "local_response": lambda x: layers.lrn(x, 3, alpha=0.5),
}


def standardized(x, *axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_each_norm_works_over_its_own_axes():
    squares = np.pad(IMAGES**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    expected = [
        standardized(IMAGES, 0, 2, 3),
        standardized(IMAGES, 0, 1, 2),
        IMAGES / np.sqrt(1 + 1e-5),
        standardized(IMAGES, 2, 3),
        standardized(IMAGES, 2, 3),
        standardized(IMAGES.reshape(3, 2, -1), 2).reshape(IMAGES.shape),
        standardized(IMAGES.reshape(3, 8, 3, 2), 1, 3).reshape(IMAGES.shape),
        IMAGES / (1 + 0.5 * (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:])) ** 0.75,
    ]
    for (name, build), want in zip(NORMS.items(), expected, strict=True):
        np.testing.assert_allclose(evaluate(build, x=IMAGES), want, atol=1e-9, err_msg=name)
        assert evaluate(build, x=IMAGES[:0]).shape == (0, 4, 2, 6)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", NORMS)
def test_derivatives(name, order):
    check_gradients(NORMS[name], order=order, x=IMAGES)


@pytest.mark.parametrize("shape", [(1000, 19), (2, 19, 500)])
def test_a_large_mean_costs_no_precision(shape):
    x = (np.random.default_rng(0).standard_normal(shape) + 3000).astype("float32")
    expected = standardized(x.astype(float), 0, *range(2, x.ndim))
    np.testing.assert_allclose(evaluate(layers.batch_norm, x=x), expected, atol=5e-4)


@pytest.mark.parametrize("as_variable", [False, True])
def test_moving_statistics_skip_empty_batches_and_test_runs(as_variable):
    momentum = layers.fill_constant([1], "float32", 0.75) if as_variable else 0.75
    x = fluid.data("x", [-1, 4, -1, -1], "float64")
    y = layers.batch_norm(x, momentum=momentum, moving_mean_name="mean", moving_variance_name="variance")
    exe, test = started(), fluid.default_main_program().clone(for_test=True)
    for batch in (IMAGES, IMAGES[:0]):
        exe.run(feed={"x": batch})
    (at_test,) = exe.run(test, feed={"x": IMAGES}, fetch_list=[y])
    mean, variance = 0.25 * IMAGES.mean((0, 2, 3)), 0.75 + 0.25 * IMAGES.var((0, 2, 3))
    np.testing.assert_allclose([get("mean"), get("variance")], [mean, variance])
    np.testing.assert_allclose(at_test, (IMAGES - mean[:, None, None]) / np.sqrt(variance + 1e-5)[:, None, None])


def test_a_batch_of_one_number_normalizes_to_zero():
    np.testing.assert_array_equal(evaluate(layers.batch_norm, x=np.array([[3.0, -2.0]])), [[0, 0]])


def test_half_precision_data_has_single_precision_parameters():
    y = layers.batch_norm(fluid.data("x", IMAGES.shape, "float16"))
    (value,) = started().run(feed={"x": IMAGES.astype("float16")}, fetch_list=[y])
    assert (value.dtype, get("batch_norm_0.w_0").dtype) == ("float16", "float32")
    np.testing.assert_allclose(value, standardized(IMAGES, 0, 2, 3), atol=5e-3)


def test_affine_channel():
    scale, bias = np.arange(4.0), np.ones(4)
    y = evaluate(layers.affine_channel, x=IMAGES, scale=scale, bias=bias)
    np.testing.assert_allclose(y, IMAGES * scale[:, None, None] + 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.batch_norm(x, data_layout="NHWC"), "known number of channels"),
        (lambda x: layers.batch_norm(x, bias_attr=False), "cannot be False"),
        (layers.layer_norm, "features of known size"),
        (lambda x: layers.group_norm(x, 3), "4 channels do not divide into 3 groups"),
        (lambda x: layers.lrn(x, 4), "odd"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with pytest.raises(ProgramError, match=message):
        build(fluid.data("x", [-1, 4, 2, -1]))
