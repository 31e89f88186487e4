"""Warping, patches, small vector layers and distributions: gradients, random draws and bad input."""

import numpy as np
import pytest
from support import check_gradients, declare, evaluate, fresh, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

normal = np.random.default_rng(0).standard_normal

DIFFERENTIABLE = {
    "transformer": (
        lambda x, theta: layers.grid_sampler(x, layers.affine_grid(theta, [-1, 2, 3, 2])),
        {"x": normal((2, 2, 3, 4)), "theta": normal((2, 2, 3))},
    ),
    "deformable_conv": (
        lambda x, offset, mask: layers.deformable_conv(x, offset, mask, 2, 2),
        {"x": normal((2, 2, 3, 3)), "offset": normal((2, 8, 2, 2)), "mask": normal((2, 4, 2, 2))},
    ),
    "unfold": (lambda x: layers.unfold(x, 2, paddings=1), {"x": normal((2, 2, 3, 3))}),
    "shifts": (lambda x: layers.temporal_shift(layers.space_to_depth(x, 2), 2), {"x": normal((4, 4, 2, 2))}),
    "bicubic": (lambda x: layers.interpolate(x, scale=2, resample="BICUBIC"), {"x": normal((1, 1, 2, 3))}),
    "cross": (lambda x, y: layers.cross(x, y, 0), {"x": normal((3, 3)), "y": normal((3, 3))}),
    "repeats": (layers.index_sample, {"x": normal((2, 3)), "index": np.array([[1, 1], [0, 2]])}),
    "spectral_norm": (lambda x: layers.spectral_norm(layers.reshape(x, [3, 4])), {"x": normal((3, 4))}),
    "weight_norm": (lambda x: layers.fc(x, 2, param_attr=fluid.WeightNormParamAttr(-1)), {"x": normal((3, 4))}),
    "sample": (lambda x, y: layers.Normal(x, y).sample([2], seed=1), {"x": normal((3, 2)), "y": normal((3, 2))}),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    build, feed = DIFFERENTIABLE[name]
    check_gradients(build, **feed)


def test_cross_honours_axis_zero():
    x, y = normal((2, 3, 3))
    np.testing.assert_allclose(evaluate(lambda x, y: layers.cross(x, y, 0), x=x, y=y), np.cross(x, y, axis=0))


def test_a_grid_far_outside_reads_zeros():
    grid = np.array([[[[1e30, 0], [0, -1e30], [0, 0]]]])
    np.testing.assert_array_equal(evaluate(layers.grid_sampler, x=np.ones((1, 1, 2, 2)), grid=grid), [[[[0, 0, 1]]]])


def test_positions_restart_in_each_sequence():
    def encode(x):
        return layers.add_position_encoding(x, 0, 1)

    padded = evaluate(encode, x=np.zeros((1, 3, 4)))[0]
    np.testing.assert_allclose(evaluate(encode, x=sequences(np.zeros((5, 4)), [2, 0, 3])), padded[[0, 1, 0, 1, 2]])


def test_random_crops_are_windows_and_a_seed_fixes_their_series():
    feed = {"x": np.tile(np.arange(20.0).reshape(4, 5), (100, 1, 1))}

    def series():
        with fresh():
            crop, exe = layers.random_crop(*declare(**feed), [3, 3], seed=7), started()
            return np.array([exe.run(feed=feed, fetch_list=[crop])[0] for _ in range(2)])

    crops = series()
    assert (crops - crops[..., :1, :1] == feed["x"][0, :3, :3]).all()
    assert set(crops[..., 0, 0].ravel()) == {0, 1, 2, 5, 6, 7}
    assert (crops == series()).all() and (crops[0] != crops[1]).any()


@pytest.mark.parametrize("declared", [[-1, 2, 6, 7], [-1, 2, -1, -1]])
@pytest.mark.parametrize("stride", [1, 2])
def test_unfolded_and_cropped_pixels(declared, stride):
    x, images = fluid.data("x", declared, "float64"), np.arange(252.0).reshape(3, 2, 6, 7)
    outputs = [layers.unfold(x, [2, 3], stride, dilations=[2, 1]), layers.random_crop(x, [2, 6, 4])]
    columns, crops = started().run(feed={"x": images}, fetch_list=outputs)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (2, 3))[:, :, ::stride, ::stride, ::2]
    assert np.array_equal(columns, windows.transpose(0, 1, 4, 5, 2, 3).reshape(3, 12, -1))
    shifts = crops - images[..., :4]
    assert (shifts == shifts[:, :1, :1, :1]).all() and set(shifts.ravel()) <= {0, 1, 2, 3}
    assert [len(y) for y in started().run(feed={"x": images[:0]}, fetch_list=outputs)] == [0, 0]
    for output in outputs if -1 in declared[1:] else ():
        with pytest.raises(ValueError, match=output.op.type):
            started().run(feed={"x": images[..., :2]}, fetch_list=[output])


def test_each_row_of_parameters_has_its_own_samples():
    low, high = np.array([[0.0], [10.0]]), np.array([[1.0], [14.0]])
    even, bell = evaluate(
        lambda a, b: [kind(a, b).sample([2000], seed=1) for kind in (layers.Uniform, layers.Normal)], a=low, b=high
    )
    np.testing.assert_allclose([even.min(0), even.max(0)], [low, high], atol=0.02)
    np.testing.assert_allclose([(bell.mean(0) - low) / high, bell.std(0) / high - 1], 0, atol=0.08)


def test_distributions_take_plain_numbers_and_lists():
    def build():
        first, second = (layers.MultivariateNormalDiag([mean, 0], np.eye(2)) for mean in (0, 2))
        return layers.Uniform(1, 2).sample([99], seed=1), first.kl_divergence(second)

    drawn, divergence = evaluate(build)
    assert drawn.shape == (99,) and 1 <= drawn.min() < drawn.max() <= 2 and divergence.tolist() == [2]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda x: layers.index_sample(x, layers.fill_constant([2, 1], "int64", 4)), "there is no column 4"),
        (lambda x: layers.cross(x, x), "no axis is known to have size 3"),
        (lambda x: layers.random_crop(x, [3, 4]), "does not fit"),
        (lambda x: layers.unfold(layers.reshape(x, [1, 1, 2, 4]), 3), "does not fit"),
        (lambda x: layers.temporal_shift(layers.reshape(x, [-1, 4, 1, 1]), 3), "temporal_shift"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        evaluate(build, x=np.ones((2, 4)))
