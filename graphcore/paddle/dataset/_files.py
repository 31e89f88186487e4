"""What the data sets' parsers share. Archives are read in place, and never unpacked to disk."""

import codecs
import itertools
import pickle
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy._core import multiarray, numeric

from graphcore.fluid.io.decorators import Reader

# Words are bytes and marks such as "<unk>" are text, as Fluid has them on Python 3.
Vocabulary = dict[bytes | str, int]


def members(archive: str, wanted: Callable[[str], object]) -> Iterator[tuple[str, IO[bytes]]]:
    """The names and contents of the wanted files in a tar archive. In their own order, one pass unzips them all."""
    with tarfile.open(archive) as tar:
        for entry in tar:
            if wanted(entry.name) and (file := tar.extractfile(entry)):
                yield entry.name, file


def member_lines(archive: str, ending: str) -> Iterator[bytes]:
    """The lines of the first file in a tar archive whose name ends so."""
    for _, file in members(archive, lambda name: name.endswith(ending)):
        yield from file
        return
    raise FileNotFoundError(f"{archive} holds no file named {ending}")


def sentence_pairs(lines: Iterable[bytes]) -> Iterator[list[list[str]]]:
    """The words on either side of each line's tab. Lines of any other form are skipped."""
    for line in lines:
        if len(sides := line.decode().strip().split("\t")) == 2:
            yield [side.split() for side in sides]


def by_frequency(counts: Counter[Any], cutoff: int) -> Vocabulary:
    """Ids for the words counted more than `cutoff` times, commonest first and then by spelling; "<unk>" is last."""
    kept = [word for word, count in counts.items() if count > cutoff]
    kept.sort(key=lambda word: (-counts[word], word.encode() if isinstance(word, str) else word))
    return {word: number for number, word in enumerate([*kept, "<unk>"])}


def cycled(reader: Reader, cycle: bool) -> Reader:
    """With `cycle`, a reader that starts again whenever it ends."""
    return (lambda: (sample for _ in itertools.count() for sample in reader())) if cycle else reader


_ARRAY_PARTS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): np.ndarray,
    # Python 2 wrote the flags as integers, about which NumPy now warns.
    ("numpy", "dtype"): lambda code, align, copy: np.dtype(code, bool(align), bool(copy)),
    ("numpy._core.multiarray", "_reconstruct"): vars(multiarray)["_reconstruct"],
    ("numpy._core.multiarray", "scalar"): vars(multiarray)["scalar"],
    ("numpy._core.numeric", "_frombuffer"): vars(numeric)["_frombuffer"],
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if part := _ARRAY_PARTS.get((module.replace("numpy.core", "numpy._core"), name)):
            return part
        raise pickle.UnpicklingError(f"the file refers to {module}.{name}, but only plain data and arrays are loaded")


def unpickle_data(file: IO[bytes]) -> Any:
    """As `pickle.load`, but the file cannot call code of its choice. Python 2's strings come as bytes."""
    return _DataUnpickler(file, encoding="bytes").load()
