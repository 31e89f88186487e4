import collections
import copy
import json
import os
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV

from graphcore import fluid
from graphcore.tagging import Tagger, chunk_f1
from graphcore.tagging.schemes import Notation

pytestmark = pytest.mark.cpu_only  # the tagger names its own place

WORDS = [line.split() for line in ["Ada Byron left Paris .", "in New York", "Paris met Ada"]]
TAGS = [line.split() for line in ["B-PER I-PER O B-LOC O", "O B-LOC I-LOC", "B-PER O B-PER"]]
FORMS = {
    "words": lambda word: word,
    "columns": lambda word: (word, str(word.istitle())),
    "dicts": lambda word: {"word": word, "title": word.istitle(), "length": len(word)},
}


def sentences(form):
    return [list(map(FORMS[form], words)) for words in WORDS]


@pytest.fixture(scope="module")
def tagger():
    return Tagger(epochs=30).fit(WORDS, TAGS)


@pytest.mark.parametrize(("model", "form"), [*(("linear", form) for form in FORMS), ("bilstm", "dicts")])
def test_it_learns_and_keeps_its_answers_when_saved_or_pickled(model, form, tmp_path):
    X = sentences(form)
    tagger = Tagger(model, epochs=np.int64(50)).fit(X, TAGS)
    assert tagger.predict(X) == TAGS and tagger.score(X, TAGS) == 1
    tagger.save(tmp_path / "tagger")
    for again in (Tagger.load(tmp_path / "tagger"), pickle.loads(pickle.dumps(tagger))):
        assert again.get_params() == tagger.get_params()
        assert again.predict_marginals(X) == tagger.predict_marginals(X)
    assert not fluid.default_main_program().global_block().ops and not fluid.global_scope().find_var("transitions")


def test_grid_search(tagger):
    grid = {"dropout": np.array([0.9999, 0.1]), "epochs": [10]}
    search = GridSearchCV(Tagger(), grid, cv=2, scoring=make_scorer(chunk_f1), error_score="raise")
    assert search.fit(WORDS * 2, TAGS * 2).best_params_["dropout"] == 0.1
    assert search.predict(WORDS) == copy.deepcopy(tagger).predict(WORDS) == TAGS
    assert repr(clone(tagger)) == "Tagger(epochs=30)"
    with pytest.raises(NotFittedError):
        clone(tagger).predict(WORDS)


def test_every_setting_counts_and_fitting_starts_afresh():
    tagger = Tagger(epochs=2, batch_size=2)
    first = tagger.fit(WORDS, TAGS).predict_marginals(WORDS)
    assert tagger.fit(WORDS, TAGS).predict_marginals(WORDS) == first
    for change in (
        {"epochs": 3},
        {"batch_size": 1},
        {"dropout": 0.5},
        {"l1": 0},
        {"learning_rate": 1},
        {"random_state": 2},
    ):
        assert clone(tagger).set_params(**change).fit(WORDS, TAGS).predict_marginals(WORDS) != first


@pytest.mark.parametrize(
    "paths",
    [
        ["B-a I-a O", "B-b B-a B-a"],
        ["S-B S-I O", "b-B S-B S-B"],
        ["I-a B-a O", "I-b I-a I-a"],
        ["a_B a_M a_E", "b_S O a_S"],
        ["I-a O B-a", "B-b I-a I-a"],  # in no scheme, so nothing is ruled out
        ["N V O", "V V N"],
    ],
)
def test_probabilities_agree_with_the_list_of_all_paths(paths):
    tagger = Tagger(epochs=1, learning_rate=0.03).fit([list("xyz"), list("zxx")], [path.split() for path in paths])
    notation, sentence = Notation.of(tagger.classes_), list("zxyz")
    (ranked,) = tagger.predict_nbest([sentence], 700)
    chances = [chance for _, chance in ranked]
    assert ranked[0][0] == tagger.predict_single(sentence) and len({tuple(path) for path, _ in ranked}) == len(ranked)
    assert chances == sorted(chances, reverse=True) and sum(chances) == pytest.approx(1, abs=1e-4)
    tokens, chunks = collections.Counter(), collections.Counter()
    for path, chance in ranked:
        tokens.update({(at, at + 1, tag): chance for at, tag in enumerate(path)})
        chunks.update(dict.fromkeys(notation.chunks(path), chance))
    for at, marginals in enumerate(tagger.predict_marginals_single(sentence)):
        assert marginals == pytest.approx({tag: tokens[at, at + 1, tag] for tag in tagger.classes_}, abs=1e-4)
    spans = tagger.spans(sentence)
    assert spans
    for _, label, start, end, chance in spans:
        assert chance == pytest.approx((tokens if notation.problem else chunks)[start, end, label], abs=1e-4)


def test_the_linear_model_learns_what_ends_a_chunk():
    # Both sentences start with B, and their second tokens are alike. IOB2's states could not tell them apart.
    X, y = [[{"goes on": 1}, {}], [{"ends": 1}, {}]], [["B", "I"], ["B", "B"]]
    tagger = Tagger().fit(X, y)
    assert tagger.predict(X) == y and tagger.classes_ == ["B", "I"]


def test_partial_labels_may_lack_a_chunks_start():
    assert Tagger().fit([["a", "b", "c"]], [[None, "I-x", "O"]]).predict_single(list("abc")) == ["B-x", "I-x", "O"]


def test_spans_point_into_the_text(tagger):
    spans = tagger.spans(" Ada  Byron left Paris.\r\n\nin New York")
    wanted = [("Ada  Byron", "PER", 1, 11), ("Paris", "LOC", 17, 22), ("New York", "LOC", 29, 37)]
    assert [span[:4] for span in spans] == wanted and all(0.8 < span.probability < 1 for span in spans)
    assert tagger.spans(WORDS[1])[0][:4] == ("New York", "LOC", 1, 3)
    assert tagger.spans("") == tagger.spans([]) == []
    short, long = (tagger.spans("Ada Byron left Paris . " * count) for count in (5, 300))
    assert long[-4].probability == pytest.approx(short[-4].probability, rel=1e-3)  # nothing underflows on the way


def test_many_lines_have_the_spans_of_each_alone(tagger):
    random, words = np.random.default_rng(0), np.concatenate(WORDS)
    lines = [" ".join(random.choice(words, random.integers(1, 30))) for _ in range(150)]
    together, alone = tagger.spans("\n".join(lines)), [span for line in lines for span in tagger.spans(line)]
    assert [span[:2] for span in together] == [span[:2] for span in alone]
    assert [span.probability for span in together] == pytest.approx([span.probability for span in alone], rel=1e-4)


@pytest.mark.parametrize("form", ["columns", "dicts"])
def test_text_is_refused_where_words_are_not_enough(form):
    tagger = Tagger().fit(X := sentences(form), TAGS)
    assert tagger.spans(X[1])[0][1:4] == ("LOC", 1, 3)
    with pytest.raises(ValueError, match="text has only words"):
        tagger.spans("in New York")
    with pytest.raises(ValueError, match=r"X\[0\]\[0\] is 'Ada', but this tagger reads a"):
        tagger.predict(WORDS)
    assert tagger.predict([]) == [] and tagger.predict([[]]) == [[]]


def test_an_unlabelled_token_may_have_any_tag():
    X = [["in", "New", "York"]] * 23
    y = [["O", None, None], [None, "B-LOC", None], [None, None, "I-LOC"]] + [["O", None, None]] * 19 + [[None] * 3]
    tagger = Tagger(epochs=40).fit(X, y)
    assert tagger.classes_ == ["B-LOC", "I-LOC", "O"] and tagger.score(X, y) == 1
    assert tagger.predict_single(X[0]) == ["O", "B-LOC", "I-LOC"]


def test_numbers_count_by_their_size():
    X = [[{"bias": 1.0, "size": size}] for size in (100, 200, 800, 900)]
    tagger = Tagger(epochs=60).fit(X, np.array([[0], [0], [1], [1]]))
    assert tagger.predict([[{"bias": 1, "size": size}] for size in (1, 5000)]) == [[0], [1]]
    assert len(tagger.predict_single([{}, {"new": "x"}])) == 2


@pytest.mark.parametrize(("offset", "unit"), [(9.8, 1), (-1000, 1), (0, 1e-4)])
def test_readings_need_no_centring_or_scaling(offset, unit):
    random = np.random.default_rng(0)
    y = random.integers(2, size=(40, 20))
    readings = offset + unit * (y - 0.5 + random.normal(0, 0.1, y.shape))
    X = [[{"level": reading} for reading in row] for row in readings]
    tagger = pickle.loads(pickle.dumps(Tagger().fit(X[:30], y[:30])))
    assert tagger.score(X[30:], y[30:]) == 1
    if offset:  # zero is then a reading like any other
        assert tagger.predict_single([{"level": 0}] * 5) == [int(offset < 0)] * 5
    with pytest.raises(ValueError, match="numbers need names"):
        Tagger().fit(readings[..., None], y)


def test_a_centred_number_still_differs_from_none():
    y = np.random.default_rng(0).integers(2, size=(20, 20))
    X = [[{"match": 0.9 + at / 200} if tag else {} for at, tag in enumerate(row)] for row in y]
    assert Tagger().fit(X, y).predict_single([{}, {"match": 0.95}, {"match": 0}, {"match": 0.9}]) == [0, 1, 0, 1]


def test_empty_sentences_and_other_containers(tagger):
    assert tagger.predict(iter([[], tuple(WORDS[1]), np.array(WORDS[2])])) == [[], *TAGS[1:]]
    assert tagger.predict_nbest([[]]) == [[([], 1.0)]] and tagger.predict_marginals([[]]) == [[]]
    assert tagger.predict(WORDS * 50) == TAGS * 50
    X, y = (np.array([[], *each], object) for each in (WORDS, TAGS))
    assert Tagger(batch_size=1, epochs=10).fit(X, y).score(X, y) == 1


def test_transitions_are_those_that_can_be_made(tagger):
    moves = tagger.transition_features_
    assert moves["B-PER", "E-PER"] > moves["B-PER", "I-PER"] and ("O", "I-PER") not in moves


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"model": "forest"}, WORDS, TAGS, "model must be 'bilstm' or 'linear', not 'forest'"),
        ({"epochs": 0}, WORDS, TAGS, "epochs must be an integer of 1 or more"),
        ({"dropout": 1}, WORDS, TAGS, "dropout must be in"),
        ({"learning_rate": 1e38}, WORDS, TAGS, "diverged"),
        ({}, ["in Paris"], [["O", "O"]], r"X\[0\] is 'in Paris', but it must be a list of one sentence's tokens"),
        ({}, [type("Frame", (list,), {"columns": ["word"]})(["word"])], [["O"]], r"X\[0\] is a data frame"),
        ({}, WORDS, TAGS[:2], "3 sentences, but y has tags for 2"),
        ({}, WORDS, TAGS[::-1], r"sentence 0 has 5 tokens, but y\[0\] has 3 tags"),
        ({}, [["a", ("b", "c")]], [["O", "O"]], r"X\[0\]\[1\] is \('b', 'c'\), but this tagger reads a word"),
        ({}, [[("b", 3)]], [["O"]], "reads a tuple of 2 strings"),
        ({}, [[7]], [["O"]], r"X\[0\]\[0\] is 7, but a token is a word"),
        ({}, [[{}]], [["O"]], "some token must have a feature"),
        ({}, [["a"]], [[float("nan")]], r"y\[0\]\[0\] is nan"),
        ({}, [["a", "b"]], [["O", 1]], "all strings or all integers"),
        ({}, [["a"]], [[None]], "no labelled token"),
        ({}, [], [], "no labelled token"),
    ],
)
def test_bad_input_is_named_and_spoils_nothing(tagger, options, X, y, message):
    tagger = copy.deepcopy(tagger).set_params(**options)
    with pytest.raises(ValueError, match=rf"{message}.*\n  at .*test_estimator.py"):
        tagger.fit(X, y)
    assert tagger.classes_ == ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]


def test_a_private_file_stays_private(tagger, tmp_path):
    (path := tmp_path / "tagger").touch(0o600)
    tagger.save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and Tagger.load(path).classes_ == tagger.classes_


def test_a_failed_save_keeps_the_old_file(tagger, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "tagger").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*tagger'"):
        tagger.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "needs a newer graphcore"), ({"width": 10**9}, "not a whole"), ({"tags": ["O"]}, "not a whole")],
)
def test_a_file_that_cannot_be_right_is_refused(tagger, tmp_path, change, message):
    tagger.save(path := tmp_path / "tagger.npz")
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {"about": json.dumps(json.loads(arrays["about"].item()) | change).encode()})
    with pytest.raises(ValueError, match=message):
        Tagger.load(path)
