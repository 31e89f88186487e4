"""Call tables give the same bits as the steps that they stand for, for any sizes, and are as safe."""

import gc
import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from support import fresh, get, put, started
from support.random_models import recipes, train
from support.tables import declined, is_one_table, without_tables

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.native import machine_code
from graphcore_ops.cpu.tables import cores, threads

pytestmark = pytest.mark.cpu_only


def classifier():
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 3
    hidden = layers.dropout(layers.fc(fluid.data("x", [-1, 7]), 19, act="tanh", param_attr="w"), 0.2)
    logits = layers.fc(layers.fc(hidden, 16, act="relu"), 5)
    loss = layers.mean(layers.softmax_with_cross_entropy(logits, fluid.data("y", [-1, 1], "int64")))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Adam(0.01, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.5)).minimize(loss)
    return started(), loss, test


def batch(size, seed=0):
    rng = np.random.default_rng(seed)
    return {"x": rng.standard_normal((size, 7), "float32"), "y": rng.integers(0, 5, (size, 1))}


def trajectory():
    with fresh():
        exe, loss, _ = classifier()
        feeds = [batch(size, seed) for seed, size in enumerate([4, 4, 9, 4, 1, 9, 9, 1, 4])]
        feeds[-1]["x"] = np.asfortranarray(feeds[-1]["x"])
        return [exe.run(feed=feed, fetch_list=[loss, "w@GRAD"]) for feed in feeds] + [[get("w")]]


def test_a_table_changes_no_bit_of_training():
    with declined() as steps:
        from_tables = trajectory()
    assert not steps
    with without_tables():
        for got, want in zip(from_tables, trajectory(), strict=True):
            assert [each.tobytes() for each in got] == [each.tobytes() for each in want]


@settings(max_examples=25)
@given(recipes)
def test_a_table_changes_no_bit_of_random_programs(recipe):
    with without_tables():
        stepped = train(recipe)
    for got, want in zip(train(recipe), stepped, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_bad_label_in_a_table_is_named_and_changes_nothing():
    exe, loss, _ = classifier()
    for _ in range(3):
        exe.run(feed=batch(4), fetch_list=[loss])
    before = get("w")
    with pytest.raises(ValueError, match=r"label 5 is outside \[0, 5\)\n.*test_tables.py"):
        exe.run(feed=batch(4) | {"y": np.full((4, 1), 5)}, fetch_list=[loss])
    assert np.array_equal(get("w"), before)


def test_tables_follow_new_state_and_serve_threads():
    exe, loss, test = classifier()
    feeds = [batch(4, seed) for seed in range(8)]
    first = [exe.run(test, feed, [loss])[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda feed: exe.run(test, feed, [loss])[0], feeds * 50)), first * 50)
    put("w", get("w") * 0)
    assert len({exe.run(test, feed | {"y": feeds[0]["y"]}, [loss])[0].item() for feed in feeds}) == 1


def test_a_step_updates_state_in_place_but_no_array_that_the_user_holds():
    exe, loss, _ = classifier()
    tensor = fluid.global_scope().find_var("w").get_tensor()
    shared, copies = np.asarray(tensor, copy=False), [np.asarray(tensor), np.array(tensor)]
    before = copies[0].copy()
    exe.run(feed=batch(4), fetch_list=[loss])
    assert np.shares_memory(np.asarray(tensor, copy=False), shared) and not np.array_equal(shared, before)
    assert all(np.array_equal(copy, before) for copy in copies)


def test_a_fetched_list_holds_the_state_as_it_was_written_there():
    w = layers.create_global_var([3], 1.0, "float32", True, name="w")
    items = layers.array_write(w, layers.zeros([1], "int64"))
    layers.assign(w * 2.0 + 1.0, w)
    ((item,),) = started().run(fetch_list=[items])
    assert (item == 1).all() and (get("w") == 3).all()


def test_updates_that_read_each_other_see_the_old_state():
    a, b, c = (layers.create_global_var([3, 3], k, "float32", True, name=name) for k, name in enumerate("abc", 1))
    for new, old in zip(
        (b * 2.0, layers.sum([a, a, a]), c + layers.transpose(c, [1, 0]) * 2.0), (a, b, c), strict=True
    ):
        layers.assign(new, old)
    exe, start = started(), np.arange(9, dtype="float32").reshape(3, 3)
    put("c", start)
    exe.run()
    assert (get("a") == 4).all() and (get("b") == 3).all() and np.array_equal(get("c"), start + 2 * start.T)


def test_a_real_interrupt_never_splits_an_update(monkeypatch, request):
    monkeypatch.setattr(threads, "WORK_PER_TASK", 100_000)
    names = "abcd"
    for name in names:
        layers.increment(layers.create_global_var([200_000], 0, "float32", True, name=name))
    exe = started()
    # An interrupt that lands in a finalizer is swallowed, so all compiling and collecting comes first.
    for _ in range(3):
        exe.run()
    gc.collect()
    gc.disable()
    request.addfinalizer(gc.enable)
    for delay in np.linspace(0.001, 0.004, 30):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            for _ in range(50_000):
                exe.run()
        assert len(np.unique([get(name) for name in names])) == 1


def test_indexing_joining_and_counting_are_still_checked_in_a_table():
    table = np.random.default_rng(0).random((9, 4), "float32")
    ids, labels = fluid.data("ids", [-1], "int32"), fluid.data("labels", [-1, 1], "int64")
    rows = layers.gather(fluid.data("table", [9, 4]), ids)
    joined = layers.concat([layers.cumsum(rows), layers.l2_normalize(rows, 1)], 1)
    fetches = [layers.cross_entropy(joined, labels), layers.reduce_sum(labels * 2), layers.reduce_any(joined > 2.5, 1)]
    exe = started()
    for seed in range(4):
        chosen, classes = np.random.default_rng(seed).integers(8, size=(2, 5))
        feed = {"table": table, "ids": chosen.astype("int32"), "labels": classes[:, None]}
        loss, total, large = exe.run(feed=feed, fetch_list=fetches)
        want = np.hstack([table.cumsum(1), table / np.linalg.norm(table, axis=1, keepdims=True)])[chosen]
        np.testing.assert_allclose(loss[:, 0], -np.log(want[range(5), classes]), atol=1e-6)
        assert (total.item(), large.tolist()) == (2 * classes.sum(), (want > 2.5).any(1).tolist())
    feed["ids"][2] = 9
    with pytest.raises(ValueError, match="index 9 is outside"):
        exe.run(feed=feed, fetch_list=fetches)


def tagger():
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 3
    words = layers.embedding(fluid.data("words", [-1, 1], "int64", 1), [5000, 48])
    both = [layers.dynamic_gru(layers.fc(words, 144), 48, is_reverse=back) for back in (False, True)]
    scores = layers.fc(layers.concat(both, 1), 4)
    layers.create_parameter([6, 4], "float32", name="crfw")
    return started(), [scores, layers.crf_decoding(scores, "crfw")]


def sentences(lengths, seed):
    words = np.random.default_rng(seed).integers(5000, size=(sum(lengths), 1))
    return {"words": fluid.create_lod_tensor(words, [lengths], fluid.CPUPlace())}


@pytest.mark.parametrize("pool", [1, 2, 5])
def test_a_whole_tagger_is_one_table_for_any_lengths_and_threads(pool, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", pool)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 100_000)
    exe, fetches = tagger()
    batches = [[40], [40], [3, 30, 0, 7], [10, 10, 19, 1], [0, 0, 0, 40], [1] * 40]
    feeds = [sentences(lengths, seed) for seed, lengths in enumerate(batches)]
    program = fluid.default_main_program()

    def run(feed, program=program):
        return [np.array(each).tobytes() for each in exe.run(program, feed, fetches, return_numpy=False)]

    with declined() as steps:
        got = list(map(run, feeds))
    assert not steps and is_one_table(exe.plan_source(program, feeds[0], fetches))
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(run, feeds * 40)) == got * 40
    with without_tables():
        stepped = program.clone()
        assert [run(feed, stepped) for feed in feeds] == got


def test_a_failure_on_another_thread_of_a_table_is_reported(monkeypatch):
    monkeypatch.setattr(cores, "thread_count", 2)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1000)
    exe, fetches = tagger()
    feed = sentences([40], 0)
    for _ in range(20):
        exe.run(feed=feed, fetch_list=fetches, return_numpy=False)
        wrong = fluid.create_lod_tensor(np.array([[0]] * 39 + [[5000]]), [[40]], fluid.CPUPlace())
        with pytest.raises(ValueError, match="5000 is outside"):
            exe.run(feed={"words": wrong}, fetch_list=fetches, return_numpy=False)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_runs_a_table_while_its_parents_threads_are_awake(monkeypatch):
    monkeypatch.setattr(cores, "thread_count", 2)
    exe, fetches = tagger()
    feed = sentences([40], 0)
    for _ in range(3):
        want = np.array(exe.run(feed=feed, fetch_list=fetches, return_numpy=False)[0])
    if not (child := os.fork()):
        signal.alarm(20)
        results = [exe.run(feed=feed, fetch_list=fetches, return_numpy=False)[0] for _ in range(20)]
        os._exit(not all(np.array_equal(each, want) for each in results))
    assert os.waitpid(child, 0)[1] == 0


def test_strided_and_read_only_operands_give_the_bits_of_dense_ones():
    x, y = fluid.data("x", [-1, 256]), fluid.data("y", [6, 256])
    out, exe, rng = layers.softmax(layers.matmul(x, y, transpose_y=True) * 0.01), started(), np.random.default_rng(0)
    layouts = [lambda a: np.asfortranarray(a[:6, :256]), lambda a: a[::2, 1::2], lambda a: a[::-2, ::2]]
    layouts += [
        lambda a: np.broadcast_to(a[0, :256], (6, 256)),
        lambda a: np.frombuffer(a[:3].tobytes(), "f").reshape(6, -1),
    ]
    for layout in layouts:
        feed = {name: layout(rng.random((12, 512), "float32")) for name in "xy"}
        (want,) = exe.run(feed={name: np.array(array, order="C") for name, array in feed.items()}, fetch_list=[out])
        assert np.array_equal(exe.run(feed=feed, fetch_list=[out])[0], want)


def test_a_table_keeps_its_code_when_the_caches_do_not():
    out, exe = layers.softmax(layers.fc(layers.fc(fluid.data("x", [-1, 7]), 16, act="tanh"), 2)), started()
    (first,) = exe.run(feed=batch(2), fetch_list=[out])
    machine_code._recent.clear()
    gc.collect()
    assert np.array_equal(exe.run(feed=batch(2), fetch_list=[out])[0], first)


def test_rows_spread_over_a_large_array_cost_only_their_own_size():
    out, exe = layers.mean(layers.fc(fluid.data("x", [-1, 64]), 64, act="tanh")), started()
    data = np.zeros((1 << 20, 64), "float32")  # whose pages are never touched
    exe.run(feed={"x": data[:32]}, fetch_list=[out])
    tracemalloc.start()
    try:
        for step in range(150):
            exe.run(feed={"x": data[step :: len(data) // 32]}, fetch_list=[out])
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_axes_of_unknown_length_may_still_broadcast():
    out, exe = layers.reduce_sum(fluid.data("a", [-1, 3]) * fluid.data("b", [-1, 3]), 1), started()
    for heights in [(4, 4), (1, 4), (4, 1), (0, 1)]:
        a, b = (np.arange(3 * height, dtype="float32").reshape(-1, 3) for height in heights)
        assert np.array_equal(exe.run(feed={"a": a, "b": b}, fetch_list=[out])[0], (a * b).sum(1))
    with pytest.raises(ValueError, match=r"sizes 2 and 4 do not broadcast.*\n.*test_tables.py"):
        exe.run(feed={"a": np.ones((2, 3)), "b": np.ones((4, 3))}, fetch_list=[out])


def test_sizes_too_large_to_count_are_refused():
    size = fluid.data("size", [1], "int64")
    grid = layers.fill_constant([size, size], "float32", 1.0) * fluid.data("x", [1])
    with pytest.raises((ValueError, MemoryError)):
        started().run(feed={"size": [1 << 32], "x": [2.0]}, fetch_list=[layers.reduce_sum(layers.softmax(grid))])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_compile_though_a_thread_was_compiling_at_the_fork():
    compiling = threading.Event()

    def slowly():
        with machine_code._lock:
            compiling.set()
            time.sleep(0.05)

    out, exe = layers.pow(fluid.data("x", [3]), 1.7) - layers.erf(fluid.data("y", [3])), started()
    (thread := threading.Thread(target=slowly)).start()
    assert compiling.wait(20)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(exe.run(feed={"x": [1.0] * 3, "y": [0.0] * 3}, fetch_list=[out])[0].tolist() != [1, 1, 1])
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("gradients", [False, True])
def test_a_crf_leaves_its_table_only_for_the_batches_that_need_log_space(gradients):
    def results():
        with fresh():
            x, labels = fluid.data("x", [-1, 5], "float32", 1), fluid.data("y", [-1, 1], "int64", 1)
            x.stop_gradient, rng = False, np.random.default_rng(0)
            loss = layers.mean(layers.linear_chain_crf(x, labels, "w"))
            fetches, exe = [loss, *(fluid.gradients(loss, [x, "w"]) if gradients else ())], started()
            for scale in (1, 300, 1):
                put("w", scale * rng.standard_normal((7, 5), "float32"))
                arrays = {"x": scale * rng.standard_normal((9, 5), "float32"), "y": rng.integers(5, size=(9, 1))}
                feed = {k: fluid.create_lod_tensor(array, [[4, 5]], fluid.CPUPlace()) for k, array in arrays.items()}
                yield from (np.array(each).tobytes() for each in exe.run(None, feed, fetches, return_numpy=False))

    with declined() as steps:
        from_tables = list(results())
    with without_tables():
        assert len(steps) == 1 and list(results()) == from_tables


def test_state_that_is_checked_as_one_is_checked_again_when_replaced():
    exe, loss, _ = classifier()
    assert "checked" in exe.plan_source(None, batch(4), [loss])
    for _ in range(2):
        exe.run(feed=batch(4), fetch_list=[loss])
    weights, tensor = get("w"), fluid.global_scope().find_var("w").get_tensor()
    tensor.set(weights[:, :18])
    with pytest.raises(ValueError, match=r"'w'.*\[7, 18\]"):
        exe.run(feed=batch(4), fetch_list=[loss])
    tensor.set(weights * 0)
    exe.run(feed=batch(4), fetch_list=[loss])
    assert 0 < abs(get("w")).max() < 0.1 < abs(weights).max()


def test_windows_that_reach_past_their_sequences_stay_in_the_table():
    words = layers.embedding(fluid.data("words", [-1, 1], "int64", 1), [9, 4])
    fluid.optimizer.SGD(0.1).minimize(layers.mean(fluid.nets.sequence_conv_pool(words, 4, 3)))
    with declined() as calls:
        started().run(feed={"words": fluid.create_lod_tensor([[1, 2, 3], [4]], [[3, 1]], fluid.CPUPlace())})
    assert not calls


def test_python_steps_may_read_a_vector_and_then_a_view_of_it():
    doubled = fluid.data("x", [4]) * 2 + 1
    orders = [layers.argsort(each)[1] for each in (doubled, doubled[1:])]
    results = started().run(feed={"x": np.float32([3, 0, 2, 1])}, fetch_list=orders)
    assert [each.tolist() for each in results] == [[1, 3, 2, 0], [0, 2, 1]]
