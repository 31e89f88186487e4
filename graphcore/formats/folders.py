"""Saves that happen wholly or not at all, in a folder that may hold other files too.

A save writes its files into a hidden draft folder. Renaming that folder commits them all at once, and they are
then moved into place. Should the process die during the moves, readers look in the renamed folder first, and
the next save finishes the job.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from graphcore.errors import fail, shorten
from graphcore.formats.source import Source, reading_from

PathLike: TypeAlias = str | os.PathLike[str]

_DRAFT, _COMMITTED = ".graphcore-draft", ".graphcore-committed"


class Folder:
    """The files of the last complete save."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _locate(self, name: str) -> Path:
        unmoved = _inside(self.path, name, _COMMITTED)
        return unmoved if os.path.isfile(unmoved) else _inside(self.path, name)

    def has(self, name: str) -> bool:
        return os.path.isfile(self._locate(name))

    def names(self) -> list[str]:
        found = {*_files(self.path), *_files(self.path / _COMMITTED)}
        return sorted(name for name in found if not name.startswith((_DRAFT, _COMMITTED)))

    def label(self, name: str) -> str:
        return f"{shorten(name, 100)!r} from {shorten(str(self.path), 150)!r}"

    def open(self, name: str) -> contextlib.AbstractContextManager[Source]:
        if not self.has(name):  # which also keeps us from waiting on a pipe
            raise fail(f"cannot load {self.label(name)}: there is no such file")
        return reading_from(self._locate(name).open("rb"), self.label(name))


@contextlib.contextmanager
def reading(folder: PathLike) -> Iterator[Folder]:
    """Saves into the folder wait until the block ends."""
    if not (path := Path(folder)).is_dir():
        raise fail(f"cannot load from {str(path)!r}: there is no such folder")
    with _locked(path, exclusive=False):
        yield Folder(path)


@contextlib.contextmanager
def saving(folder: PathLike) -> Iterator[Callable[[str], BinaryIO]]:
    """Gives a function that opens a file by name. The files replace their namesakes if the block succeeds."""
    path = Path(folder)
    path.mkdir(parents=True, exist_ok=True)

    def create(name: str) -> BinaryIO:
        target, file = _inside(path, name), _inside(path, name, _DRAFT)
        target.parent.mkdir(parents=True, exist_ok=True)  # what could stop the move must fail before the commit
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.open("xb")

    with _locked(path, exclusive=True):
        _move_into_place(path)
        shutil.rmtree(draft := path / _DRAFT, ignore_errors=True)
        draft.mkdir()
        try:
            yield create
            for written in (*draft.rglob("*"), draft):
                _sync(written)
            draft.replace(path / _COMMITTED)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        _sync(path)
        _move_into_place(path)


def _move_into_place(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_dir() and not committed.is_symlink():
        for name in _files(committed):
            (committed / name).replace(_inside(folder, name))
        _sync(folder)
        shutil.rmtree(committed)


def _files(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _inside(folder: Path, name: str, hidden: str = "") -> Path:
    """A variable's name may lead into a subfolder, but never out, not even through a link."""
    relative = Path(name)
    path = folder / hidden / relative
    is_direct = len(relative.parts) == 1 and not (hidden and os.path.islink(os.path.join(folder, hidden)))
    if (
        "\0" in name
        or relative.anchor
        or not relative.parts
        or not {"..", _DRAFT, _COMMITTED}.isdisjoint(relative.parts)
        or not (is_direct or Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder)))
    ):
        raise fail(f"{shorten(name, 100)!r} is not the name of a file inside {str(folder)!r}")
    return path


@contextlib.contextmanager
def _locked(folder: Path, exclusive: bool) -> Iterator[None]:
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


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
