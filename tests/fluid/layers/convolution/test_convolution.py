import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check_gradients, evaluate, fresh, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers
from graphcore_ops.cpu.tables import cores, threads


def normal(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape)


def slow_convolution(x, w, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding[::2], padding[1::2], strict=True)])
    reach = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[(..., *[slice(None, None, step) for step in (*stride, *dilation)])]
    taps = list(range(x.ndim, windows.ndim))
    parts = [
        np.tensordot(images, filters, ([1, *taps], range(1, w.ndim)))
        for images, filters in zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)


def with_filters(w, layer, x, filters, **settings):
    attr = fluid.initializer.NumpyArrayInitializer(w)
    return layer(x, filters, filter_size=w.shape[2:], param_attr=attr, bias_attr=False, **settings)


def assert_convolves(x, w, dtype="float64", **settings):
    """The gradients are checked by `sum(g * y) = sum(dx * x) = sum(dw * w)`, which holds for any x and w."""
    expected = slow_convolution(x, w, **settings)
    g = normal(*expected.shape)

    def build(x, g):
        y = with_filters(w.astype(dtype), layers.conv2d if w.ndim == 4 else layers.conv3d, x, len(w), **settings)
        return [y, *fluid.gradients(y, [x, *fluid.default_main_program().all_parameters()], g)]

    y, d_x, d_w = evaluate(build, x=x.astype(dtype), g=g.astype(dtype))
    tolerance = 1e-11 if dtype == "float64" else 1e-4
    np.testing.assert_allclose(y, expected, atol=tolerance)
    scale = tolerance * np.abs(g * expected).sum() / 10
    np.testing.assert_allclose([(d_x * x).sum(), (d_w * w).sum()], (g * expected).sum(), rtol=0, atol=scale)


@given(st.data())
def test_any_convolution_matches_the_definition(data):
    def numbers(low, high, count):
        return [data.draw(st.integers(low, high)) for _ in range(count)]

    rank, groups = data.draw(st.integers(2, 3)), data.draw(st.sampled_from([1, 2, 19]))
    channels, filters = data.draw(st.sampled_from([(1, 1), (1, 2), (3, 1), (2, 9), (5, 35)]))
    x = normal(data.draw(st.integers(1, 3)), groups * channels, *numbers(5, 7, rank))
    w = normal(groups * filters, channels, *numbers(1, 3, rank))
    sweep = {"stride": numbers(1, 3, rank), "padding": numbers(0, 3, 2 * rank), "dilation": numbers(1, 2, rank)}
    assert_convolves(x, w, data.draw(st.sampled_from(["float32", "float64"])), groups=groups, **sweep)


@pytest.mark.parametrize(("batch", "side", "groups"), [(2, 19, 1), (31, 3, 1), (300, 1, 2), (3, 9, 36)])
def test_work_is_cut_into_blocks_and_tasks(monkeypatch, batch, side, groups):
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    monkeypatch.setattr(cores, "thread_count", 3)
    x, w = normal(batch, 36, side, side), normal(36, 36 // groups, 3, 3)
    assert_convolves(x, w, stride=[1, 1], padding=[1] * 4, dilation=[1, 1], groups=groups)


@pytest.mark.parametrize("size", [(7, 5), (8, 7)])
def test_the_transpose_is_the_adjoint(size):
    x, y, w = normal(2, 4, *size), normal(2, 6, 4, 2), normal(6, 2, 3, 3)
    settings = {"stride": [2, 3], "padding": [1, 1, 0, 1], "dilation": [1, 1], "groups": 2}
    back = evaluate(lambda y: with_filters(w, layers.conv2d_transpose, y, 4, output_size=size, **settings), y=y)
    np.testing.assert_allclose((back * x).sum(), (slow_convolution(x, w, **settings) * y).sum())


def test_every_way_to_write_padding():
    x, w = normal(2, 3, 6, 5), normal(2, 3, 3, 3)
    expected = slow_convolution(x, w, [2, 2], [0, 1, 1, 1], [1, 1], 1)
    for padding in ("same", [0, 1, 1, 1], [[0, 0], [0, 0], [0, 1], [1, 1]]):
        y = evaluate(lambda x, padding=padding: with_filters(w, layers.conv2d, x, 2, stride=2, padding=padding), x=x)
        np.testing.assert_allclose(y, expected)
    settings = {"stride": 2, "padding": [[0, 0], [0, 1], [1, 1], [0, 0]], "data_format": "NHWC"}
    y = evaluate(lambda x: with_filters(w, layers.conv2d, x, 2, **settings), x=x.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(y.transpose(0, 3, 1, 2), expected)


def test_same_padding_says_that_it_drops_the_dilation():
    with pytest.warns(UserWarning, match="resets dilation"):
        layers.conv2d(fluid.data("x", [-1, 1, 5, 5]), 1, 3, padding="SAME", dilation=2)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda x: layers.conv2d(x, 4, 3, 2, 1, groups=2, act="tanh"), (2, 4, 5, 4)),
        (lambda x: layers.conv2d(x, 3, 1, data_format="NHWC"), (2, 3, 3, 2)),
        (lambda x: layers.conv2d_transpose(x, 2, output_size=[7, 6], stride=2), (2, 3, 3, 3)),
        (lambda x: layers.conv3d_transpose(x, 2, filter_size=2, stride=[1, 2, 3], dilation=2), (1, 2, 2, 2, 2)),
    ],
)
def test_derivatives(build, shape, order):
    check_gradients(build, order=order, x=normal(*shape))


def test_sizes_may_change_from_run_to_run():
    x, w = fluid.data("x", [-1, 2, -1, -1], "float64"), normal(3, 2, 3, 3)
    same = with_filters(w, layers.conv2d, x, 3, stride=2, padding="SAME")
    valid = with_filters(w, layers.conv2d, x, 3)
    (d_w,) = fluid.gradients(same, fluid.default_main_program().all_parameters()[:1])
    exe = started()
    for batch, side in itertools.product([2, 0], [5, 6]):
        image = normal(batch, 2, side, 7)
        y, gradient = exe.run(feed={"x": image}, fetch_list=[same, d_w])
        np.testing.assert_allclose(y, slow_convolution(image, w, [2, 2], [side % 2, 1, 1, 1], [1, 1], 1))
        assert gradient.any() == bool(batch)
    with pytest.raises(ProgramError, match="does not fit an image of"):
        exe.run(feed={"x": normal(1, 2, 1, 7)}, fetch_list=[valid])


def test_half_precision():
    x, w = normal(1, 2, 4, 4).astype("float16"), normal(2, 2, 3, 3).astype("float16")
    y = evaluate(lambda x: with_filters(w, layers.conv2d, x, 2), x=x)
    assert y.dtype == "float16"
    np.testing.assert_allclose(y, slow_convolution(x.astype(float), w, [1, 1], [0] * 4, [1, 1], 1), rtol=1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.conv2d(x, 2, 7), "does not fit an image"),
        (lambda x: layers.conv2d(x, 3, 3, groups=2), "2 groups"),
        (lambda x: layers.conv2d(x, 2, 3, stride=0), "must be positive"),
        (lambda x: layers.conv2d(x, 2, 3, padding=[1, 2, 3]), "padding must be"),
        (lambda x: layers.conv2d(x, 2, 3, padding=[[1, 0], [0, 0], [0, 0], [0, 0]]), "pads the batch"),
        (lambda x: layers.conv3d(x, 2, 3), "needs NCDHW data"),
        (lambda x: layers.conv2d_transpose(x, 2), "needs filter_size"),
        (lambda x: layers.conv2d_transpose(x, 2, 13, 3, stride=2), r"outside \[11, 13\)"),
    ],
)
def test_mistakes_are_reported_at_once(build, message):
    with fresh(), pytest.raises(ProgramError, match=message):
        build(fluid.data("x", [-1, 4, 5, 5]))


def test_an_infinite_pixel_spoils_only_the_windows_that_hold_it():
    x = np.ones((1, 24, 8, 8), "float32")
    x[0, 3, 2, 5] = np.inf
    y = layers.conv2d(fluid.data("x", x.shape), 16, 3, padding=1)
    (got,) = started().run(feed={"x": x}, fetch_list=[y])
    spoilt = np.zeros(got.shape, bool)
    spoilt[..., 1:4, 4:7] = True
    np.testing.assert_array_equal(~np.isfinite(got), spoilt)
