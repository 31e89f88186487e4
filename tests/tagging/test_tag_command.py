import gzip
import re

import numpy as np
import pytest
import tag_sequences
from tagging import scoring, spacing
from tagging.corpus import Corpus, CorpusError, read_corpus, read_untagged
from tagging.features import Features, shape, window_templates
from tagging.schemes import find_scheme
from tagging.text import read_text

pytestmark = pytest.mark.cpu_only  # the example names its own place

COLUMNS = "He PRP B-NP\npaid VBD B-VP\n\n# # B-NP\n5 CD I-NP\n\n"
SENTENCES = [[("He", "PRP", "B-NP"), ("paid", "VBD", "B-VP")], [("#", "#", "B-NP"), ("5", "CD", "I-NP")]]


def conllu_row(number, word, upos):
    return "\t".join([number, word, "lemma", upos, "XPOS", "Case=Nom", "0", "root", "_", "_"]) + "\n"


CONLLU = "# text = don't\n" + "".join(
    conllu_row(*row)
    for row in [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "#", "SYM"), ("2.1", "go", "_"), ("3", "1 000", "NUM")]
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="corpus.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def run(capsys):
    def run(*argv):
        tag_sequences.main([str(argument) for argument in argv])
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.parametrize(
    "text",
    [
        COLUMNS,
        "\ufeff" + COLUMNS,
        COLUMNS.replace("\n", "\r\n"),
        COLUMNS.replace("\n", "\r\r\n"),
        COLUMNS.replace("\n", "\r"),
        COLUMNS.replace(" ", "\t"),
        COLUMNS.replace(" ", "\t", 2),
        COLUMNS.replace(" ", "   "),
        COLUMNS.replace("\n", " \t\xa0\n"),
        "\n" + COLUMNS.replace("\n\n", "\n\n\n\n"),
        COLUMNS.rstrip(),
        "-DOCSTART- -X- -X- O\n\n" + COLUMNS.replace("\n\n", "\n-DOCSTART-\n"),
    ],
)
def test_columns_read_the_same_however_they_were_saved(write, text):
    assert read_corpus(write(text)).sentences == SENTENCES


def test_gzip_and_other_encodings(write):
    assert read_corpus(write(gzip.compress(COLUMNS.encode()), "corpus.gz")).sentences == SENTENCES
    assert read_corpus(write("año O".encode("latin-1")), "latin-1").sentences == [[("año", "O")]]


@pytest.mark.parametrize("row", ["New York\tB", "1\xa0000\tB", "1\xa0000 B", "\xa0\tB", "a\u2028b\x85c B", '"\tB'])
def test_words_stay_whole(write, row):
    assert read_corpus(write(row)).sentences == [[(row[:-2], "B")]]


@pytest.mark.parametrize("name", ["corpus.conllu", "corpus.txt"])
def test_conllu_gives_only_words_and_upos(write, name):
    assert read_corpus(write(CONLLU, name)).sentences == [[("do", "AUX"), ("#", "SYM"), ("1 000", "NUM")]]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (COLUMNS + "oops NN\n", "a.txt", "a.txt:7: expected 3 columns .* found 2"),
        ("oops NN\n" + COLUMNS, "a.txt", "a.txt:1: expected 3 columns .* found 2"),
        ("just\nwords\n", "a.txt", "a.txt:1: expected 2 columns .* found 1"),
        ("in\tO\nNew York\n.\tO\n", "a.txt", "a.txt:2: expected a tab"),
        (CONLLU + "4\tshort\n", "a.txt", "a.txt:7: expected the 10 columns of CoNLL-U, found 2"),
        (conllu_row("one", "a", "DET"), "a.conllu", "a.conllu:1: 'one' is not"),
        (conllu_row("1", "a", "_"), "a.conllu", "a.conllu:1: 'a' has no UPOS"),
        (b"a O\r\n\r\na\xf1o O\r\n", "a.txt", "a.txt:3: this is not utf-8 text"),
        ("", "a.txt", "a.txt: there are no tokens"),
        ("# only a comment\n\n", "a.conllu", "a.conllu: there are no tokens"),
        (COLUMNS, "a.gz", "a.gz: Not a gzipped file"),
        (gzip.compress(COLUMNS.encode(), mtime=0)[:-12], "a.gz", "a.gz: Compressed file ended"),
    ],
)
def test_bad_files_are_named_with_their_line(write, content, name, message):
    with pytest.raises(CorpusError, match=message):
        read_corpus(write(content, name))


@pytest.mark.parametrize(
    "tags",
    [
        "I-A I-A B-A O I-B I-B I-B I-A",
        "B-A I-A B-A O B-B I-B I-B B-A",
        "B-A E-A S-A O B-B I-B E-B S-A",
        "B-A L-A U-A O B-B I-B L-B U-A",
        "B-A E-A I-A O I-B I-B I-B E-A",
    ],
)
def test_every_scheme_gives_the_same_chunks(tags):
    assert scoring.marks_chunks(tags.split())
    assert scoring.chunks(tags.split()) == {(0, 2, "A"), (2, 3, "A"), (4, 7, "B"), (7, 8, "A")}


def test_scores():
    gold = [["B-A", "I-A", "B-B"], ["I-B", "O"]]  # three chunks: none runs on into the next sentence
    predicted = [["B-A", "B-A", "B-B"], ["B-B", "O"]]  # four, of which two are right
    assert scoring.summary(gold, predicted, chunked=True) == "accuracy 60.00 f1 57.14"
    assert scoring.summary(gold, predicted, chunked=False) == "accuracy 60.00"
    assert scoring.chunk_f1([["O"]], [["O"]]) == 0
    assert not any(map(scoring.marks_chunks, [["O"], ["NOUN", "INTJ"], ["S", "L", "O", "N"]]))


def test_shapes_need_no_alphabet():
    assert shape("Paris") == shape("Москва") != shape("paris")


def test_features_do_not_see_tags_or_other_sentences():
    features = Features.learn(window_templates(2), Corpus(SENTENCES * 2))
    together = features.encode(Corpus(SENTENCES))
    alone = features.encode(Corpus([[(*token[:-1], "?") for token in SENTENCES[1]]]))
    assert together[2:].tolist() == alone.tolist()


def test_new_words_get_ids_of_their_own():
    features = Features.learn(window_templates(1), Corpus([[("a", "X"), ("z", "Y")]] * 2))
    known, new = (features.encode(Corpus([[(word, "X") for word in text]])) for text in ("az", "語語"))
    here = [index for index, template in enumerate(features.templates) if any(at == 0 for _, at in template)]
    assert not set(known[:, here].flat) & set(new[:, here].flat)
    assert new.max() < features.count


@pytest.mark.parametrize("model", ["bilstm", "linear"])
def test_learns_chunks_and_counts_unseen_tags_as_errors(write, run, model):
    train = write(COLUMNS)
    assert run("--model", model, "--epochs", 60, "--train", train, "--test", train)[-1] == "accuracy 100.00 f1 100.00"
    test = write(COLUMNS.replace("B-VP", "B-NEW"), "test.txt")
    assert run("--model", model, "--epochs", 60, "--train", train, "--test", test)[-1] == "accuracy 75.00 f1 66.67"


def test_learns_transitions(write, run):
    # In the middle of these sentences, only the previous tag tells the tokens apart.
    path = write("x even\nx odd\n" * 8 + "\n")
    assert run("--model", "linear", "--train", path, "--test", path)[-1] == "accuracy 100.00"


def test_a_training_file_alone_is_split(write, run):
    lines = run("--model", "linear", "--train", write((CONLLU + "\n") * 20))
    assert lines[1:] == ["held out: 2 sentences, 6 tokens", "accuracy 100.00"]


def test_bad_input_ends_with_a_message(write, run, capsys):
    train = write(COLUMNS)
    with pytest.raises(SystemExit, match=r"test.txt has 1 column.*corpus.txt has 2"):
        run("--train", train, "--test", write("He B-NP\n", "test.txt"))
    with pytest.raises(SystemExit, match=r"missing.txt: No such file"):
        run("--train", train.with_name("missing.txt"))
    with pytest.raises(SystemExit, match="too few"):
        run("--train", write("He B-NP\n"))
    swapped = write("".join(f"O word{number}\n" for number in range(2001)))
    with pytest.raises(SystemExit, match="2001 tags"):
        run("--train", swapped, "--test", swapped)
    with pytest.raises(SystemExit):
        run("--test", train)
    assert "--test needs --train" in capsys.readouterr().err


def test_the_manual_is_held_out_cleanly():
    train, test = spacing.python_manual().hold_out()
    assert not set(map(tuple, train.sentences)) & set(map(tuple, test.sentences))


def test_with_no_files_it_restores_spaces(run):
    lines = run("--epochs", 3)
    assert any(line.startswith("-> ") for line in lines)
    assert float(re.fullmatch(r"accuracy (\S+) f1 \S+", lines[-1])[1]) > 84  # no spaces at all would score 81


def test_a_seed_fixes_the_bilstm(write, run, tmp_path):
    def weights(seed):
        run("--train", write(COLUMNS), "--epochs", 3, "--seed", seed, "--save", tmp_path / "tagger")
        with np.load(tmp_path / "tagger") as arrays:
            return arrays["lstm_0.w_0"].tobytes()

    assert weights(0) == weights(0) != weights(1)


def test_the_linear_model_restores_spaces_repeatably(run):
    options = ["--model", "linear", "--epochs", 3]
    lines = run(*options)
    assert float(re.fullmatch(r"accuracy (\S+) f1 \S+", lines[-1])[1]) > 92
    assert run(*options) == lines != run(*options, "--seed", 1)


def test_the_bilstm_sees_further_than_any_window(write, run):
    sentence = "{0} O\n" + "x O\n" * 5 + "y {0}\nx O\nx O\n\n"
    path = write((sentence.format("p") + sentence.format("q")) * 4)
    assert run("--train", path, "--test", path)[-1] == "accuracy 100.00"


@pytest.mark.parametrize("model", ["bilstm", "linear"])
def test_a_saved_tagger_tags_unknown_words_by_their_endings(write, run, tmp_path, model):
    stems = ["кот", "дом", "лес", "мир", "сад", "лист", "ход", "вид"]
    train = write("".join(f"{stem}ать VERB\n\n{stem}ость NOUN\n\n" for stem in stems))
    rows, saved = write("зубость\n\nзубать\n", "new.txt"), tmp_path / "tagger.npz"  # noqa: RUF001
    tagged = run("--model", model, "--epochs", 60, "--train", train, "--test", train, "--save", saved, "--tag", rows)
    assert [line.partition("\t")[2] for line in tagged] == ["NOUN", "", "VERB", ""]
    assert run("--load", saved, "--tag", rows) == run("--load", saved, "--tag-text", rows) == tagged
    assert run("--load", saved, "--test", train)[-1] == "accuracy 100.00"


def test_rows_to_tag_may_have_tags_or_not(write):
    words = [[token[:2] for token in sentence] for sentence in SENTENCES]
    for text in (COLUMNS, re.sub(r" \S+\n", "\r\n", COLUMNS)):
        assert [[token[:-1] for token in each] for each in read_untagged(write(text), 2).sentences] == words
    assert read_untagged(write(CONLLU.replace("AUX", "_")), 1).column(0) == ["do", "#", "1 000"]
    with pytest.raises(CorpusError, match=r":2: expected 1 column.*found 2; for running text use --tag-text"):
        read_untagged(write("in\nNew York\n.\n"), 1)


def test_text_is_cut_as_the_training_corpus_was(write):
    def tokens(text, words):
        return [[word for word, _ in sentence] for sentence in read_text(write(text), words).sentences]

    cut = ['"', "Well", "...", "the", "U.S.", "isn't", "(", "e-mail", ")", "3.14", ".", ":-)"]
    assert tokens("\ufeff\"Well... the U.S. isn't (e-mail) 3.14. :-)\r\n\r\nok", ["u.s.", ":-)"]) == [cut, ["ok"]]
    assert tokens("中文 分词", ["中", "文"]) == [["中", "文", "分", "词"]]


def test_saving_and_loading_fail_with_a_message(write, run, tmp_path, capsys):
    train, saved = write(COLUMNS), tmp_path / "tagger"
    run("--train", train, "--epochs", 1, "--save", saved)
    with pytest.raises(SystemExit, match="reads 2 columns, and text has only words"):
        run("--load", saved, "--tag-text", train)
    with pytest.raises(SystemExit, match=r"has 1 column.* the tagger reads 2"):
        run("--load", saved, "--test", write("He B-NP\n", "test.txt"))
    for damaged in (train, write(saved.read_bytes()[:-100], "short"), write("", "empty")):
        with pytest.raises(SystemExit, match="not a whole tagger"):
            run("--load", damaged, "--tag", train)
    for options, message in [
        (["--load", saved, "--epochs", 2], "--epochs is for training"),
        (["--train", train, "--save", train], "would overwrite"),
        (["--save", tmp_path / "missing" / "tagger"], "a folder that can be written to"),
    ]:
        with pytest.raises(SystemExit):
            run(*options)
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("paths", "scheme"),
    [
        (["B-a I-a O", "B-b"], "IOB2"),
        (["I-a B-a O"], None),
        (["B-a E-a", "S-a"], "IOBES"),
        (["B L U"], "BILOU"),
        (["B M E S"], "BMES"),
        (["B E"], None),
        (["NOUN VERB"], None),
    ],
)
def test_the_scheme_is_the_one_that_training_keeps_to(paths, scheme):
    corpus = Corpus([[("word", tag) for tag in path.split()] for path in paths])
    assert find_scheme(corpus, sorted(set(corpus.column(-1)))) == scheme


def test_chunks_are_well_formed_and_come_with_confidences(write, run, tmp_path):
    train, saved = write("the B-NP\ncat I-NP\n\nran O\n\n" * 20), tmp_path / "tagger"
    run("--model", "linear", "--train", train, "--save", saved)
    lines = run("--load", saved, "--tag-text", write("cat\nthe cat", "new.txt"), "--confidence")
    (_, alone, _), _, (_, inside, chance) = (line.split("\t") for line in lines if line)
    assert alone != "I-NP" == inside and 0.9 < float(chance) <= 1
