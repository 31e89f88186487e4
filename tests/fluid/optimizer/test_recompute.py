"""RecomputeOptimizer trains as its inner optimizer does, in less memory."""

import tracemalloc

import numpy as np
import pytest
from support import fresh, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers


def minimize(loss, checkpoints, optimizer):
    if checkpoints is not None:
        optimizer = fluid.optimizer.RecomputeOptimizer(optimizer)
        optimizer._set_checkpoints(checkpoints)
    optimizer.minimize(loss)


def test_one_step_by_hand():
    hidden = layers.fc(fluid.data("x", [None, 1]), 1, 1, fluid.ParamAttr("a", fluid.initializer.Constant(2)), False)
    loss = layers.mean(layers.fc(hidden, 1, 1, fluid.ParamAttr("b", fluid.initializer.Constant(3)), False))
    minimize(loss, [hidden], fluid.optimizer.SGD(0.1))
    started().run(feed={"x": [[1.0]]})
    np.testing.assert_allclose([get("a").item(), get("b").item()], [1.7, 2.8], rtol=1e-6)


def test_dropout_statistics_loops_and_python_calls_come_out_the_same():
    def train(recompute):
        calls = []
        with fresh():
            fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 1
            x = fluid.embedding(fluid.data("ids", [None], "int64", 1), [9, 8], is_sparse=True)
            first = layers.dropout(layers.batch_norm(layers.fc(x, 12), act="relu"), 0.3)
            second = layers.sequence_pool(layers.dynamic_gru(first, 4), "max")
            second = layers.cond(layers.mean(second) < 9, lambda: layers.tanh(second), lambda: second)
            copy = second.block.create_var(shape=second.shape)
            layers.py_func(lambda t: calls.append(t) or t, second, copy, lambda *given: given[-1])
            third = layers.dropout(layers.fc(copy, 4, act="tanh"), 0.3)
            loss = layers.mean(layers.square(layers.fc(third, 1) - 1))
            minimize(loss, [first, third] if recompute else None, fluid.optimizer.Adam(0.05))
            exe, feed = started(), {"ids": sequences(np.arange(7), [3, 4])}
            losses = [exe.run(feed=feed, fetch_list=[loss])[0] for _ in range(3)]
            return [*losses, len(calls), *[get(p.name) for p in loss.block.all_parameters() if p.name != "fc_0.b_0"]]

    for found, expected in zip(train(True), train(False), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_an_unseeded_dropout_drops_the_same_elements_the_second_time():
    x = fluid.data("x", [200])
    x.stop_gradient = False
    kept = layers.dropout(x, 0.5)
    fluid.backward.append_backward(layers.reduce_sum(kept), checkpoints=[kept])
    mask, slope = started().run(feed={"x": np.ones(200)}, fetch_list=[kept, x.grad_name])
    assert 0 < mask.sum() < 200 and (mask == slope).all()


@pytest.mark.cpu_only
def test_the_peak_of_memory_falls():
    def peak(recompute):
        with fresh():
            x, checkpoints = fluid.data("x", [None, 32]), []
            for depth in range(1, 37):
                x = layers.fc(x, 32, act="tanh")
                checkpoints += [x] if depth % 6 == 0 else []
            minimize(layers.mean(x), checkpoints if recompute else None, fluid.optimizer.SGD(0.1))
            exe, feed = started(), {"x": np.ones((4096, 32), "float32")}
            exe.run(feed=feed)
            exe.close()
            tracemalloc.start()
            try:
                exe.run(feed=feed)
                return tracemalloc.get_traced_memory()[1] / feed["x"].nbytes
            finally:
                tracemalloc.stop()

    assert peak(True) < 18 and peak(False) > 36


def test_mistakes():
    optimizer = fluid.optimizer.RecomputeOptimizer(fluid.optimizer.SGD(0.1))
    loss = layers.mean(layers.fc(fluid.data("x", [None, 1]), 1))
    with pytest.raises(AssertionError, match="_set_checkpoints"):
        optimizer.minimize(loss)
    optimizer._set_checkpoints(["fc_0.tmp"])
    with pytest.raises(ValueError, match=r"no variable 'fc_0\.tmp'"):
        optimizer.minimize(loss)
