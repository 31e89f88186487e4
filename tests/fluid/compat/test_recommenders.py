"""The click-through layers and contrib's layers for recommenders, beyond what tests/conformance records."""

import numpy as np
import pytest
import xxhash
from graphcore.fluid.contrib import layers as contrib
from support import check_gradients, declare, evaluate, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers

RNG = np.random.default_rng(0)
X = RNG.standard_normal((5, 4))
TAGS = sequences(np.array([[1], [2], [3], [2], [4]]), [2, 1, 2])


def table(rows):
    return fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(np.array(rows, "int32")))


def normalized(x, **options):
    """What the statistics get is no gradient, so they are left out of the check."""
    y = layers.data_norm(x, param_attr={"batch_sum": 3e3, "batch_square": 5e3}, **options)
    for parameter in fluid.default_main_program().all_parameters():
        parameter.trainable = ".batch_" not in parameter.name
    return y


def with_counts(x, use_cvm):
    counts = layers.fill_constant([5, 2], "float64", 3)
    return layers.continuous_value_model(layers.concat([counts, x], 1), counts, use_cvm)


def shuffled(x):
    return contrib.shuffle_batch(x, layers.fill_constant([1], "int64", 4))


@pytest.mark.parametrize(
    "build",
    [
        normalized,
        lambda x: normalized(x * layers.assign(np.eye(5, 4) - 1), slot_dim=2, enable_scale_and_shift=True),
        lambda x: with_counts(x, True),
        lambda x: with_counts(x, False),
        lambda x: shuffled(x) * x,
        lambda x: contrib.partial_concat([x, x * x], 1, 2),
        lambda x: contrib.partial_sum([x, x * x], -3),
    ],
)
def test_gradients(build):
    check_gradients(build, x=X)


def test_gradients_of_layers_on_sequences():
    feed = {"x": sequences(X, [1, 1, 3]), "tags": TAGS, "wanted": np.array([2])}
    check_gradients(lambda *inputs: layers.filter_by_instag(*inputs, True)[0], **feed)
    check_gradients(lambda ids: contrib.fused_embedding_seq_pool(ids, [5, 3], dtype="float64"), ids=TAGS)


def test_training_accumulates_the_statistics_whatever_the_optimizer_and_testing_does_not():
    y = layers.data_norm(*declare(x=X), epsilon=0, summary_decay_rate=0.5, param_attr={"batch_size": 2})
    loss = layers.mean(layers.fc(y, 1))
    testing = fluid.default_main_program().clone(for_test=True)
    clip = fluid.clip.GradientClipByGlobalNorm(1e-3)
    fluid.optimizer.Adam(0.1, regularization=fluid.regularizer.L2Decay(1), grad_clip=clip).minimize(loss)
    exe = started()
    exe.run(feed={"x": X})
    exe.run(testing, {"x": X}, [loss])
    np.testing.assert_allclose(get("dn.batch_size"), 1 + len(X))
    np.testing.assert_allclose(get("dn.batch_sum"), X.sum(0))
    np.testing.assert_allclose(get("dn.batch_square_sum"), 5e3 + np.square(X).sum(0))


def test_hash_is_xxh64_of_each_row():
    ids = RNG.integers(-(2**62), 2**62, (4, 3))
    expected = [[[xxhash.xxh64_intdigest(row.tobytes(), seed) % 10**12] for seed in range(2)] for row in ids]
    np.testing.assert_array_equal(evaluate(lambda x: layers.hash(x, 10**12, 2), x=ids), expected)


def test_negatives_are_distinct_and_equally_likely():
    def build(x):
        return contrib.tdm_sampler(x, [3], [6], 2, table([[12], [16]]), table(np.arange(11, 17)[:, None]), seed=1)[0]

    (nodes,) = evaluate(build, x=np.arange(4000).reshape(-1, 1) % 2)
    assert (np.diff(np.sort(nodes[..., 0]), axis=1) > 0).all()
    for item, own in enumerate((12, 16)):
        assert (nodes[item::2, 0] == own).all()
        np.testing.assert_allclose(np.unique(nodes[item::2, 1:], return_counts=True)[1], [1200] * 5, rtol=0.08)


def test_a_seeded_shuffle_changes_from_run_to_run_and_repeats_from_the_start():
    rows = np.arange(40.0).reshape(20, 2)
    out = contrib.shuffle_batch(*declare(x=rows), seed=-3)
    first, again = (
        [exe.run(feed={"x": rows}, fetch_list=[out])[0] for _ in range(2)] for exe in (started() for _ in range(2))
    )
    assert not np.array_equal(*first)
    np.testing.assert_array_equal(first, again)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, ids: layers.hash(x, 10), "not float64"),
        (lambda x, ids: layers.hash(ids, 0), "must be positive"),
        (lambda x, ids: layers.data_norm(x, slot_dim=3), "does not divide 4 columns"),
        (lambda x, ids: layers.continuous_value_model(x, x), r"cvm must be \[samples, 2\]"),
        (lambda x, ids: layers.filter_by_instag(x, ids, ids, False), "3 tag lists for 5 samples"),
        (lambda x, ids: contrib.tdm_sampler(ids, [2], [2], 5)[0], "cannot give 2 negative samples"),
        (lambda x, ids: contrib.tdm_child(ids, 3, 2), r"3 is outside \[0, 3\)"),
        (lambda x, ids: contrib.partial_sum([x], 3, 2), "lacks some of those columns"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises((fluid.EnforceNotMet, TypeError), match=message):
        evaluate(build, x=X, ids=TAGS)


def test_batches_are_dealt_out_as_the_environment_says(monkeypatch):
    assert list(fluid.contrib.reader.distributed_batch_reader(lambda: range(3))()) == [0, 1, 2]
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "3")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    assert list(fluid.contrib.reader.distributed_batch_reader(lambda: range(8))()) == [1, 4]
