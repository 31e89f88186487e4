"""Recurrences that run side by side give the bits, and the errors, that they give one after the other."""

import numpy as np
import pytest
from support import declare, fresh, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.tables import cores, threads
from graphcore_runtime.schedule import steps as schedule

pytestmark = pytest.mark.cpu_only

WIDTH = 8


@pytest.fixture(autouse=True)
def threads_always_pay(monkeypatch):
    monkeypatch.setattr(cores, "thread_count", 2)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 8)


def gru(x, **options):
    return layers.dynamic_gru(layers.fc(x, 3 * WIDTH), WIDTH, **options)


def both_ways(x):
    return layers.concat([gru(x), gru(x, is_reverse=True)], 1)


def sharing_a_dying_operand(x):
    shared = layers.fc(x, 3 * WIDTH)
    return layers.dynamic_gru(shared * 2.0, WIDTH) + layers.dynamic_gru(-shared, WIDTH, is_reverse=True)


def used_in_between(x):
    first = gru(x)
    return layers.tanh(first) * layers.sequence_softmax(layers.fc(first, 1)) + gru(layers.dropout(x, 0.5))


def three_and_then_one(x):
    return gru(gru(x) + gru(x, is_reverse=True) + gru(layers.tanh(x)))


def in_a_branch(x):
    def taken():
        return layers.reduce_sum(both_ways(x))

    return layers.cond(layers.reduce_sum(x * x) >= 0.0, taken, lambda: layers.zeros([1], "float32"))


def trained(build):
    rng = np.random.default_rng(0)
    feeds = [{"x": sequences(rng.standard_normal((sum(n), 5), "float32"), n)} for n in ([3, 0, 5], [0], [700])]
    with fresh():
        program = fluid.default_main_program()
        program.random_seed = fluid.default_startup_program().random_seed = 1
        loss = layers.reduce_sum(layers.square(build(*declare(**feeds[0]))))
        fluid.optimizer.SGD(0.001).minimize(loss)
        exe = started()
        arrays = [exe.run(feed=feed, fetch_list=[loss])[0] for feed in feeds]
        arrays += [get(each.name) for each in program.all_parameters()]
        return [each.tobytes() for each in arrays], exe.plan_source(program, feeds[0], [loss]).count("side by side")


@pytest.mark.parametrize(
    "build", [both_ways, sharing_a_dying_operand, used_in_between, three_and_then_one, in_a_branch]
)
def test_training_gives_the_same_bits(build, monkeypatch):
    forked, forks = trained(build)
    monkeypatch.setattr(schedule, "arrange_forks", lambda nodes, kept: (nodes, []))
    assert forks and trained(build) == (forked, 0)


def test_a_recurrence_waits_for_the_one_that_it_reads():
    assert trained(lambda x: gru(gru(x)))[1] == 0


@pytest.mark.parametrize("culprit", ["a", "b"])
def test_an_error_in_either_branch_is_named_and_changes_nothing(culprit):
    feed = {name: sequences(np.array([[0], [1], [2]]), [3]) for name in "ab"}
    loss = layers.mean(layers.sums([gru(layers.embedding(ids, [3, 5])) for ids in declare(**feed)]))
    fluid.optimizer.SGD(1.0).minimize(loss)
    exe, names = started(), [each.name for each in fluid.default_main_program().all_parameters()]
    before = list(map(get, names))
    with pytest.raises(ValueError, match=r"index 3 is outside \[0, 3\)\n.*test_side_by_side.py"):
        exe.run(feed=feed | {culprit: sequences(np.array([[0], [3], [2]]), [3])}, fetch_list=[loss])
    assert all(map(np.array_equal, before, map(get, names)))
    assert "side by side" in exe.plan_source(None, feed, [loss])
