"""The ways of running that only larger sizes choose, each held to the CPU's results."""

import numpy as np
import pytest
from support import evaluate, fresh, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

pytestmark = pytest.mark.cuda_only


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def weights(*shape):
    return fluid.initializer.NumpyArrayInitializer(normal(*shape) / shape[0] ** 0.5)


def assert_as_on_the_cpu(run, tolerance=1e-9):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("support.PLACE", fluid.CPUPlace())
        expected = run()
    for got, want in zip(run(), expected, strict=True):
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def assert_slopes_as_on_the_cpu(layer, **feed):
    def build(*inputs):
        out = layer(*inputs)
        sources = [*inputs, *[p for p in fluid.default_main_program().all_parameters() if p.trainable]]
        return [out, *fluid.gradients(layers.sin(out), sources)]

    assert_as_on_the_cpu(lambda: evaluate(build, **feed))


@pytest.mark.parametrize("lengths", [[3, 0, 5, 1, 5], [0]])
@pytest.mark.parametrize("size", [40, 200], ids=["in one block", "step by step"])
def test_an_lstm(size, lengths):
    def lstm(x, h, c):
        options = {"param_attr": weights(size, 4 * size), "bias_attr": weights(1, 7 * size), "dtype": "float64"}
        return layers.dynamic_lstm(x, 4 * size, h, c, is_reverse=True, **options)[0]

    state = normal(len(lengths), size)
    assert_slopes_as_on_the_cpu(lstm, x=sequences(normal(sum(lengths), 4 * size), lengths), h=state, c=-state)


def test_a_gru_step_by_step():
    x = sequences(normal(7, 660), [2, 4, 0, 1])
    assert_slopes_as_on_the_cpu(lambda x: layers.dynamic_gru(x, 220, weights(220, 660)), x=x)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("column_bytes", [1 << 30, 1], ids=["whole", "image by image"])
def test_a_convolution(groups, column_bytes, monkeypatch):
    monkeypatch.setattr("graphcore_ops.cuda.convolution.convolve._COLUMN_BYTES", column_bytes)

    def convolve(x):
        return layers.conv2d(x, 12, [3, 2], [2, 1], [1, 2, 0, 3], [1, 2], groups, weights(12, 6 // groups, 3, 2))

    assert_slopes_as_on_the_cpu(convolve, x=normal(3, 6, 7, 5))


def test_a_wide_pooling_window_picks_the_same_one_of_equal_pixels():
    x = normal(1, 3, 20, 19).round().clip(-1, 1)
    x[0, 1, [2, 11], [3, 1]], x[0, 2] = np.nan, -np.inf

    def build(x):
        out = layers.pool2d(x, [17, 16], "max", 3, 2)
        return [out, *fluid.gradients(out, x)]

    assert_as_on_the_cpu(lambda: evaluate(build, x=x))


def test_channels_that_several_blocks_share():
    assert_slopes_as_on_the_cpu(layers.batch_norm, x=normal(5, 2, 30, 31) + 100)


def test_a_softmax_that_several_warps_share():
    assert_slopes_as_on_the_cpu(layers.softmax, x=normal(3, 700))


def test_parameters_of_many_sizes_are_updated_in_one_batch(monkeypatch):
    monkeypatch.setattr("graphcore_ops.cuda.elementwise.fused._MOST_BLOCKS", 2)

    def train():
        with fresh():
            made = [layers.create_parameter([n], "float64", default_initializer=weights(n)) for n in (2, 256, 900, 257)]
            fluid.optimizer.Adam(0.1).minimize(layers.mean(layers.sin(layers.concat(made))))
            exe = started()
            for _ in range(3):
                exe.run()
            return [get(each.name) for each in made]

    assert_as_on_the_cpu(train, 1e-6)
