"""Replayed segments and updates in place give the same bits as plain steps, and are as safe."""

import gc
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from support import fresh, get, put, started
from support.random_models import recipes, train

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.elementwise import fused
from graphcore_ops.cpu.native import tape, threads
from graphcore_ops.cpu.native.machine_code import address_table
from graphcore_runtime.execute import replay

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def replays(monkeypatch):
    """Segments are recorded on their first run. Gives the list of the tapes that then ran."""
    calls, call = [], tape.Tape.__call__
    monkeypatch.setattr(replay, "HOT", 0)
    monkeypatch.setattr(tape.Tape, "__call__", lambda self, *operands: (calls.append(self), call(self, *operands))[1])
    return calls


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


def test_replaying_changes_no_bit_of_training(replays, monkeypatch):
    replayed = trajectory()
    assert len(replays) > len(set(replays)) >= 3
    monkeypatch.setattr(replay, "HOT", np.inf)
    for got, want in zip(replayed, trajectory(), strict=True):
        assert [each.tobytes() for each in got] == [each.tobytes() for each in want]


@settings(max_examples=15)
@given(recipes)
def test_replaying_changes_no_bit_of_random_programs(recipe):
    results = []
    for hot in (np.inf, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(replay, "HOT", hot)
            results.append(train(recipe))
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_bad_label_in_a_replay_is_named_and_changes_nothing(replays):
    exe, loss, _ = classifier()
    for _ in range(3):
        exe.run(feed=batch(4), fetch_list=[loss])
    before = get("w")
    with pytest.raises(ValueError, match=r"label 5 is outside \[0, 5\)\n.*test_replay.py"):
        exe.run(feed=batch(4) | {"y": np.full((4, 1), 5)}, fetch_list=[loss])
    assert np.array_equal(get("w"), before)


def test_replays_follow_new_state_and_serve_threads(replays):
    exe, loss, test = classifier()
    feeds = [batch(4, seed) for seed in range(8)]
    first = [exe.run(test, feed, [loss])[0] for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda feed: exe.run(test, feed, [loss])[0], feeds * 50)), first * 50)
    put("w", get("w") * 0)
    assert len({exe.run(test, feed | {"y": feeds[0]["y"]}, [loss])[0].item() for feed in feeds}) == 1


def test_a_kernel_that_works_outside_its_compiled_calls_is_not_replayed(replays, monkeypatch):
    monkeypatch.setattr("graphcore_ops.cpu.matmul.product._suits_own_kernel", lambda *_: False)
    out = layers.softmax(layers.fc(layers.fc(fluid.data("x", [-1, 7]), 3, act="tanh"), 2))
    exe = started()
    replays.clear()  # the initializers have tapes of their own
    results = [exe.run(feed=batch(2, seed), fetch_list=[out])[0] for seed in (0, 1, 0)]
    assert np.array_equal(results[0], results[2]) and not np.array_equal(results[0], results[1])
    assert not replays


def test_a_missing_step_is_noticed_even_if_it_changes_nothing_at_first(replays, monkeypatch):
    """A comparison hides whether the product, which is NumPy's here, was computed at all."""
    monkeypatch.setattr("graphcore_ops.cpu.matmul.product._suits_own_kernel", lambda *_: False)
    x = fluid.data("x", [-1, 7])
    positives = layers.reduce_sum(
        layers.cast(layers.matmul(x, layers.ones([7, 1], "float32") + x[0, 0]) > 0.0, "float32")
    )
    exe = started()
    counts = [exe.run(feed={"x": np.full((4, 7), k, "float32")}, fetch_list=[positives])[0] for k in (-0.5, -0.5, 1)]
    assert np.ravel(counts).tolist() == [0, 0, 4]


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


@pytest.mark.parametrize("hot", [0, np.inf])
def test_updates_that_read_each_other_see_the_old_state(hot, replays, monkeypatch):
    monkeypatch.setattr(fused, "_HOT", hot)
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
    for _ in range(2 * replay.HOT):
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


def test_indexing_joining_and_counting_are_replayed_and_still_checked(replays):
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
    assert len(replays) >= 4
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
def test_a_whole_tagger_is_one_tape_for_any_lengths_and_threads(pool, replays, monkeypatch):
    monkeypatch.setattr(threads, "size", pool)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 100_000)
    exe, fetches = tagger()
    batches = [[40], [40], [3, 30, 0, 7], [10, 10, 19, 1], [0, 0, 0, 40], [1] * 40]
    feeds = [sentences(lengths, seed) for seed, lengths in enumerate(batches)]
    program = fluid.default_main_program()

    def run(feed, program=program):
        return [np.array(each).tobytes() for each in exe.run(program, feed, fetches, return_numpy=False)]

    list(map(run, feeds))
    replays.clear()
    got = list(map(run, feeds))
    assert len(replays) == 5 and len(set(replays)) == 2  # the last batch has too many sequences to be recorded
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(run, feeds * 40)) == got * 40
    monkeypatch.setattr(replay, "HOT", np.inf)
    unreplayed = program.clone()
    assert [run(feed, unreplayed) for feed in feeds] == got


def test_a_failure_on_another_thread_of_a_tape_is_reported(replays, monkeypatch):
    monkeypatch.setattr(threads, "size", 2)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1000)
    exe, fetches = tagger()
    feed = sentences([40], 0)
    for _ in range(20):
        exe.run(feed=feed, fetch_list=fetches, return_numpy=False)
        wrong = fluid.create_lod_tensor(np.array([[0]] * 39 + [[5000]]), [[40]], fluid.CPUPlace())
        with pytest.raises(ValueError, match="5000 is outside"):
            exe.run(feed={"words": wrong}, fetch_list=fetches, return_numpy=False)
    assert len(replays) >= 39


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_replays_while_its_parents_threads_are_on_call(replays, monkeypatch):
    monkeypatch.setattr(threads, "size", 2)
    exe, fetches = tagger()
    feed = sentences([40], 0)
    for _ in range(3):
        want = np.array(exe.run(feed=feed, fetch_list=fetches, return_numpy=False)[0])
    if not (child := os.fork()):
        signal.alarm(20)
        results = [exe.run(feed=feed, fetch_list=fetches, return_numpy=False)[0] for _ in range(20)]
        os._exit(not all(np.array_equal(each, want) for each in results))
    assert os.waitpid(child, 0)[1] == 0


def test_strided_and_read_only_operands_are_replayed_only_in_their_own_layout(replays):
    x = fluid.data("x", [6, 6])
    out = layers.softmax(layers.matmul(x, layers.exp(x)))
    exe, rng = started(), np.random.default_rng(0)
    program = fluid.default_main_program()
    layouts = [lambda a: a[:6, :6].copy().T, lambda a: a[::2, 1::2], lambda a: np.broadcast_to(a[0, :6], (6, 6))]
    layouts += [lambda a: a[:6, :6].copy(), lambda a: a[::-2, ::2]]
    for recorded in layouts:
        copy = program.clone()
        for layout in (recorded, recorded, *layouts):
            given = layout(rng.random((12, 12), "float32"))
            want = np.exp(given @ np.exp(given))
            (got,) = exe.run(copy, {"x": given}, [out])
            np.testing.assert_allclose(got, want / want.sum(1, keepdims=True), rtol=1e-4)
    assert len(set(replays)) == 4


def test_a_tape_keeps_its_code_when_a_cache_does_not(replays, monkeypatch):
    """Of two threads that fill the same entry, a cache remembers only one."""
    made = []
    uncached = tape.adapter.__wrapped__
    monkeypatch.setattr(tape, "adapter", lambda kinds: (code := uncached(kinds), made.append(weakref.ref(code)))[0])
    x = fluid.data("x", [-1, 7])
    out, exe = layers.softmax(layers.fc(layers.fc(x, 16, act="tanh"), 2)), started()
    results = [exe.run(feed=batch(2), fetch_list=[out])[0] for _ in range(3)]
    gc.collect()
    assert made and all(code() for code in made)
    assert np.array_equal(exe.run(feed=batch(2), fetch_list=[out])[0], results[0])


def test_a_table_of_addresses_keeps_its_arrays():
    """After Ctrl-C, a task on another thread may hold nothing else."""
    array = np.zeros(3)
    table, address, alive = address_table([7, array]), array.ctypes.data, weakref.ref(array)
    del array
    assert table.tolist() == [7, address] and alive() is not None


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
