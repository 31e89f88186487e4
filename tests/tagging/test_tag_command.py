import io
import re
import subprocess
import sys

import numpy as np
import pytest
import tag_sequences
from support.corpora import COLUMNS, CONLLU

from graphcore import cli
from graphcore.tagging import Tagger
from graphcore.tagging.command import spacing, steps
from graphcore.tagging.models import BiLSTM

pytestmark = pytest.mark.cpu_only  # the tagger names its own place


@pytest.fixture
def run(capsys):
    def run(*argv):
        tag_sequences.main([str(argument) for argument in argv])
        return capsys.readouterr().out.splitlines()

    return run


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
    reason = "no F1: tags such as 'AUX' do not mark chunks, as B-PER, B_PER and PER-B do"
    assert lines[1:] == ["held out: 2 sentences, 6 tokens", reason, "accuracy 100.00"]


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


def test_with_no_files_it_restores_spaces(run, monkeypatch):
    for size, value in {"EMBEDDING": 32, "HIDDEN": 32, "LAYERS": 1, "DROPOUT": 0.1}.items():  # a tenth of the work
        monkeypatch.setattr(BiLSTM, size, value)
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
        (["--model", "forest"], "--model must be bilstm or linear"),
        (["--train", train, "--word-column", 0], "columns count from 1"),
        (["--tag-column", 2], "--tag-column describes the rows"),
    ]:
        with pytest.raises(SystemExit):
            run(*options)
        assert message in capsys.readouterr().err


def test_chunks_are_well_formed_and_come_with_confidences(write, run, tmp_path):
    train, saved = write("the B-NP\ncat I-NP\n\nran O\n\n" * 20), tmp_path / "tagger"
    run("--model", "linear", "--train", train, "--save", saved)
    lines = run("--load", saved, "--tag-text", write("cat\nthe cat", "new.txt"), "--confidence")
    (_, alone, _), _, (_, inside, chance) = (line.split("\t") for line in lines if line)
    assert alone != "I-NP" == inside and 0.9 < float(chance) <= 1


def test_a_long_file_is_tagged_in_groups_as_it_would_be_whole(write, run, tmp_path, monkeypatch):
    train, saved = write(COLUMNS), tmp_path / "tagger"
    run("--model", "linear", "--train", train, "--test", train, "--save", saved)
    new = write((COLUMNS + "\n") * 4, "new.txt")
    commands = [("--load", saved, "--test", new), ("--load", saved, "--tag", new, "--confidence")]
    whole = [run(*command) for command in commands]
    monkeypatch.setattr(steps, "_GROUP", 3)
    assert [run(*command) for command in commands] == whole


@pytest.fixture
def learn(write, run):
    """What is printed when the linear model learns a sentence, repeated, and is scored on `test`."""

    def learn(train, test=None, *options):
        files = "--train", write((train + "\n") * 40), "--test", write(test or train, "test.txt")
        return run("--model", "linear", "--epochs", 5, *files, *options)

    return learn


def test_bmes_entities_get_an_f1(learn):
    learnt = "东 B-LOC\n山 M-LOC\n岛 E-LOC\n有 O\n雨 S-SKY\n"
    assert learn(learnt, learnt.replace("S-SKY", "O"))[-1].endswith("f1 66.67")


def test_tags_with_the_letter_last_get_an_f1(learn):
    learnt = "红 FOOD-B\n茶 FOOD-I\n很 O\n香 TASTE-B\n"
    assert learn(learnt, learnt.replace("TASTE-B", "O"))[-1].endswith("f1 66.67")


def test_a_comment_as_wide_as_a_row_is_not_a_token(learn):
    lines = learn("# id 17\tdomain=train\nGreen\tB-PROD\ntea\tI-PROD\nhere\tO\n#sale\tO\n")
    assert lines[0] == "train: 40 sentences, 160 tokens, 3 tags" and lines[-1].endswith("f1 100.00")


def test_comments_above_sentences_are_skipped(learn):
    lines = learn("#\tfrom a brochure\t[spring]\t\nSee\tV\tx\tO\n#\tS\tx\tO\nMars\tN\tx\tB-LOC\n")
    assert lines[0] == "train: 40 sentences, 120 tokens, 2 tags"


def test_a_space_may_be_a_token(learn):
    lines = learn("甲\tB-ORG\n \tO\n乙\tB-ORG\n")
    assert lines[0] == "train: 40 sentences, 120 tokens, 2 tags" and lines[-1].endswith("f1 100.00")


def test_the_chosen_columns_hold_for_every_file(learn, write):
    rows = "#\tsource\t[date]\t\n1\tin\tO\tO\n2\tBonn\tB-LOC\tO\n"
    assert "--word-column" in learn(rows)[1]
    assert learn(rows, rows, "--word-column", 2, "--tag-column", 3)[-1] == "accuracy 100.00 f1 100.00"
    for new in (rows, "1 in\n2 Bonn\n"):
        tagged = learn(rows, rows, "--word-column", 2, "--tag-column", -2, "--tag", write(new, "new.txt"))
        assert tagged == ["in\tO", "Bonn\tB-LOC", ""]


def test_a_tagger_for_running_text_reads_only_the_words(write, run, tmp_path, monkeypatch):
    train, saved = write("in IN O\nBonn NNP B-LOC\n\n" * 20), tmp_path / "tagger"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"in Bonn\n")))
    assert run("--model", "linear", "--train", train, "--save", saved, "--tag-text", "-")[1] == "Bonn\tB-LOC"
    assert run("--load", saved, "--test", train)[-1] == "accuracy 100.00 f1 100.00"


def test_unlabelled_tokens_are_not_scored(learn):
    lines = learn("in O\nBonn ?\n\nin ?\nBonn B-LOC\n", None, "--unlabelled", "?")
    assert lines[-2:] == ["no F1: some tokens are unlabelled, so not all chunks are known", "accuracy 100.00"]


def test_graphcore_tag_opens_what_the_estimator_saved(write, tmp_path, monkeypatch, capsys):
    def tag(X):
        Tagger().fit(X, [["O", "B-LOC"]]).save(tmp_path / "tagger.npz")
        options = ["--load", str(tmp_path / "tagger.npz"), "--tag-text", str(write("in Bonn"))]
        monkeypatch.setattr(sys, "argv", ["graphcore", "tag", *options])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    assert (tag([["in", "Bonn"]]), capsys.readouterr().out) == (None, "in\tO\nBonn\tB-LOC\n\n")
    assert "reads feature dicts" in tag([[{"w": "in"}, {"w": "Bonn"}]])


def test_the_options_load_nothing_and_a_missing_extra_is_named():
    code = "import sys, graphcore.cli as cli; print('numpy' in sys.modules); sys.modules['tqdm'] = None; cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "tag"], capture_output=True, text=True)
    assert done.stdout == "False\n" and done.stderr.endswith("pip install 'graphcore-fluid[tagging]'\n")
