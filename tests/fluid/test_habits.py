"""What real scripts do that no manual describes, and that Fluid allows."""

import numpy as np
import pytest
from support import check_gradients, evaluate, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        (TypeError, lambda x: layers.reduce_sum(np.ones(3))),
        (TypeError, lambda x: fluid.embedding(x, [3, 3])),
        (TypeError, lambda x: fluid.Executor().run(3)),
        (TypeError, lambda x: fluid.optimizer.SGD("fast")),
        (TypeError, lambda x: fluid.data("y", [1], "real")),
        (TypeError, lambda x: fluid.data_feeder.check_variable_and_dtype(x, "x", ["int64"], "my_layer")),
        (AssertionError, lambda x: layers.reshape(x, [-1, -1])),
        (AssertionError, lambda x: fluid.DataFeeder([x], fluid.CPUPlace()).feed([(1, 2)])),
        (FileNotFoundError, lambda x: fluid.load(fluid.Program(), "no_such_checkpoint")),
    ],
)
def test_an_error_is_also_the_type_that_fluid_raises(kind, mistake):
    with pytest.raises(kind, match=r"test_habits\.py") as raised:
        mistake(fluid.data("x", [None, 2]))
    assert isinstance(raised.value, fluid.core.EnforceNotMet) and isinstance(raised.value, ValueError)


def test_the_feeder_converts_fields_split_from_a_line():
    x, label = fluid.data("x", [None, 2]), fluid.data("label", [None, 1], "int64")
    feeder = fluid.DataFeeder([x, label, fluid.data("words", [None, 1], "int64", 1)], fluid.CPUPlace())
    feed = feeder.feed([(["1.5", "2"], "3", ["7", "8\n"]), (["0", "-1"], "0", [b"9"])])
    assert [np.array(each).tolist() for each in feed.values()] == [[[1.5, 2], [0, -1]], [[3], [0]], [[7], [8], [9]]]
    for text in ("3.5", "three"):
        with pytest.raises(ValueError, match=f"'label'.*{text}"):
            feeder.feed([([1, 2], text, [1])])


def test_a_persistable_input_may_be_shorter_than_declared_unless_its_feed_is_checked():
    ids, checked = layers.data("ids", [-1, 8, 1], dtype="int64"), fluid.data("checked", [None, 8, 1], "int64")
    ids.persistable = checked.persistable = True
    exe, short = started(), np.ones((2, 3, 1), "int64")
    assert exe.run(feed={"ids": short}, fetch_list=[ids + 1])[0].shape == get("ids").shape == (2, 3, 1)
    with pytest.raises(ValueError, match="was fed shape"):
        exe.run(feed={"checked": short}, fetch_list=[checked])


def accumulate(x, states, dynamic=False):
    rnn = layers.DynamicRNN() if dynamic else layers.StaticRNN()
    with rnn.block() if dynamic else rnn.step():
        step, before = rnn.step_input(x), rnn.memory(init=states[0] * 2)
        rnn.update_memory(before, after := before + step)
        rnn.output(after)
    return rnn()


def test_an_initial_state_may_be_computed_inside_the_step():
    feed = {"x": np.ones((3, 1, 1)), "states": np.ones((2, 1, 1))}
    assert evaluate(accumulate, **feed).ravel().tolist() == [3, 4, 5]
    check_gradients(accumulate, **feed)
    feed = {"x": sequences(np.ones((3, 1)), [1, 2]), "states": np.array([[[1.0], [5.0]]])}
    assert evaluate(lambda x, states: accumulate(x, states, True), **feed).ravel().tolist() == [3, 11, 12]


def test_an_initial_state_cannot_come_from_a_step():
    x, rnn = fluid.data("x", [3, 1, 1]), layers.StaticRNN()
    with pytest.raises(ValueError, match="before the first step"), rnn.step():
        rnn.memory(init=rnn.step_input(x) * 2)


@pytest.mark.parametrize("through_argument", [False, True])
def test_a_loop_variable_may_get_its_first_value_while_the_body_is_built(through_argument):
    main, x, cache = fluid.default_main_program(), fluid.data("x", [None, 2]), fluid.data("cache", [None, 2])

    def body(count, value):
        inside, main.current_block_idx = main.current_block_idx, 0
        layers.assign(x, value if through_argument else cache)
        main.current_block_idx = inside
        return [count + 1, value * 2]

    out = layers.while_loop(lambda count, _: count < 2, body, [layers.fill_constant([1], "int64", 0), cache])[1]
    assert started().run(feed={"x": np.ones((1, 2))}, fetch_list=[out])[0].tolist() == [[4, 4]]


@pytest.mark.parametrize("declared", [6, None])
def test_a_pooling_window_may_be_larger_than_the_image(declared):
    x = fluid.data("x", [None, 1, declared, declared])
    pooled = [
        layers.pool2d(x, 7, "avg", 7),
        layers.pool2d(x, 7, "max", 7),
        layers.pool2d(x, 8, "avg", 4, exclusive=False),
    ]
    found = started().run(feed={"x": np.arange(36).reshape(1, 1, 6, 6)}, fetch_list=pooled)
    assert [each.item() for each in found] == [17.5, 35, 9.84375]


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_the_gradient_of_a_window_that_overhangs(kind):
    check_gradients(lambda x: layers.pool2d(x, [4, 2], kind, 2), x=np.random.default_rng(0).random((2, 2, 3, 4)))


def test_branches_may_differ_in_rank_and_dtype():
    index, calls = fluid.data("index", [1], "int32"), []
    layers.py_func(calls.append, index, None)
    kinds = [([1, 2], "float32"), ([2, 2], "int32"), ([3], "int32")]
    branches = [
        lambda kind=kind: (layers.fill_constant(*kind, 2), layers.fill_constant([1], "bool", 1)) for kind in kinds
    ]
    out, flag = layers.switch_case(index, branches)
    exe, total = started(), layers.reduce_sum(out * out)
    for taken in (1, 1, 0, 2, 1):
        found, squares, _ = exe.run(feed={"index": [taken]}, fetch_list=[out, total, flag])
        assert (list(found.shape), found.dtype, squares.item()) == (*kinds[taken], 4 * found.size)
    assert len(calls) == 5


def test_training_through_branches_of_two_ranks():
    wide, w = fluid.data("wide", [1], "bool"), layers.create_parameter([2], "float32", "w", is_bias=True)
    loss = layers.reduce_sum(layers.cond(wide, lambda: layers.stack([w, w]), lambda: w))
    fluid.optimizer.SGD(1.0).minimize(loss)
    exe = started()
    for taken, expected in ((False, -1), (True, -3), (False, -4)):
        exe.run(feed={"wide": [taken]})
        assert get("w").tolist() == [expected] * 2


def test_unlike_branches_cannot_take_turns_in_a_loop():
    def body(count, total):
        out = layers.cond(count < 1, lambda: layers.stack([total, total]), lambda: total)
        return count + 1, layers.reduce_sum(out)

    start = [layers.fill_constant([1], dtype, 0) for dtype in ("int64", "float32")]
    with pytest.raises(ValueError, match="cannot take turns"):
        started().run(fetch_list=layers.while_loop(lambda count, _: count < 2, body, start))


def test_an_error_clip_limits_the_whole_gradient_of_its_variable():
    hidden = layers.create_parameter([2], "float32", "w", is_bias=True) * 2
    hidden._set_error_clip(fluid.clip.ErrorClipByValue(1.5))
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(hidden + hidden * layers.assign(np.float32([3, -0.5]))))
    started().run()
    assert get("w").tolist() == [-3, -1]


def test_an_optimizer_written_for_fluid():
    class Heavy(fluid.optimizer.Optimizer):
        def _create_accumulators(self, block, parameters):
            for parameter in parameters:
                self._add_accumulator("speed", parameter, fill_value=1.0)

        def _append_optimize_op(self, block, param_and_grad):
            (parameter, gradient), speed = param_and_grad, self._get_accumulator("speed", param_and_grad[0])
            inputs = {"Param": parameter, "Grad": gradient, "Velocity": speed}
            inputs["LearningRate"] = self._create_param_lr(param_and_grad)
            return block.append_op("momentum", inputs, {"ParamOut": parameter, "VelocityOut": speed}, {"mu": 0.5})

    optimizer = Heavy(learning_rate=9.0)
    optimizer._learning_rate_map[fluid.default_main_program()] = layers.fill_constant([1], "float32", 2)
    optimizer.minimize(layers.create_parameter([1], "float32", "w", is_bias=True) * 1)
    started().run()
    assert get("w").item() == -3 and optimizer.get_opti_var_name_list() == ["w_speed_0"]


def test_a_column_of_start_tokens_keeps_its_lod_through_a_reshape():
    column = layers.reshape(fluid.data("tokens", [None, None], "int64", 1), [-1, 1])
    for width, lod in ((1, [[0, 1, 3]]), (2, [])):
        feed = {"tokens": sequences(np.ones((3, width), "int64"), [1, 2])}
        assert started().run(feed=feed, fetch_list=[column], return_numpy=False)[0].lod() == lod


def test_a_flat_feed_shares_an_array_with_columns():
    scores, zero = layers.data("scores", [1]), layers.zeros([1], "int64")
    array = layers.array_write(layers.reshape(scores * 2, [-1, 1]), zero + 1, layers.array_write(scores, zero))
    exe, joined = started(), layers.tensor_array_to_tensor(array)[0]
    assert exe.run(feed={"scores": np.float32([1, 2])}, fetch_list=[joined])[0].tolist() == [[1, 2], [2, 4]]
    assert exe.run(feed={"scores": np.float32([1, 2])}, fetch_list=[scores * 2])[0].shape == (2,)


def test_a_dropout_appended_by_hand_has_a_test_mode():
    x, block = fluid.data("x", [None, 50]), fluid.default_main_program().global_block()
    block.append_op("dropout", {"X": x}, {"Out": block.create_var(name="y")}, {"dropout_prob": 0.25})
    for program in (block.program.clone(for_test=True), block.program._inference_optimize()):
        assert started().run(program, {"x": np.ones((1, 50), "float32")}, ["y"])[0].tolist() == [[0.75] * 50]


def test_an_empty_parameter_list_trains_every_parameter():
    loss = layers.mean(layers.fc(fluid.data("x", [None, 2]), 2))
    _, pairs = fluid.optimizer.SGD(0.1).minimize(loss, parameter_list=[])
    assert [parameter.name for parameter, _ in pairs] == ["fc_0.w_0", "fc_0.b_0"]


@pytest.mark.parametrize("argument", ["parameter_list", "no_grad_set"])
def test_one_parameter_is_not_taken_for_a_list_of_its_rows_or_letters(argument):
    loss = layers.mean(layers.fc(fluid.data("x", [None, 2]), 2, param_attr="w"))
    for given in ("w", loss.block.var("w")):
        with pytest.raises(TypeError, match=f"{argument} must be a list"):
            fluid.optimizer.SGD(0.1).minimize(loss, **{argument: given})
        with pytest.raises(TypeError, match="parameter_list must be a list"):
            fluid.optimizer.SGD(0.1, parameter_list=given)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda x, attr: layers.rnn(layers.LSTMCell(3, attr), x), [(1, 12)]),
        (lambda x, attr: fluid.contrib.layers.basic_gru(x, None, 3, param_attr=attr), [(1, 6), (1, 3)]),
        (lambda x, attr: fluid.contrib.layers.BasicGRUUnit("u", 4, attr)(x[0], x[1]), [(1, 8), (1, 4)]),
    ],
)
def test_a_cell_normalizes_its_weights_along_the_axis_given(build, shapes):
    build(fluid.data("x", [None, 2, 4]), fluid.WeightNormParamAttr(dim=1, name="w"))
    assert [p.shape for p in fluid.default_main_program().all_parameters() if p.name.endswith("_g")] == shapes


def test_attributes_and_initializers_can_be_keys():
    assert len({fluid.ParamAttr(), fluid.initializer.Constant(1), fluid.initializer.Xavier()}) == 3


def test_concat_and_stack_take_a_tensor_array():
    x, first = fluid.data("x", [None, 2]), layers.fill_constant([1], "int64", 0)
    x.stop_gradient = False
    array = layers.array_write(x * 2, first + 1, layers.array_write(x, first))
    joined, stacked = layers.concat(array, 1), layers.stack([array], 1)
    fetches = [joined, stacked, *fluid.gradients([joined, stacked], x)]
    found = started().run(feed={"x": [[1.0, 2.0]]}, fetch_list=fetches)
    assert [each.tolist() for each in found] == [[[1, 2, 2, 4]], [[[1, 2], [2, 4]]], [[6, 6]]]


def test_the_k_of_accuracy_may_be_a_variable():
    label, k = layers.fill_constant([2, 1], "int64", 1), fluid.data("k", [1], "int32")
    share, feed = layers.accuracy(fluid.data("x", [None, 3]), label, k), {"x": [[0.0, 1, 2], [0, 2, 1]]}
    assert [started().run(feed=feed | {"k": [k]}, fetch_list=[share])[0].item() for k in (1, 2)] == [0.5, 1]


def test_a_padding_id_outside_a_fused_table_does_not_wrap_around():
    with pytest.raises(ValueError, match="padding_idx 4 is outside"):
        fluid.contrib.layers.fused_embedding_seq_pool(fluid.data("ids", [None, 1], "int64", 1), [3, 2], padding_idx=4)


def test_a_layer_that_failed_does_not_keep_fluids_weights_out():
    with pytest.raises(TypeError):
        layers.swish(np.ones(3), beta=2.0)
    assert fluid.default_main_program().departures == []
