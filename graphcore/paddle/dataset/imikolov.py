"""The Penn Treebank's text for language models, as n-grams of word ids or as whole sentences."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from graphcore.errors import fail
from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import Vocabulary, by_frequency, member_lines

__all__ = ["build_dict", "test", "train"]

URL, MD5 = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz", "30177ea32e27c525793142b6bf2c8e2d"

_TRAIN, _TEST = "./simple-examples/data/ptb.train.txt", "./simple-examples/data/ptb.valid.txt"


class DataType:
    NGRAM = 1  # a sample is `n` ids in a row
    SEQ = 2  # a sample is a sentence's ids, and the ids that follow them; a positive `n` limits the length


def _sentences(filename: str) -> Iterator[list[bytes | str]]:
    return (["<s>", *line.split(), "<e>"] for line in member_lines(fetch(), filename))


def build_dict(min_word_freq: int = 50) -> Vocabulary:
    """Ids for the words that the training and test text use more than `min_word_freq` times."""
    counts = Counter(word for filename in (_TRAIN, _TEST) for words in _sentences(filename) for word in words)
    return by_frequency(counts, min_word_freq)


def reader_creator(filename: str, word_idx: Vocabulary, n: int, data_type: int) -> Reader:
    if data_type not in (DataType.NGRAM, DataType.SEQ):
        raise fail(f"data_type must be DataType.NGRAM or DataType.SEQ, not {data_type!r}")
    if data_type == DataType.NGRAM and n < 0:
        raise fail(f"n, the length of an n-gram, cannot be {n}")

    def samples() -> Iterator[tuple[Any, ...]]:
        unknown = word_idx["<unk>"]
        for words in _sentences(filename):
            ids = [word_idx.get(word, unknown) for word in words]
            if data_type == DataType.NGRAM:
                yield from (tuple(ids[start : start + n]) for start in range(len(ids) - n + 1))
            elif n <= 0 or len(ids) - 1 <= n:
                yield ids[:-1], ids[1:]

    return samples


def train(word_idx: Vocabulary, n: int, data_type: int = DataType.NGRAM) -> Reader:
    return reader_creator(_TRAIN, word_idx, n, data_type)


def test(word_idx: Vocabulary, n: int, data_type: int = DataType.NGRAM) -> Reader:
    return reader_creator(_TEST, word_idx, n, data_type)


def fetch() -> str:
    return common.download(URL, "imikolov", MD5)
