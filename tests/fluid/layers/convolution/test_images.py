import numpy as np
import pytest
from support import check_gradients, evaluate, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

IMAGES = np.random.default_rng(0).standard_normal((2, 4, 3, 5))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad2d_with_fixed_and_fed_sides(mode):
    x, sides = fluid.data("x", [-1, 4, -1, -1], "float64"), fluid.data("sides", [4], "int32")
    outputs = [layers.pad2d(x, given, mode) for given in ([2, 0, 1, 4], sides)]
    for y in started().run(feed={"x": IMAGES, "sides": np.int32([2, 0, 1, 4])}, fetch_list=outputs):
        np.testing.assert_array_equal(y, np.pad(IMAGES, [(0, 0), (0, 0), (2, 0), (1, 4)], mode))


@pytest.mark.parametrize(
    ("layer", "settings", "expected"),
    [
        (layers.resize_bilinear, {}, [0, 0.4, 0.8, 1.2, 1.6, 2]),
        (layers.resize_bilinear, {"align_corners": False}, [0, 0.5, 1, 1.5, 2, 2]),
        (layers.resize_bilinear, {"align_corners": False, "align_mode": 0}, [0, 0.25, 0.75, 1.25, 1.75, 2]),
        (layers.resize_nearest, {}, [0, 0, 1, 1, 2, 2]),
        (layers.resize_nearest, {"align_corners": False}, [0, 0, 1, 1, 2, 2]),
    ],
)
def test_a_resized_ramp_shows_where_each_pixel_is_read(layer, settings, expected):
    y = evaluate(lambda x: layer(x, scale=2, **settings), x=np.arange(3.0).reshape(1, 1, 1, 3))
    np.testing.assert_allclose(y[0, 0], [expected] * 2)


def test_every_way_to_give_the_output_size():
    x = fluid.data("x", [-1, 4, -1, -1], "float64")
    size, height, scale = fluid.data("size", [2], "int32"), fluid.data("height", [1], "int32"), fluid.data("scale", [1])
    ways = [{"out_shape": [4, 7]}, {"out_shape": size}, {"out_shape": [height, 7]}, {"scale": 1.5}, {"scale": scale}]
    outputs = [layers.image_resize(x, **way) for way in [*ways, {"out_shape": [2, 2], "actual_shape": size}]]
    feed = {"x": IMAGES, "size": np.int32([4, 7]), "height": np.int32([4]), "scale": np.float32([1.5])}
    first, *others = started().run(feed=feed, fetch_list=outputs)
    assert first.shape == (2, 4, 4, 7)
    for other in others:
        np.testing.assert_array_equal(other, first)
    assert evaluate(lambda x: layers.image_resize_short(x, 4), x=IMAGES).shape == first.shape


def test_bytes_are_rounded_to_the_nearest():
    y = evaluate(lambda x: layers.resize_bilinear(x, [1, 4]), x=np.uint8([[[[255, 250]]]]))
    assert (y.dtype, y.ravel().tolist()) == ("uint8", [255, 253, 252, 250])


def test_shuffles():
    x = np.arange(8.0).reshape(1, 4, 1, 2)
    assert evaluate(lambda x: layers.pixel_shuffle(x, 2), x=x).tolist() == [[[[0, 2, 1, 3], [4, 6, 5, 7]]]]
    np.testing.assert_array_equal(evaluate(lambda x: layers.shuffle_channel(x, 2), x=x), x[:, [0, 2, 1, 3]])


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: layers.pad2d(x, [1, 2, 2, 0], "reflect", data_format="NHWC"),
        lambda x: layers.resize_bilinear(x, [5, 3], align_corners=False, align_mode=0),
        lambda x: layers.resize_nearest(x, [5, 3]),
        lambda x: layers.shuffle_channel(layers.pad2d(x, [0, 2, 0, 0], data_format="NHWC"), 2),
        lambda x: layers.prelu(x, "all"),
        lambda x: layers.prelu(x, "channel"),
        lambda x: layers.prelu(x, "element"),
    ],
)
def test_derivatives_and_empty_batches(build, order):
    check_gradients(build, order=order, x=IMAGES)
    assert len(evaluate(build, x=IMAGES[:0])) == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.pad2d(x, [3, 0, 0, 0], "reflect"), "3 pixels can reflect at most 2"),
        (lambda x: layers.pad2d(x, [1, 1]), "top, bottom, left, right"),
        (layers.image_resize, "needs out_shape or a positive scale"),
        (lambda x: layers.image_resize(x, scale=0.1), "positive numbers"),
        (lambda x: layers.image_resize(x, [2, 2], resample="LANCZOS"), "resample must be"),
        (lambda x: layers.pixel_shuffle(x, 3), "4 channels do not divide by 9"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with pytest.raises(ProgramError, match=message):
        build(fluid.data("x", [-1, 4, 3, 5]))
