"""Hard numbers, bad input and misuse, through the public API. PaddlePaddle 1.8.5 fails many of these.

* Numbers match a float64 log-space oracle, itself checked against enumeration of all paths.
* An error is a deliberate Python exception of at most 1,000 characters that names the offending
  variable, file or value. Its class and wording are free.
* A failed run or load changes no persistable variable, and the executor still works afterwards.
* Lists, float64 for float32, int32 for int64 and any memory layout are accepted as feeds.
  A feed that an integer variable cannot hold exactly is refused.
"""

import itertools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import fresh, get, started
from support import sequences as lod
from support.crf_checks import (
    Crf,
    assert_clear,
    assert_crf,
    assert_decodes,
    assert_refused,
    assert_state_is,
    best_score,
    close,
    column,
    oracle,
    pad,
    path_score,
    raised,
    sample,
    sequence_oracle,
    state,
)

from graphcore import fluid
from graphcore.fluid import layers


@pytest.fixture(scope="module", autouse=True)
def oracle_agrees_with_enumeration():
    for steps, scale in [(1, 1.0), (4, 1.0), (4, 300.0)]:
        x, y, w = sample(steps, [steps], 3, "float64")
        x, w = x * scale, w * scale
        w[2 + (y[0, 0] + 1) % 3, (y[-1, 0] + 1) % 3] = -np.inf
        paths = list(itertools.product(range(3), repeat=steps))
        scores = np.array([path_score(x, w, path) for path in paths])
        log_z = np.logaddexp.reduce(scores)
        dx, dw = np.zeros_like(x), np.zeros_like(w)
        for weight, path in [*list(zip(np.exp(scores - log_z), paths, strict=False)), (-1.0, y.ravel())]:
            dw[0, path[0]] += weight
            dw[1, path[-1]] += weight
            for t, tag in enumerate(path):
                dx[t, tag] += weight
                if t:
                    dw[2 + path[t - 1], tag] += weight
        for got, want in zip(sequence_oracle(x, y, w), (log_z - path_score(x, w, y), dx, dw), strict=False):
            np.testing.assert_allclose(got, want, atol=1e-9)
        np.testing.assert_allclose(best_score(x, w), scores.max())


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


class Tagger:
    """Embedding -> fc -> CRF on LoD input, trained with Adam."""

    lengths = (4, 2, 3)

    def __init__(self, tags=4, start=True):
        words = fluid.data("word_ids", [-1, 1], "int64", lod_level=1)
        gold = fluid.data("gold_tags", [-1, 1], "int64", lod_level=1)
        vectors = layers.embedding(words, [20, 5], param_attr=fluid.ParamAttr(name="word_table"))
        scores = layers.fc(vectors, tags, param_attr=fluid.ParamAttr(name="proj_w"), bias_attr=False)
        self.loss = layers.mean(layers.linear_chain_crf(scores, gold, param_attr=fluid.ParamAttr(name="chain_w")))
        fluid.optimizer.Adam(0.05).minimize(self.loss)
        self.words, self.gold = column([3, 9, 0, 19, 7, 7, 12, 1, 5]), column([0, 1, 2, 3, 3, 0, 2, 1, 1])
        self.exe = fluid.Executor(fluid.CPUPlace())
        if start:
            self.exe.run(fluid.default_startup_program())
            self.step()

    def step(self, program=None, fetch=(), **replaced):
        feed = dict({"word_ids": lod(self.words, self.lengths), "gold_tags": lod(self.gold, self.lengths)}, **replaced)
        return self.exe.run(program or fluid.default_main_program(), feed=feed, fetch_list=[self.loss, *list(fetch)])

    def assert_step(self, **kwargs):
        scores = get("word_table")[self.words.ravel()].dot(get("proj_w"))
        want = oracle(scores, self.gold, get("chain_w"), self.lengths)[0].mean()
        close(self.step(**kwargs)[0], [want])

    def spoiled(self, rows, value):
        rows = rows.copy()
        rows[5] = value
        return lod(rows, self.lengths)


class Dense:
    """Squared error of fc(features) + embedding(item_ids), trained with Momentum."""

    def __init__(self):
        features = fluid.data("features", [-1, 4], "float32")
        ids = fluid.data("item_ids", [-1, 1], "int64")
        out = layers.fc(features, 2, param_attr=fluid.ParamAttr(name="dense_w"), bias_attr=False)
        out = out + layers.embedding(ids, [10, 2], param_attr=fluid.ParamAttr(name="item_table"))
        self.loss = layers.mean(layers.square(out))
        fluid.optimizer.Momentum(0.05, 0.9).minimize(self.loss)
        self.features, self.ids = np.random.RandomState(0).randn(3, 4).astype("float32"), column([1, 8, 3])
        self.exe = started()
        self.step()

    def step(self, fetch=(), without=None, **replaced):
        feed = dict({"features": self.features, "item_ids": self.ids}, **replaced)
        feed.pop(without, None)
        return self.exe.run(fluid.default_main_program(), feed=feed, fetch_list=[self.loss, *list(fetch)])

    def assert_step(self, **kwargs):
        want = np.mean((self.features.dot(get("dense_w")) + get("item_table")[self.ids.ravel()]) ** 2)
        loss = self.step(**kwargs)[0]
        assert loss.dtype == np.float32
        close(loss, [want])


# ---- CRF numerics ----

LENGTHS = [6, 1, 9, 4]


@pytest.mark.parametrize("padded", [False, True], ids=["lod", "padded"])
def test_ordinary_scores(padded):
    assert_crf(*sample(1, LENGTHS, 5), LENGTHS, padded=padded, atol=1e-4)


def test_emissions_of_ten_thousand():
    x, y, w = sample(2, LENGTHS, 5)
    assert_crf(np.sign(x) * np.float32(1e4), y, w, LENGTHS)


def test_emissions_masked_with_minus_infinity():
    x, y, w = sample(3, LENGTHS, 5)
    x[np.arange(len(x)), (y.ravel() + 1) % 5] = -np.inf
    assert_crf(x, y, w, LENGTHS)


def test_transitions_of_plus_and_minus_one_hundred():
    x, y, w = sample(4, LENGTHS, 5)
    assert_crf(x, y, np.sign(w) * np.float32(100), LENGTHS)


@pytest.mark.parametrize("penalty", [-1e4, -np.inf])
def test_forbidden_transition_that_confident_emissions_want(penalty):
    x, y, w = sample(5, LENGTHS, 5)
    y[y == 1] = 2
    w[2 + 0, 1] = penalty
    x[2, 0] += 150
    x[3, 1] += 150
    assert_crf(x, y, w, LENGTHS)


def test_impossible_gold_path_costs_infinity_and_spares_its_neighbours():
    x, y, w = sample(6, LENGTHS, 5)
    y[y == 1] = 2
    y[:2] = [[0], [1]]
    w[2 + 0, 1] = -np.inf
    crf = Crf(w)
    loss = crf.run(crf.feed(x, y, LENGTHS))[0].ravel()
    assert loss[0] == np.inf
    close(loss[1:], oracle(x, y, w, LENGTHS)[0][1:])


def test_decoding_avoids_forbidden_transitions():
    x, _, w = sample(7, [40, 0, 25], 9)
    w[2:][(np.random.RandomState(7).rand(9, 9) < 0.5) & ~np.eye(9, dtype=bool)] = -np.inf
    assert_decodes(30 * x, w, [40, 0, 25])


def test_loss_of_a_well_fitted_model_is_never_negative():
    lengths = [50] * 40
    x, y, w = sample(8, lengths, 4)
    x[np.arange(len(x)), y.ravel()] += 30
    assert assert_crf(x, y, w, lengths).min() >= 0


def test_loss_over_100000_steps():
    x, y, w = sample(9, [100000], 4)
    x[np.arange(len(x)), y.ravel()] += 20
    assert_crf(x, y, w, [100000], atol=5e-2)


def test_decoding_over_100000_steps():
    x, _, w = sample(10, [100000], 4)
    assert_decodes(x, w, [100000])


# ---- Sequence structure ----


def test_empty_sequences_cost_nothing():
    lengths = [0, 5, 0, 3, 0]
    assert_crf(*sample(11, lengths, 4), lengths)


def test_batch_of_no_sequences():
    crf = Crf(sample(12, [1], 4)[2], padded=True)
    x, y = np.zeros((0, 6, 4), "float32"), np.zeros((0, 6, 1), "int64")
    assert crf.run({"unary_scores": x, "gold_tags": y, "seq_lens": column([])})[0].size == 0


def test_padding_is_never_read():
    x, y, w = sample(13, LENGTHS, 5)
    junk = {"unary_scores": pad(x, LENGTHS, np.nan), "gold_tags": pad(y, LENGTHS, -100)}
    assert_crf(x, y, w, LENGTHS, padded=True, **junk)


@pytest.mark.parametrize("length", [13, -17])
def test_length_outside_the_padded_width(length):
    x, y, w = sample(14, LENGTHS, 5)
    crf = Crf(w, padded=True)
    good = crf.feed(x, y, LENGTHS)
    error = raised(lambda: crf.run(dict(good, seq_lens=column([6, length, 9, 4]))))
    close(crf.run(good)[0].ravel(), oracle(x, y, w, LENGTHS)[0])
    assert_clear(error, "seq_lens", length)


@pytest.mark.parametrize("tag", [7031, -1])
def test_label_out_of_range(tag):
    model = Tagger()
    assert_refused(model, lambda: model.step(gold_tags=model.spoiled(model.gold, tag)), "gold_tags", tag)


def test_embedding_id_out_of_range():
    model = Tagger()
    assert_refused(model, lambda: model.step(word_ids=model.spoiled(model.words, 5077)), "word_ids", 5077)


def test_lod_that_does_not_add_up_to_the_rows():
    assert_clear(raised(lambda: lod(np.zeros((613, 2), "float32"), [400, 331])), 613, 731, 331)


def test_label_lod_differs_from_emission_lod():
    model = Tagger()
    gold = lod(model.gold, [2, 4, 3])
    assert_refused(model, lambda: model.step(gold_tags=gold), "gold_tags", "2, 4, 3", "2, 6, 9")


# ---- Feeding and fetching ----


def test_python_lists_are_accepted():
    model = Dense()
    model.assert_step(features=model.features.tolist(), item_ids=model.ids.tolist())


def test_float64_and_int32_are_accepted():
    model = Dense()
    model.assert_step(features=model.features.astype("float64"), item_ids=model.ids.astype("int32"))


def test_strided_and_read_only_arrays_are_accepted():
    model = Dense()
    features = np.asfortranarray(np.repeat(model.features, 2, axis=1))[:, ::2]
    features.flags.writeable = False
    model.assert_step(features=features, item_ids=model.ids[::-1].copy()[::-1])


def test_unused_feed_is_harmless():
    Dense().assert_step(left_over=np.ones((2, 2), "float32"))


def test_fraction_for_an_integer_variable_is_refused():
    model = Dense()
    assert_refused(model, lambda: model.step(item_ids=np.array([[1.5], [2], [3]])), "item_ids", 1.5)


def test_feed_of_the_wrong_width():
    model = Dense()
    assert_refused(model, lambda: model.step(features=np.ones((3, 7), "float32")), "features")


def test_misspelt_feed_does_not_fall_back_on_the_last_batch():
    model = Dense()
    assert_refused(model, lambda: model.step(without="features", featuers=model.features), "features", "featuers")


def test_unknown_fetch_does_not_train():
    model = Tagger()
    assert_refused(model, lambda: model.step(fetch=["no_such_output"]), "no_such_output")


def test_fed_and_fetched_arrays_stay_the_callers_own():
    model = Dense()
    features = model.features.copy()
    fetched = model.step(fetch=["dense_w", "features"], features=features)
    kept = [array.copy() for array in fetched]
    model.step(features=features + 1)
    assert np.array_equal(features, model.features)
    assert all(np.array_equal(a, b) for a, b in zip(fetched, kept, strict=False))

    fetched = model.step(fetch=["dense_w", "features"], features=features)
    before = state()
    for array in fetched:
        if array.flags.writeable:
            array[...] = 99
    assert_state_is(before)
    assert np.array_equal(features, model.features)


# ---- Executor ----


def test_startup_program_not_run():
    model = Tagger(start=False)
    error = raised(model.step)
    model.exe.run(fluid.default_startup_program())
    model.assert_step()
    assert_clear(error, *state())


def test_failed_step_leaves_moving_statistics_and_schedule_alone():
    x, y, _ = sample(15, LENGTHS, 4)
    rows = fluid.data("rows", [-1, 4], "float32", lod_level=1)
    gold = fluid.data("gold_tags", [-1, 1], "int64", lod_level=1)
    scores = layers.batch_norm(layers.fc(rows, 4))
    loss = layers.mean(layers.linear_chain_crf(scores, gold, param_attr=fluid.ParamAttr(name="chain_w")))
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 1, 0.5)).minimize(loss)
    exe = started()

    def step(tags):
        return exe.run(feed={"rows": lod(x, LENGTHS), "gold_tags": lod(tags, LENGTHS)}, fetch_list=[loss])[0]

    step(y)
    before = state()
    raised(lambda: step(y + 50))
    assert_state_is(before)
    assert np.isfinite(step(y)).all()


def test_test_clone_made_after_minimize_does_not_train():
    model = Tagger()
    before = state()
    model.assert_step(program=fluid.default_main_program().clone(for_test=True))
    assert_state_is(before)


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


def test_import_leaves_the_root_logger_alone():
    code = "import logging as l; import graphcore.fluid; print(len(l.root.handlers), l.root.level)"
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    assert subprocess.check_output([sys.executable, "-c", code], env=env, timeout=120).split()[-2:] == [b"0", b"30"]


# ---- Saving and loading ----


def test_checkpoint_resumes_training_exactly(tmp_path):
    model = Tagger()
    fluid.io.save_persistables(model.exe, str(tmp_path))
    first = [model.step()[0] for _ in range(3)]
    model.exe.run(fluid.default_startup_program())
    fluid.io.load_persistables(model.exe, str(tmp_path))
    close([model.step()[0] for _ in range(3)], first, 1e-6, 1e-6)


def test_truncated_parameter_file(tmp_path):
    model = Tagger()
    fluid.io.save_params(model.exe, str(tmp_path))
    model.step()
    victim = tmp_path / "proj_w"
    victim.write_bytes(victim.read_bytes()[:-20])
    assert_refused(model, lambda: fluid.io.load_params(model.exe, str(tmp_path)), "proj_w")


def test_checkpoint_of_another_shape(tmp_path):
    with fresh():
        fluid.io.save_params(Tagger(tags=6).exe, str(tmp_path))
    model = Tagger()
    assert_refused(model, lambda: fluid.io.load_params(model.exe, str(tmp_path)), "proj_w", "chain_w")


# ---- lambda_layer (not in PaddlePaddle, so these cannot pass there) ----


def run_lambda(images, **context):
    image = fluid.data("image", [-1, *list(images.shape[1:])], "float32")
    out = layers.lambda_layer(image, 8, dim_k=4, num_heads=2, dim_u=2, **context)
    return started().run(feed={"image": images}, fetch_list=[out])[0]


def test_lambda_layer_on_a_non_square_image_with_huge_pixels():
    out = run_lambda(1e4 * np.random.RandomState(16).randn(2, 3, 5, 7).astype("float32"), n=35)
    assert out.shape == (2, 8, 5, 7) and np.isfinite(out).all() and out.any()


def test_lambda_layer_n_that_is_not_the_pixel_count():
    assert_clear(raised(lambda: run_lambda(np.ones((2, 3, 5, 7), "float32"), n=49)), "image", 49, 35)
