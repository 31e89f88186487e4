"""Chunk scores, edit distances and areas under curves, against their definitions; and `fluid.metrics`."""

import functools
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import declare, evaluate, get, put, sequences, started

from graphcore.errors import ProgramError
from graphcore.fluid import layers, metrics


def tokens(rows):
    return sequences(np.array([token for row in rows for token in row], "int64").reshape(-1, 1), map(len, rows))


def grid(rows):
    return np.array([row + [-7] * (12 - len(row)) for row in rows], "int64").reshape(-1, 12)


def lengths(rows):
    return np.array(list(map(len, rows)), "int64")


def chunks(rows, roles):
    """(sequence, type, span) for each chunk of types 0 and 2, out of three."""
    found = set()
    for number, row in enumerate(rows):
        for kind in (0, 2):
            text = "".join(roles[tag % len(roles)] if tag // len(roles) == kind else "O" for tag in row)
            found |= {(number, kind, match.span()) for match in re.finditer("[BI]I*E?|[ES]", text)}
    return found


@pytest.mark.parametrize(("scheme", "roles"), [("IOB", "BI"), ("IOE", "IE"), ("IOBES", "BIES"), ("plain", "I")])
@pytest.mark.parametrize("sizes", [[12, 0, 1, 7, 2] * 40, [0, 0], []], ids=len)
def test_chunks(scheme, roles, sizes):
    rng, count = np.random.default_rng(0), 3 * len(roles) + 1
    labels = [rng.integers(0, count, size).tolist() for size in sizes]
    guesses = [[int(rng.integers(count)) if rng.random() < 0.2 else tag for tag in row] for row in labels]
    guessed, true = chunks(guesses, roles), chunks(labels, roles)
    common, counts = len(guessed & true), (len(guessed), len(true))
    expected = [*[common / (whole or 1) for whole in (*counts, sum(counts) / 2)], *counts, common]

    def build(x, y, length=None):
        return layers.chunk_eval(x, y, scheme, 3, [1], length)

    np.testing.assert_allclose(np.ravel(evaluate(build, x=tokens(guesses), y=tokens(labels))), expected, rtol=1e-6)
    padded = evaluate(build, x=grid(guesses), y=grid(labels), length=lengths(labels))
    np.testing.assert_allclose(np.ravel(padded), expected, rtol=1e-6)


@functools.cache
def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1, levenshtein(a[1:], b[1:]) + (a[0] != b[0]))


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 3), max_size=12)] * 2), max_size=4), st.booleans())
@example([([1, 2], []), ([], []), ([], [1])], True)
@example([], True)
def test_edit_distances(pairs, normalized):
    guesses, labels = [a for a, _ in pairs], [b for _, b in pairs]
    kept = [[tuple(token for token in row if token != 3) for row in pair] for pair in pairs]
    expected = [levenshtein(a, b) / (max(len(b), 1) if normalized else 1) for a, b in kept]

    def build(x, y, *sizes):
        return layers.edit_distance(x, y, normalized, [3], *sizes)

    for distances, count in (
        evaluate(build, x=tokens(guesses), y=tokens(labels)),
        evaluate(build, x=grid(guesses), y=grid(labels), m=lengths(guesses), n=lengths(labels)),
    ):
        np.testing.assert_allclose(distances, np.reshape(expected, (-1, 1)), rtol=1e-6)
        assert count.tolist() == [len(pairs)]


@pytest.mark.parametrize(
    ("layer", "guess", "message"),
    [
        (lambda x, y: layers.chunk_eval(x, y, "IOB", 1), [[0, 3]], r"tag 3 is outside \[0, 3\)"),
        (lambda x, y: layers.chunk_eval(x, y, "IOB", 1), [[-1, 0]], "tag -1 is outside"),
        (lambda x, y: layers.chunk_eval(x, y, "IOB", 1), [[0], [1]], "sequence lengths differ"),
        (lambda x, y: layers.chunk_eval(x, y, "BIO", 1), [[0, 1]], "'BIO' is not one of"),
        (layers.edit_distance, [[0], [1]], "2 sequences for 1 labels"),
    ],
)
def test_mistakes_are_named(layer, guess, message):
    with pytest.raises(ProgramError, match=message):
        evaluate(layer, x=tokens(guess), y=tokens([[0, 1]]))


def predictions(seed, count):
    """Scores in the middles of eight buckets, so that there are ties."""
    rng = np.random.default_rng(seed)
    chances = (rng.integers(0, 8, (count, 1)) + 0.5) / 8
    return {"x": np.hstack([1 - chances, chances]), "y": (rng.random((count, 1)) < chances).astype("int64")}


def area(curve, feeds):
    scores, true = (np.concatenate([feed[name][:, -1] for feed in feeds]) for name in "xy")
    positives, negatives = scores[true == 1], scores[true == 0]
    if curve == "ROC":
        return (np.sign(positives[:, None] - negatives).mean() + 1) / 2
    return np.mean([true[scores >= score].mean() for score in positives])


@pytest.mark.parametrize("curve", ["ROC", "PR"])
def test_auc_over_all_runs_and_over_the_last_few(curve):
    feeds = [predictions(seed, count) for seed, count in enumerate([30, 20, 0, 25, 40])]
    overall, recent, counters = layers.auc(*declare(**feeds[0]), curve, 8, slide_steps=2)
    exe, metric = started(), metrics.Auc("area", curve, 8)
    for seen, feed in enumerate(feeds, 1):
        metric.update(feed["x"], feed["y"])
        whole, part = area(curve, feeds[:seen]), area(curve, feeds[:seen][-2:])
        found = exe.run(feed=feed, fetch_list=[overall, recent])
        np.testing.assert_allclose([*np.ravel(found), metric.eval()], [whole, part, whole])
    for counter in counters:
        put(counter.name, np.zeros_like(get(counter.name)))
    metric.reset()
    assert [*np.ravel(exe.run(feed=feeds[2], fetch_list=[overall, recent])), metric.eval()] == [0, 0, 0]


@pytest.mark.parametrize("wrong", [1.5, -0.5, np.nan])
def test_a_score_that_is_no_probability_changes_no_counter(wrong):
    feed = {"x": np.array([[0.5], [wrong]]), "y": np.array([[1], [0]])}
    overall, _, counters = layers.auc(*declare(**feed))
    with pytest.raises(ProgramError, match=f"probability {wrong} is outside"):
        started().run(feed=feed, fetch_list=[overall])
    assert not any(get(counter.name).any() for counter in counters)


def test_auc_refuses_what_it_would_ignore():
    inputs = declare(**predictions(0, 1))
    with pytest.raises(NotImplementedError, match="topk=2"):
        layers.auc(*inputs, topk=2)
    with pytest.raises(ProgramError, match="'DET'"):
        layers.auc(*inputs, curve="DET")


def test_a_composite_metric_updates_and_resets_its_parts():
    both = metrics.CompositeMetric()
    both.add_metric(metrics.Precision())
    both.add_metric(recall := metrics.Recall())
    both.update(np.array([[0.9], [0.8], [0.1], [0.2], [0.3]]), np.array([1, 0, 1, 1, 0]))
    assert both.eval() == [1 / 2, 1 / 3]
    assert recall.get_config() == {"name": "Recall", "states": {"tp": 1, "fn": 2}}
    both.reset()
    assert both.eval() == [0, 0]


def test_the_edit_distance_metric():
    metric = metrics.EditDistance("edits")
    with pytest.raises(ProgramError, match="edits has no data"):
        metric.eval()
    metric.update(np.array([[0.0], [3.0]]), 2)
    metric.update(np.array([[0.0], [0.0]]), np.array([2]))
    assert metric.eval() == (0.75, 0.25)


def test_scores_of_fetched_counts_convert_to_floats():
    metric = metrics.ChunkEvaluator()
    metric.update(np.array([4]), np.array([8]), np.array([2]))
    assert [(float(score), score[0]) for score in metric.eval()[:2]] == [(0.5, 0.5), (0.25, 0.25)]
    accuracy = metrics.Accuracy()
    accuracy.update(np.array([0.5]), 4)
    assert float(accuracy.eval()) == accuracy.eval()[0] == 0.5


def test_a_refused_update_changes_nothing():
    chunk, accuracy = metrics.ChunkEvaluator(), metrics.Accuracy()
    with pytest.raises(ProgramError, match="num_correct_chunks"):
        chunk.update(3, 3, "two")
    with pytest.raises(ProgramError, match="weight"):
        accuracy.update(0.5, -1)
    with pytest.raises(ProgramError, match="2 predictions for 1 labels"):
        metrics.Precision().update(np.ones(2), np.ones(1))
    assert (chunk.num_infer_chunks, accuracy.value) == (0, 0)
