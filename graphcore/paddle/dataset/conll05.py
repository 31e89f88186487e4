"""The test set of CoNLL-2005, for labelling semantic roles. A sample is one predicate of one sentence."""

import gzip
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import member_lines

__all__ = ["get_dict", "get_embedding", "test"]

_PREFIX = "http://paddlemodels.bj.bcebos.com/conll05st"
DATA_URL, DATA_MD5 = _PREFIX + "/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"
WORDDICT_URL, WORDDICT_MD5 = _PREFIX + "%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"
VERBDICT_URL, VERBDICT_MD5 = _PREFIX + "%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"
TRGDICT_URL, TRGDICT_MD5 = _PREFIX + "%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"
EMB_URL, EMB_MD5 = _PREFIX + "%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"

UNK_IDX = 0


def _entries(filename: str) -> list[str]:
    with Path(filename).open(encoding="utf-8-sig") as file:
        return [line.strip() for line in file]


def load_dict(filename: str) -> dict[str, int]:
    """Each line's word, with the line's number."""
    return {word: number for number, word in enumerate(_entries(filename))}


def load_label_dict(filename: str) -> dict[str, int]:
    """Ids as `chunk_eval` reads them: B and I of each role, then O. Roles are sorted, so that every process agrees."""
    roles = sorted({label[2:] for label in _entries(filename) if label.startswith(("B-", "I-"))})
    labels = [f"{position}-{role}" for role in roles for position in "BI"]
    return {label: number for number, label in enumerate([*labels, "O"])}


def _bio_labels(brackets: Iterable[str]) -> list[str]:
    """A column such as `(A0*`, `*)`, `*`, `(V*)` becomes B-A0, I-A0, O, B-V."""
    labels, role = [], None
    for cell in brackets:
        if not (parts := re.fullmatch(r"(?:\((.+?))?\*(\)*)", cell)):
            raise RuntimeError(f"{cell!r} is not a role in CoNLL-2005's brackets")
        opened, closed = parts.groups()
        labels.append(f"B-{opened}" if opened else f"I-{role}" if role else "O")
        role = None if closed else opened or role
    return labels


def corpus_reader(data_path: str, words_name: str, props_name: str) -> Reader:
    """A reader of words, predicate and labels, from two gzipped files of columns in a tar archive."""

    def rows(name: str) -> list[list[str]]:
        return [line.decode().split() for line in gzip.decompress(b"".join(member_lines(data_path, name))).splitlines()]

    def propositions() -> Iterator[tuple[list[str], str, list[str]]]:
        table = (word + roles for word, roles in zip(rows(words_name), rows(props_name), strict=False))
        for is_sentence, sentence in itertools.groupby(table, key=bool):
            if is_sentence:
                words, lemmas, *columns = zip(*sentence, strict=True)
                for predicate, column in zip([lemma for lemma in lemmas if lemma != "-"], columns, strict=False):
                    yield list(words), predicate, _bio_labels(column)

    return propositions


def reader_creator(
    corpus_reader: Reader, word_dict: dict[str, int], predicate_dict: dict[str, int], label_dict: dict[str, int]
) -> Reader:
    """A reader of nine lists, each as long as the sentence.

    They are the words; the five words around the predicate, each repeated; the predicate, repeated; a mark on those
    five words; and the labels.
    """

    def samples() -> Iterator[tuple[list[Any], ...]]:
        for words, predicate, labels in corpus_reader():
            verb, length = labels.index("B-V"), len(words)
            context = ["bos", "bos", *words, "eos", "eos"][verb : verb + 5]
            yield (
                [word_dict.get(word, UNK_IDX) for word in words],
                *[[word_dict.get(word, UNK_IDX)] * length for word in context],
                [predicate_dict.get(predicate)] * length,
                [int(abs(position - verb) <= 2) for position in range(length)],
                [label_dict.get(label) for label in labels],
            )

    return samples


def get_dict() -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
    """The ids of words, of predicates and of labels."""
    return (
        load_dict(common.download(WORDDICT_URL, "conll05st", WORDDICT_MD5)),
        load_dict(common.download(VERBDICT_URL, "conll05st", VERBDICT_MD5)),
        load_label_dict(common.download(TRGDICT_URL, "conll05st", TRGDICT_MD5)),
    )


def get_embedding() -> str:
    """The path of the trained word vectors: 16 bytes of header, then 32 float32 for each word."""
    return common.download(EMB_URL, "conll05st", EMB_MD5)


def test() -> Reader:
    """The Wall Street Journal's section. The training set is not free."""
    words, props = (f"conll05st-release/test.wsj/{kind}/test.wsj.{kind}.gz" for kind in ("words", "props"))
    return reader_creator(corpus_reader(common.download(DATA_URL, "conll05st", DATA_MD5), words, props), *get_dict())


def fetch() -> None:
    test()
    get_embedding()
