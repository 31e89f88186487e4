"""The CPU's kernels for images and products, on sizes that leave ragged tiles, against the portable ones."""

import numpy as np
import pytest
from support import started
from support.tables import declined, is_one_table, without_tables

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.convolution import convolve as tuned
from graphcore_ops.cpu.convolution.layout import rotate_axes
from graphcore_ops.cpu.convolution.pooling import max_pool_last, spread_chosen_last
from graphcore_ops.cpu.matmul import product as matmul
from graphcore_ops.cpu.nn import normalization
from graphcore_ops.cpu.nn.moments import channel_moments, sum_pixels
from graphcore_ops.cpu.tables import cores, threads
from graphcore_ops.cpu.tensor.extremes import extreme_position
from graphcore_ops.primitives.convolution import convolve as convolution
from graphcore_ops.primitives.convolution import pooling
from graphcore_ops.primitives.convolution.channels_last import Epilogue
from graphcore_runtime.places import overriding

pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)
# Memory that a kernel reads before writing it shows up as NaN.
XP = overriding(
    fluid.CPUPlace().xp, empty=lambda shape, dtype: np.full(shape, np.nan if dtype.kind == "f" else -7, dtype)
)


@pytest.fixture(autouse=True, params=[1, 3], ids=["serial", "shared"])
def tasks(request, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", request.param)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32")


def last(x):
    return np.moveaxis(x, 1, -1).copy()


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.nanmax(np.abs(want)))


@pytest.mark.parametrize(
    ("image", "filters", "side", "stride", "before", "groups"),
    [
        pytest.param((3, 25, 9, 11), 21, 3, 1, (1, 1), 1, id="Winograd, odd"),
        pytest.param((2, 27, 22, 17), 35, 3, 1, (0, 3), 1, id="Winograd, strips"),
        pytest.param((1, 24, 6, 140), 32, 3, 1, (1, 0), 1, id="Winograd, wide"),
        pytest.param((1, 258, 5, 4), 259, 3, 1, (1, 1), 1, id="Winograd, small squares"),
        pytest.param((2, 19, 5, 7), 43, 1, 1, (0, 0), 1, id="pointwise"),
        pytest.param((2, 3, 14, 13), 3, 12, 1, (2, 1), 3, id="depthwise, wide"),
        pytest.param((1, 3, 41, 37), 19, 7, 2, (3, 3), 1, id="stem"),
        pytest.param((3, 6, 5, 5), 4, 1, 2, (0, 0), 2, id="groups"),
        pytest.param((3, 37, 9, 19), 37, 3, 1, (1, 1), 37, id="depthwise"),
        pytest.param((2, 512, 35, 9), 512, 5, 1, (2, 1), 512, id="depthwise, in bands"),
        pytest.param((2, 5, 51, 45), 5, 5, 2, (2, 1), 5, id="depthwise, stride 2"),
        pytest.param((2, 9, 7, 26), 9, 2, 3, (0, 1), 9, id="depthwise, stride 3"),
    ],
)
def test_convolutions(image, filters, side, stride, before, groups):
    size = tuple((n + 2 * b - side) // stride + 1 for n, b in zip(image[2:], before, strict=True))
    x, w, g = normal(*image), normal(filters, image[1] // groups, side, side), normal(image[0], filters, *size)
    sweep = {"strides": (stride,) * 2, "dilations": (1, 1), "before": before, "groups": groups}
    for images in last(x), np.moveaxis(x, 1, -1):  # the second is stored channels first
        y = tuned.convolve_last(XP, images, w, w.shape, size, (), epilogue=Epilogue(), **sweep)
        assert_close(y, last(convolution.convolve.function(np, x, w, size, **sweep)))
        x[0, 0, 2, 3] = np.nan  # which must reach its own windows and no others
    d_x = tuned.convolve_transposed_last(XP, last(g), w, image[2:], (), epilogue=Epilogue(), **sweep)
    assert_close(d_x, last(convolution.convolve_transposed.function(np, g, w, image[2:], **sweep)))
    d_w = tuned.convolve_filters_last(XP, last(x := np.nan_to_num(x)), last(g), (side, side), **sweep)
    assert_close(d_w, convolution.convolve_filters.function(np, x, g, (side, side), **sweep))


@pytest.mark.parametrize(("dilations", "before"), [((2, 2), (2, 2)), ((4, 3), (0, 5))])
def test_dilated_winograd(dilations, before):
    x, w, sweep = normal(2, 17, 19, 11), normal(18, 17, 3, 3), {"strides": (1, 1), "dilations": dilations, "groups": 1}
    size = tuple(n + 2 * (b - d) for n, b, d in zip(x.shape[2:], before, dilations, strict=True))
    g, sweep["before"] = normal(2, 18, *size), before
    y = tuned.convolve_last(XP, last(x), w, w.shape, size, (), epilogue=Epilogue(), **sweep)
    assert_close(y, last(convolution.convolve.function(np, x, w, size, **sweep)))
    d_x = tuned.convolve_transposed_last(XP, last(g), w, x.shape[2:], (), epilogue=Epilogue(), **sweep)
    assert_close(d_x, last(convolution.convolve_transposed.function(np, g, w, x.shape[2:], **sweep)))
    d_w = tuned.convolve_filters_last(XP, last(x), last(g), (3, 3), **sweep)
    assert_close(d_w, convolution.convolve_filters.function(np, x, g, (3, 3), **sweep))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_pixels_best_class(dtype, largest):
    x = normal(3, 6, 5, 7).round().astype(dtype)
    x[0, 2:4, 1], x[1, 0, 2], x[2] = np.nan, np.nan, -np.inf
    want = (np.argmax if largest else np.argmin)(x, 1, keepdims=True)
    np.testing.assert_array_equal(extreme_position(XP, x, 1, largest=largest), want)


@pytest.mark.parametrize(("width", "stride"), [(2, 1), (2, 3), (13, 2)])
def test_maxima(width, stride):
    x, sweep = normal(3, 11, 13, 21).round() - 9, {"window": (3, width), "strides": (stride,) * 2, "before": (1, 2)}
    x[1, 2, 3, 3], x[2, 0], size = np.nan, -np.inf, (12 // stride + 1, 21 // stride + 1)
    y, choice = pooling.max_pool.function(np, x, size, **sweep)
    np.testing.assert_equal(max_pool_last(XP, last(x), size, **sweep), (last(y), last(choice)))
    np.testing.assert_equal(max_pool_last(XP, last(x), size, **sweep, unused=(1,))[0], last(y))
    expected = pooling.spread_chosen.function(np, g := normal(*y.shape), choice, x.shape[2:])
    assert_close(spread_chosen_last(XP, last(g), last(choice), x.shape[2:]), last(expected))


@pytest.mark.parametrize(
    "shape",
    [(101, 70, 531), (7, 300, 49), (53, 33, 6), (3, 40, 320), (20, 1500, 130), (2, 43, 7), (2, 9, 4500), (50, 70, 1)],
)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_products(shape, batch):
    rows, depth, columns = shape
    for x in normal(rows, depth), normal(depth, rows).T:
        for y in normal(*batch, depth, columns), normal(*batch, columns, depth).mT:
            product = np.einsum("ik,...kj->...ij", x, y)
            assert_close(matmul.matmul(XP, x, y), product)
            for bias in normal(rows, 1), normal(1, columns):
                assert_close(matmul.matmul_biased(XP, x, y, bias, low=-9.0, high=30.0), (product + bias).clip(-9, 30))


@pytest.mark.parametrize("shape", [(1, 3, 70001), (5000, 3, 1)])
def test_statistics_survive_a_misleading_start(shape):
    x, ones = normal(*shape) + 100, np.ones(3, "float32")
    x[:40, :, :40] += 300
    for found in normalization.normalize(XP, x, ones, ones, epsilon=0.0)[1:], channel_moments(XP, last(x)):
        np.testing.assert_allclose(found, [x.mean((0, 2), "float64"), x.var((0, 2), "float64")], rtol=5e-6)


@pytest.mark.parametrize("shape", [(1, 15, 14, 37), (3, 1, 2, 1), (2, 0, 3, 5)])
def test_global_sums(shape):
    x = normal(*shape)
    np.testing.assert_allclose(sum_pixels(XP, x), x.sum((1, 2), keepdims=True), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 8, 9), (3, 70, 131), (1, 4, 19), (1, 19, 1)])
def test_transposes(shape, dtype):
    x = normal(*shape).astype(dtype)
    np.testing.assert_array_equal(rotate_axes(XP, x, 2), x.mT)


@pytest.mark.parametrize("batch", [1, 2, 13])
def test_tasks_share_the_pixels_of_a_small_batch(batch):
    x, scales = fluid.data("x", [-1, 7, 11]), fluid.data("scales", [-1, 1, 11])
    feed = {"x": normal(batch, 7, 11), "scales": normal(batch, 1, 11)}
    (got,) = started().run(feed=feed, fetch_list=[layers.relu(x * scales)])
    np.testing.assert_array_equal(got, np.maximum(feed["x"] * feed["scales"], 0))


CONVOLUTIONS = {
    "direct": lambda x: layers.conv2d(x, 5, 2, 2, 1, act="relu"),
    "Winograd": lambda x: layers.conv2d(x, 32, 3, padding=1),
    "depthwise": lambda x: layers.conv2d(x, 24, 3, 2, groups=24),
    "transposed, with gaps": lambda x: layers.conv2d_transpose(x, 6, filter_size=2, stride=3),
    "transposed, to few channels": lambda x: layers.conv2d_transpose(x, 3, filter_size=4, stride=2, padding=1),
    "average": lambda x: layers.pool2d(x, 3, "avg", 2, 1),
}


@pytest.mark.parametrize("build", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_a_convolution_is_one_table_for_any_batch(build):
    x = fluid.data("x", [-1, 24, 6, 7])
    x.stop_gradient = False
    y, feeds = build(x), [{"x": normal(batch, 24, 6, 7)} for batch in (2, 1, 9)]
    fetches = [y, *fluid.gradients(y * y, [x, *fluid.default_main_program().all_parameters()])]
    exe, program = started(), fluid.default_main_program()
    with declined() as steps:
        found = [exe.run(feed=feed, fetch_list=fetches) for feed in feeds]
    assert not steps and is_one_table(exe.plan_source(program, feeds[0], fetches))
    with without_tables():
        for feed, got in zip(feeds, found, strict=True):
            assert [x.tobytes() for x in exe.run(program.clone(), feed, fetches)] == [x.tobytes() for x in got]
