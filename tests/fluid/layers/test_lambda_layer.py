import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import PLACE, check_gradients, declare, evaluate, get, put, started
from support.crf_checks import assert_clear, raised

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.lambda_position import taps as lambda_taps
from graphcore_ops.cpu.lambda_position import tiles as lambda_tiles
from graphcore_ops.cpu.tables import cores, threads
from graphcore_ops.primitives.lambda_position import lambda_position, lambda_position_backward
from graphcore_runtime.places import to_host

RECORDS = sorted((Path(__file__).parents[2] / "lambda_records").glob("*.npz"))


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_equals_holocron_in_training_and_evaluation(path):
    record = dict(np.load(path))

    def section(prefix):
        return {"block." + key.removeprefix(prefix): value for key, value in record.items() if key.startswith(prefix)}

    def assert_close(actual, expected):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        tolerance = 2e-4 if expected.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))

    feed = {"x": record["x"], "upstream": record["upstream"]}
    x, upstream = declare(**feed)
    y = layers.lambda_layer(x, name="block", **json.loads(str(record["arguments"])))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.backward.append_backward(layers.reduce_sum(y * upstream))
    exe = started()
    assert {p.name: p.shape for p in test.all_parameters()} == {k: v.shape for k, v in section("before:").items()}
    for name, value in section("before:").items():
        put(name, value)
    wanted = {y.name: record["train"], "x@GRAD": record["x_grad"]}
    wanted |= {name + "@GRAD": value for name, value in section("grad:").items()}
    for actual, expected in zip(exe.run(feed=feed, fetch_list=list(wanted)), wanted.values(), strict=True):
        assert_close(actual, expected)
    assert_close(exe.run(test, feed=feed, fetch_list=[y])[0], record["test"])
    for name, expected in section("after:").items():
        assert_close(get(name), expected)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("context", [{"r": 3}, {"r": 7}, {"n": 20}], ids=str)
@pytest.mark.parametrize("batch", [1, 2])
def test_gradients(context, order, batch):
    x = np.random.default_rng(0).standard_normal((batch, 3, 4, 5))
    check_gradients(lambda x: 0.1 * layers.lambda_layer(x, 4, 2, num_heads=2, dim_u=2, **context), order=order, x=x)


def obvious_position_term(g, q, position, v, local):
    """The output and the three gradients, from the full E[n, m, k, u]."""
    height, width = q.shape[3:]
    ys, xs = np.divmod(np.arange(height * width), width)
    dy, dx = (axis[None, :] - axis[:, None] + len(position) // 2 for axis in (ys, xs))
    inside = (dy >= 0) & (dy < len(position)) & (dx >= 0) & (dx < len(position))
    e = np.where(inside[..., None, None], position[dy * inside, dx * inside], 0) if local else position
    flat_g, flat_q, flat_v = (array.reshape(*array.shape[:3], -1) for array in (g, q, v))
    d_position = d_e = np.einsum("bhvn,bhkn,bvum->nmku", flat_g, flat_q, flat_v, optimize=True)
    if local:
        d_position = np.zeros_like(position)
        np.add.at(d_position, (dy[inside], dx[inside]), d_e[inside])
    y = np.einsum("bhkn,nmku,bvum->bhvn", flat_q, e, flat_v, optimize=True)
    d_q = np.einsum("bhvn,nmku,bvum->bhkn", flat_g, e, flat_v, optimize=True)
    d_v = np.einsum("bhvn,bhkn,nmku->bvum", flat_g, flat_q, e, optimize=True)
    return y.reshape(g.shape), d_q.reshape(q.shape), d_position, d_v.reshape(v.shape)


small, side = st.integers(1, 5), st.integers(1, 20)


@given(small, small, side, st.integers(1, 3), side, side, side, st.sampled_from([0, 1, 3, 5, 9, 23]), small)
@example(2, 4, 16, 4, 33, 19, 21, 7, 3)
def test_every_kernel_equals_the_obvious_sum(batch, heads, k, u, v, height, width, r, tasks):
    rng, size = np.random.default_rng(0), r or height * width
    shapes = (batch, heads, v, height, width), (batch, heads, k, height, width), (size, size, k, u)
    g, *operands = (rng.standard_normal(shape) for shape in (*shapes, (batch, v, u, height, width)))
    expected = obvious_position_term(g, *operands, bool(r))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cores, "thread_count", tasks)
        patch.setattr(threads, "WORK_PER_TASK", 1)
        patch.setattr("graphcore_ops.cuda.lambda_position._WEIGHT_BYTES", 50_000 * tasks)
        g, *operands = map(PLACE.adopt, (g, *operands))
        for method in [lambda_tiles, lambda_taps][: 2 if r and PLACE.is_cpu_place() else 1]:
            patch.setattr("graphcore_ops.cpu.lambda_position.choice._method", lambda *_, method=method: method)
            forward, backward = (PLACE.kernel(each) for each in (lambda_position, lambda_position_backward))
            results = forward(*operands, local=bool(r)), *backward(g, *operands, local=bool(r))
            for actual, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(to_host(actual), wanted, atol=1e-9)


def test_default_initial_distributions_are_pytorchs():
    fluid.default_startup_program().random_seed = 1
    layers.lambda_layer(fluid.data("x", [-1, 400, 8, 8]), 256, 16, r=23, name="block")
    started()
    for key in "qkv":
        weight = get(f"block.to_{key}.weight")
        assert 0.0499 < np.abs(weight).max() <= 0.05
        assert weight.std() == pytest.approx(0.05 / 3**0.5, rel=0.03)
    assert get("block.R").std() == pytest.approx(1, rel=0.03) and np.abs(get("block.R")).max() > 3
    starts = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
    assert all((get(f"block.norm_{key}.{part}") == start).all() for key in "qv" for part, start in starts.items())


def test_one_program_takes_maps_of_any_size_and_an_empty_batch():
    y = layers.lambda_layer(fluid.data("x", [-1, 3, -1, -1]), 8, 4, r=5, name="block")
    assert y.shape == (-1, 8, -1, -1)
    exe = started()
    for batch, height, width in [(2, 1, 1), (1, 30, 2), (2, 9, 40)]:
        x = np.random.default_rng(0).standard_normal((batch, 3, height, width))
        (out,) = exe.run(feed={"x": x}, fetch_list=[y])
        assert out.shape == (batch, 8, height, width) and np.isfinite(out).all()
    before = get("block.norm_q.running_var")
    assert exe.run(feed={"x": np.zeros((0, 3, 4, 4))}, fetch_list=[y])[0].shape == (0, 8, 4, 4)
    assert np.array_equal(get("block.norm_q.running_var"), before)


def test_global_context_refuses_a_map_of_another_size_at_run_time():
    y = layers.lambda_layer(fluid.data("x", [-1, 3, -1, -1]), 8, 4, n=12)
    with pytest.raises(fluid.core.EnforceNotMet, match="n is 12, but a 3x5 map has 15 pixels"):
        started().run(feed={"x": np.ones((2, 3, 3, 5))}, fetch_list=[y])


def test_local_context_takes_memory_linear_in_the_pixels():
    x = np.ones((1, 4, 128, 128), "float32")
    evaluate(lambda x: layers.lambda_layer(x, 8, 4, r=7), x=x[..., :16, :16])  # compiles
    tracemalloc.start()
    evaluate(lambda x: layers.lambda_layer(x, 8, 4, r=7), x=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * x.nbytes  # a pixels-by-pixels array would be 4,096 times the input


def test_param_attr_reaches_the_parameters():
    attr = fluid.ParamAttr("shared", fluid.initializer.Constant(0.5), learning_rate=0.1)
    layers.lambda_layer(fluid.data("x", [-1, 3, 4, 4]), 8, 4, r=3, param_attr=attr)
    started()
    assert (get("shared.R") == 0.5).all() and (get("shared.norm_v.weight") == 1).all()
    trained = [p for p in fluid.default_main_program().all_parameters() if p.trainable]
    assert len(trained) == 8 and {p.optimize_attr["learning_rate"] for p in trained} == {0.1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"r": 4}, "odd"), ({}, "needs r"), ({"r": 3, "num_heads": 3}, "multiple"), ({"r": 3, "dim_u": 0}, "dim_u")],
)
def test_bad_arguments_leave_the_program_alone(arguments, message):
    x = fluid.data("x", [-1, 3, 4, 4])
    with pytest.raises(ValueError, match=message):
        layers.lambda_layer(x, 8, 4, **arguments)
    assert not fluid.default_main_program().all_parameters()


@pytest.mark.parametrize(("naming", "count"), [({"name": "block"}, 36), ({"param_attr": "block"}, 12)])
def test_only_a_name_in_param_attr_shares_weights(naming, count):
    x = fluid.data("x", [None, 8, 5, 5])
    for _ in range(3):
        x = layers.lambda_layer(x, 8, 4, r=3, **naming)
    assert len(fluid.default_main_program().all_parameters()) == count


def test_layers_of_one_name_may_differ_in_their_sizes():
    x = layers.lambda_layer(fluid.data("x", [None, 8, 2, 2]), 16, 4, r=3, name="block")
    layers.lambda_layer(x, 8, 2, n=4, name="block")
    assert {"block.R", "block_1.pos_emb"} < fluid.default_main_program().global_block().vars.keys()


def run_lambda(images, **context):
    image = fluid.data("image", [-1, *list(images.shape[1:])], "float32")
    out = layers.lambda_layer(image, 8, dim_k=4, num_heads=2, dim_u=2, **context)
    return started().run(feed={"image": images}, fetch_list=[out])[0]


def test_lambda_layer_on_a_non_square_image_with_huge_pixels():
    out = run_lambda(1e4 * np.random.RandomState(16).randn(2, 3, 5, 7).astype("float32"), n=35)
    assert out.shape == (2, 8, 5, 7) and np.isfinite(out).all() and out.any()


def test_lambda_layer_n_that_is_not_the_pixel_count():
    assert_clear(raised(lambda: run_lambda(np.ones((2, 3, 5, 7), "float32"), n=49)), "image", 49, 35)
