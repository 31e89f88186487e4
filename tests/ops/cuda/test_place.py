"""CUDAPlace itself. `--place standin` runs these without a GPU."""

import numpy as np
import pytest
from support import PLACE, declare, evaluate, fresh, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_runtime.places import is_on_device

pytestmark = pytest.mark.cuda_only


def tagger(lengths=(5, 0, 3), padded=False):
    """A seeded training step with sparse embeddings, dropout, a schedule and the CRF."""
    rng = np.random.default_rng(0)
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 1
    ids = {name: rng.integers(0, 4, (3, 5, 1) if padded else (sum(lengths), 1)) for name in ("words", "tags")}
    feed = ids | {"n": np.array(lengths)} if padded else {name: sequences(x, lengths) for name, x in ids.items()}
    words, tags, *length = declare(**feed)
    hidden = layers.dropout(layers.embedding(words, [4, 8], is_sparse=True, param_attr="table"), 0.1)
    if not padded:
        hidden = layers.sequence_conv(layers.dynamic_lstm(hidden, 8)[0], 4)
    loss = layers.mean(layers.linear_chain_crf(layers.fc(hidden, 4, 1 + padded), tags, "w", *length))
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 10, 0.5), lazy_mode=True).minimize(loss)
    return started(), feed, loss


def stored(name):
    return fluid.global_scope().find_var(name).get_tensor()


def test_the_device_is_counted_and_listed():
    assert fluid.is_compiled_with_cuda() and fluid.cuda_places()[0] == fluid.cuda_places([0])[0] == PLACE
    with pytest.raises(ValueError, match="numbered 0 to"):
        fluid.CUDAPlace(fluid.core.get_cuda_device_count())


@pytest.mark.standin_only
@pytest.mark.parametrize("padded", [False, True])
def test_a_step_waits_for_the_device_once(padded):
    from standin import counts

    exe, feed, _ = tagger(padded=padded)
    exe.run(feed=feed)
    counts.clear()
    exe.run(feed=feed)
    assert (counts["download"], counts["wait"]) == (1, 0)
    assert all(stored(p.name)._place() == PLACE for p in fluid.default_main_program().all_parameters())


@pytest.mark.standin_only
def test_device_feeds_and_results_are_not_copied():
    from standin import counts

    out = layers.tanh(fluid.data("x", [-1, 3]) * 2) + 1
    feed, exe = {"x": PLACE.xp.ones((4, 3), "float32")}, started()
    exe.run(feed=feed, fetch_list=[out])
    counts.clear()
    (result,) = exe.run(feed=feed, fetch_list=[out], return_numpy=False)
    assert +counts == {"launch": 1} and is_on_device(result)
    np.testing.assert_allclose(result, np.full((4, 3), np.tanh(2) + 1), rtol=1e-6)


@pytest.mark.parametrize(("name", "message"), [("words", "index 9 is outside"), ("tags", "label 9 is outside")])
@pytest.mark.parametrize("where", [fluid.CPUPlace(), PLACE], ids=["host", "device"])
def test_a_bad_id_is_named_and_changes_nothing(name, message, where):
    exe, feed, loss = tagger()
    before, wrong = (get("table"), get("w")), np.array(feed[name])
    wrong[3] = 9
    bad = feed[name]._copy(where)
    bad.set(wrong, where)
    with pytest.raises(ValueError, match=f"{message}.*\n.*test_place.py"):
        exe.run(feed=feed | {name: bad}, fetch_list=[loss])
    assert np.array_equal(before[0], get("table")) and np.array_equal(before[1], get("w"))
    assert np.isfinite(exe.run(feed=feed, fetch_list=[loss])[0])


def test_a_bad_id_is_named_even_if_it_makes_a_later_step_fail():
    rows = layers.gather(layers.assign(np.array([1.0, 7.0], "float32")), fluid.data("ids", [1], "int64"))
    out = layers.reshape(fluid.data("x", [-1]), [layers.cast(rows, "int32")])
    with pytest.raises(ValueError, match="index 3 is outside"):
        started().run(feed={"ids": np.array([3]), "x": np.ones(1, "float32")}, fetch_list=[out])


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_sequences_of_integers_are_summed(dtype):
    x = sequences(np.array([[-3], [1], [100]], dtype), [2, 0, 1])
    np.testing.assert_array_equal(
        evaluate(lambda x: layers.sequence_pool(x, "sum"), x=x), np.array([[-2], [0], [100]], dtype), strict=True
    )


def test_state_and_feeds_follow_the_executor():
    out = layers.fc(fluid.data("x", [-1, 3]), 2, param_attr="w")
    started()
    x, results = np.ones((1, 3)), []
    for place in (PLACE, fluid.CPUPlace(), PLACE):
        for fed in (x, PLACE.adopt(x), PLACE.adopt(x.astype("float32"))):
            results += fluid.Executor(place).run(feed={"x": fed}, fetch_list=[out])
            assert stored("w")._place() == place
    np.testing.assert_allclose(results, [x @ get("w")] * 9, rtol=1e-5)


def test_a_tensor_moves_with_its_lod_and_keeps_its_own_copy():
    host = sequences(np.arange(6.0).reshape(3, 2), [1, 2])
    moved = host._copy(PLACE)
    assert (moved._place(), moved.lod()) == (PLACE, [[0, 1, 3]])
    assert np.array_equal(moved._copy(fluid.CPUPlace()), host)
    source = PLACE.xp.zeros((2,), "int64")
    moved.set(source)
    source += 1
    assert np.array(moved).tolist() == [0, 0]


def test_a_seed_repeats_training():
    losses = []
    for _ in range(2):
        with fresh():
            exe, feed, loss = tagger()
            losses.append([exe.run(feed=feed, fetch_list=[loss])[0].item() for _ in range(8)])
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert losses[0][-1] < 0.7 * losses[0][0]
