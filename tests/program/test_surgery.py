"""Looking into a Program and editing it, in the ways that pruning, distilling and fine-tuning tools do."""

import copy

import numpy as np
import pytest
from support import fresh, get, put, started

from graphcore import fluid
from graphcore.fluid import layers

pytestmark = pytest.mark.cpu_only
OpRole = fluid.core.op_proto_and_checker_maker.OpRole


def linear(x, name, values):
    attr = fluid.ParamAttr(name, fluid.initializer.NumpyArrayInitializer(np.array(values, "float32")))
    return layers.fc(x, len(values[0]), param_attr=attr, bias_attr=False)


def main_block():
    return fluid.default_main_program().global_block()


@pytest.fixture
def saved(tmp_path):
    """The folder of a model with the weights `body` and `head`, and the name of the layer between them."""
    with fresh():
        hidden = linear(fluid.data("x", [None, 2]), "body", [[1, 0], [0, 2]])
        fluid.io.save_inference_model(tmp_path, ["x"], [linear(hidden, "head", [[1], [1]])], started())
    return tmp_path, hidden.name


def test_helpers_for_reading_a_loaded_model(saved):
    program, _, _ = fluid.io.load_inference_model(saved[0], fluid.Executor())
    assert fluid.framework._get_var(saved[1], program).shape == (-1, 2)
    assert fluid.executor._fetch_var("head").tolist() == [[1], [1]]
    with pytest.raises(ValueError, match="the scope has no 'tail'"):
        fluid.executor._fetch_var("tail")


def test_the_predictor_shows_an_inner_layer_whenever_it_is_asked_for(saved):
    predictor = fluid.core_avx.create_paddle_predictor(fluid.core.AnalysisConfig(saved[0]).to_native_config())
    for x, hidden in (([[3, 4]], [[3, 8]]), ([[1, 1]], [[1, 2]])):
        predictor.get_input_tensor("x").copy_from_cpu(np.float32(x))
        predictor.zero_copy_run()
        assert predictor.get_output_tensor(saved[1]).copy_to_cpu().tolist() == hidden
    assert len(predictor.get_output_names()) == len(predictor.run([fluid.core.PaddleTensor(np.float32(x))])) == 1


@pytest.mark.parametrize("by_constructor", [False, True])
def test_weights_of_a_loaded_model_can_be_made_trainable(saved, by_constructor):
    exe, startup = fluid.Executor(), fluid.Program()
    program, _, (guess,) = fluid.io.load_inference_model(saved[0], exe)
    block, properties = program.global_block(), {"name": "head", "shape": [2, 1], "dtype": "float32"}
    if by_constructor:
        extras = {"type": guess.type, "lod_level": 0, "stop_gradient": False, "error_clip": None}
        fluid.framework.Parameter(block, **properties, **extras, gradient_clip_attr=None)
    else:
        block.create_parameter(**properties)
    with fluid.program_guard(program, startup), fluid.unique_name.guard("tuning_"):
        fluid.optimizer.SGD(0.25).minimize(layers.mean(guess))
    exe.run(startup)
    exe.run(program, {"x": [[1, 1]]})
    assert get("head").tolist() == [[0.75], [0.5]] and get("body").tolist() == [[1, 0], [0, 2]]


def test_a_block_creates_a_parameter_with_its_initializer_once():
    for value in (3, 4):
        w = main_block().create_parameter(
            name="w", shape=[2], dtype="float32", lod_level=0, initializer=fluid.initializer.Constant(value)
        )
    assert fluid.Executor().run(fetch_list=[w])[0].tolist() == [3, 3]


def test_a_teacher_with_a_recurrence_is_renamed_and_copied_into_its_student():
    def copy_ops(source, target):
        for variable in source.vars.values():
            target._clone_variable(variable, force_persistable=False)
        for op in source.ops:
            attrs = op.all_attrs()
            if op.has_attr("sub_block"):
                attrs["sub_block"] = target.program._create_block(target.idx)
                copy_ops(op.attr("sub_block"), attrs["sub_block"])
                target.program._rollback()
            target.append_op(op.type, op.desc.inputs(), op.desc.outputs(), attrs)

    with fluid.program_guard(teacher := fluid.Program()):
        x, rnn = fluid.data("x", [3, 1, 1]), layers.StaticRNN()
        with rnn.step():
            step = rnn.step_input(x)
            before = rnn.memory(shape=[-1, 1], batch_ref=step)
            rnn.update_memory(before, after := before + linear(step, "w", [[2]]))
            rnn.output(after)
    exe, scope = started(), fluid.global_scope()
    for name in list(teacher.global_block().vars):
        scope.var(f"teacher_{name}").get_tensor().set(np.array(scope.var(name).get_tensor()))
        teacher.global_block()._rename_var(name, f"teacher_{name}")
    put("w", [[0.0]])
    copy_ops(teacher.global_block(), main_block())
    assert exe.run(feed={"teacher_x": np.ones((3, 1, 1))}, fetch_list=[rnn().name])[0].ravel().tolist() == [2, 4, 6]


def test_renaming_keeps_a_models_ends_and_refuses_a_taken_name(saved):
    program, _, targets = fluid.io.load_inference_model(saved[0], exe := fluid.Executor())
    program.global_block()._rename_var("x", "image")
    assert program.desc.get_feed_target_names() == ["image"]
    assert exe.run(program, {"image": [[1, 1]]}, targets)[0].item() == 3
    with pytest.raises(ValueError, match="already a variable 'head'"):
        program.global_block()._rename_var("body", "head")


def test_channels_are_pruned_in_place_and_training_goes_on():
    hidden = linear(fluid.data("x", [None, 1]), "a", [[1, 2, 3]])
    guess = linear(hidden, "b", [[1], [1], [1]])
    fluid.optimizer.SGD(0.5).minimize(layers.mean(guess))
    exe = started()
    for name, kept in (("a", np.float32([[2, 3]])), ("b", np.float32([[1], [1]]))):
        put(name, kept)
        main_block().var(name).desc.set_shape(kept.shape)
    for op in [*reversed(main_block().ops), *main_block().ops]:
        op.desc.infer_shape(op.block.desc)
    assert hidden.desc.shape() == [-1, 2] and main_block().var("b@GRAD").shape == (2, 1)
    assert exe.run(feed={"x": [[1]]}, fetch_list=[guess])[0].item() == 5
    assert get("a").tolist() == [[1.5, 2.5]]


def test_an_op_is_spliced_in_through_descs():
    out = layers.scale(fluid.data("x", [None, 1]), 2.0)
    exe, block = fluid.Executor(), main_block()
    assert exe.run(feed={"x": [[3]]}, fetch_list=[out])[0].item() == 6
    block.desc.var(b"squared")
    new = block.desc._prepend_op()
    new.set_input("X", ["x"])
    new.set_output("Out", ["squared"])
    block.desc.op(block.desc.op_size() - 1)._rename_input("x", "squared")
    with pytest.raises(ValueError, match="op type is not supported"):
        exe.run(feed={"x": [[3]]}, fetch_list=[out])
    new.set_type("square")
    assert exe.run(feed={"x": [[3]]}, fetch_list=[out])[0].item() == 18
    assert (out.op.desc.type(), out.op.desc.attr("scale"), out.desc.type()) == ("scale", 2, out.desc.VarType.LOD_TENSOR)


def test_roles_and_default_attributes_can_be_read_and_set():
    program, loss = fluid.default_main_program(), layers.mean(layers.batch_norm(fluid.data("x", [None, 1])))
    fluid.optimizer.SGD(0.1).minimize(loss)
    first, last = main_block().ops[0], main_block().ops[-1]
    assert first.attr("trainable_statistics") is False and first.all_attrs()["op_role"] == OpRole.Forward
    assert last.attr("op_role") == OpRole.Optimize and last.attr("op_role_var")[1].endswith("@GRAD")
    old, program._current_role = program._current_role, OpRole.Backward
    layers.scale(loss, 2.0)
    program._current_role = old
    main_block().append_op("assign", {"X": loss}, {"Out": loss}, {"op_role": OpRole.Optimize})
    assert [op.type for op in program.clone(for_test=True).global_block().ops] == ["batch_norm", "mean"]


@pytest.mark.parametrize("attribute", ["trainable_statistics", "is_test"])
def test_statistics_of_the_batch_in_a_test_clone(attribute):
    normal = layers.relu(layers.batch_norm(fluid.data("x", [None, 1])))
    test = fluid.default_main_program().clone(for_test=True)
    for op in test.global_block().ops[: 1 if attribute == "trainable_statistics" else 2]:
        op._set_attr(attribute, attribute == "trainable_statistics")
    np.testing.assert_allclose(started().run(test, {"x": [[10], [20]]}, [normal])[0], [[0], [1]], rtol=1e-4)


def test_a_test_clone_keeps_gradients_that_the_model_asked_for_and_does_not_train():
    x = fluid.data("x", [None, 2])
    x.stop_gradient = False
    total = layers.reduce_sum(linear(x, "w", [[2], [-3]]))
    w = main_block().var("w")
    slope, step = fluid.gradients(total, [x, w])
    nudged = x + layers.sign(slope) * 0.5
    layers.assign(w - step, w)
    fluid.optimizer.SGD(1.0).minimize(layers.mean(nudged))
    found = started().run(fluid.default_main_program().clone(for_test=True), {"x": [[1, 1]]}, [nudged, slope])
    assert np.array(found).tolist() == [[[1.5, 0.5]], [[2, -3]]] and get("w").tolist() == [[2], [-3]]


def test_grad_name_and_callbacks():
    x, seen = fluid.data("x", [1]), []
    x.stop_gradient = False

    def note(block, context):
        seen.extend(context[name] for name in block.ops[-1].output_arg_names if name in context)

    loss = layers.mean(product := x * x)
    fluid.backward.append_backward(loss, callbacks=[note])
    assert seen == [loss.name, product.name, "x"]
    assert fluid.Executor().run(feed={"x": [3]}, fetch_list=[x.grad_name])[0].item() == 6


def test_state_is_fetched_through_an_empty_program():
    out = linear(fluid.data("x", [None, 1]), "w", [[7]])
    exe, empty = started(), fluid.Program()
    assert [each.item() for each in exe.run(empty, fetch_list=[*main_block().all_parameters(), "w"])] == [7, 7]
    assert not empty.global_block().vars
    with pytest.raises(ValueError, match="not in the program"):
        exe.run(empty, fetch_list=[out])


def test_a_program_is_exported_by_hand_and_its_tensors_are_parsed_by_hand(tmp_path):
    out = linear(layers.dropout(fluid.data("x", [None, 1]), 0.5), "w", [[4, 8]])
    program, exe = fluid.default_main_program()._inference_optimize(), started()
    fluid.io.prepend_feed_ops(program, ["x"])
    fluid.io.append_fetch_ops(program, [out.name])
    program.desc._set_version()
    fluid.core.save_op_compatible_info(program.desc)
    (tmp_path / "__model__").write_bytes(program.desc.serialize_to_string())
    fluid.io.save_params(exe, tmp_path)
    loaded, _, targets = fluid.io.load_inference_model(tmp_path, exe)
    assert exe.run(loaded, {"x": [[1]]}, targets)[0].tolist() == [[2, 4]]
    header, data = fluid.proto.framework_pb2.VarType.TensorDesc(), (tmp_path / "w").read_bytes()
    header.ParseFromString(data[20 : 20 + data[16]])
    assert (header.data_type, header.dims) == (fluid.proto.framework_pb2.VarType.FP32, [1, 2])


def test_the_name_generator_can_be_put_aside():
    fluid.unique_name.generate("fc")
    with fluid.unique_name.guard(copy.deepcopy(fluid.unique_name.generator)):
        assert fluid.unique_name.generate("fc") == "fc_1"
    assert fluid.unique_name.generate("fc") == "fc_1"


def test_an_op_appended_by_hand_may_spell_out_switches_that_are_off():
    inputs = {"Ids": fluid.data("ids", [None, 1], "int64"), "W": layers.assign(np.float32([[1], [2]]))}
    outputs = {"Out": main_block().create_var()}
    main_block().append_op("lookup_table", inputs, outputs, {"is_distributed": False, "epmap": [], "trainer_id": 0})
    assert fluid.Executor().run(feed={"ids": [[1]]}, fetch_list=[outputs["Out"]])[0].item() == 2
    with pytest.raises(ValueError, match="epmap is not supported"):
        main_block().append_op("lookup_table", inputs, outputs, {"epmap": ["a server"]})


def test_a_gradient_op_shows_its_forward_ops_slots_and_attributes():
    image = layers.conv2d(fluid.data("x", [1, 4, 3, 3]), 4, 1, groups=2, bias_attr=False)
    fluid.backward.append_backward(layers.mean(image))
    op = main_block().ops[-1]
    assert (op.type, op.attr("groups"), op.input("Filter")) == ("conv2d_grad", 2, ["conv2d_0.w_0"])
    assert op.attr("op_role") == OpRole.Backward


def test_files_are_written_and_read_by_ops_but_never_by_a_saved_model(tmp_path):
    linear(linear(fluid.data("x", [None, 1]), "a", [[1, 2]]), "b", [[3], [4]])
    exe, path = started(), {"file_path": str(tmp_path / "both")}
    saver, loader = fluid.Program(), fluid.Program()
    for program, kind in ((saver, "save_combine"), (loader, "load_combine")):
        block = program.global_block()
        variables = [fluid.io._clone_var_in_block_(block, each) for each in main_block().all_parameters()]
        block.append_op(kind, *([{"X": variables}, {}] if program is saver else [{}, {"Out": variables}]), path)
    exe.run(saver)
    for load in (lambda: exe.run(loader), lambda: fluid.io.load_params(exe, tmp_path, filename="both")):
        put("b", np.zeros((2, 1), "float32"))
        load()
        assert get("b").tolist() == [[3], [4]]
    layers.tanh(main_block().var("x"))
    with pytest.raises(ValueError, match="not supported: save"):
        fluid.Program.parse_from_string(main_block().program.desc.serialize_to_string().replace(b"tanh", b"save"))


def test_the_last_declaration_of_a_shared_parameter_says_how_it_trains():
    ids = fluid.data("ids", [None], "int64")
    fluid.embedding(ids, [4, 2], param_attr=fluid.ParamAttr("table", trainable=False))
    vectors = fluid.embedding(ids, [4, 2], is_sparse=True, is_distributed=True, param_attr="table")
    ((_, gradient),) = fluid.backward.append_backward(layers.reduce_sum(vectors))
    assert gradient.type == fluid.core.VarDesc.VarType.LOD_TENSOR
    assert started().run(feed={"ids": [2]}, fetch_list=[gradient])[0].sum(1).tolist() == [0, 0, 2, 0]
