"""Paddle's cache folder, downloads into it, and samples spread over several files."""

import glob
import hashlib
import importlib
import os
import pickle
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any

from graphcore.fluid.io.decorators import Reader, batch
from graphcore.paddle import dataset
from graphcore.paddle.dataset._files import unpickle_data

__all__ = ["DATA_HOME", "cluster_files_reader", "download", "md5file", "split"]

# Programs assign to this, so it is read at each download.
DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")


def must_mkdirs(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def md5file(fname: str) -> str:
    """The file's MD5 checksum, in hexadecimal."""
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """The path of the file in `DATA_HOME/module_name`, downloaded unless it is there with this checksum.

    What is there is replaced only by a whole download with the right checksum.
    """
    name = save_name or url.rpartition("/")[2]
    path = os.path.join(DATA_HOME, module_name, name)
    exists = os.path.isfile(path)
    if exists and (md5sum is None or md5file(path) == md5sum.lower()):
        return path
    if mirror := os.environ.get("GRAPHCORE_DATASET_MIRROR"):
        url = f"{mirror.rstrip('/')}/{urllib.parse.quote(f'{module_name}/{name}')}"

    import pooch  # slow to import, and seldom needed

    try:
        pooch.retrieve(url, md5sum and f"md5:{md5sum}", name, os.path.dirname(path))
    except (OSError, ValueError) as error:
        problem = "the file in the cache has the wrong checksum" if exists else "the file is not in the cache"
        # Fluid's types: an OSError from the network, a RuntimeError for a wrong checksum.
        raise (OSError if isinstance(error, OSError) else RuntimeError)(
            f"paddle.dataset needs {name}, but {problem}, and the download failed.\n"
            f"  get it from  {url}\n"
            f"  save it as   {path}\n"
            f"  its MD5 is   {md5sum or 'not checked'}\n"
            f"  the failure  {error}"
        ) from None
    return path


def fetch_all() -> None:
    """Download every data set."""
    for name in dataset.__all__:
        if fetch := getattr(importlib.import_module(f"{dataset.__name__}.{name}"), "fetch", None):
            fetch()


def split(
    reader: Reader, line_count: int, suffix: str = "%05d.pickle", dumper: Callable[[Any, Any], object] = pickle.dump
) -> None:
    """Write each `line_count` samples to the file `suffix % number`. A dumper other than pickle's gets a text file."""
    if not callable(dumper):
        raise TypeError(f"dumper must be a function of the samples and a file, not {dumper!r}")
    for number, samples in enumerate(batch(reader, line_count)()):
        with open(suffix % number, "wb" if dumper is pickle.dump else "w") as file:
            dumper(samples, file)


def cluster_files_reader(
    files_pattern: str, trainer_count: int, trainer_id: int, loader: Callable[[Any], Any] = unpickle_data
) -> Reader:
    """The samples in one trainer's share of the files that `split` wrote."""

    def samples() -> Iterator[Any]:
        for path in sorted(glob.glob(files_pattern))[trainer_id::trainer_count]:
            with open(path, "rb" if loader in (unpickle_data, pickle.load) else "r") as file:
                yield from loader(file)

    return samples
