import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import check_gradients, evaluate, sequences

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers


def test_constants_keep_all_their_digits():
    big, tenth = evaluate(
        lambda: [layers.fill_constant([1], "int64", 2**60 + 1), layers.full([1], 0.1, dtype="float64")]
    )
    assert (big.item(), tenth.item()) == (2**60 + 1, 0.1)


def test_the_attributes_of_paddles_files_are_read():
    def build():
        block = fluid.default_main_program().global_block()
        spelled, listed = layers.create_tensor("int64"), layers.create_tensor("int32")
        block.append_op(
            "fill_constant", {}, {"Out": spelled}, {"shape": [1], "dtype": 3, "value": 1e18, "str_value": "-7"}
        )
        block.append_op(
            "assign_value", {}, {"Out": listed}, {"shape": [2], "dtype": 2, "int32_values": [4, 5], "fp32_values": []}
        )
        return spelled, listed

    assert [each.tolist() for each in evaluate(build)] == [[-7], [4, 5]]


def test_shapes_and_values_may_be_variables():
    mixed, whole = evaluate(
        lambda n: [layers.fill_constant([n, 3], "float32", n), layers.ones(n[0], "bool")], n=np.array([2])
    )
    assert_array_equal(mixed, np.full((2, 3), 2, "float32"), strict=True)
    assert_array_equal(whole, np.ones(2, bool), strict=True)


def test_the_batch_size_of_sequences_is_their_number():
    rows = np.zeros((5, 2), "float32")
    for x, batch in ((rows, 5), (sequences(rows, [2, 3]), 2)):
        assert evaluate(lambda x: layers.fill_constant_batch_size_like(x, [-1, 4], "int32", 7), x=x).shape == (batch, 4)


def test_full_like_may_change_the_dtype():
    result = evaluate(lambda x: layers.full_like(x, 3, dtype="int32"), x=np.zeros((2, 1)))
    assert_array_equal(result, np.full((2, 1), 3, "int32"), strict=True)


@pytest.mark.parametrize("bounds", [(0, 7, 2), (5, -1, -3), (3, 0, 1), (2, 2, 1), (0.5, 1.6, 0.25), (1.0, 0.0, -0.3)])
def test_range_is_numpys(bounds):
    expected = np.arange(*bounds)
    constant = evaluate(lambda: layers.range(*bounds, expected.dtype))
    fed = evaluate(lambda b: layers.arange(b[0], b[1], b[2], expected.dtype), b=np.array(bounds))
    for result in (constant, fed):
        assert_allclose(result, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_linspace_is_numpys(count):
    assert_allclose(evaluate(lambda: layers.linspace(0.1, -3, count, "float64")), np.linspace(0.1, -3, count))


def test_matrices():
    v = np.array([1.0, np.inf, 3.0])
    assert_array_equal(evaluate(layers.diag, v=v), np.diag(v))
    assert_array_equal(evaluate(lambda: layers.eye(2, 3, [4, 1])), np.tile(np.eye(2, 3), (4, 1, 1, 1)))
    x = np.arange(24.0).reshape(2, 3, 4)
    assert_array_equal(
        evaluate(lambda x: [layers.tril(x, 1), layers.triu(x, -1)], x=x), [np.tril(x, 1), np.triu(x, -1)]
    )
    grids = evaluate(lambda a, b: layers.meshgrid([a, b]), a=v, b=v[:2])
    assert_array_equal(grids, np.meshgrid(v, v[:2], indexing="ij"))
    check_gradients(
        lambda a, b: layers.tril(layers.elementwise_mul(*layers.meshgrid([a, b]))), a=x[0, 0], b=x[0, 1, :3]
    )


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda: layers.zeros([-1, 2], "float32"), "must not be negative"),
        (lambda: layers.zeros([2.5], "float32"), "list of integers"),
        (lambda: layers.fill_constant([1], "int32", 2**40), "int32 cannot hold"),
        (lambda: layers.range(0, 5, 0, "int32"), "step must not be 0"),
    ],
)
def test_mistakes_are_named(build, problem):
    with pytest.raises(ProgramError, match=problem):
        evaluate(build)
