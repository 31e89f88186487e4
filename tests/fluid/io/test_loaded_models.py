"""Models that share a scope and the names of their parameters each keep their own answers."""

import pickle
import weakref

import numpy as np
import pytest
from support import PLACE, fresh, get, started
from support.saving import Model

from graphcore import fluid
from graphcore.fluid import io, layers
from graphcore.fluid.core import EnforceNotMet
from graphcore.program import loaded_weights

EXE = fluid.Executor(PLACE)


@pytest.fixture
def load(tmp_path):
    """Loads a model whose answer is `factor * width`."""

    def load(factor, width=1, **options):
        with fresh():
            y = layers.fc(fluid.data("x", [None, width]), 1, param_attr=fluid.initializer.Constant(factor))
            io.save_inference_model(tmp_path, ["x"], [y], started())
        return io.load_inference_model(tmp_path, EXE, **options)[0]

    return load


def answer(program, **options):
    plain = getattr(program, "_program", program)
    feed = {"x": np.ones((1, plain.global_block().var("x").shape[1]), "float32")}
    return EXE.run(program, feed, plain.fetch_names, **options)[0].item()


def test_a_second_loaded_model_does_not_answer_for_the_first(load):
    first, second = load(1), load(2)
    assert (answer(first), answer(second), get("fc_0.w_0").item()) == (1, 2, 2)


def test_clones_and_child_scopes_keep_the_answers_of_a_model_that_has_run(load):
    first, child = load(1), fluid.global_scope().new_scope()
    clone = first.clone(for_test=True)
    assert answer(first) == answer(first, scope=child) == 1
    fluid.global_scope().find_var("fc_0.w_0").get_tensor().set(np.full((1, 1), 7, "float32"), PLACE)
    assert answer(first) == 7
    second, third = load(2, width=3), load(5, width=2)
    compiled = fluid.CompiledProgram(first).with_data_parallel()
    assert [answer(each) for each in (first, clone, compiled, second, third)] == [7, 7, 7, 6, 10]
    assert answer(first, scope=child) == answer(first, scope=child.new_scope()) == 7
    assert str(pickle.loads(pickle.dumps(first))) == str(first)


@pytest.mark.parametrize("tuned", [0, 1])
def test_fine_tuning_one_copy_leaves_the_other(load, tuned):
    programs, startup = [load(3), load(3)], fluid.Program()
    student, block = programs[tuned].clone(), programs[tuned].global_block()
    with fluid.program_guard(student, startup):
        weight, out = map(student.global_block().var, ["fc_0.w_0", *student.fetch_names])
        (gradient,) = fluid.gradients(layers.mean(out), weight)
        layers.assign(weight - gradient, weight)
        layers.assign(weight, student.global_block().create_var(name="kept", shape=[1, 1], persistable=True))
    answer(student)
    assert (answer(programs[tuned]), answer(programs[1 - tuned])) == (2, 3)
    assert io.get_parameter_value(block.var("fc_0.w_0"), EXE).item() == get("kept").item() == 2


def test_saves_and_loads_of_an_earlier_model_are_its_own(load, tmp_path):
    first, second = load(1), load(2)
    io.save_inference_model(tmp_path / "again", ["x"], [first.global_block().var(*first.fetch_names)], EXE, first)
    io.save_persistables(EXE, tmp_path / "files", first)
    fluid.set_program_state(first, {"fc_0.w_0": np.full((1, 1), 9, "float32")})
    assert (answer(first), answer(second)) == (9, 2)
    io.load_persistables(EXE, tmp_path / "files", first)
    assert (answer(first), answer(second), answer(io.load_inference_model(tmp_path / "again", EXE)[0])) == (1, 2, 1)


def test_the_weights_of_a_forgotten_model_are_freed(load, monkeypatch):
    monkeypatch.setattr(loaded_weights, "_COLLECT_ABOVE", 0)
    answer(load(1))
    array = weakref.ref(fluid.global_scope().tensors["fc_0.w_0"].contents[0])
    load(2)
    assert array() is None


def test_a_model_loads_into_the_scope_given(load):
    program = load(4, scope=(scope := fluid.Scope()))
    assert answer(program, scope=scope) == 4 and fluid.global_scope().find_var("fc_0.w_0") is None
    with pytest.raises(EnforceNotMet, match=r"scope must be a fluid\.Scope, not str"):
        load(4, scope="global")


def test_every_saver_and_loader_takes_a_scope(tmp_path):
    model, source = Model(), fluid.global_scope()
    weights, program = get("w"), model.program
    with fluid.scope_guard(fluid.Scope()):
        io.save_params(EXE, tmp_path / "params", scope=source)
        io.save_persistables(EXE, tmp_path / "all", scope=source)
        io.save_inference_model(tmp_path / "model", ["x"], [model.out], EXE, scope=source)
        fluid.save(program, tmp_path / "run", scope=source)
        for load, *arguments in [
            (io.load_params, EXE, tmp_path / "params"),
            (io.load_persistables, EXE, tmp_path / "all"),
            (io.load_inference_model, tmp_path / "model", EXE),
            (fluid.load, program, tmp_path / "run"),
            (fluid.set_program_state, program, {"w": weights}),
        ]:
            load(*arguments, scope=(scope := fluid.Scope()))
            np.testing.assert_array_equal(io.get_parameter_value_by_name("w", EXE, scope=scope), weights)
        assert fluid.global_scope().find_var("w") is None


def test_state_is_read_whatever_shapes_the_new_model_has(tmp_path):
    with fresh():
        io.save_params(Model(width=5).exe, tmp_path)
    state = fluid.load_program_state(tmp_path, var_list=Model().program.all_parameters())
    assert {name: array.shape for name, array in state.items()} == {"w": (3, 5), "b": (5,)}
