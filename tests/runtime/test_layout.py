"""Images stay channels last between convolutions, and give the results that they give channels first."""

import dataclasses
import re

import numpy as np
import pytest
from support import started

from graphcore import fluid
from graphcore.fluid import layers

pytestmark = pytest.mark.cpu_only


def conv(x, filters=10, side=3, **options):
    return layers.conv2d(x, filters, side, padding=side // 2, **options)


def shuffled(y):
    pairs = layers.transpose(layers.reshape(y, [0, 2, 5, 6, 7]), [0, 2, 1, 3, 4])
    return layers.reshape(pairs, [0, 10, 6, 7])


def as_tokens(y):
    tokens = layers.layer_norm(layers.transpose(layers.reshape(y, [0, 10, 42]), [0, 2, 1]), begin_norm_axis=2)
    return layers.reshape(layers.transpose(tokens, [0, 2, 1]), [0, 10, 6, 7])


def excited(y):
    return y * conv(layers.pool2d(y, pool_type="avg", global_pooling=True), side=1, act="sigmoid")


BETWEEN = {
    "residual": lambda y: layers.hard_swish(conv(y, side=1) + y),
    "two branches": lambda y: layers.leaky_relu(conv(y, groups=10) - conv(y, groups=2)),
    "batch norm": lambda y: layers.batch_norm(y, act="relu"),
    "pooling": lambda y: layers.pool2d(layers.pool2d(y, 2, "max", 2), 3, "avg", 1, 1),
    "squeeze and excite": excited,
    "split and join": lambda y: layers.concat(layers.split(y, [3, 7], 1)[::-1], 1),
    "shuffle": shuffled,
    "resize and pad": lambda y: layers.pad2d(layers.resize_bilinear(y, [9, 8]), [1, 0, 2, 1]),
    "one filter": lambda y: conv(conv(y, 16), 1) * y,
    "tokens": lambda y: layers.resize_nearest(as_tokens(y), [9, 8]),
    "transposed": lambda y: layers.conv2d_transpose(y, 9, filter_size=3, stride=2),
}


def compare(x, y, monkeypatch):
    """Checks the result and its gradients against a plan without the pass, and gives the source of the one with it."""
    program, feed = fluid.default_main_program(), {x.name: np.random.default_rng(0).normal(size=(2, *x.shape[1:]))}
    weights = [each for each in program.all_parameters() if each.trainable]
    fetches, exe = [y, *fluid.gradients(layers.sin(y), weights)], started()
    found, source = exe.run(program, feed, fetches), exe.plan_source(program, feed, fetches)
    monkeypatch.setattr(fluid.CPUPlace, "backend", dataclasses.replace(fluid.CPUPlace().backend, passes=("simplify",)))
    plain = program.clone()
    assert "convolve_last" not in exe.plan_source(plain, feed, fetches)
    for got, want in zip(found, exe.run(plain, feed, fetches), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-4 * max(1, np.abs(want).max()))
    return source


@pytest.mark.parametrize("name", BETWEEN)
def test_nothing_is_transposed_between_convolutions(name, monkeypatch):
    x = fluid.data("x", [-1, 3, 6, 7])
    source = compare(x, conv(BETWEEN[name](conv(x))), monkeypatch)
    assert len(re.findall(r"table: rotate_axes", source)) == 1  # for the fetch


def test_images_that_come_channels_last_are_never_transposed(monkeypatch):
    x = fluid.data("x", [-1, 6, 7, 9])
    y = layers.batch_norm(conv(x, data_format="NHWC", act="relu"), data_layout="NHWC")
    assert "rotate_axes" not in compare(x, conv(y, data_format="NHWC"), monkeypatch)


def test_an_activation_and_a_residual_sum_join_the_convolution():
    x = fluid.data("x", [-1, 3, -1, -1])
    y = conv(x, act="relu")
    y = layers.hard_swish(conv(y, groups=10) + y)
    source = started().plan_source(fluid.default_main_program(), {"x": np.ones((1, 3, 5, 4), "float32")}, [y])
    steps = re.findall(r"table: (\w+)", source.partition("def run")[2])
    assert [step for step in steps if step not in ("pack_filters", "reshape")] == ["convolve_last"] * 2 + [
        "rotate_axes"
    ]


@pytest.mark.parametrize("rows", [1, 7])
def test_fixed_weights_are_packed_once_and_take_an_epilogue(rows):
    x, feed = fluid.data("x", [-1, 130]), {"x": np.random.default_rng(0).normal(size=(rows, 130)).astype("float32")}
    hidden = layers.fc(x, 130, param_attr="w", bias_attr=False, act="tanh") + x
    y = layers.fc(layers.reshape(hidden, [-1, 1, 130]), 130, 2, param_attr="w", bias_attr=False, act="sigmoid")
    exe = started()
    (got,), w = exe.run(feed=feed, fetch_list=[y]), np.array(fluid.global_scope().find_var("w").get_tensor())
    np.testing.assert_allclose(got[:, 0], 1 / (1 + np.exp(-(np.tanh(feed["x"] @ w) + feed["x"]) @ w)), atol=1e-5)
    steps = re.findall(
        r"table: (\w+)", exe.plan_source(fluid.default_main_program(), feed, [y]).partition("def run")[2]
    )
    assert [step for step in steps if step != "reshape"] == ["convolve_last"] * 2
