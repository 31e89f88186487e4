"""Checkpoints resume exactly, load wholly or not at all, and survive a save that goes wrong."""

import errno
import itertools
import os
import pickle
import signal
import threading

import numpy as np
import pytest
from support import PLACE, fresh, get, started
from support.crf_checks import close
from support.saving import CHECKPOINTS, Model
from support.two_models import Tagger

from graphcore import fluid
from graphcore.fluid import io, layers
from graphcore.fluid.core import EnforceNotMet
from graphcore.formats.paddle import latin1, pickles

every_format = pytest.mark.parametrize(("save", "load"), CHECKPOINTS.values(), ids=CHECKPOINTS)
STRICT = ["separate", "combined", "pickled"]
strict_formats = pytest.mark.parametrize(("save", "load"), [CHECKPOINTS[name] for name in STRICT], ids=STRICT)


@every_format
@pytest.mark.parametrize("steps", [0, 3])
def test_training_resumes_bit_for_bit(tmp_path, save, load, steps):
    model = Model()
    model.train(steps)
    save(model, tmp_path)
    straight = model.train(4), model.state()
    load(model, tmp_path)
    assert (model.train(4), model.state()) == straight
    with fresh():
        model = Model()
        load(model, tmp_path)
        assert (model.train(4), model.state()) == straight


@strict_formats
def test_loading_needs_no_startup_program(tmp_path, save, load):
    model = Model()
    save(model, tmp_path)
    expected = model.train(2)
    with fluid.scope_guard(fluid.Scope()):
        load(model, tmp_path)
        assert model.train(2) == expected


def test_parameters_go_through_memory_and_reach_old_handles():
    model = Model()
    handle, saved = fluid.global_scope().find_var("w").get_tensor(), io.get_parameter_value_by_name("w", model.exe)
    data = io.save_params(model.exe, None)
    model.train()
    io.load_params(model.exe, None, filename=data)
    np.testing.assert_array_equal(handle, saved)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("rows", [0, 5])
def test_every_dtype_and_lod_round_trips(tmp_path, dtype, rows):
    program, array = fluid.default_main_program(), np.arange(rows * 2).reshape(rows, 2).astype(dtype)
    program.global_block().create_var(name="deep/名前", shape=[-1, 2], dtype=dtype, persistable=True)
    tensor = fluid.global_scope().var("deep/名前").get_tensor()
    tensor.set(array, PLACE)
    tensor.set_recursive_sequence_lengths([[2], [0, rows]])
    io.save_persistables(None, tmp_path / "files")
    fluid.save(program, tmp_path / "pickled")
    for path in ("pickled", "files"):
        with fluid.scope_guard(fluid.Scope()):
            fluid.load(program, tmp_path / path)
            np.testing.assert_array_equal(get("deep/名前"), array, strict=True)
            lod = fluid.global_scope().find_var("deep/名前").get_tensor().lod()
    assert lod == [[0, 2], [0, 0, rows]]


@every_format
def test_a_checkpoint_of_another_shape_changes_nothing(tmp_path, save, load):
    with fresh():
        save(Model(width=5), tmp_path)
    model = Model()
    before = model.state()
    with pytest.raises(EnforceNotMet, match=r"float32\[(3, )?5\] for '[wb]', which is declared as float32\[(3, )?4\]"):
        load(model, tmp_path)
    assert model.state() == before


@pytest.mark.parametrize(
    ("form", "file"), [("separate", "w_moment2_0"), ("combined", "all"), ("pickled", "model.pdopt")]
)
def test_a_missing_file_is_named_and_changes_nothing(tmp_path, form, file):
    model, (save, load) = Model(), CHECKPOINTS[form]
    save(model, tmp_path)
    model.train()
    before = model.state()
    (tmp_path / file).unlink()
    with pytest.raises(EnforceNotMet, match=f"(?s)'{file}' .*no such file.*saving.py"):
        load(model, tmp_path)
    assert model.state() == before


def test_a_combined_file_must_hold_just_the_variables_asked_for(tmp_path):
    model = Model()
    io.save_vars(model.exe, tmp_path, predicate=lambda v: v.name == "b", filename="few")
    with pytest.raises(EnforceNotMet, match="ends before 'w'"):
        io.load_params(model.exe, tmp_path, filename="few")
    io.save_params(model.exe, tmp_path, filename="many")
    with pytest.raises(EnforceNotMet, match="bytes more than the 1 variables"):
        fluid.load(model.program, tmp_path / "many", model.exe, [model.program.global_block().var("b")])


def test_a_path_with_nothing_to_load_is_an_error(tmp_path):
    model = Model()
    for path in (tmp_path, tmp_path / "absent", tmp_path / "absent" / "model"):
        with pytest.raises(EnforceNotMet, match=tmp_path.name):
            fluid.load(model.program, path, model.exe)


def test_set_program_state_checks_all_before_it_sets_any():
    model = Model()
    before, weights = model.state(), np.ones((3, 4), "float32")
    for wrong in (np.ones(4, "int64"), np.ones(5, "float32"), "text"):
        with pytest.raises(EnforceNotMet, match="'b'"):
            fluid.set_program_state(model.program, {"w": weights, "b": wrong})
    assert model.state() == before
    with pytest.warns(UserWarning, match="stray"):
        fluid.set_program_state(model.program, {"w": weights, "stray": weights})
    model.train()
    assert (weights == 1).all()


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "link/outside", "{}/outside", "nul\0"])
def test_names_cannot_leave_the_folder(tmp_path, name):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    with fresh():
        io.save_params(Model(name="outside").exe, tmp_path)
    original, model = (tmp_path / "outside").read_bytes(), Model(name=name.format(tmp_path))
    weight = [model.program.global_block().var(name.format(tmp_path))]
    for action in (io.save_vars, io.load_vars):
        with pytest.raises(EnforceNotMet, match="not the name of a file inside"):
            action(model.exe, folder, vars=weight)
    assert (tmp_path / "outside").read_bytes() == original


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_any_binary_protocol_and_layout_load(tmp_path, protocol):
    grid = np.arange(6.0).reshape(2, 3)
    arrays = {"c": grid, "again": grid, "f": grid.T, "big": grid.astype(">i4"), "none": grid[:0], "flag": grid > 2}
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps(arrays, protocol))
    loaded = fluid.load_program_state(tmp_path / "m")
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array.astype(array.dtype.name), strict=True)


@pytest.mark.parametrize("count", [0, 1, 200, 2**16, 70_001])
def test_pickles_agree_with_pythons_own_both_ways(tmp_path, count):
    noise = np.random.default_rng(count).integers(0, 256, 8 * count, "uint8")
    arrays = {"é" * 300: noise[:count], "low": noise & 127, "high": noise | 128, "strided": noise.view("int64")[::2]}
    with (tmp_path / "ours.pdparams").open("wb") as stream:
        pickles.write_arrays(stream, arrays)
    (tmp_path / "theirs.pdparams").write_bytes(pickle.dumps(arrays, 2))
    loaded = [fluid.load_program_state(tmp_path / name) for name in ("ours", "theirs")]
    for each in (*loaded, pickle.loads((tmp_path / "ours.pdparams").read_bytes())):
        for name, array in arrays.items():
            np.testing.assert_array_equal(each[name], array, strict=True)


@pytest.mark.parametrize("fault", [b"\x80", b"\xc2", b"\xc3\xc3\x80", b"\xc4\x80", b"\xc0", b"\xff"])
def test_text_that_stands_for_no_bytes_is_refused(fault):
    for at in (0, 2**16 - 1, 2**16, 2**17):
        with pytest.raises(ValueError):
            latin1.decode(memoryview(b"a" * at + fault + b"a" * (2**17 - at)))


def test_a_pickle_from_python_2_loads(tmp_path):
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    data = b"\x80\x02}U\x01w" + empty + b"(K\x01K\x02\x85" + dtype + b"\x89U\x02\x07\xfetbs."
    (tmp_path / "m.pdparams").write_bytes(data)
    assert fluid.load_program_state(tmp_path / "m")["w"].tolist() == [7, 254]


def test_our_pickles_name_nothing_that_numpy_1_lacks(tmp_path):
    fluid.save(Model().program, tmp_path / "m")
    data = (tmp_path / "m.pdparams").read_bytes()
    assert b"numpy._core" not in data
    np.testing.assert_array_equal(pickle.loads(data)["w"], get("w"))


def test_saving_before_startup_names_the_variable_and_writes_nothing(tmp_path):
    layers.fc(fluid.data("x", [-1, 3]), 2, param_attr="w", bias_attr=False)
    with pytest.raises(EnforceNotMet, match=r"'w'.*startup"):
        io.save_params(fluid.Executor(PLACE), tmp_path)
    assert not os.listdir(tmp_path)


@strict_formats
@pytest.mark.cpu_only
def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path, save, load):
    resource, model = pytest.importorskip("resource"), Model()
    save(model, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model.train()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60, limits[1]))  # the small files still fit
    try:
        with pytest.raises(OSError) as raised:
            save(model, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def killed_at(count, action):
    """Run `action` in a child that is killed at that call of the file system. Says whether it got so far."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    calls = itertools.count()

    def fatal(function):
        return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == count else function(*a, **k)

    try:
        os.fsync, os.replace, os.rmdir = map(fatal, (os.fsync, os.replace, os.rmdir))
        action()
    finally:
        os._exit(0)


@strict_formats
@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_save_leaves_one_whole_checkpoint(tmp_path, save, load):
    model, outcomes = Model(), []
    (tmp_path / "notes.txt").write_text("mine")
    for count in itertools.count(0, 3):
        save(model, tmp_path)
        assert not list(tmp_path.glob(".*"))
        old, before = model.state(), {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        model.train()
        new = model.state()
        if not killed_at(count, lambda: save(model, tmp_path)):
            break
        visible = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
        load(model, tmp_path)
        save(model, tmp_path)
        after = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        assert visible.items() <= before.items() or visible.items() <= after.items()
        outcomes.append([old, new].index(model.state()))
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_saves_and_loads_beside_training_see_whole_steps(tmp_path):
    counters = [layers.create_global_var([1], 0, "float32", persistable=True, name=name) for name in "abcdef"]
    for counter in counters:
        layers.increment(counter)
    exe, done = started(), threading.Event()

    def train():
        while not done.wait(1e-4):
            exe.run()

    def save_often():
        for _ in range(10):
            io.save_persistables(exe, tmp_path)

    io.save_persistables(exe, tmp_path)
    threads = [threading.Thread(target=work) for work in (train, save_often, save_often)]
    for thread in threads:
        thread.start()
    try:
        while threads[1].is_alive() or threads[2].is_alive():
            assert len({array.item() for array in fluid.load_program_state(tmp_path).values()}) == 1
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_checkpoint_resumes_training_exactly(tmp_path):
    model = Tagger()
    fluid.io.save_persistables(model.exe, str(tmp_path))
    first = [model.step()[0] for _ in range(3)]
    model.exe.run(fluid.default_startup_program())
    fluid.io.load_persistables(model.exe, str(tmp_path))
    close([model.step()[0] for _ in range(3)], first, 1e-6, 1e-6)
