"""Multi30K from WMT 2016, English and German. A sample is the source's ids, the target's, and the target's next ids."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from graphcore.errors import fail
from graphcore.fluid.io.decorators import Reader
from graphcore.paddle.dataset import common
from graphcore.paddle.dataset._files import member_lines, sentence_pairs

__all__ = ["fetch", "get_dict", "test", "train", "validation"]

DATA_URL, DATA_MD5 = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz", "0c38be43600334966403524a40dcd81e"

TOTAL_EN_WORDS, TOTAL_DE_WORDS = 11250, 19220
START_MARK, END_MARK, UNK_MARK = "<s>", "<e>", "<unk>"

_START, _END, _UNKNOWN = range(3)


def _column(lang: str) -> int:
    if lang not in ("en", "de"):
        raise fail(f"the language must be 'en' or 'de', not {lang!r}")
    return int(lang == "de")


def _vocabulary(archive: str, lang: str, size: int) -> dict[str, int]:
    """The three marks, then the training text's commonest words."""
    column = _column(lang)
    size = min(size, (TOTAL_EN_WORDS, TOTAL_DE_WORDS)[column])
    # Fluid keeps its list here. On Python 2 it broke ties in another order, which models trained then depend on.
    saved = os.path.join(common.DATA_HOME, "wmt16", f"{lang}_{size}.dict")
    words = []
    if os.path.isfile(saved):
        with open(saved, "rb") as file:
            words = [line.strip().decode() for line in file]
    if len(words) != size:
        counts = Counter(word for pair in sentence_pairs(member_lines(archive, "wmt16/train")) for word in pair[column])
        words = [START_MARK, END_MARK, UNK_MARK, *(word for word, _ in counts.most_common(size - 3))]
    return {word: number for number, word in enumerate(words)}


def reader_creator(tar_file: str, file_name: str, src_dict_size: int, trg_dict_size: int, src_lang: str) -> Reader:
    column = _column(src_lang)
    source_ids = _vocabulary(tar_file, src_lang, src_dict_size)
    target_ids = _vocabulary(tar_file, "de" if src_lang == "en" else "en", trg_dict_size)

    def samples() -> Iterator[tuple[list[int], ...]]:
        for pair in sentence_pairs(member_lines(tar_file, file_name)):
            source = [source_ids.get(word, _UNKNOWN) for word in pair[column]]
            target = [target_ids.get(word, _UNKNOWN) for word in pair[1 - column]]
            yield [_START, *source, _END], [_START, *target], [*target, _END]

    return samples


def train(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    return reader_creator(fetch(), "wmt16/train", src_dict_size, trg_dict_size, src_lang)


def test(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    return reader_creator(fetch(), "wmt16/test", src_dict_size, trg_dict_size, src_lang)


def validation(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    return reader_creator(fetch(), "wmt16/val", src_dict_size, trg_dict_size, src_lang)


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """The id of each word, or with `reverse`, the word for each id."""
    ids = _vocabulary(fetch(), lang, dict_size)
    return {number: word for word, number in ids.items()} if reverse else ids


def fetch() -> str:
    return common.download(DATA_URL, "wmt16", DATA_MD5)
