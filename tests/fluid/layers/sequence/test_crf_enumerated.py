"""Every CRF layer, under every option, against enumeration of all paths."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import check_gradients, declare, fresh, put, sequences, started
from support.crf_checks import path_score, sample, split

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.sequence import crf_log_space
from graphcore_ops.cpu.tables import cores, threads

FORMS = ["lod", "length", "mask"]


class Batch:
    """Packed rows in one of the three forms. What is not a real token holds rubbish."""

    def __init__(self, form, lengths, rng):
        self.form, self.lengths = form, lengths
        self.real = np.arange(max(lengths) + 2) < np.array(lengths)[:, None]
        if form == "mask":
            self.real = rng.permuted(self.real, axis=1)
        self.feed = {"lod": {}, "length": {"length": np.array(lengths)}, "mask": {"mask": self.real}}[form]

    def lay_out(self, rows, rubbish):
        if self.form == "lod":
            return sequences(rows, self.lengths)
        padded = np.full(self.real.shape + rows.shape[1:], rubbish, rows.dtype)
        padded[self.real] = rows
        return padded

    def rows(self, tensor):
        array = np.array(tensor)
        if self.form == "lod":
            assert tensor.recursive_sequence_lengths() == [self.lengths]
            return array
        assert array.shape[:2] == self.real.shape and not array[~self.real].any()
        return array[self.real]


def counts(path, x, w):
    dx, dw = np.zeros(x.shape), np.zeros(w.shape)
    dx[np.arange(len(path)), path] = 1
    np.add.at(dw, ([0, 1, *np.add(path[:-1], 2)], [path[0], path[-1], *path[1:]]), 1)
    return dx, dw


def enumerate_paths(x, w):
    """The paths, their scores, log Z, and the expected counts of tags and moves."""
    paths = list(itertools.product(range(x.shape[1]), repeat=len(x)))
    scores = np.array([path_score(x, w, path) for path in paths])
    log_z = np.logaddexp.reduce(scores)
    chances = np.exp(scores - log_z) if log_z > -np.inf else np.zeros(len(paths))
    expected = [sum(p * counts(path, x, w)[k] for p, path in zip(chances, paths, strict=True)) for k in (0, 1)]
    return scores, log_z, expected


@settings(max_examples=120)
@given(
    lengths=st.lists(st.integers(0, 4), min_size=1, max_size=20),
    tags=st.integers(1, 4),
    scale=st.sampled_from([1, 30, 1000]),
    impossible=st.sampled_from([0, 0.15]),
    constrained=st.booleans(),
    dtype=st.sampled_from(["float32", "float64"]),
    form=st.sampled_from(FORMS),
    k=st.sampled_from([1, 3, 30]),
    seed=st.integers(0, 1000),
)
def test_all_layers_match_enumeration(lengths, tags, scale, impossible, constrained, dtype, form, k, seed):
    x, y, stored = sample(seed, lengths, tags, dtype)
    rng = np.random.default_rng(seed)
    x, stored = (np.where(rng.random(each.shape) < impossible, -np.inf, scale * each) for each in (x, stored))
    allowed = rng.random(stored.shape) < 0.75 if constrained else None
    w = np.where(allowed, stored, -np.inf) if constrained else stored
    candidates, weights, batch = (
        rng.random(x.shape) < 0.7,
        rng.standard_normal((len(lengths), 1)),
        Batch(form, lengths, rng),
    )
    feed = {"x": batch.lay_out(x, np.nan), "y": batch.lay_out(y, -100), "c": batch.lay_out(candidates, False)}
    feed |= {"weights": weights.astype(dtype), **batch.feed}
    with fresh():
        emission, label, within, weight, *extent = declare(**feed)
        options = dict(zip(batch.feed, extent, strict=True), allowed_transitions=allowed)
        costs = [layers.linear_chain_crf(emission, label, "w", **options)]
        costs.append(layers.partial_label_crf(emission, within, "w", **options))
        readers = [layers.crf_decoding(emission, "w", **options), layers.crf_marginals(emission, "w", **options)]
        readers += layers.crf_nbest(emission, "w", k, **options)
        sources = [emission, fluid.default_main_program().global_block().var("w")]
        slopes = [fluid.gradients(cost * weight, sources) for cost in costs]
        exe = started()
        put("w", stored)
        full, partial, *gradients = exe.run(feed=feed, fetch_list=[costs, slopes], return_numpy=False)
        chains = [(rows, enumerate_paths(rows, w) if len(rows) else None) for rows in split(x, lengths)]
        if any(truth and truth[1] == -np.inf for _, truth in chains):
            for reader in readers:
                with pytest.raises(ValueError, match="no legal path"):
                    exe.run(feed=feed, fetch_list=[reader], return_numpy=False)
        else:
            *by_token, log_probs = exe.run(feed=feed, fetch_list=readers, return_numpy=False)
            assert_read(chains, w, *[split(batch.rows(each), lengths) for each in by_token], np.array(log_probs), scale)

    def with_labels(index, rows, expected):
        gold = split(y, lengths)[index].ravel()
        return path_score(rows, w, gold), counts(gold, rows, w)

    def with_candidates(index, rows, expected):
        _, log_z, found = enumerate_paths(np.where(split(candidates, lengths)[index], rows, -np.inf), w)
        return log_z, found if log_z > -np.inf else expected

    for cost, dx, dw, observe in ((full, *gradients[:2], with_labels), (partial, *gradients[2:], with_candidates)):
        assert_trained(chains, np.array(cost), split(batch.rows(dx), lengths), np.array(dw), weights, observe)


def tolerance_of(array):
    return 2e-5 if array.dtype == np.float32 else 1e-11


def assert_trained(chains, cost, dx, dw, weights, observe):
    tolerance, want_dw = tolerance_of(dw), np.zeros(dw.shape)
    for index, (rows, truth) in enumerate(chains):
        if truth is None or truth[1] == -np.inf:
            assert cost[index] == (np.inf if truth else 0) and not dx[index].any()
            continue
        _, log_z, expected = truth
        score, observed = observe(index, rows, expected)
        np.testing.assert_allclose(cost[index], log_z - score, rtol=tolerance, atol=tolerance)
        np.testing.assert_allclose(dx[index], weights[index] * (expected[0] - observed[0]), atol=tolerance * 10)
        want_dw += weights[index] * (expected[1] - observed[1])
    np.testing.assert_allclose(dw, want_dw, atol=tolerance * 30)


def assert_read(chains, w, best, marginals, paths, log_probs, scale):
    tolerance, k = tolerance_of(log_probs), log_probs.shape[1]
    for index, (rows, truth) in enumerate(chains):
        if truth is None:
            assert log_probs[index].tolist() == [0] + [-np.inf] * (k - 1)
            continue
        scores, log_z, expected = truth
        ranked = np.sort([*scores, *[-np.inf] * k])[::-1][:k]
        found = [tuple(path) for path in paths[index].T]
        existing = int((ranked > -np.inf).sum())
        assert found[0] == tuple(best[index].ravel()) and found[existing:] == [found[0]] * (k - existing)
        assert len(set(found)) == existing
        found_scores = [path_score(rows, w, path) for path in found[:existing]]
        np.testing.assert_allclose(found_scores, ranked[:existing], rtol=0, atol=tolerance * scale)
        np.testing.assert_allclose(log_probs[index], ranked - log_z, rtol=tolerance, atol=tolerance * scale)
        np.testing.assert_allclose(marginals[index], expected[0], atol=tolerance * 10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("partial", [False, True])
def test_gradients_match_finite_differences(form, constrained, partial):
    lengths, rng = [3, 0, 5], np.random.default_rng(0)
    x, y, _ = sample(3, lengths, 4, "float64")
    y %= 2
    batch = Batch(form, lengths, rng)
    allowed = layers.crf_allowed_transitions(["O", "B-x", "I-x", "I-y"], "IOB2") if constrained else None
    layer, target = (
        (layers.partial_label_crf, (rng.random(x.shape) < 0.5) | (np.arange(4) == y))
        if partial
        else (layers.linear_chain_crf, y)
    )

    def cost(x, target, *extent):
        return layer(x, target, allowed_transitions=allowed, **dict(zip(batch.feed, extent, strict=True)))

    check_gradients(cost, x=batch.lay_out(x, 0), target=batch.lay_out(target, 0), **batch.feed)


@pytest.mark.parametrize("tasks", [1, 3])
def test_equal_scores_give_every_path_once(tasks, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", tasks)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    feed = {"x": sequences(np.zeros((40, 17), "float32"), [2] * 20)}
    layers.create_parameter([19, 17], "float32", "w", is_bias=True)
    paths, log_probs = started().run(
        feed=feed, fetch_list=layers.crf_nbest(*declare(**feed), "w", 289), return_numpy=False
    )
    assert all(len(set(map(tuple, each.T))) == 289 for each in np.array(paths).reshape(20, 2, 289))
    np.testing.assert_allclose(log_probs, np.full((20, 289), -np.log(289)), rtol=1e-6)


SCHEMES = {
    "IOB2": (["O", "B-a", "I-a", "B-b", "I-b"], "(O|B-a(I-a)*|B-b(I-b)*)+"),
    "IOBES": (["O", "B-a", "I-a", "E-a", "S-a", "B-b", "E-b"], "(O|S-a|B-a(I-a)*E-a|B-bE-b)+"),
    "BILOU": (["U_a", "L_a", "I_a", "B_a", "O", "I_b"], "(O|U_a|B_a(I_a)*L_a)+"),
    "BMES": (["B", "M", "E", "S"], "(S|BM*E)+"),
    "IOB1": (["O", "B-a", "I-a", "B-b", "I-b"], "(O|I-a(B-a)*|I-b(B-b)*)+"),
    "BIO": (["O", "S-B", "S-I", "a-b_B", "a-b_I"], "(O|S-B(S-I)*|a-b_B(a-b_I)*)+"),
    "BIOES": (["O", "a-B", "a-I", "a-E", "a-S"], "(O|a-S|a-B(a-I)*a-E)+"),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_allowed_transitions_admit_just_the_well_formed_chunks(scheme):
    names, grammar = SCHEMES[scheme]
    w = np.where(layers.crf_allowed_transitions(names, scheme), 0, -np.inf)
    for steps in (1, 2, 3, 4):
        for path in itertools.product(range(len(names)), repeat=steps):
            is_legal = path_score(np.zeros((steps, len(names))), w, path) == 0
            assert is_legal == bool(re.fullmatch(grammar, "".join(names[tag] for tag in path))), path


@pytest.mark.cpu_only
@pytest.mark.parametrize("scheme", SCHEMES)
def test_constraints_with_single_candidates_stay_on_the_fast_path(scheme, monkeypatch):
    monkeypatch.delattr(crf_log_space, "fill_costs")
    names = SCHEMES[scheme][0]
    allowed, (x, _, _) = layers.crf_allowed_transitions(names, scheme), sample(0, [30, 20], len(names))
    feed = {"x": sequences(4 * x, [30, 20])}
    (emission,) = declare(**feed)
    layers.create_parameter(allowed.shape, "float32", "w")
    path = layers.crf_decoding(emission, "w", allowed_transitions=allowed)
    only = layers.cast(layers.one_hot(path, len(names)), "bool")
    costs = [layers.partial_label_crf(emission, only, "w", allowed_transitions=allowed)]
    costs.append(layers.linear_chain_crf(emission, path, "w", allowed_transitions=allowed))
    results = started().run(
        feed=feed, fetch_list=[[c, fluid.gradients(c, emission)] for c in costs], return_numpy=False
    )
    for partial, full in zip(results[:2], results[2:], strict=True):
        np.testing.assert_allclose(partial, full, atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, n, m: layers.crf_marginals(x, "w", n, mask=m), "a length or a mask, not both"),
        (lambda x, n, m: layers.crf_marginals(x, "w", mask=n), "expected bool data"),
        (lambda x, n, m: layers.crf_marginals(x, "v", n), "existing CRF parameter, not 'v'"),
        (lambda x, n, m: layers.crf_nbest(x, "w", 0, n), "k must be from 1 to 10000, not 0"),
        (lambda x, n, m: layers.partial_label_crf(x, m, "w", n), r"expected shape \[-1, 4, 3\]"),
        (lambda x, n, m: layers.crf_decoding(x, "w", None, n, allowed_transitions=np.ones((3, 3), bool)), r"\[5, 3\]"),
        (lambda x, n, m: layers.crf_decoding(x, "w", None, n, allowed_transitions=np.ones((5, 3))), "not float64"),
        (lambda *_: layers.crf_allowed_transitions(["O", "PER"], "IOB2"), "'PER' is not a tag of IOB2"),
        (lambda *_: layers.crf_allowed_transitions(["O", "E-x"], "IOB2"), "'E-x' is not a tag of IOB2"),
        (lambda *_: layers.crf_allowed_transitions(["O"], "IOB"), "one of IOB2, IOB1, .* not 'IOB'"),
        (lambda *_: layers.crf_allowed_transitions(["a-B", "a-I", "B-b"], "BIO"), "'B-b' is not a tag of BIO"),
    ],
)
def test_mistakes_are_named(build, message):
    layers.create_parameter([5, 3], "float32", "w")
    inputs = fluid.data("x", [-1, 4, 3]), fluid.data("n", [-1], "int64"), fluid.data("m", [-1, 4], "bool")
    with pytest.raises(ValueError, match=message):
        build(*inputs)


@pytest.mark.cpu_only
@pytest.mark.parametrize("tags", [1, 2, 7, 20, 21])
def test_a_sequence_has_the_same_best_path_alone_and_in_a_crowd(tags):
    rng = np.random.default_rng(tags)
    lengths = [300, *rng.integers(0, 30, 202).tolist()]
    rows = rng.integers(-2, 3, (sum(lengths), tags)).astype("float32")  # whole numbers make many ties
    emission = fluid.data("x", [-1, tags], lod_level=1)
    layers.create_parameter([tags + 2, tags], "float32", name="w")
    path, exe = layers.crf_decoding(emission, fluid.ParamAttr("w")), started()
    put("w", rng.integers(-2, 3, (tags + 2, tags)).astype("float32"))

    def decode(rows, lengths):
        return np.array(exe.run(feed={"x": sequences(rows, lengths)}, fetch_list=[path], return_numpy=False)[0])

    alone = [decode(part, [len(part)]) for part in np.split(rows, np.cumsum(lengths)[:-1])]
    np.testing.assert_array_equal(decode(rows, lengths), np.concatenate(alone))
    rows[-1] = -np.inf
    with pytest.raises(fluid.core.EnforceNotMet, match="path"):
        decode(rows, lengths)
