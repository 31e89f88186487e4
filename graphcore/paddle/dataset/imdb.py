"""Film reviews from IMDB. A sample is a review's word ids, and 0 if it is positive or 1 if it is negative."""

import re
import string
from collections import Counter
from collections.abc import Iterator

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import Vocabulary, by_frequency, members

__all__ = ["build_dict", "test", "train"]

URL, MD5 = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a"

_PUNCTUATION = string.punctuation.encode()


def _words(review: bytes) -> list[bytes]:
    return review.translate(None, _PUNCTUATION).lower().split()


def tokenize(pattern: re.Pattern[str]) -> Iterator[list[bytes]]:
    """The words of each review whose path matches, in lower case and without punctuation."""
    return (_words(file.read()) for _, file in members(fetch(), pattern.match))


def build_dict(pattern: re.Pattern[str], cutoff: int) -> Vocabulary:
    """Ids for the words that those reviews use more than `cutoff` times."""
    counts = Counter[bytes]()
    for words in tokenize(pattern):
        counts.update(words)
    return by_frequency(counts, cutoff)


def word_dict() -> Vocabulary:
    """Ids for the words that the labelled reviews use more than 150 times."""
    return build_dict(re.compile(r"aclImdb/(train|test)/(pos|neg)/.*\.txt$"), 150)


def reader_creator(pos_pattern: re.Pattern[str], neg_pattern: re.Pattern[str], word_idx: Vocabulary) -> Reader:
    """A reader of all the positive reviews, and then all the negative ones."""
    unknown = word_idx["<unk>"]
    samples = [
        ([word_idx.get(word, unknown) for word in _words(file.read())], 0 if pos_pattern.match(name) else 1)
        for name, file in members(fetch(), lambda name: pos_pattern.match(name) or neg_pattern.match(name))
    ]
    samples.sort(key=lambda sample: sample[1])
    return lambda: (sample for sample in samples)


def _part(part: str, word_idx: Vocabulary) -> Reader:
    positive, negative = (re.compile(rf"aclImdb/{part}/{mood}/.*\.txt$") for mood in ("pos", "neg"))
    return reader_creator(positive, negative, word_idx)


def train(word_idx: Vocabulary) -> Reader:
    return _part("train", word_idx)


def test(word_idx: Vocabulary) -> Reader:
    return _part("test", word_idx)


def fetch() -> str:
    return common.download(URL, "imdb", MD5)
