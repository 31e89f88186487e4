"""A tape holds nothing of the data that it was recorded on, and making one does not trouble a fork."""

import functools
import os
import signal
import threading
import time

import numpy as np
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from support import fresh, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.elementwise import fused, fused_loop
from graphcore_ops.cpu.native import threads
from graphcore_runtime.execute import replay

pytestmark = pytest.mark.cpu_only


def trained_on(batches):
    """All that a tagger gives while it trains on batches of the same shapes."""
    with fresh():
        fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 3
        words, tags = (fluid.data(name, [-1, 1], "int64", 1) for name in ("words", "tags"))
        vectors = layers.dropout(layers.embedding(words, [4, 48], padding_idx=0), 0.2)
        both = [layers.dynamic_gru(layers.fc(vectors, 144), 48, is_reverse=back) for back in (False, True)]
        scores = layers.fc(layers.concat(both, 1), 4)
        costs, best = layers.linear_chain_crf(scores, tags, "crfw"), layers.crf_decoding(scores, "crfw")
        fluid.optimizer.Adam(0.1).minimize(layers.mean(costs))
        exe = started()
        feeds = [{"words": batch, "tags": batch} for batch in batches]
        runs = [exe.run(feed=feed, fetch_list=[costs, best, scores], return_numpy=False) for feed in feeds]
        return [np.array(result).tobytes() for run in runs for result in run]


@pytest.mark.parametrize("work_per_task", [threads.WORK_PER_TASK, 1000])
def test_training_that_was_recorded_on_padding_follows_later_words_and_lengths(work_per_task, monkeypatch):
    monkeypatch.setattr(threads, "size", 3)
    monkeypatch.setattr(threads, "WORK_PER_TASK", work_per_task)
    rng, splits = np.random.default_rng(0), [[0, 0, 12], [4, 4, 4], [1, 10, 1], [7, 5, 0]]
    batches = [
        fluid.create_lod_tensor(rng.integers(high, size=(12, 1)), [lengths], fluid.CPUPlace())
        for high, lengths in enumerate(splits, 1)
    ]
    monkeypatch.setattr(replay, "HOT", 0)
    replayed = trained_on(batches)
    monkeypatch.setattr(replay, "HOT", np.inf)
    assert replayed == trained_on(batches)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("lock", [ffi.lib._lock, global_compiler_lock])
def test_a_child_can_compile_though_a_thread_was_compiling_at_the_fork(lock, monkeypatch):
    compiling = threading.Event()

    def slowly(body):
        with lock:
            compiling.set()
            time.sleep(0.1)
        return fused_loop.FusedLoop(body)

    monkeypatch.setattr(fused_loop, "fused_loop", slowly)
    monkeypatch.setattr(fused, "_kernel", functools.cache(fused._Kernel))
    out, exe = layers.pow(fluid.data("x", [3]), 1.7), started()  # a power is compiled on its first run
    arguments = {"feed": {"x": np.ones(3, "float32")}, "fetch_list": [out]}
    (thread := threading.Thread(target=exe.run, kwargs=arguments)).start()
    assert compiling.wait(20)
    if not (child := os.fork()):
        signal.alarm(10)
        os._exit(exe.run(**arguments)[0].tolist() != [1, 1, 1])
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("scales", [(1, 1, 300, 1), (300, 300, 300, 1)])
@pytest.mark.parametrize("gradients", [False, True])
def test_a_crf_is_redone_in_log_space_whatever_it_was_recorded_on(scales, gradients, monkeypatch):
    def results(hot):
        monkeypatch.setattr(replay, "HOT", hot)
        with fresh():
            x, labels = fluid.data("x", [-1, 5], "float32", 1), fluid.data("y", [-1, 1], "int64", 1)
            x.stop_gradient, rng = False, np.random.default_rng(0)
            weights = fluid.ParamAttr("w", fluid.initializer.Normal(0, 60, seed=1))
            loss = layers.mean(layers.linear_chain_crf(x, labels, weights))
            fetches, exe = [loss, *(fluid.gradients(loss, [x, "w"]) if gradients else ())], started()
            for scale in scales:
                arrays = {"x": scale * rng.standard_normal((9, 5), "float32"), "y": rng.integers(5, size=(9, 1))}
                feed = {k: fluid.create_lod_tensor(array, [[4, 5]], fluid.CPUPlace()) for k, array in arrays.items()}
                yield from (np.array(each).tobytes() for each in exe.run(None, feed, fetches, return_numpy=False))

    assert list(results(0)) == list(results(np.inf))
