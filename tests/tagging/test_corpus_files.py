import gzip
import re

import pytest
from support.corpora import COLUMNS, CONLLU, SENTENCES, TAGS, conllu_row

from graphcore.tagging import CorpusError, read_corpus
from graphcore.tagging.corpus import read_untagged
from graphcore.tagging.text import Tokenizer

pytestmark = pytest.mark.cpu_only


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
        "Word POS NER_tag\n" + COLUMNS,
        "token\tpos\tlabel\n" + COLUMNS.replace(" ", "\t"),
        "-DOCSTART- -X- -X- O\n\n" + COLUMNS.replace("\n\n", "\n-DOCSTART-\n"),
    ],
)
def test_columns_read_the_same_however_they_were_saved(write, text):
    assert read_corpus(write(text)) == (SENTENCES, TAGS)


def test_gzip_and_other_encodings(write):
    assert read_corpus(write(gzip.compress(COLUMNS.encode()), "corpus.gz")) == (SENTENCES, TAGS)
    assert read_corpus(write("año O".encode("latin-1")), "latin-1") == ([["año"]], [["O"]])


@pytest.mark.parametrize("row", ["New York\tB", "1\xa0000\tB", "1\xa0000 B", "\xa0\tB", "a\u2028b\x85c B", '"\tB'])
def test_words_stay_whole(write, row):
    assert read_corpus(write(row)) == ([[row[:-2]]], [["B"]])


@pytest.mark.parametrize("name", ["corpus.conllu", "corpus.txt"])
def test_conllu_gives_only_words_and_upos(write, name):
    assert read_corpus(write(CONLLU, name)) == ([["do", "#", "1 000"]], [["AUX", "SYM", "NUM"]])


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (COLUMNS + "oops NN\n", "a.txt", "a.txt:7: expected 3 column.* found 2"),
        ("oops NN\n" + COLUMNS, "a.txt", "a.txt:1: expected 3 column.* found 2"),
        ("just\nwords\n", "a.txt", "a.txt:1: expected 2 column.* found 1"),
        ("in\tO\nNew York\n.\tO\n", "a.txt", "a.txt:2: expected a tab"),
        (CONLLU + "4\tshort\n", "a.txt", "a.txt:7: expected the 10 columns of CoNLL-U, found 2"),
        (conllu_row("one", "a", "DET"), "a.conllu", "a.conllu:1: 'one' is not"),
        (conllu_row("1", "a", "_"), "a.conllu", "a.conllu:1: 'a' has no UPOS"),
        (b"a O\r\n\r\na\xf1o O\r\n", "a.txt", "a.txt:3: this is not utf-8 text"),
        ("a\tO\n\tO\n", "a.txt", "a.txt:2: expected 2 column"),
        (" a O\n b\n", "a.txt", "a.txt:2: expected 2 column"),
        ("a O\n# in the middle\nb O\n", "a.txt", "a.txt:2: expected 2 column"),
        ("", "a.txt", "a.txt: there are no tokens"),
        ("# only a comment\n\n", "a.conllu", "a.conllu: there are no tokens"),
        (COLUMNS, "a.gz", "a.gz: Not a gzipped file"),
        (gzip.compress(COLUMNS.encode(), mtime=0)[:-12], "a.gz", "a.gz: Compressed file ended"),
    ],
)
def test_bad_files_are_named_with_their_line(write, content, name, message):
    with pytest.raises(CorpusError, match=message):
        read_corpus(write(content, name))


@pytest.mark.parametrize("gap", [" ", "\t"])
@pytest.mark.parametrize(
    "comment", ["#", "# one two three", "# id=17", "# 17", "#id=3 lang=en", "# id 17\tdomain=train", "# a b\n#\n##"]
)
def test_comments_are_not_tokens(write, comment, gap):
    sentence = f"{comment}\ntea{gap}B-x\n#{gap}O\n\n"
    assert read_corpus(write(sentence * 2)) == ([["tea", "#"]] * 2, [["B-x", "O"]] * 2)
    assert read_untagged(write(sentence), 1) == [["tea", "#"]]


@pytest.mark.parametrize("gap", [" ", "\t"])
@pytest.mark.parametrize("row", [("#", "O"), ("#", "#"), ("#", "SYM"), ("#", "B-new"), ("#sale", "hashtag")])
def test_a_sentence_may_start_with_a_hash(write, row, gap):
    assert read_corpus(write(f"{gap.join(row)}\nnow{gap}O\n")) == ([[row[0], "now"]], [[row[1], "O"]])


def test_a_row_that_may_be_either_is_not_guessed(write):
    path = write("# newdoc\ntea noun\n")
    with pytest.raises(CorpusError, match=r":1: this may be a comment, or the word # with the new tag 'newdoc'"):
        read_corpus(path)
    assert read_corpus(path, comments=True).sentences == [["tea"]]
    assert read_corpus(path, comments=False).sentences == [["#", "tea"]]


@pytest.mark.parametrize("rows", ["a\tB\n \tO\n", "a B\n  O\n", "a O\n O\n", "a\tB\r\n \tO \r\n"])
def test_a_space_is_a_word(write, rows):
    sentences, tags = read_corpus(write(rows))
    assert (sentences, tags[0][1]) == ([["a", " "]], "O")


def test_columns_can_be_chosen(write):
    path = write("#\tsome source\t[2020]\t\n1\tBonn\tB-ORG\tB-LOC\n2\t \tO\tO\n3\t#\tO\tO\n")
    assert read_corpus(path, word_column=1, tag_column=2) == ([["Bonn", " ", "#"]], [["B-ORG", "O", "O"]])
    assert read_corpus(path, word_column=1).sentences[0][0] == ("Bonn", "B-ORG")
    assert read_corpus(path, word_column=-3, feature_columns=[0]).sentences[0][0] == ("Bonn", "1")
    assert read_corpus(write("O a\nB #\n"), word_column=1, tag_column=0) == ([["a", "#"]], [["O", "B"]])
    sentences, tags = read_corpus(write(CONLLU), tag_column=4, feature_columns=[2])
    assert (sentences[0][0], tags[0][0]) == (("do", "lemma"), "XPOS")


@pytest.mark.parametrize("text", [COLUMNS, CONLLU])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tag_column": 10}, "need 11 in a row"),
        ({"feature_columns": [-11]}, "need 11 in a row"),
        ({"word_column": 1, "tag_column": 1}, "cannot also be"),
        ({"feature_columns": [2], "tag_column": 2}, "cannot also be"),
    ],
)
def test_impossible_columns_are_refused(write, text, options, message):
    with pytest.raises(CorpusError, match=message):
        read_corpus(write(text), **options)


def test_a_mark_may_stand_for_an_unknown_tag(write):
    assert read_corpus(write("a ?\nb O\n"), unlabelled="?").tags == [[None, "O"]]
    assert read_corpus(write(CONLLU.replace("AUX", "_")), unlabelled="_").tags == [[None, "SYM", "NUM"]]


def test_rows_to_tag_may_have_tags_or_not(write):
    for text in (COLUMNS, re.sub(r" \S+\n", "\r\n", COLUMNS)):
        assert read_untagged(write(text), 2) == SENTENCES
    assert read_untagged(write(CONLLU.replace("AUX", "_")), 1) == [["do", "#", "1 000"]]
    assert read_untagged(write("# a comment\n#\n5\n\n#sale\n"), 1) == [["#", "5"], ["#sale"]]
    for text, found in [("in\nNew York\n.\n", ":2: .*found 2"), ("Running text here\n", ":1: .*found 3")]:
        with pytest.raises(CorpusError, match=found + "; for running text use --tag-text"):
            read_untagged(write(text), 1)


def test_text_is_cut_as_the_training_corpus_was():
    def tokens(text, *trained):
        return [[text[start:end] for start, end in line] for line in Tokenizer(*trained).sentences(text)]

    cut = ['"', "Well", "...", "the", "U.S.", "isn't", "(", "e-mail", ")", "3.14", ".", ":-)"]
    assert tokens("\"Well... the U.S. isn't (e-mail) 3.14. :-)\r\n\r\n ok", ["u.s.", ":-)"]) == [cut, ["ok"]]
    assert tokens("中文 分词", ["中", "文"]) == [["中", "文", "分", "词"]]
    assert tokens("中 分 \n", ["中", " "], True) == [["中", " ", "分"]]


def test_a_first_row_that_only_looks_like_titles_is_a_token(write):
    assert read_corpus(write("text label\nwords label\n")).sentences == [["text", "words"]]
    assert read_corpus(write("Word B-NP\nspread B-VP\n")).sentences == [["Word", "spread"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [('"He"\t"B-NP"\n"ran"\t"B-VP"\n', "in quotes"), ("He,B-NP\n", "tabs or spaces"), ("He;B-NP\n", "tabs or spaces")],
)
def test_what_a_spreadsheet_saves_is_refused_with_the_cause(write, text, cause):
    with pytest.raises(CorpusError, match=f":1: .*{cause}"):
        read_corpus(write(text))
