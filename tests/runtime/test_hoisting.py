"""Inference keeps what it derives from parameters, and never keeps it too long."""

import functools
import gc
import re
import threading
import weakref

import numpy as np
import pytest
from support import PLACE, get, put, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.lowering import job
from graphcore_runtime.execute.plan import Plan
from graphcore_runtime.passes.hoisting import Cache
from graphcore_runtime.passes.simplify import expand

RNG = np.random.default_rng(0)
IMAGES = {"x": RNG.standard_normal((3, 4, 7, 9)).astype("float32")}


def images():
    return fluid.data("x", [-1, 4, -1, -1])


def randomised():
    exe = started()
    for parameter in fluid.default_main_program().all_parameters():
        low = 0.5 if len(parameter.shape) == 1 else -1
        put(parameter.name, RNG.uniform(low, 1, parameter.shape).astype("float32"))
    return exe


def unoptimised(program, fetches, feed=IMAGES, scope=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "Plan", functools.partial(Plan, passes=[expand]))
        return fluid.Executor(PLACE).run(program.clone(), feed, [each.name for each in fetches], scope=scope)


def source(program):
    return [*program.compiled.values()][-1].latest.source


@pytest.fixture
def computed(monkeypatch):
    """Has one entry for each time that hoisted work ran."""
    runs, results = [], Cache.results

    def counting(self, compute, *arguments):
        return results(self, lambda *state: runs.append(None) or compute(*state), *arguments)

    monkeypatch.setattr(Cache, "results", counting)
    return runs


class Model:
    """A convolution with batch norm, the program that trains it, and one that only predicts."""

    def __init__(self):
        self.y = layers.batch_norm(layers.conv2d(images(), 20, 3, param_attr="w"), act="relu", moving_mean_name="mean")
        self.test = fluid.default_main_program().clone(for_test=True)
        fluid.optimizer.SGD(0.5).minimize(layers.mean(layers.square(self.y)))
        self.exe = randomised()

    def predict(self, scope=None):
        return self.exe.run(self.test, IMAGES, [self.y], scope=scope)[0]

    def check(self, scope=None):
        expected = unoptimised(self.test, [self.y], scope=scope)[0]
        np.testing.assert_allclose(self.predict(scope), expected, rtol=1e-4, atol=1e-4)
        return expected


def normalized(y, **options):
    return layers.batch_norm(y, is_test=True, **options)


def vector(size):
    return layers.create_parameter([size], "float32")


def rows(x):
    return layers.reshape(x, [-1, 7, 9])


def read_twice(x):
    y = layers.conv2d(x, 5, 3)
    return [normalized(y), y]


# Each with the number of convolutions, and of products that end up with an epilogue.
NETWORKS = {
    "batch norm": (1, lambda x: normalized(layers.conv2d(x, 19, 3, 2, 1), act="relu")),
    "pointwise": (1, lambda x: layers.relu6(normalized(layers.conv2d(x, 7, 1)), 1.5)),
    "depthwise": (1, lambda x: normalized(layers.conv2d(x, 4, 3, 2, 1, groups=4), act="relu")),
    "groups": (1, lambda x: layers.affine_channel(layers.conv2d(x, 6, 2, groups=2), vector(6), vector(6))),
    "strided pointwise": (1, lambda x: normalized(layers.conv2d(x, 7, 1, 2))),
    "bare": (1, lambda x: layers.conv2d(x, 3, 3, bias_attr=False)),
    "dense": (1, lambda x: normalized(layers.fc(rows(x), 11), act="relu")),
    "one column": (1, lambda x: layers.fc(rows(x), 1, act="relu")),
    "divided": (1, lambda x: (layers.fc(rows(x), 9, 2) - vector(9)) / vector(9)),
    "dividing": (0, lambda x: layers.elementwise_div(vector(9), layers.fc(layers.square(rows(x)), 9, 2))),
    "subtracted from": (0, lambda x: layers.elementwise_sub(vector(9), layers.fc(rows(x), 9, 2))),
    "along another axis": (0, lambda x: layers.elementwise_mul(layers.fc(rows(x), 7, 2), vector(7), axis=1)),
    "scale after bounds": (1, lambda x: normalized(layers.conv2d(x, 5, 3, act="relu"))),
    "crossed bounds": (1, lambda x: layers.relu(layers.clip(layers.conv2d(x, 5, 3), -2.0, -1.0))),
    "read twice": (1, read_twice),
    "scale from data": (0, lambda x: layers.fc(rows(x), 9, 2) * layers.reduce_mean(rows(x), [0, 1])),
    "only state": (0, lambda x: layers.exp(layers.create_parameter([300, 100], "float32"))),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_results_are_those_of_the_unoptimised_plan(name):
    epilogues, build = NETWORKS[name]
    built, program = build(images()), fluid.default_main_program()
    fetches, exe = built if isinstance(built, list) else [built], randomised()
    spoiled = {"x": IMAGES["x"].copy()}
    spoiled["x"][1, 2, 2, 4] = np.nan
    for feed in (IMAGES, spoiled, IMAGES):
        for got, want in zip(exe.run(program, feed, fetches), unoptimised(program, fetches, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
            got[...] = np.nan  # it is the caller's own
    if fluid.CPUPlace() == PLACE:
        assert len(re.findall(r"(=|table:) (convolve_last|matmul_biased)", source(program))) == epilogues


@pytest.mark.cpu_only
def test_it_runs_once_for_each_state(computed):
    model = Model()
    model.check()
    model.exe.run(model.test, {"x": IMAGES["x"][:1, :, :5]}, [model.y])
    assert len(computed) == 1
    run = source(model.test).partition("def run")[2]
    assert "pack_filters" not in run and "sqrt" not in run and "fused" not in run


@pytest.mark.parametrize(("width", "dtype"), [(64, "float32"), (67, "float32"), (101, "float64")])
def test_a_recurrence_has_its_weights_packed_once(width, dtype):
    x = fluid.data("x", [-1, 4 * width], dtype, lod_level=1)
    lstm = layers.dynamic_lstm(x, 4 * width, param_attr="w", dtype=dtype)[0]
    last = layers.sequence_first_step(layers.dynamic_gru(layers.fc(lstm, 3 * width), width, is_reverse=True))
    program, exe = fluid.default_main_program(), started()
    for lengths in ([5], [3, 4], [2, 0, 6, 1, 3, 3, 4, 5]):
        rows = RNG.standard_normal((sum(lengths), 4 * width)).astype(dtype)
        feed = {"x": fluid.create_lod_tensor(rows, [lengths], PLACE)}
        np.testing.assert_allclose(exe.run(program, feed, [last])[0], unoptimised(program, [last], feed)[0], atol=1e-5)
        put("w", -get("w"))
    if fluid.CPUPlace() == PLACE:
        hoisted, _, run = source(program).partition("def run")
        assert "pack_matrix" in hoisted and "pack_matrix" not in run


def test_training_in_place_is_noticed():
    model = Model()
    before = model.check()
    for _ in range(2):
        model.exe.run(feed=IMAGES)
        assert not np.allclose(before, before := model.check())


def test_a_sparse_update_is_noticed():
    ids, feed = fluid.data("ids", [-1, 1], "int64"), {"ids": np.array([[3], [5]])}
    vectors = layers.embedding(ids, [400, 64], is_sparse=True, param_attr="table")
    total = layers.reduce_sum(layers.square(fluid.default_main_program().global_block().var("table")))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(vectors))
    exe = started()
    for _ in range(2):
        np.testing.assert_allclose(exe.run(test, feed, [total])[0], np.square(get("table")).sum(), rtol=1e-4)
        exe.run(feed=feed)


def test_setting_and_loading_are_noticed(tmp_path):
    model = Model()
    first = model.check()
    fluid.io.save_persistables(model.exe, str(tmp_path), model.test)
    for name in ("w", "mean"):
        before = model.predict()
        put(name, get(name) * 2)
        assert not np.allclose(model.check(), before)
    fluid.io.load_persistables(model.exe, str(tmp_path), model.test)
    np.testing.assert_array_equal(model.check(), first)


@pytest.mark.cpu_only
def test_shared_memory_cannot_be_written():
    Model()
    shared = np.asarray(fluid.global_scope().find_var("w").get_tensor(), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        shared[...] = 0


def test_a_child_scope_has_its_own_results_and_trains_its_parent():
    model, parent = Model(), fluid.global_scope()
    shadowing, plain = parent.new_scope(), parent.new_scope()
    shadowing.var("w").get_tensor().set(-get("w"), PLACE)
    for _ in range(2):
        assert not np.allclose(model.check(shadowing), before := model.check(parent))
    model.exe.run(feed=IMAGES, scope=plain)
    assert not np.allclose(model.check(parent), before)


@pytest.mark.cpu_only
def test_each_scope_keeps_its_results_until_it_dies(computed):
    model, other = Model(), fluid.Scope()
    model.exe.run(fluid.default_startup_program(), scope=other)
    for _ in range(2):
        assert not np.allclose(model.check(other), model.check())
    assert len(computed) == 2
    weights = weakref.ref(other.tensors["w"].contents[0])
    del other
    gc.collect()
    assert weights() is None


@pytest.mark.cpu_only
def test_a_plan_that_does_not_run_again_lets_go_of_replaced_weights():
    y = normalized(layers.conv2d(images(), 20, 3, param_attr="w"))
    doubled, exe = layers.softmax(y), randomised()
    exe.run(feed=IMAGES, fetch_list=[doubled])
    weights = weakref.ref(fluid.global_scope().tensors["w"].contents[0])
    put("w", get("w") * 2)
    exe.run(feed=IMAGES, fetch_list=[y])
    assert weights() is None


def test_threads_see_only_whole_steps():
    model, scope, seen = Model(), fluid.global_scope(), []
    states, done = [model.predict()], threading.Event()

    def serve():
        while not done.wait(1e-4):
            seen.append(model.predict(scope))

    servers = [threading.Thread(target=serve) for _ in range(2)]
    for server in servers:
        server.start()
    try:
        for _ in range(10):
            model.exe.run(feed=IMAGES)
            model.check()
            states.append(model.predict())
    finally:
        done.set()
        for server in servers:
            server.join()
    assert seen and all(any(np.array_equal(result, state) for state in states) for result in seen)


def test_views_tiny_work_and_training_are_not_hoisted():
    view = layers.transpose(layers.create_parameter([3000, 9], "float32"), [1, 0])
    y = layers.elementwise_mul(layers.unsqueeze(rows(images()), [3]), view)
    loss, program = layers.mean(layers.tanh(y) * layers.exp(vector(1))), fluid.default_main_program()
    started().run(feed=IMAGES, fetch_list=[loss])
    assert "hoisted" not in source(program)
    fluid.optimizer.SGD(0.1).minimize(loss + layers.mean(layers.exp(vector(30000))))
    started().run(feed=IMAGES, fetch_list=[loss])
    assert "hoisted" not in source(program)


@pytest.mark.cpu_only
def test_two_models_in_one_scope_each_keep_their_prepared_weights(computed, tmp_path):
    out = layers.fc(fluid.data("x", [-1, 256]), 256)
    fluid.io.save_inference_model(tmp_path, ["x"], [out], exe := started())
    models = [fluid.io.load_inference_model(tmp_path, exe) for _ in range(2)]
    for program, _, fetches in models * 3:
        exe.run(program, {"x": np.ones((1, 256), "float32")}, fetches)
    assert len(computed) == 2


def test_packed_weights_take_sequences_of_no_length():
    out = layers.fc(fluid.data("x", [-1, -1, 128]), 100, num_flatten_dims=2)
    assert started().run(feed={"x": np.ones((2, 0, 128), "float32")}, fetch_list=[out])[0].shape == (2, 0, 100)
