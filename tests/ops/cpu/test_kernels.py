"""The CPU's own kernels, on several threads, against NumPy in higher precision."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PLACE, evaluate

from graphcore import extend
from graphcore.fluid import layers
from graphcore_ops.cpu.matmul import product as matmul
from graphcore_ops.cpu.nn import softmax
from graphcore_ops.cpu.tables import cores, threads
from graphcore_ops.cpu.tensor import (
    coin_flips,
    indexing,
    joining,
    norms,
    random,
    reduction,
    rows,
    runs,
    scan,
    searching,
)
from graphcore_ops.ir.errors import OperandError
from graphcore_ops.primitives.elementwise.special import expm1

pytestmark = pytest.mark.cpu_only


@extend.layer
def own_expm1(x):
    return expm1(x)


DTYPES = ["float32", "float64"]
FUNCTIONS = {"exp": np.exp, "tanh": np.tanh, "log": np.log, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
FUNCTIONS |= {"log1p": np.log1p, "expm1": np.expm1, "atan": np.arctan, "asin": np.arcsin, "acos": np.arccos}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_transcendentals_are_within_three_ulp_everywhere(name, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp2(rng.uniform(np.log2(info.smallest_subnormal), info.maxexp - 0.01, 50_000))
    edges = np.log([info.max, info.tiny, info.smallest_subnormal], dtype=float)[:, None] + np.linspace(-2, 2, 999)
    x = [
        sizes,
        -sizes,
        rng.uniform(-30, 30, 50_000),
        rng.uniform(0.5, 2, 50_000),
        rng.uniform(-1, 1, 50_000),
        edges.ravel(),
    ]
    x = np.concatenate([*x, [0.0, -0.0, 1, np.inf, -np.inf, np.nan, info.max]]).astype(dtype)
    got = evaluate(getattr(layers, name) if name != "expm1" else own_expm1, x=x)
    with np.errstate(all="ignore"):
        want = FUNCTIONS[name](x.astype(np.longdouble)).astype(dtype)
        ordinary = np.isfinite(want) & ((np.abs(want) > 4 * info.tiny) | (name != "sigmoid"))
        assert (np.abs(got - want) <= 3 * np.spacing(np.abs(want)))[ordinary].all()
    np.testing.assert_allclose(got[~ordinary], want[~ordinary], rtol=0, atol=4 * info.tiny)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 5e-14)])
def test_erf(dtype, tolerance):
    x = np.concatenate([np.linspace(-7, 7, 20_001), np.logspace(-30, 30, 2_000), [np.inf, -np.inf, np.nan]])
    x = x.astype(dtype)
    np.testing.assert_allclose(evaluate(layers.erf, x=x), [math.erf(each) for each in x], rtol=tolerance)


def test_powers_are_within_one_ulp():
    sizes = [0, 1e-45, 1e-20, 0.3, 0.5, 1, 1.0000001, 1.5, 2, 3, 7, 127, 2**23 + 1, 2**24 + 2, 1e30, np.inf, np.nan]
    sizes = np.concatenate([sizes, np.random.default_rng(0).uniform(0, 30, 100)])
    x, y = np.meshgrid(*[np.concatenate([sizes, -sizes]).astype("float32")] * 2)
    with np.errstate(all="ignore"):
        want = np.power(x, y, dtype=float).astype("float32")
    got = evaluate(layers.elementwise_pow, x=x, y=y)
    np.testing.assert_allclose(got, want, rtol=2**-23, atol=2**-149)
    assert (np.signbit(got) == np.signbit(want))[want == want].all()


def drawn(shape, dtype, order):
    """Random numbers laid out densely, transposed, or with gaps."""
    x = np.random.default_rng(len(shape)).standard_normal(shape).astype(dtype)
    return x if order == "dense" else x.mT.copy().mT if order == "transposed" else np.repeat(x, 2, -1)[..., ::2]


sides, orders = st.sampled_from([1, 2, 5, 8, 16, 17, 33, 100, 211]), st.sampled_from(["dense", "transposed", "gaps"])
batches = st.sampled_from([((), ()), ((3,), ()), ((), (3,)), ((2, 3), (2, 1)), ((2, 1), (2, 3)), ((1, 3), (2, 1))])


@pytest.fixture(autouse=True, scope="module")
def many_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cores, "thread_count", 3)
        patch.setattr(threads, "WORK_PER_TASK", 20_000)
        yield


@settings(max_examples=200)
@given(sides, sides, sides, batches, orders, orders, st.sampled_from(DTYPES))
def test_products(rows, depth, columns, batch, x_order, y_order, dtype):
    x, y = drawn((*batch[0], rows, depth), dtype, x_order), drawn((*batch[1], depth, columns), dtype, y_order)
    want = x.astype(float) @ y.astype(float)
    np.testing.assert_allclose(matmul.matmul(PLACE.xp, x, y), want, atol=np.finfo(dtype).eps * 10 * depth)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.sampled_from([1, 3, 9, 70]), st.booleans()), min_size=2, max_size=3),
    orders,
    st.sampled_from(DTYPES),
)
def test_sums(dims, order, dtype):
    x, axes = drawn([dim for dim, _ in dims], dtype, order), tuple(k for k, (_, summed) in enumerate(dims) if summed)
    got, want = reduction.reduce_sum(PLACE.xp, x, axes), x.astype(float).sum(axes, keepdims=True)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=np.finfo(dtype).eps * 20 * (x.size / want.size) ** 0.5)


@pytest.mark.parametrize("shape", [(5_000_000, 1), (1, 5_000_000), (100_000, 300)])
def test_long_sums_do_not_drift(shape):
    axis = int(np.argmax(shape))
    total = reduction.reduce_sum(PLACE.xp, np.full(shape, 0.1, "float32"), (axis,))
    np.testing.assert_allclose(total, 0.1 * shape[axis], rtol=2e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 7, 16, 37, 5000])
def test_softmax(width, dtype):
    x = 30 * drawn((9, width), dtype, "gaps")
    x[0, 0], x[1, 0], x[2, 0], x[3] = -np.inf, np.nan, np.inf, -np.inf
    with np.errstate(all="ignore"):
        shifted = x.astype(float) - x.max(1, keepdims=True)
        want = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    tolerance = {"rtol": 200 * np.finfo(dtype).eps, "atol": 4 * np.finfo(dtype).eps}  # both sums round
    np.testing.assert_allclose(softmax.log_softmax(PLACE.xp, x, -1), want, **tolerance)
    np.testing.assert_allclose(softmax.softmax(PLACE.xp, x, 1), np.exp(want), **tolerance)
    loss, _ = softmax.softmax_loss(PLACE.xp, x, np.full(9, width - 1, "int32"))
    np.testing.assert_allclose(loss, -want[:, -1], **tolerance)


@pytest.mark.parametrize("shape", [(3000, 1), (70, 33), (5, 40, 17)])
@pytest.mark.parametrize("axis", [0, 1])
def test_slices_are_taken_and_spread(shape, axis):
    x, height = drawn(shape, "float32", "transposed"), shape[axis]
    ids = np.random.default_rng(0).integers(height, size=2 * height + 1)
    taken, want = indexing.take_slices(PLACE.xp, x, ids, axis), np.zeros(shape, "float32")
    np.testing.assert_array_equal(taken, x.take(ids, axis))
    np.add.at(want.swapaxes(0, axis), ids, taken.swapaxes(0, axis))
    np.testing.assert_array_equal(rows.spread_slices(PLACE.xp, taken, ids, axis, height), want)
    for wrong in (-1, height):
        ids[-1] = wrong
        with pytest.raises(OperandError, match="outside"):
            indexing.take_slices(PLACE.xp, x, ids, axis)
        with pytest.raises(OperandError, match="outside"):
            rows.spread_slices(PLACE.xp, taken, ids, axis, height)


def test_scans_and_wide_dots():
    x = drawn((7, 20, 77), "float32", "gaps")
    for axis in (0, 1, -1):
        np.testing.assert_array_equal(scan.running_sum(PLACE.xp, x, axis), x.cumsum(axis))
    np.testing.assert_array_equal(scan.product_before(PLACE.xp, x)[..., 1:], x.cumprod(-1)[..., :-1])
    x *= 1e30
    np.testing.assert_allclose(norms.wide_dot(PLACE.xp, x, x)[..., 0], (x.astype(float) ** 2).sum(-1), rtol=1e-14)


def test_integer_division_truncates_and_never_traps():
    numbers = [-(2**63), -(2**53) - 1, -7, -2, -1, 1, 2, 3, 7, 2**63 - 1]
    x, y = np.array([(a, b) for a in [0, *numbers] for b in numbers]).T
    want = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    want = np.array([each % 2**64 for each in want], "uint64").view("int64")
    x, y, want = (np.tile(each, 50_000) for each in (x, y, want))  # enough to be compiled at once
    assert (evaluate(layers.elementwise_floordiv, x=x, y=y) == want).all()
    assert (evaluate(layers.elementwise_mod, x=x, y=y) == x - want * y).all()


@pytest.mark.parametrize("chance", [0, 0.3, 0.5, 1])
def test_coin_flips_are_those_of_uniform_numbers(chance):
    flips = coin_flips.coin_flips(PLACE.xp, (1, 2), (3, 33_333), chance)
    np.testing.assert_array_equal(flips, np.random.default_rng((1, 2)).random(flips.shape, "float32") >= 1 - chance)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_large_parts_are_joined(axis):
    parts = tuple(drawn((9, 20, 30), "float32", "dense") + k for k in range(3))
    want = np.concatenate(parts, axis)
    np.testing.assert_array_equal(joining.concatenate(PLACE.xp, parts, axis, out=np.empty_like(want)), want)


@pytest.mark.parametrize("descending", [False, True])
def test_long_sorts_are_stable_and_put_nan_above_all(descending):
    numbers = np.array([0.0, -0.0, 1e-45, -1e-45, 1, -1, 2.5, -2.5, np.inf, -np.inf, np.nan, -np.nan], "float32")
    x = np.random.default_rng(0).choice(numbers, (200, 7)).T
    got, want = (searching.sorted_positions(PLACE.xp, y, 150, descending=descending) for y in (x, x.astype(float)))
    np.testing.assert_array_equal(got, want, strict=True)
    assert got.flags.c_contiguous


@pytest.mark.parametrize("key", [(0,), (5, 2**64 - 1), (2**32, 0, 7, 9, 2**63 + 11, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_uniform_numbers_are_numpys(key, dtype, monkeypatch):
    for shape in [(), (0,), (7,), (50, 20)]:
        expected = np.random.default_rng(key).random(shape, dtype)
        np.testing.assert_array_equal(random.uniform(np, key, shape, np.dtype(dtype)), expected, strict=True)


@pytest.mark.parametrize("length", [1, 3, 40])
def test_overlapping_runs_on_several_threads(length, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", 3)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    x, starts = np.arange(250.0).reshape(5, 50), np.array([0, 1, 1, 50 - length, 7])
    members, totals = np.add.outer(starts, np.arange(length)), np.zeros_like(x)
    np.add.at(totals, (slice(None), members), x[:, members])
    assert np.array_equal(runs.take_runs(PLACE.xp, x, starts, length), x[:, members])
    assert np.array_equal(runs.spread_runs(PLACE.xp, x[:, members].copy(), starts, 50), totals)
    assert np.array_equal(indexing.add_rows(PLACE.xp, x.T.copy(), x.T[:1], starts[-1:])[7], x[:, 7] + x[:, 0])
    with pytest.raises(OperandError, match=f"index {51 - length} is outside"):
        runs.take_runs(PLACE.xp, x, starts + 1, length)
