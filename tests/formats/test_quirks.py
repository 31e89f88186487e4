"""Weights that Fluid trained give Fluid's answers or an error, and our own keep ours."""

from pathlib import Path

import numpy as np
import pytest
from saved_by_fluid import quirks
from support import PLACE

from graphcore import fluid
from graphcore.fluid import layers

SAVED = Path(quirks.FOLDER)
each_quirk = pytest.mark.parametrize("name", quirks.QUIRKS)


@pytest.fixture
def exe():
    return fluid.Executor(PLACE)


def assert_fluids_answer(name, exe, program, target):
    found, expected = quirks.answer(fluid, exe, program, target), np.load(SAVED / name / "answer.npy")
    np.testing.assert_allclose(np.array(found), expected, atol=1e-5, strict=True)
    if name == "lod_append":
        assert found.lod() == [[0, 1, 2, 3, 4, 5]]


@each_quirk
def test_a_script_refuses_fluids_weights_and_names_the_argument(exe, name):
    quirks.build(fluid, name)
    with pytest.raises(ValueError, match=rf"(?s)\b{quirks.QUIRKS[name][0]}\b.*quirks.py.*FLAGS_weights_trained_by"):
        fluid.io.load_persistables(exe, SAVED / name, filename="params")
    assert not any(fluid.global_scope().find_var(p.name) for p in fluid.default_main_program().all_parameters())


@each_quirk
def test_a_script_gives_fluids_answers_once_told_whose_weights_it_has(exe, name, trained_by):
    trained_by("fluid")
    target = quirks.build(fluid, name)
    fluid.io.load_persistables(exe, SAVED / name, filename="params")
    assert_fluids_answer(name, exe, None, target)


@each_quirk
def test_a_saved_model_gives_fluids_answers_even_when_saved_again(exe, name, tmp_path):
    program, inputs, (target,) = fluid.io.load_inference_model(SAVED / name, exe, params_filename="params")
    assert_fluids_answer(name, exe, program, target)
    fluid.io.save_inference_model(tmp_path, inputs, [target], exe, program)
    program, _, (target,) = fluid.io.load_inference_model(tmp_path, exe)
    assert_fluids_answer(name, exe, program, target)


@each_quirk
def test_our_own_checkpoints_and_models_keep_our_answers(exe, name, tmp_path):
    target = quirks.build(fluid, name)
    exe.run(fluid.default_startup_program())
    expected = np.array(quirks.answer(fluid, exe, None, target))
    fluid.io.save_persistables(exe, tmp_path / "state")
    fluid.io.load_persistables(exe, tmp_path / "state")
    fluid.io.save_inference_model(tmp_path / "model", ["x"], [target], exe)
    program, _, (target,) = fluid.io.load_inference_model(tmp_path / "model", exe)
    np.testing.assert_allclose(np.array(quirks.answer(fluid, exe, program, target)), expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("path", ["run", "separate"])
def test_no_loader_lets_fluids_weights_through_to_a_clone(path):
    quirks.build(fluid, "negative_beta")
    program, path = fluid.default_main_program().clone(for_test=True), SAVED / "negative_beta" / path
    with pytest.raises(ValueError, match="beta"):
        fluid.load(program, path)
    with pytest.raises(ValueError, match="beta"):
        fluid.set_program_state(program, dict(fluid.load_program_state(path)))


def test_setting_the_flag_after_building_does_not_pass_for_fluids_equations(exe, trained_by):
    quirks.build(fluid, "beta")
    trained_by("fluid")
    with pytest.raises(ValueError, match="Before building"):
        fluid.io.load_persistables(exe, SAVED / "beta", filename="params")


def test_a_misspelt_trainer_is_refused(trained_by):
    with pytest.raises(ValueError, match="not 'paddle'"):
        trained_by("paddle")


def test_arguments_on_which_fluid_agrees_refuse_nothing():
    x = fluid.data("x", [None, 8], lod_level=1)
    layers.swish(x, 1), layers.clamp(x, min=0.0), layers.trace(x, 0, 1, 0)
    layers.squeeze(layers.ones([1, 2], "int64"), [])
    layers.dynamic_lstmp(x, 8, 2, cell_activation="relu", proj_activation="relu")
    layers.dynamic_lstmp(x, 8, 2, proj_activation="identity")
    layers.LSTMCell(8, gate_activation=layers.sigmoid, activation=layers.tanh)(x, [x, x])
    layers.strided_slice(x, [0, 1], [0, 7], [4, 0], [2, -1]), layers.lod_append(x, [0, 1])
    assert fluid.default_main_program().departures == []


def test_a_saved_squeeze_drops_the_axes_that_fluid_dropped(exe):
    program, _, outputs = fluid.io.load_inference_model(SAVED / "squeeze", exe)
    shapes = [exe.run(program, {"x": np.ones((n, 5, 4), "float32")}, outputs)[0].shape for n in (1, 2, 1, 3)]
    assert shapes == [(5, 4), (2, 5, 4), (5, 4), (3, 5, 4)]
