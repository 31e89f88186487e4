"""The CRF on hard numbers and odd batches, against a float64 oracle that is itself checked by enumeration."""

import itertools

import numpy as np
import pytest
from support.crf_checks import (
    Crf,
    assert_clear,
    assert_crf,
    assert_decodes,
    best_score,
    close,
    column,
    oracle,
    pad,
    path_score,
    raised,
    sample,
    sequence_oracle,
)

LENGTHS = [6, 1, 9, 4]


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
