"""Layers that the CPU runs as one step give what the portable kernels give one at a time."""

import dataclasses
import re

import numpy as np
import pytest
from support import put, started
from support.tables import declined, fenced, without_tables

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.convolution import bands
from graphcore_ops.cpu.tables import builder, cores, threads

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True, params=[1, 3], ids=["serial", "shared"])
def tasks(request, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", request.param)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    monkeypatch.setattr(bands, "_PIXELS", 20)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def steps_of(y, feeds):
    """Checks `y` on each feed, with tables and without, and gives the names of the plan's steps."""
    program, exe = fluid.default_main_program(), started()
    for each in program.all_parameters():
        put(each.name, normal(*each.shape) / 3)
    found = [exe.run(program, feed, [y])[0] for feed in feeds]
    source = exe.plan_source(program, feeds[0], [y]).partition("def run")[2]
    with without_tables(), fenced():
        stepped = [exe.run(program.clone(), feed, [y])[0] for feed in feeds]
    portable = dataclasses.replace(fluid.CPUPlace.backend, kernels={}, passes=("simplify",), table_builder=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fluid.CPUPlace, "backend", portable)
        for feed, *results in zip(feeds, found, stepped, strict=True):
            (want,) = fluid.Executor().run(program.clone(), feed, [y])
            for got in results:
                assert got.shape == want.shape
                np.testing.assert_allclose(got, want, atol=1e-5 * np.nanmax(np.abs(want), initial=1))
    return [
        step
        for step in re.findall(r"table: (\w+)", source)
        if step not in ("reshape", "rotate_axes", "pack_filters", "max_pool_last")
    ]


def images(channels):
    """Channels last, as they would be after an earlier convolution."""
    sizes = (2, 23, 9), (1, 6, 31), (0, 7, 7), (1, 40, 6)
    feeds = [{"x": normal(*size, channels)} for size in sizes]
    return layers.pool2d(layers.transpose(fluid.data("x", [-1, -1, -1, channels]), [0, 3, 1, 2]), 1), feeds


@pytest.mark.parametrize(
    ("channels", "first", "second"),
    [
        (9, {"num_filters": 43, "filter_size": 1}, {"filter_size": 3, "padding": 1}),
        (3, {"num_filters": 16, "filter_size": 3, "padding": 1, "stride": 2}, {"filter_size": 5, "padding": [3, 2]}),
        (8, {"num_filters": 24, "filter_size": 1}, {"filter_size": [3, 2], "stride": [2, 1], "dilation": 2}),
        (8, {"num_filters": 5, "filter_size": 1}, {"filter_size": 2, "stride": 3, "padding": 4}),
    ],
)
def test_a_depthwise_convolution_joins_the_one_before(channels, first, second):
    x, feeds = images(channels)
    y = layers.conv2d(
        layers.conv2d(x, **first, act="relu6"), first["num_filters"], groups=first["num_filters"], **second
    )
    assert steps_of(layers.hard_swish(y), feeds) == ["convolve_then_depthwise"]


@pytest.mark.parametrize("side", [4, 3])
def test_a_joined_depthwise_window_must_still_fit(side):
    y = layers.conv2d(layers.conv2d(fluid.data("x", [-1, 3, -1, -1]), 16, 3, padding=1), 16, 5, groups=16)
    with pytest.raises(ValueError, match=rf"\[5, 5\] does not fit an image of \[{side}, 9\]"):
        started().run(feed={"x": normal(1, 3, side, 9)}, fetch_list=[y])


def test_an_image_that_others_read_is_kept():
    x, feeds = images(8)
    y = layers.conv2d(x, 16, 1, act="relu")
    assert steps_of(layers.conv2d(y, 16, 3, padding=1, groups=16) + y, feeds) == ["convolve_last"] * 2


@pytest.mark.parametrize("method", ["NEAREST", "BILINEAR", "BICUBIC"])
def test_a_resize_is_one_pass_with_what_follows(method):
    x, feeds = images(3)
    y = layers.image_resize(layers.conv2d(x, 11, 1), scale=1.7, resample=method, align_corners=False)
    steps = steps_of(layers.tanh(y), feeds)
    assert steps[-1] == "resample_last" and "take_slices" not in steps


@pytest.mark.parametrize(("side", "stride", "steps"), [(2, 2, 1), (4, 2, 1), (2, 3, 2)])
def test_a_transposed_convolution_that_leaves_no_gaps_takes_an_epilogue(side, stride, steps):
    x, feeds = images(8)
    assert len(steps_of(layers.conv2d_transpose(x, 9, filter_size=side, stride=stride, act="tanh"), feeds)) == steps


def test_convolutions_and_resizes_write_their_parts_of_a_concatenation(monkeypatch):
    copies, copy = [], builder.copy_into
    monkeypatch.setattr(builder, "copy_into", lambda xp, *ends: copies.append(ends[0]) or copy(xp, *ends))
    x, feeds = images(16)
    y = layers.conv2d(x, 16, 1)
    parts = [layers.conv2d(y, 5, 1), layers.conv2d(y, 19, 3, padding=1), layers.conv2d(y, 16, 3, padding=1, groups=16)]
    parts += [layers.resize_nearest(layers.conv2d(y, 3, 1, 2), layers.shape(x)[2:]), y, layers.conv2d(y, 16, 1) + y]
    joined = layers.conv2d(layers.concat(parts, 1), 8, 1)
    with declined() as fallbacks:
        exe = started()
        exe.run(feed=feeds[0], fetch_list=[joined])
    # The compiler also tries each step alone, before it builds the table.
    assert not fallbacks and [part.shape[-1] for part in copies[len(parts) :]] == [16, 16]
    steps_of(joined, feeds)


@pytest.mark.parametrize("groups", [2, 3, 4, 5])
def test_shuffled_channels(groups):
    x, feeds = fluid.data("x", [-1, 3, 4, 5]), [{"x": normal(2, 3, 4, 5)}]
    y = layers.reshape(layers.conv2d(x, 11 * groups, 1), [0, groups, 11, 4, 5])
    y = layers.reshape(layers.transpose(y, [0, 2, 1, 3, 4]), [0, 11 * groups, 4, 5])
    steps_of(layers.conv2d(layers.split(y, [9, 11 * groups - 9], 1)[1], 6, 1), feeds)


def heads(name, width):
    return layers.transpose(fluid.data(name, [-1, -1, 3, width]), [0, 2, 1, 3])


def attention_feeds(width):
    feeds = []
    for batch, queries, keys in (2, 13, 37), (1, 1, 1), (1, 7, 16), (0, 3, 3), (1, 3, 0):
        mask = np.where(normal(batch, 1, 1, keys) > 1, -np.inf, 0).astype("float32")
        shapes = {"q": (queries, 3, 26), "k": (keys, 3, 26), "v": (keys, 3, width)}
        feeds.append({"mask": mask} | {name: normal(batch, *shape) for name, shape in shapes.items()})
    feeds[0]["q"][1, 2, 0, 5] = np.nan
    feeds.append(feeds[0] | {name: feeds[0][name][:1] for name in ("k", "mask")})  # which are broadcast
    return feeds


@pytest.mark.parametrize("width", [3, 26, 72])
def test_attention_is_one_step(width):
    scores = layers.matmul(heads("q", 26) * 0.5, heads("k", 26), transpose_y=True, alpha=0.3)
    weights = layers.softmax(scores + fluid.data("mask", [-1, 1, 1, -1]))
    y = layers.matmul(layers.dropout(weights, 0.25, is_test=True), heads("v", width))
    assert steps_of(y, attention_feeds(width)) == ["attend"]


def test_attention_without_heads():
    x, feeds = fluid.data("x", [-1, -1, 9]), [{"x": normal(2, 11, 9)}]
    assert steps_of(layers.matmul(layers.softmax(layers.matmul(x, x, transpose_y=True) / 3), x), feeds) == ["attend"]


def test_attention_whose_weights_are_read_keeps_them():
    x, feeds = fluid.data("x", [-1, 9, 9]), [{"x": normal(2, 9, 9)}]
    weights = layers.softmax(layers.matmul(x, x, transpose_y=True))
    assert "attend" not in steps_of(layers.matmul(weights, x) + weights, feeds)


@pytest.mark.parametrize("normalize", [layers.softmax, layers.log_softmax])
def test_softmax_across_planes(normalize):
    x, feeds = fluid.data("x", [-1, 5, -1, -1]), [{"x": normal(*shape)} for shape in [(2, 5, 7, 9), (1, 5, 1, 2)]]
    feeds[0]["x"][0, 1, 2, 3], feeds[0]["x"][1, 2, 3, 4] = np.nan, 100
    steps_of(normalize(x, axis=1), feeds)


def test_a_failed_concatenation_names_the_shapes_that_the_user_knows():
    x = layers.conv2d(fluid.data("x", [-1, 3, -1, -1]), 16, 1)
    y = layers.concat([x, layers.resize_nearest(layers.pool2d(x, 2, pool_stride=2), scale=2)], 1)
    with pytest.raises(ValueError, match=re.escape("cannot join [2, 16, 5, 6] and [2, 16, 4, 6] on axis 1")):
        started().run(feed={"x": normal(2, 3, 5, 6)}, fetch_list=[y])
