"""Saves and loads under signals, and on file systems that cannot sync, lock or rename."""

import errno
import itertools
import os
import shutil
import signal
import stat
import threading

import pytest
from support.saving import CHECKPOINTS, Model

from graphcore.fluid import io
from graphcore.fluid.core import EnforceNotMet
from graphcore.formats import folders

fcntl = pytest.importorskip("fcntl")
FORMS = ["separate", "combined", "pickled"]
formats = pytest.mark.parametrize(("save", "load"), [CHECKPOINTS[name] for name in FORMS], ids=FORMS)


def refusing(code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    return refuse


def write(folder, **texts):
    with folders.saving(folder) as create:
        for name, text in texts.items():
            with create(name) as stream:
                stream.write(text.encode())


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def signal_at(monkeypatch):
    """Has `handler` take a signal that arrives after the given call of a function."""
    before = signal.getsignal(signal.SIGTERM)

    def arrange(module, name, count, handler):
        function, calls = getattr(module, name), itertools.count(1)

        def call_and_signal(*arguments):
            result = function(*arguments)
            if next(calls) == count:
                signal.raise_signal(signal.SIGTERM)
            return result

        signal.signal(signal.SIGTERM, handler)
        monkeypatch.setattr(module, name, call_and_signal)

    yield arrange
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(("form", "count"), [("separate", 4), ("pickled", 1)])
def test_ctrl_c_in_a_save_leaves_one_checkpoint_in_the_visible_files(tmp_path, signal_at, form, count):
    model, (save, load) = Model(), CHECKPOINTS[form]
    save(model, tmp_path / "model")
    model.train()
    new = model.state()
    signal_at(os, "replace", count, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        save(model, tmp_path / "model")
    shutil.copytree(tmp_path / "model", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    load(model, tmp_path / "copy")
    assert model.state() == new


@formats
@pytest.mark.parametrize("during", ["save", "load"])
def test_a_signal_handler_can_save_during_a_save_or_load(tmp_path, signal_at, save, load, during):
    model, saves = Model(), []
    save(model, tmp_path)
    model.train()
    signal_at(
        *(os, "fsync") if during == "save" else (fcntl, "flock"), 1, lambda *_: saves.append(save(model, tmp_path))
    )
    (save if during == "save" else load)(model, tmp_path)
    assert len(saves) == 1 and not list(tmp_path.glob(".*"))
    load(model, tmp_path)


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_save_that_is_waiting_neither_blocks_another_nor_loses_its_draft(tmp_path, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    with folders.saving(tmp_path) as create, create("a") as stream:
        stream.write(b"slow")
        other = threading.Thread(target=lambda: write(tmp_path, a="quick", b="quick"), daemon=True)
        other.start()
        other.join(10)
    assert contents(tmp_path) == {"a": "slow", "b": "quick"}


LACKS = {
    "sync": [(os, "fsync", errno.EINVAL), (os, "posix_fadvise", errno.ENOSYS)],
    "locks": [(fcntl, "flock", errno.ENOLCK)],
    "replacing a mounted file": [(os, "replace", errno.EBUSY)],
    "modes": [(os, "chmod", errno.EPERM), (os, "chown", errno.ENOTSUP)],
    "everything": [(os, "fsync", errno.ENOTSUP), (fcntl, "flock", errno.EBADF), (os, "replace", errno.ENOSYS)],
}


@formats
@pytest.mark.parametrize("lacks", LACKS.values(), ids=LACKS)
def test_checkpoints_work_on_a_limited_file_system(tmp_path, monkeypatch, save, load, lacks):
    model = Model()
    for module, name, code in lacks:
        monkeypatch.setattr(module, name, refusing(code), raising=False)
    for _ in range(2):
        save(model, tmp_path)
        saved = model.state()
        model.train()
    load(model, tmp_path)
    assert model.state() == saved and not list(tmp_path.glob(".*"))


def test_a_failing_disk_is_still_an_error(tmp_path, monkeypatch):
    write(tmp_path, a="old")
    monkeypatch.setattr(os, "fsync", refusing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        write(tmp_path, a="new")
    assert contents(tmp_path) == {"a": "old"}


def test_a_writable_file_in_a_read_only_folder_is_saved(tmp_path, monkeypatch):
    write(tmp_path, a="old")
    mkdir, refuse = os.mkdir, refusing(errno.EROFS)
    monkeypatch.setattr(os, "mkdir", lambda path, *mode: (refuse if str(tmp_path) in str(path) else mkdir)(path, *mode))
    with pytest.raises(PermissionError, match="absent"):
        write(tmp_path, a="new", absent="new")
    assert contents(tmp_path) == {"a": "old"}
    write(tmp_path, a="new")
    assert contents(tmp_path) == {"a": "new"}


def test_loading_needs_neither_to_write_the_folder_nor_to_open_it(tmp_path, monkeypatch):
    model = Model()
    io.save_persistables(model.exe, tmp_path)
    saved = model.state()
    model.train()
    with monkeypatch.context() as patch:
        for name in ("open", "mkdir", "scandir"):
            patch.setattr(os, name, refusing(errno.EACCES))
        io.load_persistables(model.exe, tmp_path)
    assert model.state() == saved


def test_without_locks_a_load_notices_a_save_between_its_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    write(tmp_path, a="old", b="old")
    with pytest.raises(EnforceNotMet, match=r"'a'.*replaced during the load"), folders.reading(tmp_path) as folder:
        for name in "ab":
            with folder.open(name):
                write(tmp_path, a="newer", b="newer")


def test_a_folder_of_committed_files_is_read_and_then_moved(tmp_path):
    write(tmp_path, a="new", b="old")
    write(tmp_path / ".graphcore-committed", b="new")
    with folders.reading(tmp_path) as folder, folder.open("b") as opened:
        assert opened.read(3) == b"new"
    write(tmp_path, c="new")
    assert contents(tmp_path) == dict.fromkeys("abc", "new")


@formats
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_again_keeps_each_files_mode(tmp_path, save, load, mode):
    save(model := Model(), tmp_path)
    for path in tmp_path.iterdir():
        path.chmod(mode)
        os.utime(path, (0, 0))
    save(model, tmp_path)
    assert all(stat.S_IMODE(path.stat().st_mode) == mode and path.stat().st_mtime for path in tmp_path.iterdir())
