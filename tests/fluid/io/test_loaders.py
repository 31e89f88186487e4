"""Readers, loaders, and the programs and executors that take their feeds."""

import itertools
import os
import random
import threading

import numpy as np
import pytest
from support import PLACE, started

from graphcore import fluid, paddle
from graphcore.fluid import io, layers
from graphcore.fluid.core import EnforceNotMet, EOFException

forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def no_thread_outlives_its_reader():
    yield
    for thread in threading.enumerate():
        if thread.name.startswith(("graphcore reader", "graphcore mapper")):
            thread.join(10)
            assert not thread.is_alive()


def samples(count=5):
    return lambda: (([n],) for n in range(count))


def failing():
    yield ([0],)
    raise KeyError("bad sample")


def loader_of(reader, batch_size=1, places=PLACE, **options):
    loader = io.DataLoader.from_generator([fluid.data("x", [-1, 1], "int64")], 2, **options)
    return loader.set_sample_generator(reader, batch_size, drop_last=False, places=places)


def drain(exe, program=None, fetch="x"):
    seen = []
    with pytest.raises(EOFException):
        while True:
            seen.append(exe.run(program, fetch_list=[fetch])[0].ravel().tolist())
    return seen


DECORATED = {
    "buffered": lambda reader: io.buffered(reader, 2),
    "xmap_readers": lambda reader: io.xmap_readers(tuple, reader, 3, 2),
    "multiprocess_reader": lambda reader: io.multiprocess_reader([reader], queue_size=2),
}


@forks
@pytest.mark.parametrize("decorate", DECORATED.values(), ids=DECORATED)
def test_decorators_pass_on_samples_and_errors_and_can_be_abandoned(decorate):
    assert list(decorate(samples(50))()) == list(samples(50)())
    assert len(list(io.firstn(decorate(lambda: itertools.repeat(([0],))), 3)())) == 3
    reader = iter(decorate(failing)())
    assert next(reader) == ([0],)
    with pytest.raises(KeyError, match="bad sample"):
        next(reader)


def test_xmap_maps_in_parallel_and_raises_the_mappers_error():
    together = threading.Barrier(3, timeout=10)
    assert sorted(io.xmap_readers(lambda _: together.wait(), samples(3), 3, 1)()) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError):
        list(io.xmap_readers(lambda n: 1 / (n - 7), itertools.count, 2, 4, order=True)())


@forks
def test_processes_share_the_work_and_a_dead_one_is_reported():
    arrays = [lambda k=k: (np.full(2, k + n) for n in range(3)) for k in (0, 3)]
    assert sorted(array[0] for array in io.multiprocess_reader(arrays)()) == list(range(6))
    with pytest.raises(RuntimeError, match="exit code 3"):
        list(io.multiprocess_reader([itertools.count, lambda: os._exit(3)])())


def test_shuffle_follows_pythons_generator_within_each_buffer():
    random.seed(1)
    expected = [[0, 1, 2, 3], [4, 5, 6]]
    for group in expected:
        random.shuffle(group)
    random.seed(1)
    assert list(paddle.batch(paddle.reader.shuffle(lambda: range(7), 4), 4)()) == expected


def test_compose_checks_lengths_and_takes_none_as_a_sample():
    readers = lambda: [None, None], lambda: [(1, 2)]
    assert list(io.compose(*readers, check_alignment=False)()) == [(None, 1, 2)]
    with pytest.raises(io.ComposeNotAligned):
        list(io.compose(*readers)())


@pytest.mark.parametrize(("drop_last", "expected"), [(True, [[0, 1], [2, 3]]), (False, [[0, 1], [2, 3], [4]])])
def test_each_step_has_a_feed_for_each_place(drop_last, expected):
    loader = loader_of(samples(), places=[PLACE] * 2, drop_last=drop_last, return_list=True)
    assert [[np.array(x).item() for (x,) in step] for step in loader()] == expected
    assert np.array(next(loader)[1][0]).item() == 1 and np.array(loader.next()[0][0]).item() == 2


def test_a_generator_may_reuse_its_arrays():
    def batches():
        array = np.zeros((1, 1), "int64")
        for array[0] in range(4):
            yield [array]

    loader = loader_of(samples()).set_batch_generator(batches, PLACE)
    assert [np.array(step[0]["x"]).item() for step in list(loader)] == [0, 1, 2, 3]


def test_a_loader_feeds_its_program_and_the_clones():
    loader, exe = loader_of(samples(), 2, iterable=False), started()
    with pytest.raises(EnforceNotMet, match="start"):
        exe.run(fetch_list=["x"])
    program = fluid.default_main_program()
    for each in (program, program.clone(for_test=True), fluid.CompiledProgram(program).with_data_parallel()):
        loader.start()
        assert drain(exe, each) == [[0, 1], [2, 3], [4]]
        assert drain(exe, each) == []
        loader.reset()
    loader.start()
    exe.run(fetch_list=["x"])
    exe.run(fetch_list=[layers.fill_constant([1], "int64", 0)], use_prune=True)
    assert exe.run(fetch_list=["x"])[0].tolist() == [[2], [3]]
    loader.reset()


def test_py_reader_feeds_sequences():
    reader = layers.py_reader(2, [[-1, 1], [-1, 1]], ["float32", "int64"], [1, 0])
    words, _ = layers.read_file(layers.double_buffer(reader))
    reader.decorate_paddle_reader(paddle.batch(lambda: [([1, 2], 0), ([3], 1), ([4, 5, 6], 0)], 2))
    reader.start()
    assert drain(started(), fetch=layers.sequence_pool(words, "sum")) == [[3, 3], [15]]


def test_errors_reach_the_caller_in_both_modes():
    with pytest.raises(KeyError, match="bad sample"):
        list(loader_of(failing))
    with pytest.raises(EnforceNotMet, match="2 entries"):
        list(loader_of(samples()).set_batch_generator(lambda: [(1, 2)]))
    loader, exe = loader_of(failing, iterable=False), started()
    loader.start()
    with pytest.raises(KeyError, match="bad sample"):
        drain(exe)
    loader.set_sample_generator(samples(1), 1).start()
    assert drain(exe) == [[0]]


def test_what_would_change_results_is_refused():
    program, exe, feeds = fluid.default_main_program(), started(), [{"x": [[1.0]]}, {"x": [[1.0, 2.0]]}]
    fluid.data("x", [-1, -1])
    with pytest.raises(EnforceNotMet, match="with_data_parallel"):
        exe.run(program, feeds, ["x"])
    with pytest.raises(EnforceNotMet, match=r"concat.*x"):
        exe.run(fluid.CompiledProgram(program).with_data_parallel(), feeds, ["x"])
    strategy = fluid.BuildStrategy()
    strategy.gradient_scale_strategy = fluid.BuildStrategy.GradientScaleStrategy.Customized
    with pytest.raises(NotImplementedError, match="Customized"):
        fluid.CompiledProgram(program, strategy)
    with pytest.raises(AttributeError, match="enable_inplac"):
        strategy.enable_inplac = True


def test_a_loaders_queue_counts_the_batches_that_are_ready():
    x, exhausted = fluid.data("x", [1]), threading.Event()

    def batches():
        yield from [[[1.0]]] * 3
        exhausted.set()

    loader = fluid.io.DataLoader.from_generator([x], capacity=8).set_batch_generator(batches)
    assert (loader.queue.size(), loader.queue.capacity()) == (0, 8)
    assert [exhausted.wait(10) and loader.queue.size() for _ in loader()] == [2, 1, 0]
