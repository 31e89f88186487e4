"""Keeps object files on disk, each under a hash of all that went into it. A file that is damaged is ignored."""

import contextlib
import functools
import hashlib
import importlib.resources
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphcore_ops.cpu.native.target import FEATURES, PROCESSOR, TRIPLE

_PACKAGE = importlib.resources.files("graphcore_ops")
# Where `make wheel` puts the kernels that it has compiled.
SHIPPED = "cpu/native/shipped"
_IMPORT = re.compile(r"^from graphcore_ops\.((?:cpu|primitives)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_folder() -> Path:
    if folder := os.environ.get("GRAPHCORE_CACHE"):
        return Path(folder)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphcore")
    except RuntimeError:
        raise OSError("this user has no home folder; set GRAPHCORE_CACHE") from None


def _made_folder() -> Path:
    (folder := cache_folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def writable_folder() -> Path:
    """The cache's folder, or an OSError that says why nothing can be kept there."""
    tempfile.TemporaryFile(dir=(folder := _made_folder())).close()
    return folder


def _file(path: str) -> Any:
    return _PACKAGE.joinpath(*path.split("/"))


@functools.cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """The hash of a module of this package, and the modules whose code or constants it may compile in."""
    text = _file(module.replace(".", "/") + ".py").read_text("utf-8")
    imported = []
    for parent, names in _IMPORT.findall(text) if module.startswith("cpu.") else ():
        is_package = _file(parent.replace(".", "/")).is_dir()
        imported += (
            [f"{parent}.{name}" for name in re.findall(r"(?<!as )\b(?!as\b)\w+", names)] if is_package else [parent]
        )
    return hashlib.sha256(text.encode()).digest(), [name for name in imported if not name.startswith("cpu.tables")]


@functools.cache
def _sources(*modules: str) -> bytes:
    names = [module.removeprefix("graphcore_ops.") for module in modules]
    for name in names:
        names += [each for each in dict.fromkeys(_source(name)[1]) if each not in names]
    return b"".join(_source(name)[0] for name in names)


def key_of(description: object, *modules: str) -> str:
    """The name of the code that these modules make of `description`, for this processor."""
    facts = repr((description, TRIPLE, PROCESSOR, FEATURES)).encode()
    return hashlib.sha256(facts + _sources(*modules)).hexdigest()[:32]


def _seal(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _copies(key: str) -> Iterator[Any]:
    yield _file(f"{SHIPPED}/{key}.o")
    with contextlib.suppress(OSError):
        yield cache_folder() / f"{key}.o"


def load(key: str) -> bytes | None:
    for path in _copies(key):
        with contextlib.suppress(OSError):
            stored: bytes = path.read_bytes()
            if stored[-32:] == _seal(key, stored[:-32]):
                return stored[:-32]
    return None


def store(key: str, contents: bytes) -> None:
    """Without a writable cache, each process compiles for itself."""
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=_made_folder()) as drafts:
        (draft := Path(drafts, key)).write_bytes(contents + _seal(key, contents))
        draft.replace(cache_folder() / f"{key}.o")
