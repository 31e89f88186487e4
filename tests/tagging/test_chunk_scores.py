import pytest

from graphcore.tagging import chunk_f1
from graphcore.tagging.schemes import Notation, find_scheme
from graphcore.tagging.scoring import summary

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("spelling", ["{0}-{1}", "{0}_{1}", "{1}-{0}", "{1}_{0}"])
@pytest.mark.parametrize("letters", ["IIBOIIII", "BIBOBIIB", "BESOBIES", "BLUOBILU", "BESOBMES", "BEIOIIIE"])
def test_every_scheme_and_spelling_gives_the_same_chunks(letters, spelling):
    kinds = ["A", "A", "A", "", "X-Y", "X-Y", "X-Y", "A"]
    tags = [spelling.format(letter, kind) if kind else "O" for letter, kind in zip(letters, kinds, strict=True)]
    notation = Notation.of(tags)
    assert not notation.problem
    assert notation.chunks(tags) == [(0, 2, "A"), (2, 3, "A"), (4, 7, "X-Y"), (7, 8, "A")]


def test_a_type_may_look_like_a_letter():
    for tags in (["S-B", "S-I"], ["B-S", "I-S"]):
        assert Notation.of(tags).chunks(tags) == [(0, 2, "S")]


def test_scores():
    gold = [["B-A", "I-A", "B-B"], ["I-B", "O"]]  # three chunks: none runs on into the next sentence
    predicted = [["B-A", "B-A", "B-B"], ["B-B", "O"]]  # four, of which two are right
    assert summary(gold, predicted, ["B-A", "B-B", "O"]) == "accuracy 60.00 f1 57.14"
    assert chunk_f1(gold, predicted) == pytest.approx(4 / 7)
    assert chunk_f1([list("BMES")], [list("BESS")]) == pytest.approx(2 / 5)
    assert summary([["B-A", "stray"]], [["B-A", "O"]], ["B-A", "O"]) == "accuracy 50.00 f1 100.00"
    assert summary([["O"]], [["O"]], ["B-A", "O"]).startswith("no F1: there are no chunks")


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        (["O"], "no tag but O"),
        (["NOUN", "INTJ"], "such as 'INTJ' do not mark chunks"),
        ([0, 1], "such as 0 do not mark chunks"),
        (["B-a", "I-a", "0"], "the tag '0' is not in the scheme"),
        (["B-a", "I-a", "b-B"], "the tag 'b-B' is not in the scheme or the spelling"),
        (["S", "L", "O", "N"], "is not in the scheme"),
        (["B-a", None], "unlabelled"),
    ],
)
def test_it_says_why_there_is_no_f1(tags, reason):
    with pytest.raises(ValueError, match=f"no F1: .*{reason}"):
        chunk_f1([tags], [tags])


@pytest.mark.parametrize(
    ("paths", "scheme"),
    [
        (["B-a I-a O", "B-b"], "IOB2"),
        (["a-B a-I O"], "IOB2"),
        (["? I-a O", "B-a ?"], "IOB2"),
        (["? a_M ?", "b_S"], "BMES"),
        (["I-a B-a O"], "IOB1"),
        (["I-a O B-a"], None),
        (["B-a E-a", "S-a"], "IOBES"),
        (["B L U"], "BILOU"),
        (["B M E S"], "BMES"),
        (["B E"], None),
        (["NOUN VERB"], None),
    ],
)
def test_the_scheme_is_the_one_that_training_keeps_to(paths, scheme):
    paths = [[None if tag == "?" else tag for tag in path.split()] for path in paths]
    assert find_scheme(paths, sorted({tag for path in paths for tag in path if tag}))[0] == scheme
