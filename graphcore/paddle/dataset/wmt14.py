"""A part of WMT 2014, French to English. A sample is the source's ids, the target's, and the target's next ids."""

import itertools
from collections.abc import Iterator
from typing import Any

from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import member_lines, members, sentence_pairs

__all__ = ["get_dict", "test", "train"]

URL_TRAIN, MD5_TRAIN = "http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz", "0791583d57d5beb693b9414c5b36798c"

START, END, UNK, UNK_IDX = "<s>", "<e>", "<unk>", 2

_LONGEST = 80


def _vocabulary(archive: str, name: str, size: int) -> dict[str, int]:
    lines = itertools.islice(member_lines(archive, name), size)
    return {line.strip().decode(): number for number, line in enumerate(lines)}


def reader_creator(tar_file: str, file_name: str, dict_size: int) -> Reader:
    """A reader of the archive's files whose names end in `file_name`. It skips pairs of over 80 ids."""

    def samples() -> Iterator[tuple[list[int], ...]]:
        source_ids, target_ids = (_vocabulary(tar_file, name, dict_size) for name in ("src.dict", "trg.dict"))
        for _, file in members(tar_file, lambda name: name.endswith(file_name)):
            for source_words, target_words in sentence_pairs(file):
                source = [source_ids.get(word, UNK_IDX) for word in (START, *source_words, END)]
                target = [target_ids.get(word, UNK_IDX) for word in target_words]
                if max(len(source), len(target)) <= _LONGEST:
                    yield source, [target_ids[START], *target], [*target, target_ids[END]]

    return samples


def train(dict_size: int) -> Reader:
    return reader_creator(fetch(), "train/train", dict_size)


def test(dict_size: int) -> Reader:
    return reader_creator(fetch(), "test/test", dict_size)


def gen(dict_size: int) -> Reader:
    return reader_creator(fetch(), "gen/gen", dict_size)


def get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], ...]:
    """The source's and the target's word for each id, or without `reverse`, their id for each word."""
    archive = fetch()
    both = tuple(_vocabulary(archive, name, dict_size) for name in ("src.dict", "trg.dict"))
    return tuple({number: word for word, number in ids.items()} for ids in both) if reverse else both


def fetch() -> str:
    return common.download(URL_TRAIN, "wmt14", MD5_TRAIN)
