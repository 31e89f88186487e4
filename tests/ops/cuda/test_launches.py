"""Device calls in a warm training step. Each costs microseconds of the host's time, however little it does."""

import types

import numpy as np
import pytest
from support import fresh, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.tagging.models import BiLSTM, Inputs
from graphcore_runtime import cuda
from graphcore_runtime.places import overriding

pytestmark = pytest.mark.standin_only


@pytest.fixture(autouse=True)
def kernels_are_only_counted(monkeypatch):
    """Compiled kernels are cached by array module, so these tests have their own."""
    xp = overriding(cuda.import_cupy())
    monkeypatch.setattr(cuda, "import_cupy", lambda: xp)
    monkeypatch.setattr("emulation.Module", lambda *_: types.SimpleNamespace(launch=lambda *_: None))


def calls(build, *feeds, optimizer=None):
    """For each feed, in a step that is not the first."""
    from standin import counts

    with fresh():
        loss = layers.mean(build())
        (optimizer or fluid.optimizer.Adam(0.01)).minimize(loss)
        exe, found = started(), []
        for feed in (feeds[0], *feeds):
            counts.clear()
            exe.run(feed=feed, fetch_list=[loss])
            found.append(counts.total())
    return found[1:]


def classifier_calls(features, *shape):
    def build():
        logits = layers.fc(features(fluid.data("x", [None, *shape])), 10)
        return layers.softmax_with_cross_entropy(logits, fluid.data("y", [None, 1], "int64"))

    few, many = calls(build, *[{"x": np.ones((n, *shape), "float32"), "y": np.zeros((n, 1), "int64")} for n in (2, 5)])
    assert few == many
    return many


def words(*lengths):
    return {"ids": sequences(np.zeros((sum(lengths), 1), "int64"), lengths)}


def test_the_tagger_whatever_the_lengths():
    def build():
        inputs = Inputs(fluid.data("features", [None], "int64", lod_level=2), None, 50)
        return layers.linear_chain_crf(BiLSTM().scores(inputs, 23), fluid.data("ids", [None, 1], "int64", 1), "w")

    def sentences(*lengths):
        tokens = sum(lengths)
        features = fluid.create_lod_tensor(np.zeros(6 * tokens, "int64"), [lengths, [6] * tokens], fluid.CPUPlace())
        return words(*lengths) | {"features": features}

    short, long = calls(build, sentences(2, 3), sentences(*range(30)), optimizer=BiLSTM().optimizer(0.01))
    assert short == long <= 120


def test_a_large_cell_takes_a_product_and_a_launch_each_way_for_a_step():
    def build():
        gates = layers.embedding(fluid.data("ids", [None, 1], "int64", lod_level=1), [2, 4 * 300])
        return layers.dynamic_lstm(gates, 4 * 300)[0]

    short, long, many = calls(build, words(2, 3), words(2, 4), words(4, 1, 2, 3, 4))
    assert short + 4 == long == many


def test_lenet():
    def block(x, filters):
        return fluid.nets.simple_img_conv_pool(x, filters, 5, 2, 2, act="relu")

    assert classifier_calls(lambda x: block(block(x, 20), 50), 1, 28, 28) <= 60


def test_the_resnet(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    from imaging import network

    assert classifier_calls(lambda x: network.scores(x, 10, network.MIXERS["conv"]), 3, 32, 32) <= 250


@pytest.mark.parametrize("context", [{"r": 5}, {"n": 64}], ids=["local", "global"])
def test_the_lambda_layer(context):
    assert classifier_calls(lambda x: layers.lambda_layer(x, 16, 4, num_heads=2, **context), 8, 8, 8) <= 110


@pytest.mark.parametrize("pool_type", ["max", "avg"])
def test_windows_of_any_size(pool_type):
    def pooled(size, **options):
        return lambda x: layers.pool2d(layers.conv2d(x, 8, size), size, pool_type, **options)

    assert classifier_calls(pooled(2), 3, 20, 20) == classifier_calls(pooled(9), 3, 20, 20)
    assert classifier_calls(pooled(1, global_pooling=True), 3, 32, 32) <= 40


def test_any_number_of_parameters_is_updated_together():
    def stack(depth):
        def build():
            return layers.concat([layers.create_parameter([k + 2], "float32") for k in range(depth)])

        return calls(build, {})[0]

    assert stack(9) - stack(3) <= 2 * 6  # to join each parameter, and to spread its gradient


def test_sequence_layers_whatever_the_lengths():
    def build():
        x = layers.sequence_conv(layers.embedding(fluid.data("ids", [None, 1], "int64", lod_level=1), [2, 4]), 4)
        weights = layers.sequence_softmax(layers.fc(layers.layer_norm(layers.sequence_reverse(x)), 1))
        return layers.sequence_pool(x * weights, "max") + layers.sequence_pool(x, "sum")

    short, long = calls(build, words(2, 3), words(*range(30)))
    assert short == long
