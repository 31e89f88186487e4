"""contrib's recurrent layers, beyond what tests/conformance records."""

import numpy as np
import pytest
from graphcore.fluid.contrib.layers import basic_gru, basic_lstm
from support import check_gradients, declare, evaluate, started

from graphcore import fluid
from graphcore.fluid import layers

RNG = np.random.default_rng(0)
X, FIRST, LENGTH = RNG.standard_normal((3, 4, 3)), RNG.standard_normal((3, 2, 2)), np.array([2, 0, 4])
BOTH_WAYS = {"bidirectional": True, "dtype": "float64"}


def joined(outputs):
    return layers.concat([layers.reshape(each, [-1]) for each in outputs])


@pytest.mark.parametrize(("layer", "states"), [(basic_gru, 1), (basic_lstm, 2)])
def test_gradients(layer, states):
    def build(x, first, length):
        return joined(layer(x, *[layers.transpose(first, [1, 0, 2])] * states, 2, 1, length, **BOTH_WAYS))

    check_gradients(build, x=X, first=FIRST, length=LENGTH)


def test_an_activation_of_ones_own_gives_what_the_compiled_one_does():
    def build(activation):
        weights = fluid.ParamAttr(initializer=fluid.initializer.Uniform(seed=1))
        options = {"param_attr": weights, "activation": activation, **BOTH_WAYS}
        return lambda x, length: joined(basic_lstm(x, None, None, 2, 2, length, **options))

    compiled, own, usual = (
        evaluate(build(each), x=X, length=LENGTH) for each in (layers.relu, lambda x: layers.relu(x), None)
    )
    np.testing.assert_allclose(compiled, own, atol=1e-12)
    assert not np.allclose(compiled, usual)


def test_fluids_weights_get_the_activations_that_fluid_used(trained_by):
    trained_by("fluid")
    basic_lstm(*declare(x=X), None, None, 2, activation=layers.relu, dtype="float64")
    (op,) = (op for op in fluid.default_main_program().global_block().ops if op.type == "basic_lstm")
    assert op.attr("activation") == "tanh"


def test_a_saved_model_gives_the_same_outputs(tmp_path):
    out, _ = basic_gru(*declare(x=X), None, 2, 2, *declare(length=LENGTH), **BOTH_WAYS)
    exe, feed = started(), {"x": X, "length": LENGTH}
    fluid.io.save_inference_model(tmp_path, list(feed), [out], exe)
    expected = exe.run(feed=feed, fetch_list=[out])
    with fluid.scope_guard(fluid.Scope()):
        program, _, fetches = fluid.io.load_inference_model(tmp_path, exe)
        np.testing.assert_array_equal(exe.run(program, feed, fetches), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: basic_gru(x[0], None, 2), "batch, steps and known features"),
        (lambda x: basic_gru(x, None, 0), "hidden_size must be a positive integer"),
        (lambda x: basic_gru(x, None, 2, 0), "num_layers must be at least 1"),
        (lambda x: basic_lstm(x, x, None, 2), "both init_hidden and init_cell"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(fluid.EnforceNotMet, match=message):
        build(*declare(x=X))
    assert not fluid.default_main_program().all_parameters()


def test_a_unit_is_a_layer_that_lists_its_parameters():
    unit = fluid.contrib.layers.BasicLSTMUnit("step", 3, dtype="float64")
    unit(*declare(x=X[0]) * 3)
    assert isinstance(unit, fluid.dygraph.Layer)
    assert [each.name for each in unit.parameters()] == ["step/BasicLSTMUnit_0.w_0", "step/BasicLSTMUnit_0.b_0"]
