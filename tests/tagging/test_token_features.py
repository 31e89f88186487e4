import collections
import sys
import types

import numpy as np
import pytest
from support.corpora import SENTENCES

from graphcore.tagging.features.dicts import DictFeatures
from graphcore.tagging.features.signatures import MISSING, SignatureTable
from graphcore.tagging.features.templates import TemplateFeatures, shape, window_templates
from graphcore.tagging.sentences import Sentences

pytestmark = pytest.mark.cpu_only


def template_ids(features, X):
    return features.encode(Sentences.of(X)).ids.reshape(-1, len(features.templates))


def test_shapes_need_no_alphabet():
    assert shape("Paris") == shape("Москва") != shape("paris")


def test_features_do_not_see_other_sentences():
    features = TemplateFeatures.learn(window_templates(2), Sentences.of(SENTENCES * 2))
    assert template_ids(features, SENTENCES)[2:].tolist() == template_ids(features, SENTENCES[1:]).tolist()


def test_new_words_get_ids_of_their_own():
    features = TemplateFeatures.learn(window_templates(1), Sentences.of([["a", "z"]] * 2))
    known, new = (template_ids(features, [list(text)]) for text in ("az", "語語"))
    here = [index for index, template in enumerate(features.templates) if any(at == 0 for _, at in template)]
    assert not set(known[:, here].flat) & set(new[:, here].flat)
    assert new.max() < features.count


def read(tokens, trained=None):
    """Each token's features by name, with what they count for."""
    features = DictFeatures.learn(Sentences.of([trained or tokens]))
    ids, starts, values = features.encode(Sentences.of([tokens]))
    values = features.scales[ids] * (1 if values is None else values)
    named = np.array([(features.names[i], value) for i, value in zip(ids, values, strict=True)], object)
    return [dict(each.tolist()) for each in np.split(named, starts[1:-1])]


@pytest.mark.parametrize(
    ("token", "features"),
    [
        ({"a": "x", "b": True, "c": False, "d": -4, "e": 0.5, "": ""}, {"a:x": 1, "b": 1, "d": -4, "e": 0.5, ":": 1}),
        ({"a": np.float32(0.5), "b": np.True_, "c": np.int64(2)}, {"a": 0.5, "b": 1, "c": 2}),
        ({np.str_("a"): np.str_("x"), "b": np.uint8(2), "c": 2**70}, {"a:x": 1, "b": 2, "c": 2**70}),
        ({"a": {"b": "x", "c": 2}, "d": ["p", "q"], "e": {"r"}}, {"a:b:x": 1, "a:c": 2, "d:p": 1, "d:q": 1, "e:r": 1}),
        (["w=a", "BOS"], {"w=a": 1, "BOS": 1}),
        (["w=a", "BOS", "BOS"], {"w=a": 1, "BOS": 2}),
        (collections.Counter("aab"), {"a": 2, "b": 1}),
        (types.MappingProxyType({"a": "x"}), {"a:x": 1}),
    ],
)
def test_features_mean_what_they_do_in_crfsuite(token, features):
    assert read([token, {}]) == [features, {}]


def test_only_what_training_saw_is_known():
    trained = [{"a": "b", "n": 2.0, "w": "ab", "s": ""}]
    tokens = [{"b": "a"}, {"a": 1.0, "s": 1.0, "n": "2.0"}, {"w": "\u6261"}, {"new": "b", "n": 8, "a": "b"}]
    assert read(tokens, trained) == [{}, {}, {}, {"n": 8, "a:b": 1}]


def test_many_features_match_a_plain_look_up():
    random = np.random.default_rng(0)
    trained, tokens = (
        [{f"k{k}": f"v{random.integers(300)}" for k in random.integers(9, size=4)} for _ in range(500)] for _ in "ab"
    )
    known = {entry for token in trained for entry in token.items()}
    assert read(tokens, trained) == [{f"{k}:{v}": 1 for k, v in each.items() if (k, v) in known} for each in tokens]


def test_signatures_that_want_one_slot_are_kept_apart():
    crowd = np.array([0, -1, 15, 2**40, 2**41 + 15])
    assert SignatureTable(crowd).find(np.append(crowd, 2**42)).tolist() == [0, 1, 2, 3, 4, MISSING]


def test_reading_leaves_reference_counts_as_they_were():
    token = {"key": "value", "number": np.float32(2)}
    features, watched = DictFeatures.learn(Sentences.of([[token]])), [token, np.float32, *token.values()]
    before = list(map(sys.getrefcount, watched))
    features.encode(Sentences.of([[token] * 1000]))
    np.testing.assert_allclose(list(map(sys.getrefcount, watched)), before, atol=100)


def endless():
    nest = {}
    nest["a"] = nest
    return nest


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ({"a": None}, "'a' must be a string, number, list or dict, not None"),
        ({"a": float("nan")}, "'a' must be a finite float32"),
        ({"a": 1e300}, "'a' must be a finite float32"),
        ({"a": 10**400}, "'a' must be a finite float32"),
        ({3: "x"}, "name must be a string, not 3"),
        (endless(), "nested only 32 deep"),
        ("word", "reads a dict or a list of features"),
    ],
)
def test_a_bad_feature_is_named_with_its_place(token, message):
    with pytest.raises(ValueError, match=rf"X\[2\]\[1\] is .*{message}"):
        DictFeatures.learn(Sentences.of([[{"a": "x"}], [], [{}, token]]))
