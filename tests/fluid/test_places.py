"""Several places in one process. The numbers are those that Fluid 1.8.5 gives."""

import numpy as np
import pytest
from support import PLACE, fresh, get, put, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.fluid.core import EnforceNotMet, EOFException


def floats(values):
    return np.array(values, "float32")


def close(found, expected):
    np.testing.assert_allclose(np.array(found), floats(expected), rtol=1e-4, atol=1e-6, strict=True)


def on_places(count, loss=None, **strategy):
    program = fluid.CompiledProgram(fluid.default_main_program(), fluid.BuildStrategy(**strategy))
    return program.with_data_parallel(None if loss is None else loss.name, places=[PLACE] * count)


def linear(x, **options):
    return layers.fc(x, 1, param_attr=fluid.ParamAttr("w", fluid.initializer.Constant(1)), bias_attr=False, **options)


def descend(loss, rate=0.1):
    fluid.optimizer.SGD(rate).minimize(loss)
    return loss


def test_indices_count_from_each_places_own_batch():
    picked = layers.gather(fluid.data("rows", [None, 1]), fluid.data("picks", [None], "int32"))
    feeds = [{"rows": [[1], [2]], "picks": [1]}, {"rows": [[30], [40]], "picks": [1]}]
    close(started().run(on_places(2), feeds, [picked])[0], [[2], [40]])


def test_time_major_batches_stay_apart():
    totals = layers.reduce_sum(fluid.data("steps", [None, None, 1]), 0)
    feeds = [{"steps": np.full((3, 2, 1), value, "float32")} for value in (1, 2)]
    close(started().run(on_places(2), feeds, [totals])[0], [[3], [3], [6], [6]])


def test_batches_padded_to_different_lengths():
    x = fluid.data("x", [None, None, 1])
    loader = fluid.io.DataLoader.from_generator([x], capacity=2)
    loss = descend(layers.mean(linear(x, num_flatten_dims=2)), 0.5)
    loader.set_batch_generator(lambda: [[np.full((2, 3, 1), 1.0)], [np.full((2, 5, 1), 3.0)]], [PLACE] * 2)
    (feeds,) = loader()
    started().run(on_places(2, loss), feeds, [loss])
    close(get("w"), [[0]])


@pytest.mark.parametrize("rates", [[0.25, 0.25], [0.25]])
def test_a_learning_rate_for_each_place_or_one_for_all(rates):
    rate = layers.create_global_var([1], 1.0, "float32", persistable=True, name="rate")
    loss = descend(layers.mean(linear(fluid.data("x", [None, 1]))), rate)
    started().run(on_places(2, loss), {"x": [[1], [3]], "rate": rates}, [loss])
    close(get("w"), [[0.5]])


def test_each_place_reads_its_own_fed_persistable_and_the_scope_keeps_the_first():
    scaled = fluid.data("x", [None, 1]) * layers.create_global_var([1], 1.0, "float32", persistable=True, name="r")
    close(started().run(on_places(2), {"x": [[1], [1]], "r": [2, 3]}, [scaled])[0], [[2], [3]])
    close(get("r"), [2])


def test_summed_gradients_for_a_summed_loss():
    loss = descend(layers.reduce_sum(linear(fluid.data("x", [None, 1]))))
    program = on_places(2, loss, gradient_scale_strategy=fluid.BuildStrategy.GradientScaleStrategy.One)
    started().run(program, [{"x": [[1], [2]]}, {"x": [[3], [1]]}], [loss])
    close(get("w"), [[0.3]])


def test_statistics_parameters_and_gradients_are_fetched_from_every_place():
    hidden = linear(fluid.data("x", [None, 1]))
    loss = descend(layers.mean(layers.batch_norm(hidden, moving_mean_name="m") + hidden))
    exe, program, feed = started(), on_places(2, loss), {"x": [[1], [3], [10], [30]]}
    results = exe.run(program, feed, [loss, "m", "w", "w@GRAD", hidden.name + "@GRAD"])
    for found, expected in zip(results, [[2, 20], [0.2, 2], [[-0.1]] * 2, [[11]] * 2, [[0.25]] * 4], strict=True):
        close(found, expected)
    close(exe.run(program, feed, ["m"], return_merged=False)[0], [[0.16], [1.6]])
    close(get("m"), [0.16])


def test_each_place_keeps_its_own_state_until_it_is_set():
    total = layers.create_global_var([1], 0.0, "float32", persistable=True, name="total")
    layers.assign(total + layers.reduce_sum(fluid.data("x", [None, 1])), total)
    exe, program, feed = started(), on_places(2), {"x": [[1], [10]]}
    close([exe.run(program, feed, [total])[0] for _ in range(3)], [[1, 10], [2, 20], [3, 30]])
    put("total", floats([100]))
    close(exe.run(program, feed, [total])[0], [101, 110])
    exe.run(fluid.default_startup_program())
    close(exe.run(program, feed, [total])[0], [1, 10])


@pytest.mark.parametrize(("rows", "shares"), [(7, [3, 3, 1]), (4, [2, 2]), (2, [1, 1]), (1, [1])])
def test_one_batch_is_split_by_rows(rows, shares):
    total = layers.reduce_sum(fluid.data("x", [None, 1]))
    close(started().run(on_places(3), {"x": np.ones((rows, 1), "float32")}, [total])[0], shares)


def test_nested_sequences_are_split_and_joined_whole():
    x = fluid.data("x", [None, 1], lod_level=2)
    batch = fluid.create_lod_tensor(np.ones((7, 1), "float32"), [[1, 2, 1], [1, 2, 3, 1]], PLACE)
    doubled, totals = started().run(on_places(2), {"x": batch}, [x * 2, layers.reduce_sum(x)], return_numpy=False)
    assert doubled.lod() == batch.lod()
    close(totals, [6, 1])


def test_feeds_that_fill_different_numbers_of_places_are_refused():
    product = fluid.data("x", [None, 1]) * fluid.data("k", [1])
    with pytest.raises(EnforceNotMet, match="'k' was fed enough for 1 of 2 places"):
        started().run(on_places(2), {"x": [[1], [1]], "k": [2]}, [product])


def test_a_short_batch_averages_over_the_places_that_it_fills():
    loss = descend(layers.mean(linear(fluid.data("x", [None, 1]))))
    close(started().run(on_places(3, loss), {"x": [[1], [3]]}, [loss])[0], [1, 3])
    close(get("w"), [[0.8]])


@pytest.mark.cpu_only
def test_cpu_num_gives_the_default_places(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "2")
    total = layers.reduce_sum(fluid.data("x", [None, 1]))
    executor = fluid.ParallelExecutor(False)
    assert executor.device_count == 2
    close(executor.run([total.name], {"x": [[1], [2], [4]]})[0], [3, 4])


@pytest.mark.parametrize(("drop_last", "steps"), [(True, [[1, 2]]), (False, [[1, 2], [3]])])
def test_a_loader_in_the_program_gives_each_place_a_batch(drop_last, steps):
    x = fluid.data("x", [None])
    loader = fluid.io.DataLoader.from_generator([x], 2, iterable=False, drop_last=drop_last)
    loader.set_batch_generator(lambda: ([floats([n])] for n in (1, 2, 3))).start()
    exe, program = started(), on_places(2)
    assert [exe.run(program, fetch_list=[x])[0].tolist() for _ in steps] == steps
    with pytest.raises(EOFException):
        exe.run(program, fetch_list=[x])


@pytest.mark.parametrize("program_seed", [0, 3])
def test_places_draw_their_own_numbers_unless_the_op_has_a_seed(program_seed):
    fluid.default_main_program().random_seed = program_seed
    draws = [layers.uniform_random([4]), layers.uniform_random([4], seed=5)]
    free, seeded = started().run(on_places(2), {}, draws, return_merged=False)
    assert (free[0] != free[1]).all() and (seeded[0] == seeded[1]).all()


def test_tensor_arrays_are_joined_item_by_item():
    array = layers.array_write(fluid.data("x", [None, 1]), layers.fill_constant([1], "int64", 0))
    close(started().run(on_places(2), {"x": [[1], [2]]}, [array])[0], [[[1], [2]]])


def test_a_step_that_fails_on_one_place_or_in_the_join_changes_nothing():
    x = fluid.data("x", [None, None, 1])
    loss = descend(layers.mean(layers.gather(linear(x, num_flatten_dims=2), fluid.data("i", [1], "int64"))))
    exe, program, good = started(), on_places(2, loss), {"x": [[[1]]], "i": [0]}
    with pytest.raises(EnforceNotMet, match="index 5"):
        exe.run(program, [good, good | {"i": [5]}], [loss])
    with pytest.raises(EnforceNotMet, match="concat"):
        exe.run(program, [good, good | {"x": [[[1], [2]]]}], [x])
    close(get("w"), [[1]])


@pytest.mark.cpu_only
def test_equal_shares_of_a_recurrent_model_train_as_the_whole_batch():
    """The lazy optimizer would move rows that are not in the batch if the summed gradient were dense."""

    def train(places):
        with fresh():
            fluid.default_startup_program().random_seed = 1
            words = layers.embedding(fluid.data("ids", [None, 1], "int64", lod_level=1), [9, 2], True, param_attr="e")
            rnn = layers.DynamicRNN()
            with rnn.block():
                word, memory = rnn.step_input(words), rnn.memory(shape=[2])
                rnn.update_memory(memory, hidden := layers.fc([word, memory], 2, act="tanh"))
                rnn.output(hidden)
            loss = layers.mean(layers.sequence_last_step(rnn()))
            rate, clip = layers.exponential_decay(0.1, 1, 0.5), fluid.clip.GradientClipByGlobalNorm(0.1)
            fluid.optimizer.Adam(rate, lazy_mode=True, grad_clip=clip).minimize(loss)
            exe, program = started(), on_places(places, loss)
            for ids in ([0, 1, 2, 1, 0, 3], [4, 5, 6, 7, 8, 4]):
                exe.run(program, {"ids": sequences(np.array(ids)[:, None], [2, 1, 3])}, [loss])
            return get("e")

    close(train(3), train(1))
