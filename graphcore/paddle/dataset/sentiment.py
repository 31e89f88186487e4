"""Pang and Lee's 2,000 film reviews. A sample is a review's word ids, and 0 if it is negative or 1 if it is positive.

Unlike those of the other data sets, `train` and `test` are readers themselves.
"""

import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterator

from graphcore.paddle.dataset import common

__all__ = ["get_word_dict", "test", "train"]

URL, MD5 = "https://corpora.bj.bcebos.com/movie_reviews%2Fmovie_reviews.zip", "155de2b77c6834dd8eea7cbe88e93acb"

NUM_TRAINING_INSTANCES, NUM_TOTAL_INSTANCES = 1600, 2000

# A run of letters and digits, or of punctuation, as NLTK splits this corpus.
_WORD = re.compile(r"\w+|[^\w\s]+")


def _reviews() -> list[list[list[str]]]:
    """The words of each negative review, and of each positive one."""
    with zipfile.ZipFile(fetch()) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".txt"))
        return [
            [_WORD.findall(archive.read(name).decode()) for name in names if name.startswith(f"movie_reviews/{mood}/")]
            for mood in ("neg", "pos")
        ]


def _ranked(reviews: list[list[list[str]]]) -> list[tuple[str, int]]:
    counts = Counter(word for words in itertools.chain(*reviews) for word in words)
    return [(word, number) for number, (word, _) in enumerate(counts.most_common())]


def get_word_dict() -> list[tuple[str, int]]:
    """Each word with its id, commonest first."""
    return _ranked(_reviews())


def load_sentiment_data() -> list[tuple[list[int], int]]:
    """All samples, negative and positive by turns."""
    reviews = _reviews()
    ids = dict(_ranked(reviews))
    pairs = zip(*reviews, strict=False)
    return [([ids[word.lower()] for word in words], label) for pair in pairs for label, words in enumerate(pair)]


def train() -> Iterator[tuple[list[int], int]]:
    return iter(load_sentiment_data()[:NUM_TRAINING_INSTANCES])


def test() -> Iterator[tuple[list[int], int]]:
    return iter(load_sentiment_data()[NUM_TRAINING_INSTANCES:])


def fetch() -> str:
    return common.download(URL, "corpora", MD5, "movie_reviews.zip")
