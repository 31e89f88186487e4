"""Saves that happen wholly or not at all, in a folder that may hold other files too.

A save writes its files into a hidden draft folder. Renaming that folder commits them all at once, and they are
then moved into place. Should the process die during the moves, readers look in the renamed folder first, and
the next save finishes the job.
"""

import contextlib
import errno
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from graphcore.errors import fail, shorten
from graphcore.formats.source import Source, reading_from

PathLike: TypeAlias = str | os.PathLike[str]
Create: TypeAlias = Callable[[str], contextlib.AbstractContextManager[BinaryIO]]

_DRAFT, _COMMITTED = ".graphcore-draft", ".graphcore-committed"
_PLAIN_NAME = re.compile(r"\w[\w.@-]*")


class Folder:
    """The files of the last complete save."""

    def __init__(self, path: str) -> None:
        self.path, self._has_unmoved = path, os.access(os.path.join(path, _COMMITTED), os.F_OK)

    def _locate(self, name: str) -> str:
        if self._has_unmoved and os.path.isfile(unmoved := _inside(self.path, name, _COMMITTED)):
            return unmoved
        return _inside(self.path, name)

    def has(self, name: str) -> bool:
        return os.path.isfile(self._locate(name))

    def names(self) -> list[str]:
        found = {*_files(self.path), *_files(os.path.join(self.path, _COMMITTED))}
        return sorted(name for name in found if not name.startswith((_DRAFT, _COMMITTED)))

    def label(self, name: str) -> str:
        return f"{shorten(name, 100)!r} from {shorten(self.path, 150)!r}"

    def open(self, name: str) -> contextlib.AbstractContextManager[Source]:
        if not os.path.isfile(path := self._locate(name)):  # which also keeps us from waiting on a pipe
            raise fail(f"cannot load {self.label(name)}: there is no such file")
        return reading_from(open(path, "rb"), self.label(name))


@contextlib.contextmanager
def reading(folder: PathLike) -> Iterator[Folder]:
    """Saves into the folder wait until the block ends."""
    if not os.path.isdir(path := os.fspath(folder) or "."):
        raise fail(f"cannot load from {path!r}: there is no such folder")
    with _locked(path, exclusive=False):
        yield Folder(path)


@contextlib.contextmanager
def saving(folder: PathLike) -> Iterator[Create]:
    """Gives a function that opens a file by name. The files replace their namesakes if the block succeeds."""
    os.makedirs(path := os.fspath(folder) or ".", exist_ok=True)
    draft, committed, names = os.path.join(path, _DRAFT), os.path.join(path, _COMMITTED), []

    @contextlib.contextmanager
    def create(name: str) -> Iterator[BinaryIO]:
        target, file = _inside(path, name), _inside(path, name, _DRAFT)
        if os.path.dirname(name):  # what could stop the move must fail before the commit
            for each in (target, file):
                os.makedirs(os.path.dirname(each), exist_ok=True)
        if os.path.isdir(target):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), target)
        with open(file, "xb") as stream:
            yield stream
            stream.flush()
            if sys.platform == "linux":  # this starts the write to disk, so the syncs wait for all files at once
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        names.append(name)

    with _locked(path, exclusive=True):
        if os.path.isdir(committed) and not os.path.islink(committed):
            _move_into_place(path, _files(committed))
        shutil.rmtree(draft, ignore_errors=True)
        os.mkdir(draft)
        try:
            yield create
            for parent, _, files in os.walk(draft, topdown=False):
                for written in (*files, "."):
                    _sync(os.path.join(parent, written))
            os.replace(draft, committed)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        _sync(path)
        _move_into_place(path, names)


def _move_into_place(folder: str, names: list[str]) -> None:
    committed = os.path.join(folder, _COMMITTED)
    for name in names:
        os.replace(os.path.join(committed, os.path.normpath(name)), _inside(folder, name))
    _sync(folder)
    shutil.rmtree(committed)


def _files(folder: str) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()]


def _inside(folder: str, name: str, hidden: str = "") -> str:
    """A variable's name may lead into a subfolder, but never out, not even through a link."""
    parent = os.path.join(folder, hidden) if hidden else folder
    if _PLAIN_NAME.fullmatch(name) and not (hidden and os.path.islink(parent)):
        return os.path.join(parent, name)
    relative = Path(name)
    path = parent / relative
    if (
        "\0" in name
        or relative.anchor
        or not relative.parts
        or not {"..", _DRAFT, _COMMITTED}.isdisjoint(relative.parts)
        or not Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder))
    ):
        raise fail(f"{shorten(name, 100)!r} is not the name of a file inside {folder!r}")
    return str(path)


@contextlib.contextmanager
def _locked(folder: str, exclusive: bool) -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing alone would leave it to a child forked meanwhile
        os.close(descriptor)


def _sync(path: str) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
