"""Signals, forks and callbacks meet a whole step, never hang, and spoil no later run."""

import contextlib
import os
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest
from support import get, started
from support.scripts import run_script

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.interrupts import signals_deferred
from graphcore_runtime.state.gate import Gate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use fork and timers")


@contextlib.contextmanager
def handling(number, handler):
    old = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(number, old)


def counters(side):
    """A step that takes one from every element of four weights, and their names."""
    x, zero = fluid.data("x", [side, side]), fluid.initializer.Constant(0)
    weights = [layers.create_parameter([side, side], "float32", default_initializer=zero) for _ in range(4)]
    fluid.optimizer.SGD(1.0).minimize(layers.sums([layers.reduce_sum(each * x) for each in weights]))
    exe, feed, program, scope = (
        started(),
        np.ones((side, side), "f"),
        fluid.default_main_program(),
        fluid.global_scope(),
    )
    return lambda: exe.run(program, {"x": feed}, scope=scope), [each.name for each in weights]


@pytest.mark.parametrize("side", [4, 300])
def test_a_signal_handler_saves_a_whole_step(tmp_path, side):
    (step, names), saves = counters(side), []
    for _ in range(12):
        step()
    with handling(signal.SIGALRM, lambda *_: saves.append(fluid.io.save_params(fluid.Executor(), str(tmp_path)))):
        for count, delay in enumerate(np.linspace(1e-4, 2e-3, 15)):
            signal.setitimer(signal.ITIMER_REAL, delay)
            while len(saves) == count:
                step()
            fluid.io.load_params(fluid.Executor(), str(tmp_path))
            assert np.ptp(list(map(get, names))) == 0


def test_a_reader_that_interrupts_a_commit_finds_it_finished():
    gate, state, seen = Gate(), {}, []

    def commit():
        if not state:
            state["first"] = 1
            gate.read(lambda: seen.append(dict(state)))
        state["second"] = 2

    gate.write(commit)
    assert seen == [{"first": 1, "second": 2}]


def _through_py_func(function, x):
    result = x.block.create_var(name="result", shape=[-1, 1], dtype="float32", stop_gradient=True)
    return layers.py_func(lambda rows: function(np.array(rows)), x, result)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("inside", ["runs", "runs on another thread", "trains", "saves"])
def test_a_py_func_can_use_its_own_scope(tmp_path, trains, inside):
    teacher, scope = fluid.Program(), fluid.global_scope()
    with fluid.program_guard(teacher):
        answer = layers.fc(fluid.data("question", [None, 1]), 1, param_attr=fluid.initializer.Constant(3))
        if inside == "trains":
            fluid.optimizer.SGD(0.1).minimize(layers.mean(answer))

    def ask(rows):
        answers = []
        thread = threading.Thread(
            target=lambda: answers.extend(exe.run(teacher, {"question": rows}, [answer], scope=scope))
        )
        if inside == "saves":
            fluid.io.save_params(exe, str(tmp_path), teacher)
        (thread.start(), thread.join()) if inside == "runs on another thread" else thread.run()
        return answers[0]

    x = fluid.data("x", [None, 1])
    loss = layers.mean(
        layers.square(layers.fc(x, 1, param_attr=fluid.initializer.Constant(1)) - _through_py_func(ask, x))
    )
    if trains:
        fluid.optimizer.SGD(0.1).minimize(loss)
    exe = started()
    assert exe.run(feed={"x": [[1.0]]}, fetch_list=[loss])[0] == 4


@pytest.mark.cpu_only
def test_a_child_forked_beside_training_sees_a_whole_step():
    (step, names), done, torn = counters(500), threading.Event(), 0
    for _ in range(12):
        step()
    trainer = threading.Thread(target=lambda: [step() for _ in iter(done.is_set, True)])
    trainer.start()
    try:
        for _ in range(15):
            time.sleep(0.003)
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                child = os.fork()
            if not child:
                os._exit(int(np.ptp(list(map(get, names))) > 0))
            torn += os.waitpid(child, 0)[1] != 0
    finally:
        done.set()
        trainer.join()
    assert not torn


def test_a_fork_waits_for_a_commit_under_way():
    gate, state, begun = Gate(), [], threading.Event()
    writer = threading.Thread(target=gate.write, args=[lambda: (begun.set(), time.sleep(0.05), state.append(1))])
    writer.start()
    begun.wait()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        gate.write(lambda: state.append(2))
        os._exit(state != [1, 2])
    writer.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.cpu_only
@pytest.mark.parametrize("trains", [False, True])
def test_the_run_after_ctrl_c_is_right(trains):
    if trains:
        step, names = counters(200)
    else:
        parts, exe = layers.split(fluid.data("x", [None, 8 * 1024]), 8), started()
        feed = {"x": np.arange(16 * 8 * 1024, dtype="float32").reshape(16, -1)}
        step = lambda: exe.run(feed=feed, fetch_list=parts)  # noqa: E731
    step()
    armed = []

    def interrupt(*_):
        if armed:
            armed.clear()
            raise KeyboardInterrupt

    with handling(signal.SIGALRM, interrupt):
        for delay in np.random.default_rng(0).uniform(2e-5, 5e-4, 600):
            with contextlib.suppress(KeyboardInterrupt):
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, delay)
                while armed:
                    step()
    results = step()
    assert np.ptp(list(map(get, names))) == 0 if trains else np.array_equal(np.hstack(results), feed["x"])


@pytest.mark.cpu_only
def test_ctrl_c_in_the_first_run_does_not_spoil_later_runs(tmp_path):
    run_script(
        tmp_path,
        """
        loss, _ = network(8)
        step = lambda: exe.run(feed=ones(2, 8), fetch_list=[loss])
        class Interrupter:
            def __init__(self, count):
                self.left = count
            def find_spec(self, *_):
                self.left -= 1
                if self.left == 0:
                    signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for count in (3, 10, 50, 230):
            if not (child := os.fork()):
                sys.meta_path.insert(0, Interrupter(count))
                try:
                    step()
                except KeyboardInterrupt:
                    step()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0, count
        """,
    )


def test_deferred_signals_all_arrive_when_the_block_ends():
    events = []
    with (
        handling(signal.SIGINT, signal.default_int_handler),
        handling(signal.SIGUSR1, lambda *_: events.append("handled")),
        pytest.raises(KeyboardInterrupt),
        signals_deferred(),
    ):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGUSR1)
        events.append("finished")
    assert events == ["finished", "handled"]
