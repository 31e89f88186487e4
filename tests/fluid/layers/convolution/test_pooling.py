import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check_gradients, evaluate, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

IMAGES = np.random.default_rng(0).standard_normal((3, 7, 7, 6))


def over_cells(x, rows, columns, reduce):
    return np.array([[reduce(x[..., row, column], (2, 3)) for column in columns] for row in rows]).transpose(2, 3, 0, 1)


@given(st.sampled_from(["max", "avg"]), st.integers(3, 4), st.integers(1, 2), st.integers(0, 1), st.booleans())
def test_windows_leave_out_the_padding(kind, size, stride, padding, ceil_mode):
    y = evaluate(lambda x: layers.pool2d(x, size, kind, stride, padding, ceil_mode=ceil_mode), x=IMAGES)
    starts = [range(-padding, n + padding - size + (stride if ceil_mode else 1), stride) for n in IMAGES.shape[2:]]
    cells = [[slice(max(start, 0), start + size) for start in axis] for axis in starts]
    np.testing.assert_allclose(y, over_cells(IMAGES, *cells, np.max if kind == "max" else np.mean))


def test_an_inclusive_average_counts_the_padding():
    y = evaluate(lambda x: layers.pool2d(x, 2, "avg", 2, 1, exclusive=False), x=np.ones((1, 1, 2, 2)))
    np.testing.assert_array_equal(y, np.full((1, 1, 2, 2), 0.25))


def test_a_window_of_padding_alone_gives_no_nan():
    top, mean = evaluate(
        lambda x: [layers.pool2d(x, 1, kind, 1, 1) for kind in ("max", "avg")], x=np.ones((1, 1, 1, 1))
    )
    assert (top[0, 0, 0, 0], mean[0, 0, 0, 0]) == (np.finfo("float32").min, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ties_infinities_and_nan(dtype):
    def build(x):
        y = layers.pool2d(x, [1, 2], pool_stride=2)
        return [y, *fluid.gradients(y, x)]

    y, d_x = evaluate(build, x=np.array([[[[1, 1, -np.inf, -np.inf, np.nan, 5, 5, np.nan]]]], dtype))
    np.testing.assert_array_equal(y.ravel(), [1, -np.inf, np.nan, np.nan])
    np.testing.assert_array_equal(d_x.ravel(), [1, 0, 1, 0, 1, 0, 0, 1])


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (3, 4), (9, 5)])
@pytest.mark.parametrize("declared", [[-1, 7, 7, 6], [-1, -1, -1, -1]])
def test_adaptive_cells(size, declared):
    x = fluid.data("x", declared, "float64")
    outputs = [layers.adaptive_pool2d(x, size, "avg"), *layers.adaptive_pool2d(x, size, require_index=True)]
    exe = started()
    mean, top, index = exe.run(feed={"x": IMAGES}, fetch_list=outputs)
    cells = [[slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in zip((7, 6), size, strict=True)]
    np.testing.assert_allclose(mean, over_cells(IMAGES, *cells, np.mean))
    np.testing.assert_array_equal(top, over_cells(IMAGES, *cells, np.max))
    chosen = np.take_along_axis(IMAGES.reshape(3, 7, -1), index.reshape(3, 7, -1), 2)
    np.testing.assert_array_equal(chosen.ravel(), top.ravel())
    assert {y.shape for y in exe.run(feed={"x": IMAGES[:0]}, fetch_list=outputs)} == {(0, 7, *size)}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_derivatives(kind, order):
    check_gradients(lambda x: layers.pool2d(x, 3, kind, 2, "SAME", data_format="NHWC"), order=order, x=IMAGES)
    check_gradients(lambda x: layers.pool2d(x, pool_type=kind, global_pooling=True), order=order, x=IMAGES)
    check_gradients(lambda x: layers.adaptive_pool3d(x, [3, 2, 4], kind), order=order, x=IMAGES[None])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "pool size .* must be positive"),
        ({"pool_size": 9}, "does not fit an image"),
        ({"pool_size": 2, "pool_type": "sum"}, "'max' or 'avg'"),
        ({"pool_size": 2, "pool_padding": "VALID", "ceil_mode": True}, "rules out ceil_mode"),
    ],
)
def test_mistakes_are_reported_at_once(settings, message):
    with pytest.raises(ProgramError, match=message):
        layers.pool2d(fluid.data("x", [-1, 2, 5, 5]), **settings)
