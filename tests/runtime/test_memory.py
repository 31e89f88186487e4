"""Memory that a run no longer needs goes back."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from support import fresh, sequences, started
from support.scripts import run_script

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.primitives.sequence import cell_graph as recurrent_step
from graphcore_runtime.state import buffers
from graphcore_runtime.state.buffers import POOL, BufferPool

pytestmark = pytest.mark.cpu_only
BYTE = np.dtype("uint8")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_smaller_batch_fits_after_a_memory_error(tmp_path):
    run_script(
        tmp_path,
        """
        loss, _ = network(512, inputs=8)
        for _ in range(12):
            exe.run(feed=ones(2000, 8), fetch_list=[loss])
        resource.setrlimit(resource.RLIMIT_AS, ((megabytes(0) + 200) << 20,) * 2)
        try:
            exe.run(feed=ones(70_000, 8), fetch_list=[loss])
        except MemoryError:
            exe.run(feed=ones(11_000, 8), fetch_list=[loss])
        else:
            sys.exit("the large batch should not fit")
        """,
    )


def test_a_memory_error_frees_what_the_run_had_taken():
    def exhausted(_):
        raise MemoryError

    doubled = fluid.data("x", [None, 1024]) * 2
    out = layers.py_func(exhausted, doubled, doubled.block.create_var(name="out", shape=[1], dtype="float32"))
    POOL.empty((1 << 20,), BYTE)
    with pytest.raises(MemoryError):
        started().run(feed={"x": np.ones((512, 1024), "float32")}, fetch_list=[out])
    gc.collect()
    assert POOL.idle_bytes == 0


@pytest.mark.parametrize("closes", [False, True])
def test_the_memory_of_one_huge_batch_is_given_back(monkeypatch, closes):
    out, exe = layers.fc(fluid.data("x", [None, 8]), 512), started()
    monkeypatch.setattr(buffers, "IDLE_SECONDS", 1000 if closes else -1)
    POOL.trim()
    exe.run(feed={"x": np.ones((10_000, 8), "float32")}, fetch_list=[out])
    assert POOL.idle_bytes > 20_000_000
    for _ in range(3):
        exe.run(feed={"x": np.ones((64, 8), "float32")}, fetch_list=[out])
    if closes:
        exe.close()
    assert POOL.idle_bytes < 2_000_000


def test_a_freed_block_needs_no_garbage_collection():
    pool = BufferPool()
    block = weakref.ref(pool.empty((100_000,), BYTE).base.base.obj)
    assert block() is not None
    pool.release()
    assert block() is None


def _filters(x):
    return layers.conv2d(x, 64, 3, padding=1, act="relu")


def _folded_product(x):
    return layers.batch_norm(layers.fc(x, 256), is_test=True)


@pytest.mark.parametrize(("layer", "shape"), [(_filters, (1, 64, 3, 3)), (_folded_product, (1, 256))])
def test_fetching_each_layer_in_turn_keeps_one_copy_of_the_prepared_weights(layer, shape):
    outputs = [fluid.data("x", [None, *shape[1:]])]
    for _ in range(8):
        outputs.append(layer(outputs[-1]))
    exe, feed = started(), {"x": np.ones(shape, "float32")}
    (last,) = exe.run(feed=feed, fetch_list=outputs[-1:])
    POOL.release()
    tracemalloc.start()
    try:
        for output in outputs[1:]:
            (found,) = exe.run(feed=feed, fetch_list=[output])
        POOL.release()
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in arrays.traces) < 100_000
    np.testing.assert_array_equal(found, last)


@pytest.mark.parametrize(
    ("layer", "gates"), [(lambda x, n: layers.dynamic_lstm(x, 4 * n)[0], 4), (layers.dynamic_gru, 3)]
)
def test_a_recurrent_cells_code_goes_with_the_cell(layer, gates):
    def compiled_steps():
        for cached in (recurrent_step.trace, recurrent_step.differentiate):
            assert cached.cache_info().maxsize
            cached.cache_clear()
        gc.collect()
        return sum(type(each) is recurrent_step.CellGraph for each in gc.get_objects())

    def train():
        with fresh():
            fluid.optimizer.SGD(0.1).minimize(layers.mean(layer(fluid.data("x", [None, 5 * gates], lod_level=1), 5)))
            started().run(feed={"x": sequences(np.ones((3, 5 * gates), "float32"), [3])})

    before = compiled_steps()
    train()
    assert compiled_steps() <= before
