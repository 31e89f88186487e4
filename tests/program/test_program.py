import networkx
import numpy as np
import pytest
from support import check_gradients, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.optypes.registry import OP_TYPES

Error = fluid.core.EnforceNotMet


def op_types(program):
    return [op.type for op in program.global_block().ops]


def test_a_program_prints_as_declarations_and_assignments():
    with fluid.name_scope("head"):
        layers.scale(layers.fc(fluid.data("x", [None, 3], lod_level=1), 2, bias_attr=False), 0.1)
    assert str(fluid.default_main_program()).splitlines() == [
        "block 0:",
        "  data x: float32[-1, 3], lod_level=1",
        "  param fc_0.w_0: float32[3, 2]",
        "  var fc_0.tmp_0: float32[-1, 2], lod_level=1",
        "  var scale_0.tmp_0: float32[-1, 2], lod_level=1",
        "  fc_0.tmp_0 = mul(X=x, Y=fc_0.w_0, x_num_col_dims=1, y_num_col_dims=1)  # /head",
        "  scale_0.tmp_0 = scale(X=fc_0.tmp_0, scale=0.1, bias=0, bias_after_scale=True)  # /head",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: layers.matmul(x, x[:, :2], transpose_y=True), r"x: float32\[-1, 3\].*cannot multiply"),
        (lambda x: x + fluid.data("y", [4]), "do not broadcast"),
        (lambda x: layers.elementwise_add(x, fluid.data("y", [3], "float64")), "float32 and float64 do not mix"),
        (lambda x: layers.embedding(x[:, :1], [5, 2]), "expected integer data"),
        (lambda x: layers.tanh(np.ones(3)), "must be a Variable, not ndarray"),
        (lambda x: layers.fc(x, 2, act="no_such"), "'no_such' is not supported"),
        (lambda x: fluid.data("x", [-1, 4]), "clashes"),
        (lambda x: fluid.data("y", [1], "complex64"), "complex64"),
        (lambda x: [layers.fc(x, size, param_attr="w") for size in (2, 5)], "w: float32.3, 5. clashes"),
        (lambda x: x.block.append_op("tanh", {"X": x}, {"Out": x}, {"slope": 2}), "slope is not supported"),
    ],
)
def test_mistakes_are_reported_at_declaration_with_the_users_line(build, message):
    x = fluid.data("x", [-1, 3])
    with pytest.raises(Error, match=message) as caught:
        build(x)
    assert f"at {__file__}:" in str(caught.value)


def test_a_layer_that_fails_leaves_both_programs_as_they_were():
    x, programs = fluid.data("x", [-1, 3]), (fluid.default_main_program(), fluid.default_startup_program())
    before = list(map(str, programs))
    with pytest.raises(Error):
        layers.fc(x, 2, act="no_such")
    assert list(map(str, programs)) == before
    assert layers.fc(x, 2).name == "fc_0.tmp_1"


def test_a_variable_from_another_program_is_refused():
    x = fluid.data("x", [1])
    with fluid.program_guard(fluid.Program()), pytest.raises(Error, match="another program_guard"):
        layers.tanh(x)


def test_backward_appends_visible_ops_and_variables():
    fluid.backward.append_backward(layers.mean(layers.fc(fluid.data("x", [-1, 3]), 2, act="tanh")))
    program = fluid.default_main_program()
    assert op_types(program)[-4:] == ["mean_grad", "tanh_grad", "elementwise_add_grad", "mul_grad"]
    assert program.global_block().var("fc_0.w_0@GRAD").shape == (3, 2)
    assert not program.global_block().has_var("x@GRAD")


def test_a_clone_is_independent_and_its_gradients_still_work():
    x = fluid.data("x", [1])
    x.stop_gradient = False
    y = layers.scale(x, 2.0)
    (slope,) = fluid.gradients(y, x)
    clone = fluid.default_main_program().clone()
    clone.global_block().ops[0]._set_attr("scale", 7.0)
    clone.global_block()._insert_op(0, "tanh", {"X": "x"}, {"Out": clone.global_block().create_var(name="unused")})
    runs = [started().run(program, {"x": [1]}, [slope])[0].item() for program in (None, clone)]
    assert runs == [2, 7]


def test_a_deep_program_can_be_cloned():
    x = fluid.data("x", [1])
    for _ in range(2000):
        x = x + 1
    assert started().run(fluid.default_main_program().clone(), {"x": [0]}, [x])[0] == 2000


def test_a_test_clone_has_no_training_ops_or_optimizer_state():
    fluid.optimizer.Adam().minimize(layers.mean(layers.fc(fluid.data("x", [-1, 3]), 2)))
    test = fluid.default_main_program().clone(for_test=True)
    assert op_types(test) == ["mul", "elementwise_add", "mean"]
    assert [v.name for v in test.list_vars() if v.persistable] == ["fc_0.w_0", "fc_0.b_0"]


@pytest.mark.parametrize("order", [1, 2])
def test_gradients_follow_a_variable_that_is_written_twice(order):
    def build(x):
        slot = layers.tanh(x)
        early = slot * slot
        layers.assign(layers.exp(slot) * x, slot)
        return early + slot * x

    check_gradients(build, order=order, x=np.random.default_rng(0).standard_normal((2, 3)))


def test_stop_gradient_on_a_copy_spares_the_original():
    x = fluid.data("x", [1])
    x.stop_gradient = False
    frozen = layers.assign(x)
    frozen.stop_gradient = True
    assert started().run(feed={"x": [3]}, fetch_list=fluid.gradients(x * frozen, x))[0] == 3


def test_third_derivative():
    x = slope = fluid.data("x", [1], "float64")
    x.stop_gradient = False
    slope = layers.tanh(x)
    for _ in range(3):
        (slope,) = fluid.gradients(slope, x)
    t = np.tanh(0.5)
    np.testing.assert_allclose(started().run(feed={"x": [0.5]}, fetch_list=[slope])[0], (1 - t * t) * (6 * t * t - 2))


def test_a_program_as_a_networkx_graph():
    layers.fc(fluid.data("x", [-1, 3]), 2, act="relu")
    graph = fluid.default_main_program().to_networkx()
    assert [op.type for op in networkx.topological_sort(graph)] == ["mul", "elementwise_add", "relu"]
    assert [name for _, _, name in graph.edges(keys=True)] == ["fc_0.tmp_0", "fc_0.tmp_1"]


def test_the_feeder_takes_arrays_lists_and_empty_sequences():
    feeder = fluid.DataFeeder(
        [fluid.data("words", [-1, 1], "int64", 1), fluid.data("score", [-1, 1])], fluid.CPUPlace()
    )
    feed = feeder.feed([(np.array([1, 2]), 0.5), ([], 1), ([3], 2)])
    assert (np.array(feed["words"]).tolist(), feed["words"].lod()) == ([[1], [2], [3]], [[0, 2, 2, 3]])
    assert feeder.feed([([], 0)])["words"].shape() == [0, 1]
    with pytest.raises(Error, match=r"'words'.* 1\.5"):
        feeder.feed([([1.5], 0)])


def test_pruning_keeps_what_the_targets_need():
    main = fluid.default_main_program()
    hidden = layers.fc(fluid.data("x", [None, 3]), 2, bias_attr=False)
    label = layers.read_file(layers.py_reader(1, [[-1, 2]], ["float32"]))
    guess = layers.tanh(hidden)
    updates, _ = fluid.optimizer.SGD(0.1).minimize(layers.mean(guess - label))
    everything, exe, feed = op_types(main), started(), {"x": np.ones((1, 3))}

    pruned = main._prune(guess)
    assert op_types(pruned) == ["mul", "tanh"]
    assert set(pruned.global_block().vars) == {"x", "fc_0.w_0", hidden.name, guess.name}
    first, second = (exe.run(pruned, feed, [guess])[0] for _ in range(2))  # with no reader, and no training
    np.testing.assert_array_equal(first, second)

    tail = main._prune_with_input([hidden.name], [guess.name])
    assert op_types(tail) == ["tanh"] and not tail.all_parameters()
    np.testing.assert_allclose(exe.run(tail, {hidden.name: [[0.0, 1.0]]}, [guess])[0], np.tanh([[0, 1]]), rtol=1e-6)

    assert op_types(main._prune(updates))[-1] == "sgd"
    assert op_types(main) == everything
    with pytest.raises(Error, match="closest name is 'x'"):
        main._prune("xx")


def test_a_clone_for_testing_drops_what_was_built_under_a_training_guard():
    main = fluid.default_main_program()
    weight = layers.create_parameter([1], "float32", default_initializer=fluid.initializer.Constant(8))
    with main._lr_schedule_guard():
        rate = layers.fill_constant([1], "float32", 0.5)
    with main._backward_role_guard():
        decay = weight * rate
    with main._optimized_guard([weight, decay]):
        layers.assign(weight - decay, weight)
    test, exe = main.clone(for_test=True), started()
    assert op_types(test) == []
    assert [exe.run(program, fetch_list=[weight])[0].item() for program in (main, test, main)] == [4, 4, 2]


def test_a_global_seed_reaches_later_programs_only():
    earlier, program = fluid.Program(), fluid.Program()
    program.global_seed(3)
    later = fluid.Program()
    fluid.Program().global_seed(0)
    assert [each.random_seed for each in (earlier, program, later, fluid.Program())] == [0, 3, 3, 0]


def test_ops_share_a_dry_run_only_if_nothing_tells_them_apart(monkeypatch):
    lowered, concat = [], OP_TYPES["concat"]
    lower = concat.lower
    monkeypatch.setattr(concat, "lower", lambda *arguments: lowered.append(1) or lower(*arguments))
    a, b, c = (fluid.data(name, [None, 2]) for name in "abc")
    wide, sequences = fluid.data("wide", [None, 3]), fluid.data("sequences", [None, 2], lod_level=1)
    assert [layers.concat(pair, 1).shape for pair in ([a, b], [b, c])] == [(-1, 4)] * 2
    assert len(lowered) == 1
    others = [layers.concat(*each) for each in [([a, a], 1), ([a, b], 0), ([a, wide], 1), ([sequences, b], 1)]]
    assert [(x.shape[1], x.lod_level) for x in others] == [(4, 0), (2, 0), (5, 0), (4, 1)]
    assert len(lowered) == 5
