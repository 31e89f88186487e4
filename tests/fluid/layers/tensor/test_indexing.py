import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import check_gradients, evaluate

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

X, UPDATES = np.random.default_rng(0).standard_normal((2, 4, 3))
IDS = np.array([3, 0, 3, 1])


@pytest.mark.parametrize("overwrite", [True, False])
def test_the_gradients_of_a_repeated_row_add_up(overwrite):
    """Fluid keeps only the last one."""
    gradient = evaluate(lambda x, ids: fluid.gradients(layers.gather(x, ids, overwrite), x)[0], x=X, ids=IDS)
    assert_array_equal(gradient[:, 0], [1, 1, 0, 2])
    check_gradients(lambda x, ids: layers.gather(x, ids, overwrite), order=2, x=X, ids=IDS)


@pytest.mark.parametrize(("overwrite", "last_row"), [(True, UPDATES[2]), (False, UPDATES[0] + UPDATES[2])])
def test_replaced_rows_get_no_gradient(overwrite, last_row):
    """Fluid passes the whole gradient to the input."""

    def build(x, ids, updates):
        return layers.scatter(x, ids, updates, overwrite=overwrite)

    feed = {"x": X, "ids": IDS, "updates": UPDATES}
    assert_allclose(evaluate(build, **feed), [UPDATES[1], UPDATES[3], X[2], last_row])
    gradient = evaluate(lambda x, *rest: fluid.gradients(build(x, *rest), x)[0], **feed)
    assert_array_equal(gradient[:, 0], [0, 0, 1, 0])
    check_gradients(build, **feed)
    assert_array_equal(evaluate(build, x=X, ids=IDS[:0], updates=UPDATES[:0]), X)


def test_scatter_nd_adds_repeats():
    cells, amounts = np.array([[1, 2], [0, 0], [1, 2]]), np.array([1.0, 2.0, 4.0])
    result = evaluate(lambda cells, amounts: layers.scatter_nd(cells, amounts, [2, 3]), cells=cells, amounts=amounts)
    assert_array_equal(result, [[2, 0, 0], [0, 0, 5]])
    check_gradients(layers.scatter_nd_add, x=X, cells=cells, amounts=amounts)
    check_gradients(layers.scatter_nd_add, x=X, rows=IDS[:, None], updates=UPDATES)


def test_multiplex_and_index_select():
    def build(x, y, choices):
        return layers.index_select(layers.multiplex([x, y], choices), layers.assign(np.array([2, 2, 0])), 1)

    feed = {"x": X, "y": UPDATES, "choices": np.array([[1], [0], [0], [1]], "int32")}
    assert_array_equal(evaluate(build, **feed), np.where(feed["choices"], UPDATES, X)[:, [2, 2, 0]])
    check_gradients(build, **feed)


def test_one_hot_takes_its_depth_from_a_variable():
    assert_array_equal(evaluate(lambda ids, n: fluid.one_hot(ids, n[0]), ids=IDS, n=np.array([5])), np.eye(5)[IDS])


def test_shard_index():
    result = evaluate(lambda ids: layers.shard_index(ids, 5, 2, 1, -7), ids=np.arange(5)[:, None])
    assert result.ravel().tolist() == [-7, -7, -7, 0, 1]


@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize(
    "build",
    [
        layers.gather,
        lambda x, ids: layers.gather_nd(x, layers.concat([ids * 0 + 1, ids], 1)),  # still inside the flattened tensor
        lambda x, ids: layers.scatter(x, ids, x[:1]),
        lambda x, ids: layers.scatter_nd_add(x, ids, x[:1]),
        lambda x, ids: layers.multiplex([x[:1], x[1:2]], ids),
        lambda x, ids: layers.one_hot(ids, 4),
        lambda x, ids: layers.shard_index(ids, 4, 2, 0),
    ],
)
def test_an_index_outside_its_axis_is_named(build, bad):
    with pytest.raises(ProgramError, match=f"{bad} is outside"):
        evaluate(build, x=X, ids=np.array([[bad]]))
