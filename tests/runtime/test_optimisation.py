"""The optimised plan computes what the unoptimised one does, and the passes do what they are for."""

import functools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from support import PLACE, get, put, started
from support.random_models import recipes, train

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.lowering import job
from graphcore_ops.cpu.tables import cores, threads
from graphcore_runtime.execute.plan import Plan
from graphcore_runtime.passes.simplify import expand


@settings(max_examples=150 if fluid.CPUPlace() == PLACE else 25)  # elsewhere each one compiles kernels
@given(recipes)
def test_random_programs_give_the_same_results_with_and_without_passes(recipe):
    optimised = train(recipe)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "Plan", functools.partial(Plan, passes=[expand]))
        for got, want in zip(optimised, train(recipe), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-7, strict=True)


def test_compiled_kernels_follow_numpy_on_special_values_and_across_threads(monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    monkeypatch.setattr(cores, "thread_count", 3)
    special = np.array([np.nan, np.inf, -np.inf, 0, -2.5, 1e-40, 3e38, 0.1], "float32")
    x, y = fluid.data("x", [-1, 1]), fluid.data("y", [8])
    out = layers.sqrt(
        layers.abs(layers.elementwise_min(layers.elementwise_max(x, y) / y, x) * 0.3) + layers.floor(x * y)
    )
    (got,) = started().run(feed={"x": special[:, None], "y": special}, fetch_list=[out])
    if PLACE.is_gpu_place():  # it reads subnormal numbers as zero
        special[abs(special) < np.finfo("float32").tiny] = 0
    with np.errstate(all="ignore"):
        a, b = special[:, None], special
        np.testing.assert_array_equal(got, np.sqrt(abs(np.minimum(np.maximum(a, b) / b, a) * 0.3) + np.floor(a * b)))


def kernels(feed, fetch_list):
    """The kernels that the plan calls, and its source."""
    started().run(feed=feed, fetch_list=fetch_list)
    source = list(fluid.default_main_program().compiled.values())[-1].latest.source
    return ["".join(names) for names in re.findall(r"= (\w+)_\d+\(|# table: (\w+)", source)], source


@pytest.mark.cpu_only
def test_dead_repeated_neutral_and_constant_work_is_dropped():
    x = fluid.data("x", [-1, 3])
    layers.exp(x)
    one = layers.sqrt(layers.fill_constant([1], "float32", 1.0))
    out = layers.sin(x * one + 0.0) + layers.sin(layers.assign(x))
    assert kernels({"x": np.ones((2, 3))}, [out])[0] == ["sin", "fused"]


@pytest.mark.cpu_only
def test_a_dying_buffer_is_written_over():
    out = layers.cos(layers.sin(fluid.data("x", [-1, 3])))
    assert re.search(r"cos_\d+\((v\d+), out=\1\)", kernels({"x": np.ones((2, 3))}, [out])[1])


def test_an_elementwise_chain_is_one_kernel():
    x = fluid.data("x", [-1, 3])
    assert kernels({"x": np.ones((2, 3))}, [layers.relu(x * x + 2.0) / x])[0].count("fused") == 1


@pytest.mark.cpu_only
def test_a_sparse_step_updates_the_table_in_place():
    vectors = layers.embedding(fluid.data("ids", [-1, 1], "int64"), [50, 2], is_sparse=True, param_attr="table")
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(vectors))
    exe, before = started(), np.arange(100, dtype="float32").reshape(50, 2)
    put("table", before)
    stored = np.asarray(fluid.global_scope().find_var("table").get_tensor(), copy=False)
    exe.run(feed={"ids": [[3], [3], [7]]})
    assert np.shares_memory(np.asarray(fluid.global_scope().find_var("table").get_tensor(), copy=False), stored)
    before[[3, 7]] -= np.array([[2], [1]], "float32")
    np.testing.assert_array_equal(get("table"), before)
