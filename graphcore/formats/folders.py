"""Saves that happen wholly or not at all, in a folder that may hold other files too.

A save writes its files into a hidden draft folder. A small file that names the draft commits them all at once, and
they are then moved into place. Should the process die during the moves, readers look in that draft first, and
the next save finishes the job.

Signal handlers wait for a save or a load to end, since one may raise, or start a save of its own.
"""

import contextlib
import errno
import itertools
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from graphcore.errors import fail, shorten
from graphcore.formats.locks import locked, process_lock
from graphcore.formats.source import Source, reading_from
from graphcore_ops.interrupts import signals_deferred

PathLike: TypeAlias = str | os.PathLike[str]
Create: TypeAlias = Callable[[str], contextlib.AbstractContextManager[BinaryIO]]

_DRAFT, _COMMIT = ".graphcore-draft", ".graphcore-committed"
_DRAFT_NAME = re.compile(re.escape(_DRAFT) + "-[0-9a-f]{16}")
_PLAIN_NAME = re.compile(r"\w[\w.@-]*")
# Where no lock can show that a draft is in use, one that is this many seconds old is taken for a dead process's.
_ABANDONED_AFTER = 24 * 3600
_PATIENCE = 5  # the same, for a commit that is stuck between two calls to the file system
# How file systems say that they lack an operation or forbid it, unlike a full or failing disk.
_REFUSALS = {errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.EBADF, errno.EXDEV, errno.EBUSY}
_REFUSALS |= {errno.EACCES, errno.EPERM, errno.EROFS}


class Folder:
    """The files of the last complete save."""

    def __init__(self, path: str) -> None:
        self.path, self._unmoved = path, _committed_draft(path)
        self._versions: dict[str, object] = {}  # of the files that were opened

    def _locate(self, name: str) -> str:
        if self._unmoved and os.path.isfile(unmoved := _inside(self.path, name, self._unmoved)):
            return unmoved
        return _inside(self.path, name)

    def has(self, name: str) -> bool:
        return os.path.isfile(self._locate(name))

    def names(self, nested: bool = True) -> list[str]:
        """Those of its files, with those in its subfolders if `nested`."""
        found = {*_files(self.path, nested), *_files(os.path.join(self.path, self._unmoved), nested)}
        return sorted(name for name in found if not name.startswith((_DRAFT, _COMMIT)))

    def label(self, name: str) -> str:
        return f"{shorten(name, 100)!r} from {shorten(self.path, 150)!r}"

    def open(self, name: str) -> contextlib.AbstractContextManager[Source]:
        for path in dict.fromkeys([self._locate(name), _inside(self.path, name)]):  # it may be moved meanwhile
            if os.path.isfile(path):  # which also keeps us from waiting on a pipe
                with contextlib.suppress(FileNotFoundError):
                    self._versions[name] = _version(path)
                    return reading_from(open(path, "rb"), self.label(name))
        raise fail(f"cannot load {self.label(name)}: there is no such file")

    def require_unchanged(self) -> None:
        """Where folders cannot be locked, another process may have saved between two of our reads."""
        self._unmoved = _committed_draft(self.path)
        for name, version in self._versions.items():
            if _version(self._locate(name)) != version:
                raise fail(f"cannot load {self.label(name)}: it was replaced during the load; try again")


@contextlib.contextmanager
def reading(folder: PathLike) -> Iterator[Folder]:
    """Saves into the folder wait until the block ends. Nothing is written to it."""
    if not os.path.isdir(path := os.fspath(folder) or "."):
        raise fail(f"cannot load from {path!r}: there is no such folder")
    with signals_deferred(), locked(path, exclusive=False):
        yield (opened := Folder(path))
        opened.require_unchanged()


@contextlib.contextmanager
def saving(folder: PathLike) -> Iterator[Create]:
    """Gives a function that opens a file by name. The files replace their namesakes if the block succeeds.

    The folder is not locked during the block, which may wait for a run that is itself saving there.
    """
    os.makedirs(path := os.fspath(folder) or ".", exist_ok=True)
    names: list[str] = []

    @contextlib.contextmanager
    def create(name: str) -> Iterator[BinaryIO]:
        target, file = _inside(path, name), os.path.join(draft, os.path.normpath(name))
        if os.path.dirname(name):  # what could stop the move must fail before the commit
            for each in (target, file):
                os.makedirs(os.path.dirname(each), exist_ok=True)
        if os.path.isdir(target):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), target)
        with open(file, "xb") as stream:
            yield stream
            stream.flush()
            if sys.platform == "linux":  # this starts the write to disk, so the syncs wait for all files at once
                with _if_supported():
                    os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        names.append(name)

    with signals_deferred(), contextlib.ExitStack() as stack:
        if in_folder := _start_draft(path, stack):
            draft = os.path.join(path, in_folder)
        else:
            draft = stack.enter_context(tempfile.TemporaryDirectory())
        usual_mode = os.stat(draft).st_mode
        with contextlib.suppress(OSError):
            os.chmod(draft, usual_mode & ~0o077)  # until its files have the modes of those that they replace
        yield create
        for parent, _, files in os.walk(draft, topdown=False):
            for written in (*files, "."):
                _sync(os.path.join(parent, written))
        with locked(path, exclusive=True) as is_alone:
            if not in_folder:
                _overwrite(path, draft, names)
                return
            _finish_commit(path, is_alone)
            for name in names:
                _copy_permissions(_inside(path, name), os.path.join(draft, os.path.normpath(name)))
            with contextlib.suppress(OSError):
                os.chmod(draft, usual_mode)  # other users may have to read it after a kill
            _commit(path, in_folder)
            if is_alone and len(names) > 1:  # so that a kill leaves other programs missing files, not mixed ones
                for name in names:
                    with contextlib.suppress(OSError):
                        os.unlink(_inside(path, name))
            _move_into_place(path, in_folder, names)


def _start_draft(folder: str, stack: contextlib.ExitStack) -> str:
    """The name of a new draft, which `stack` removes unless it is committed; or "" if the folder takes no new files."""
    draft = os.path.join(folder, name := f"{_DRAFT}-{os.urandom(8).hex()}")

    def discard() -> None:
        if _committed_draft(folder) != name:
            shutil.rmtree(draft, ignore_errors=True)

    with locked(folder, exclusive=True) as is_alone:
        _finish_commit(folder, is_alone)
        _remove_abandoned_drafts(folder)
        with _if_supported():
            os.mkdir(draft)
            stack.callback(discard)
            stack.enter_context(process_lock(draft))  # which shows other saves that it is in use
            return name
    return ""


def _remove_abandoned_drafts(folder: str) -> None:
    for draft in Path(folder).glob(_DRAFT + "*"):
        with contextlib.suppress(OSError), process_lock(str(draft), wait=False) as has_locks:
            if has_locks or time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(draft)


def _commit(folder: str, draft: str) -> None:
    record = Path(folder, _COMMIT)
    while True:
        with contextlib.suppress(FileExistsError), record.open("x", encoding="ascii") as stream:
            stream.write(draft)
            break
        _finish_commit(folder, is_alone=False)  # there are no locks, and another process has just committed
    with contextlib.suppress(FileNotFoundError):
        _sync(str(record))
    _sync(folder)


def _committed_draft(folder: str) -> str:
    """The name of the hidden folder whose files are committed but not all moved yet, or ""."""
    if os.path.isfile(record := os.path.join(folder, _COMMIT)):
        with contextlib.suppress(FileNotFoundError), open(record, encoding="latin1") as stream:
            return name if _DRAFT_NAME.fullmatch(name := stream.read(100)) else ""
    return _COMMIT if os.path.isdir(record) else ""  # in format version 1, the draft itself takes that name


def _finish_commit(folder: str, is_alone: bool) -> None:
    """Complete the save of a process that was killed, or that no lock keeps us from meeting."""
    record, seen, since = Path(folder, _COMMIT), None, 0.0
    while os.path.lexists(record):
        draft = _committed_draft(folder)
        if draft and os.path.isdir(path := os.path.join(folder, draft)) and not os.path.islink(path):
            _move_into_place(folder, draft, _files(path))
            return
        # The record is half written or half removed. Unless that lasts, its process may still be at work.
        if (state := (draft, _version(str(record)))) != seen:
            seen, since = state, time.monotonic()
        if is_alone or time.monotonic() - since > _PATIENCE:
            record.unlink(missing_ok=True)
        else:
            time.sleep(0.002)


def _move_into_place(folder: str, draft: str, names: list[str]) -> None:
    for name in names:
        file, target = os.path.join(folder, draft, os.path.normpath(name)), _inside(folder, name)
        try:
            _move(file, target)
        except FileNotFoundError:
            if os.path.exists(file) or not os.path.exists(target):  # otherwise another process has moved it
                raise
    _sync(folder)
    try:
        shutil.rmtree(os.path.join(folder, draft))
    except FileNotFoundError:  # another process is finishing this commit, and the record may soon be the next one's
        return
    except OSError:  # the next save clears it away
        pass
    with contextlib.suppress(FileNotFoundError, IsADirectoryError):
        os.unlink(os.path.join(folder, _COMMIT))


def _move(file: str, target: str) -> None:
    with _if_supported():
        os.replace(file, target)
        return
    # A bind-mounted file cannot be replaced, and some mounts cannot rename at all.
    if os.path.islink(target):
        os.unlink(target)
    if not os.path.exists(target):
        Path(target).touch(0o600)
        _copy(file, target)
        _copy_permissions(file, target)
    else:
        _copy(file, target)
    os.unlink(file)


def _overwrite(folder: str, draft: str, names: list[str]) -> None:
    """For files that may be written in a folder that may not. All are emptied first, so old and new never mix."""
    targets = [_inside(folder, name) for name in names]
    for target in targets:
        if os.path.islink(target) or not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), target)
    for target in targets:
        os.truncate(target, 0)
    for name, target in zip(names, targets, strict=True):
        _copy(os.path.join(draft, os.path.normpath(name)), target)


def _copy(file: str, target: str) -> None:
    shutil.copyfile(file, target)
    _sync(target)


def _copy_permissions(model: str, file: str) -> None:
    """Open `file` to those whom `model` is open to, if that exists and as far as the file system allows."""
    if not os.path.isfile(model):
        return
    if sys.platform != "win32":
        for may_give_away in (False, True):  # anyone may choose among their groups, but only root another owner
            with contextlib.suppress(OSError):
                old = os.stat(model)
                os.chown(file, old.st_uid if may_give_away else -1, old.st_gid)
    with contextlib.suppress(OSError):
        shutil.copystat(model, file)  # the mode and any access control list
        os.utime(file)


def _version(path: str) -> object:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _files(folder: str, nested: bool = True) -> list[str]:
    levels = itertools.islice(os.walk(folder), None if nested else 1)
    found = (Path(parent, name) for parent, _, names in levels for name in names)
    return [path.relative_to(folder).as_posix() for path in found if path.is_file()]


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
        or any(part == ".." or part.startswith((_DRAFT, _COMMIT)) for part in relative.parts)
        or not Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder))
    ):
        raise fail(f"{shorten(name, 100)!r} is not the name of a file inside {folder!r}")
    return str(path)


@contextlib.contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise


def _sync(path: str) -> None:
    if os.name == "posix":
        with _if_supported():
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
