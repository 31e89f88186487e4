"""Where CuPy's answers are not NumPy's, ours still are. The stand-in departs from NumPy as CuPy does."""

import types

import numpy as np
import pytest
from support import PLACE, evaluate, sequences

from graphcore import fluid
from graphcore.fluid import layers


def test_the_remainders_of_large_integers_are_exact():
    x = np.random.default_rng(0).integers(-(2**63), 2**63, (50, 4))
    y = np.array([[1_000_003, -7, 2**61 + 1, -1]]).repeat(50, 0)
    expected = np.fmod(x, y), x // y
    found = evaluate(lambda x, y: [layers.elementwise_mod(x, y), layers.elementwise_floordiv(x + 0, y)], x=x, y=y)
    np.testing.assert_array_equal(found[0], expected[0], strict=True)
    np.testing.assert_array_equal(found[1][x * np.sign(y) > 0], expected[1][x * np.sign(y) > 0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floor_division_does_not_round_up_to_an_integer(dtype):
    numbers = np.array([1, 6, -7, 0.1, 0.2, -0.3, 0, 1e30, np.inf, np.nan], dtype)
    x, y = np.meshgrid(numbers, numbers)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(layers.elementwise_floordiv, x=x, y=y), x // y, strict=True)


def test_sequences_of_doubles_keep_their_precision():
    x = sequences(np.array([[1000.1], [1000.1 + 1e-9], [0.3]]), [2, 1])
    pooled, shares = evaluate(lambda x: [layers.sequence_pool(x, "max"), layers.sequence_softmax(x)], x=x)
    assert pooled.tolist() == [[1000.1 + 1e-9], [0.3]]
    np.testing.assert_allclose(np.array(shares), [[0.5], [0.5], [1]])


def test_a_large_minimum_is_taken():
    x = np.random.default_rng(0).standard_normal((20_000, 2))
    np.testing.assert_array_equal(evaluate(lambda x: layers.reduce_min(x, 1), x=x), x.min(1))


def test_the_first_nan_is_both_largest_and_smallest():
    x = np.array([[1, np.nan, 3, np.nan], [2, 5, 5, 2]], "float32")
    found = evaluate(lambda x: [layers.argmax(x, 1), layers.argmin(x, 1)], x=x)
    assert [each.tolist() for each in found] == [[1, 1], [1, 0]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nan_of_either_sign_sorts_as_the_largest(dtype):
    x = np.array([2, -np.nan, -np.inf, np.nan, 1], dtype)
    found = evaluate(lambda x: [layers.argsort(x, descending=down)[1] for down in (False, True)], x=x)
    assert [each.tolist() for each in found] == [[2, 4, 0, 1, 3], [1, 3, 0, 4, 2]]


def test_a_nan_also_comes_last_where_ties_have_no_order():
    def build(x):
        block = fluid.default_main_program().global_block()
        outputs = {"Out": block.create_var(), "Indices": block.create_var()}
        block.append_op("argsort", {"X": x}, outputs, {"algorithm": "sort"})
        return outputs["Indices"]

    assert evaluate(build, x=np.array([2, -np.nan, -np.inf, 1], "float32")).tolist() == [2, 3, 0, 1]


def test_floats_wrap_around_in_narrow_integers():
    assert evaluate(lambda x: layers.cast(x, "uint8"), x=np.array([[-1, 300, 7]], "float32")).tolist() == [[255, 44, 7]]


def test_sums_of_halves_do_not_stall():
    ones = np.ones((3000, 2), "float16")
    assert evaluate(lambda x: layers.reduce_sum(x, 0), x=ones).tolist() == [3000, 3000]
    assert evaluate(lambda x: layers.sequence_pool(x, "sum"), x=sequences(ones, [3000])).tolist() == [[3000, 3000]]


@pytest.mark.cuda_only
def test_a_device_array_of_another_library_is_taken():
    own = PLACE.adopt(np.arange(6, dtype="float32").reshape(2, 3))
    foreign, tensor = types.SimpleNamespace(__cuda_array_interface__=own.__cuda_array_interface__), fluid.LoDTensor()
    tensor.set(foreign)
    out = fluid.data("x", [-1, 3]) * 2
    (fed,) = fluid.Executor(PLACE).run(feed={"x": foreign}, fetch_list=[out])
    own += 1
    assert tensor._place() == PLACE and np.array(tensor).tolist() == (fed / 2).tolist() == [[0, 1, 2], [3, 4, 5]]
