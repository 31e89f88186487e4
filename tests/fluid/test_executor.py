import gc
import multiprocessing
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest
import threadpoolctl
from support import PLACE, get, put, sequences, started
from support.crf_checks import assert_state_is, close, state
from support.two_models import Tagger

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.lowering import job
from graphcore_runtime.execute import plan
from graphcore_runtime.state.buffers import BufferPool

Error = fluid.core.EnforceNotMet


def test_one_plan_serves_every_length_until_the_program_changes(monkeypatch):
    built = []
    monkeypatch.setattr(job, "Plan", lambda *given: built.append(plan.Plan(*given)) or built[-1])
    x = fluid.data("x", [-1, -1], lod_level=1)
    out, exe = layers.scale(x, 2.0), fluid.Executor(PLACE)
    for rows in range(1, 6):
        feed = {"x": sequences(np.ones((rows, rows + 1), "float32"), [rows])}
        assert np.array(exe.run(feed=feed, fetch_list=[out], return_numpy=False)[0]).sum() == 2 * rows * (rows + 1)
    assert len(built) == 1
    out.op._set_attr("scale", 3.0)
    assert np.array(exe.run(feed=feed, fetch_list=[out], return_numpy=False)[0]).max() == 3
    assert len(built) == 2


def test_the_plan_cache_is_bounded():
    x, exe = fluid.data("x", [1]), fluid.Executor(PLACE)
    for out in [x + index for index in range(job.CACHE_LIMIT + 10)]:
        exe.run(feed={"x": [1]}, fetch_list=[out])
    assert len(fluid.default_main_program().compiled) == job.CACHE_LIMIT


def test_plans_do_not_keep_a_scope_or_its_arrays_alive():
    out, exe, scope = layers.fc(fluid.data("x", [-1, 2]), 2), fluid.Executor(PLACE), fluid.Scope()
    exe.run(fluid.default_startup_program(), scope=scope)
    exe.run(feed={"x": [[1, 2]]}, fetch_list=[out], scope=scope)
    weight = weakref.ref(np.asarray(scope.find_var("fc_0.w_0").get_tensor()))
    del scope
    gc.collect()
    assert weight() is None


def test_names_never_become_code():
    name = "x'); raise SystemExit('\n\"]"
    out = layers.fc(fluid.data(name, [-1, 2]), 1, param_attr=name + "w")
    assert started().run(feed={name: [[0, 0]]}, fetch_list=[out])[0].tolist() == [[0]]
    assert all("SystemExit" not in each.latest.source for each in fluid.default_main_program().compiled.values())


def test_a_kernel_error_names_the_op_its_inputs_the_value_and_the_line():
    ids = fluid.data("word_ids", [-1, 1], "int64")
    out = layers.embedding(ids, [5, 2])
    with pytest.raises(Error) as caught:
        started().run(feed={"word_ids": [[1], [77]]}, fetch_list=[out])
    message = str(caught.value)
    assert all(part in message for part in ("lookup_table", "word_ids", "77", "out = layers.embedding(ids, [5, 2])"))
    assert message.count("\n") == 1


def test_sizes_that_clash_only_at_run_time_are_reported():
    out = fluid.data("left", [-1, 2]) + fluid.data("right", [-1, 2])
    with pytest.raises(Error, match=r"left.*right.*3 and 4"):
        started().run(feed={"left": np.ones((3, 2)), "right": np.ones((4, 2))}, fetch_list=[out])


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        ([[1], [2, 3]], "float32", "unequal lengths"),
        ([["a"]], "float32", "not an array of numbers"),
        (None, "float32", "not an array of numbers"),
        ([[1e300]], "float32", r"1e\+300"),
        ([[2**40]], "int32", str(2**40)),
        ([[np.nan]], "int64", "nan"),
    ],
)
def test_feeds_that_would_lose_something_are_refused(value, dtype, message):
    out = layers.assign(fluid.data("given", [-1, 1], dtype))
    with pytest.raises(Error, match=f"'given'.*{message}"):
        started().run(feed={"given": value}, fetch_list=[out])


def test_a_float64_feed_to_layers_data_is_converted_when_parameters_need_it():
    out = layers.fc(layers.data("x", [2]), 1)
    assert started().run(feed={"x": np.ones((3, 2))}, fetch_list=[out])[0].dtype == np.float32


def test_a_lod_that_no_longer_fits_its_rows_is_refused():
    tensor = sequences(np.ones((3, 1), "float32"), [1, 2])
    out, exe = layers.assign(fluid.data("x", [-1, 1], lod_level=1)), started()
    exe.run(feed={"x": tensor}, fetch_list=[out], return_numpy=False)
    tensor.set(np.ones((2, 1), "float32"), PLACE)
    with pytest.raises(Error, match="2 rows, but its sequence lengths add up to 3"):
        exe.run(feed={"x": tensor}, fetch_list=[out], return_numpy=False)


def test_refusing_to_drop_a_lod_does_not_train():
    out = layers.fc(fluid.data("x", [-1, 1], lod_level=1), 1)
    fluid.optimizer.SGD(1.0).minimize(layers.mean(out))
    exe = started()
    with pytest.raises(Error, match="return_numpy=False"):
        exe.run(feed={"x": sequences(np.ones((3, 1), "float32"), [3])}, fetch_list=[out])
    assert get("fc_0.b_0") == 0


def test_parameters_are_checked_after_being_set():
    out, exe, feed = layers.fc(fluid.data("x", [-1, 2]), 1, param_attr="w"), started(), {"x": [[1, 2]]}
    put("w", np.array([[1.0], [10.0]]))
    assert exe.run(feed=feed, fetch_list=[out])[0].tolist() == [[21]]
    put("w", np.ones((3, 1), "float32"))
    with pytest.raises(Error, match=r"'w'.*\[3, 1\]"):
        exe.run(feed=feed, fetch_list=[out])


def counting(optimizer=fluid.optimizer.SGD):
    """A program that adds one to every element of a dense parameter and of row 0 of a sparse one."""
    dense = layers.create_parameter([20_000], "float32", "dense", is_bias=True)
    zeros = fluid.ParamAttr("table", fluid.initializer.Constant(0))
    row = layers.embedding(layers.fill_constant([1, 1], "int64", 0), [2, 20_000], True, param_attr=zeros)
    gap = layers.reduce_max(layers.abs(row - dense))
    reader = fluid.default_main_program().clone(for_test=True)
    update, _ = optimizer(1.0).minimize(-layers.reduce_sum(row + dense))
    return started(), reader, gap, update


def test_threads_lose_no_update_and_never_see_half_of_one():
    exe, reader, gap, _ = counting()
    program, scope, gaps = fluid.default_main_program(), fluid.global_scope(), []

    def write():
        for _ in range(100):
            exe.run(program, scope=scope)

    def read():
        gaps.extend(exe.run(reader, fetch_list=[gap], scope=scope)[0].item() for _ in range(200))

    workers = [threading.Thread(target=work) for work in (write, read, write, read)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert gaps == [0] * 400 and (get("dense") == 200).all()


def test_an_interrupt_during_the_commit_completes_the_step(monkeypatch):
    exe, reader, gap, _ = counting(lambda rate: fluid.optimizer.Adagrad(rate, 0.0))  # whose rows Python puts back
    commit, signals = plan._commit, [KeyboardInterrupt]

    def interrupted(updates, finish):
        if signals:
            commit(list(updates), lambda: None)
            raise signals.pop()
        commit(updates, finish)

    monkeypatch.setattr(plan, "_commit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        exe.run()
    assert exe.run(reader, fetch_list=[gap])[0] == 0 and (get("dense") == 1).all()


def test_use_prune_trains_only_if_the_optimizer_is_fetched():
    exe, _, gap, update = counting()
    exe.run(fetch_list=[gap], use_prune=True)
    assert not get("dense").any()
    assert len(exe.run(fetch_list=[gap, update], use_prune=True)) == 1
    assert (get("dense") == 1).all()


def test_handles_follow_runs_and_child_scopes_share_state():
    exe = counting()[0]
    handle = fluid.global_scope().find_var("dense").get_tensor()
    exe.run()
    exe.run(scope=fluid.global_scope().new_scope())
    assert (np.array(handle) == 2).all()


def test_a_fed_persistable_variable_is_stored_as_a_copy():
    rate, fed = layers.create_global_var([1], 1.0, "float32", True, name="rate"), np.array([5], "float32")
    started().run(feed={"rate": fed}, fetch_list=[rate * 2])
    fed[0] = 0
    assert get("rate") == 5


def test_a_seed_repeats_the_whole_series_but_not_each_step():
    noise = layers.uniform_random([4]) + layers.create_parameter([4], "float32", "a")
    layers.create_parameter([4], "float32", "b")

    def series():
        exe = started()
        return np.array([get("a"), get("b"), *(exe.run(fetch_list=[noise])[0] for _ in range(3))])

    assert not np.array_equal(series(), series())
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 5
    first = series()
    assert np.array_equal(first, series()) and len(np.unique(first, axis=0)) == 5


def test_runs_neither_warn_nor_change_numpy_or_blas_settings():
    x = fluid.data("x", [-1, 300])
    out, before = layers.log(layers.matmul(x, x)), (np.geterr(), threadpoolctl.threadpool_info())
    with np.errstate(all="raise"):
        assert np.isneginf(started().run(feed={"x": np.zeros((300, 300))}, fetch_list=[out])[0]).all()
    assert (np.geterr(), threadpoolctl.threadpool_info()) == before


@pytest.mark.cpu_only
def test_a_forked_child_can_use_the_thread_pool():
    x = fluid.data("x", [-1, 400])
    out, exe = layers.mean(layers.matmul(x, x)), started()

    def run():
        assert exe.run(feed={"x": np.ones((400, 400))}, fetch_list=[out])[0] == 400

    run()
    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # forking with threads is the point
        child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_pooled_block_is_reused_only_when_its_last_view_is_gone():
    pool, dtype = BufferPool(), np.dtype("float32")
    view = pool.empty((100, 1000), dtype).T[5:]
    address = view.base.ctypes.data
    other = pool.empty((100, 1000), dtype)
    assert not np.shares_memory(view, other)
    del view
    assert pool.empty((99, 1000), dtype).ctypes.data == address


def test_the_pool_stays_small_under_ever_changing_sizes():
    pool, rng = BufferPool(), np.random.default_rng(0)
    for _ in range(500):
        live = [pool.empty((int(size),), np.dtype("uint8")) for size in rng.integers(70_000, 1_000_000, 3)]
        del live
    assert pool.idle_bytes <= 2 * 3 * 1_125_000


def test_a_fetched_number_converts_and_prints_as_it_did_under_older_numpy():
    x = fluid.data("x", [1])
    exe = started()
    (loss,) = exe.run(feed={"x": [1.25]}, fetch_list=[x * 2.0])
    assert ("%.2f" % ((0 + loss) / 2), float(loss), int(loss)) == ("1.25", 2.5, 2)
    assert repr(loss) == "array([2.5], dtype=float32)" and type(loss.mean()) is np.float32
    assert type(pickle.loads(pickle.dumps(loss))) is type(loss + np.zeros(2)) is np.ndarray
    assert exe.run(feed={"x": loss}, fetch_list=[x])[0] == 2.5


def test_a_parameter_says_which_kind_of_place_it_is_on():
    weight = layers.create_parameter([2, 2], "float32")
    exe = started()
    place = fluid.global_scope().find_var(weight.name).get_tensor()._place()
    on_cpu = isinstance(exe.place, fluid.CPUPlace)
    assert (place.is_cpu_place(), place.is_gpu_place(), place.is_cuda_pinned_place()) == (on_cpu, not on_cpu, False)


def test_test_clone_made_after_minimize_does_not_train():
    model = Tagger()
    before = state()
    model.assert_step(program=fluid.default_main_program().clone(for_test=True))
    assert_state_is(before)


def assert_threads_agree(calls, repeats):
    """Each call gives on its own thread the answer that it gives alone."""
    wanted, problems = [call() for call in calls], []
    gate = threading.Barrier(len(calls))

    def work(call, want):
        gate.wait()
        for _ in range(repeats):
            try:
                got = call()
                if got.shape != want.shape or not np.allclose(got, want, rtol=1e-4, atol=1e-5):
                    problems.append("wrong answer")
            except Exception as error:
                problems.append(type(error).__name__)

    threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in zip(calls, wanted, strict=False)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads), "a thread hung"
    assert not problems, f"{len(problems)} bad runs: {sorted(set(problems))}"


def test_four_threads_on_one_executor():
    out = fluid.data("rows", [-1, 64], "float32")
    for _ in range(6):
        out = layers.fc(out, 64, act="tanh")
    exe, program, scope = started(), fluid.default_main_program(), fluid.global_scope()
    batches = [np.random.RandomState(i).randn(20 + i, 64).astype("float32") for i in range(4)]
    calls = [lambda x=x: exe.run(program, feed={"rows": x}, fetch_list=[out], scope=scope)[0] for x in batches]
    assert_threads_agree(calls, 100)


def test_program_5000_operators_deep():
    out = fluid.data("rows", [-1, 2], "float32")
    out.stop_gradient = False
    for _ in range(5000):
        out = layers.scale(out, scale=1.0, bias=1.0)
    fluid.backward.append_backward(layers.reduce_sum(out))
    value, grad = started().run(feed={"rows": np.zeros((1, 2), "float32")}, fetch_list=[out, "rows@GRAD"])
    close(value, [[5000, 5000]])
    close(grad, [[1, 1]])
