"""The Dataset API, beyond what tests/conformance records."""

import gzip
import io
import threading

import numpy as np
import pytest
from graphcore.fluid.incubate import data_generator
from hypothesis import given
from hypothesis import strategies as st
from support import PLACE, fresh, get, started

from graphcore import fluid
from graphcore.fluid.compat.dataset import files
from graphcore.fluid.compat.dataset.records import Slots

pytestmark = pytest.mark.cpu_only

CLEAN = "2 5 6 2 0.5 -1\n1 7 2 1e2 3\n"
KINDS = ["QueueDataset", "InMemoryDataset"]


def variables():
    return [fluid.data("ids", [None, 1], "int64", 1), fluid.data("x", [None, 2])]


@pytest.fixture
def make(tmp_path):
    def dataset_of(*contents, kind="QueueDataset", batch_size=2, command="cat", suffix="", load=True):
        paths = [tmp_path / f"part {n}; $x{suffix}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset = fluid.DatasetFactory().create_dataset(kind)
        dataset.set_use_var(variables())
        dataset.set_filelist(paths)
        dataset.set_batch_size(batch_size)
        dataset.set_pipe_command(command)
        if kind == "InMemoryDataset" and load:
            dataset.load_into_memory()
        return dataset

    return dataset_of


def numbered(numbers):
    return "".join(f"1 {n} 2 {n} -{n}\n" for n in numbers)


def ids_by_step(dataset, places=1, drop_last=False):
    steps = list(fluid.io.DataLoader.from_dataset(dataset, [PLACE] * places, drop_last))
    assert all((np.array(feed["x"])[:, 0] == np.array(feed["ids"])[:, 0]).all() for step in steps for feed in step)
    return [[np.array(feed["ids"]).ravel().tolist() for feed in step] for step in steps]


def assert_clean(dataset):
    ((feed,),) = fluid.io.DataLoader.from_dataset(dataset, PLACE)
    assert (np.array(feed["ids"]).tolist(), feed["ids"].lod()) == ([[5], [6], [7]], [[0, 2, 3]])
    assert np.array(feed["x"]).tolist() == [[0.5, -1], [100, 3]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  ").replace("\n", " \n\n "),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " 2 not read\n"),
    ],
)
def test_files_as_people_save_them(make, text):
    assert_clean(make(text))


@pytest.mark.parametrize("command", ["cat", "head -n 2"])
def test_packed_files(make, command):
    assert_clean(make(gzip.compress(CLEAN.encode()), command=command, suffix=".gz"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 5", "ends inside or before the slot of .*x"),
        ("99999999999999 5", "ends inside"),
        ("0 2 1 1", "positive count, not '0'"),
        ("ids x", "positive count, not 'ids'"),
        ("1 5.0 2 1 1", "cannot hold '5.0'"),
        (f"1 {2**64} 2 1 1", f"cannot hold '{2**64}'"),
        ("1 5 2 1,5 1", "cannot hold '1,5'"),
        ("1 5 2 1e39 1", "cannot hold '1e39'"),
        ("1 5 2 1e 1", "cannot hold '1e'"),
        ("1 5 3 1 1 1", "3 numbers, which do not fill its rows"),
        ("1 5 2 1 1 7", "after the last slot comes '7'"),
        ("1\0 \0", "save it as UTF-8"),
    ],
)
def test_a_bad_line_is_named(make, monkeypatch, line, message):
    monkeypatch.setattr(files, "_BLOCK", 4)
    with pytest.raises(fluid.EnforceNotMet, match=rf"part 0; \$x, line 3: .*{message}"):
        list(fluid.io.DataLoader.from_dataset(make(CLEAN + line), PLACE))


@given(
    st.integers(-(2**63), 2**64 - 1), st.floats(width=32), st.floats(-1e38, 1e38), st.sampled_from(["{}", "{:.30f}"])
)
def test_numbers_are_read_as_python_reads_them(integer, single, double, form):
    with fresh():
        slots, words = Slots(variables()), [form.format(single), form.format(double)]
    feed = slots.feed(slots.parse(f"1 {integer} 2 {' '.join(words)}".encode(), "", 1))
    assert np.array(feed["ids"]).item() % 2**64 == integer % 2**64
    np.testing.assert_array_equal(np.array(feed["x"])[0], np.float32([float(word) for word in words]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("block", [1, 30, 1000])
def test_batches_run_on_across_blocks_and_files(make, monkeypatch, kind, block):
    monkeypatch.setattr(files, "_BLOCK", block)
    dataset = make(numbered(range(1, 8)), "", numbered([8]), numbered(range(9, 15)), kind=kind, batch_size=4)
    assert ids_by_step(dataset) == [[[1, 2, 3, 4]], [[5, 6, 7, 8]], [[9, 10, 11, 12]], [[13, 14]]]


def test_each_place_reads_files_of_its_own(make):
    dataset = make(numbered([1, 2, 3]), numbered([4, 5]), numbered([6]))
    assert ids_by_step(dataset, 2) == [[[1, 2], [4, 5]], [[3, 6]]]
    assert ids_by_step(dataset, 2, drop_last=True) == [[[1, 2], [4, 5]]]


def test_shuffles_keep_each_sample_whole(make):
    dataset, everything = make(numbered(range(1, 31)), kind="InMemoryDataset", batch_size=40), list(range(1, 31))
    np.random.seed(0)
    for shuffle in (dataset.local_shuffle, dataset.global_shuffle):
        before = ids_by_step(dataset)
        shuffle()
        ((after,),) = ids_by_step(dataset)
        assert [[after]] != before and sorted(after) == everything
    assert dataset.get_memory_data_size() == 30
    dataset.release_memory()
    with pytest.raises(fluid.EnforceNotMet, match="load_into_memory"):
        ids_by_step(dataset)


def test_names_of_samples_are_skipped(make):
    dataset = make("".join(f"1 name {line}\n" for line in CLEAN.splitlines()), kind="InMemoryDataset", load=False)
    dataset.set_parse_ins_id(True)
    dataset.preload_into_memory()
    dataset.wait_preload_done()
    assert_clean(dataset)


def test_a_failed_command_is_an_error_and_loads_nothing(make):
    dataset = make(CLEAN, kind="InMemoryDataset", command="cat; exit 3", load=False)
    with pytest.raises(ChildProcessError, match="status 3"):
        dataset.load_into_memory()
    assert dataset.get_memory_data_size() == 0


def test_leaving_a_pass_early_stops_its_readers(make):
    threads = set(threading.enumerate())
    steps = iter(fluid.io.DataLoader.from_dataset(make("", command="yes 1 1 2 1 1"), PLACE))
    next(steps)
    steps.close()
    assert set(threading.enumerate()) <= threads


def test_training_visits_every_sample_and_inferring_changes_nothing(make, capsys):
    dataset, reports = make(numbered([1, 2, 3]), numbered([4, 5])), []
    weight = fluid.layers.create_parameter([2], "float32", "w", default_initializer=fluid.initializer.Constant(0))
    loss = fluid.layers.reduce_sum(weight * fluid.layers.reduce_sum(loss_input := dataset._variables[1], 0))
    fluid.optimizer.SGD(1).minimize(loss)
    handler = fluid.executor.FetchHandler({"x": loss_input}, period_secs=0)
    handler.handler = reports.append
    exe = started()
    exe.train_from_dataset(None, dataset, thread=2, fetch_list=[loss], fetch_info=["loss"], print_period=2)
    exe.infer_from_dataset(None, dataset, fetch_handler=handler)
    assert get("w").tolist() == [-15, 15]
    assert capsys.readouterr().out == f"loss\t{loss.name}\t[-54.]\n"
    assert [report["x"][:, 0].tolist() for report in reports] == [[1, 2], [3, 4], [5]]


def test_generators_write_what_datasets_read(make, monkeypatch, capsys):
    class Words(data_generator.MultiSlotStringDataGenerator):
        def generate_sample(self, line):
            return lambda: [zip(["ids", "x"], map(str.split, line.split(",")), strict=True)]

    monkeypatch.setattr("sys.stdin", io.StringIO("\ufeff5 6,0.5 -1\n7,100 3\n"))
    Words().run_from_stdin()
    assert_clean(make(capsys.readouterr().out))


@pytest.mark.parametrize(("second", "message"), [([("b", [1])], "the first had"), ([("a", [])], "one or more numbers")])
def test_generators_refuse_samples_that_do_not_match(second, message):
    generator = data_generator.MultiSlotDataGenerator()
    generator.generate_sample = lambda line: lambda: [[("a", [1])], second]
    with pytest.raises(fluid.EnforceNotMet, match=message):
        generator.run_from_memory()
