import numpy as np
import pytest
from support import check_gradients, declare, evaluate, fresh, put, sequences, started
from support.crf_checks import assert_crf, assert_decodes, pad, sample

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.sequence import crf_log_space
from graphcore_ops.cpu.tables import cores, threads


def run_crf(x, y, w, lengths, padded, weights):
    """Costs, best paths, and the gradients of the weighted costs."""
    pack = pad if padded else sequences
    feed = {"x": pack(x, lengths), "y": pack(y, lengths), "weights": weights.astype(x.dtype)}
    feed |= {"length": np.array(lengths)} if padded else {}
    with fresh():
        emission, label, weight, *length = declare(**feed)
        cost = layers.linear_chain_crf(emission, label, "w", *length)
        path = layers.crf_decoding(emission, "w", None, *length)
        fluid.backward.append_backward(layers.reduce_sum(cost * weight))
        exe = started()
        put("w", w)
        results = exe.run(feed=feed, fetch_list=[cost, path, "x@GRAD", "w@GRAD"], return_numpy=False)
    cost, path, dx, dw = map(np.array, results)
    if padded:
        real = np.arange(max(lengths)) < np.array(lengths)[:, None]
        assert not path[~real].any() and not dx[~real].any()
        path, dx = path[real], dx[real]
    return cost.ravel(), path.ravel(), dx, dw


@pytest.mark.parametrize("tags", [2, 15, 16, 17, 64, 65, 130])
@pytest.mark.parametrize("tasks", [1, 3])
def test_every_tile_shape_and_thread_split(tags, tasks, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", tasks)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    lengths = [*np.random.default_rng(tags).integers(0, 20, 37), 300]
    x, y, w = sample(tags, lengths, tags)
    x[7] *= 500  # one sequence among the rest goes to log space
    w[2:, 1] -= 200
    with fresh():
        assert_crf(x, y, w, lengths)
    assert_decodes(x, w, lengths)


@pytest.mark.cpu_only
@pytest.mark.parametrize("penalty", [-1e4, -np.inf])
def test_usual_constraints_stay_on_the_fast_path(penalty, monkeypatch):
    """Tags 0 and 1 are B and I of a chunk, and tag 4 is a START that nothing may enter."""
    monkeypatch.delattr(crf_log_space, "fill_costs")
    x, y, w = sample(0, [30, 20], 5)
    y[:] = 2
    w[0, 1] = w[4:, 1] = w[2:, 4] = w[0, 4] = penalty
    assert_crf(5 * x, y, w, [30, 20])


def test_an_unlikely_prefix_can_still_win():
    x = np.array([[0, -150], [0, 0], [-400, 0]], "float32")
    w = np.array([[0, 0], [0, 0], [0, -np.inf], [-np.inf, 0]], "float32")
    assert assert_crf(x, np.ones((3, 1), "int64"), w, [3]).item() == pytest.approx(0, abs=1e-6)


def test_huge_emissions_do_not_hide_the_transitions():
    _, y, w = sample(1, [5], 3)
    results = [run_crf(np.full((5, 3), level, "float32"), y, w, [5], False, np.ones((1, 1))) for level in (0, 3e38)]
    for plain, huge in zip(*results, strict=True):
        np.testing.assert_allclose(huge, plain, atol=1e-6)


def test_nan_stays_in_its_own_sequence():
    x, y, w = sample(2, [3, 4], 3)
    clean = run_crf(x, y, w, [3, 4], False, np.ones((2, 1)))
    x[1, 2] = np.nan
    cost, path, dx, _ = run_crf(x, y, w, [3, 4], False, np.ones((2, 1)))
    assert np.isnan(cost[0]) and np.isnan(dx[:3]).any() and set(path) <= {0, 1, 2}
    assert cost[1] == clean[0][1] and np.array_equal(dx[3:], clean[2][3:])


def test_ties_go_to_the_lower_tag():
    path = run_crf(np.zeros((4, 40)), np.zeros((4, 1), "int64"), np.zeros((42, 40)), [4], False, np.ones((1, 1)))[1]
    assert path.tolist() == [0, 0, 0, 0]


def test_gradients_match_finite_differences():
    x, y, _ = sample(3, [3, 0, 5], 4, "float64")
    check_gradients(layers.linear_chain_crf, x=sequences(x, [3, 0, 5]), y=sequences(y, [3, 0, 5]))


def test_second_derivative_is_refused_by_name():
    x, y, _ = sample(3, [3], 4, "float64")
    with pytest.raises(ValueError, match=r"crf_cost_backward.* not supported"):
        check_gradients(layers.linear_chain_crf, order=2, x=sequences(x, [3]), y=sequences(y, [3]))


def test_input_without_a_lod_says_what_to_do():
    x, y, _ = sample(4, [3], 4)
    with pytest.raises(ValueError, match="create_lod_tensor"):
        evaluate(layers.linear_chain_crf, x=x, y=y)


def test_padded_labels_of_another_width_are_refused():
    x, y, length = fluid.data("x", [-1, -1, 3]), fluid.data("y", [-1, -1], "int64"), fluid.data("n", [-1], "int64")
    cost = layers.linear_chain_crf(x, y, length=length)
    feed = {"x": np.zeros((2, 3, 3)), "y": np.zeros((3, 2), "int64"), "n": [3, 3]}
    with pytest.raises(ValueError, match=r"expected shape \[2, 3\], not \[3, 2\]"):
        started().run(feed=feed, fetch_list=[cost])


def test_a_lod_passed_on_to_other_rows_never_reaches_the_kernel():
    x, y, _ = sample(5, [6], 4)
    with pytest.raises(ValueError, match="add up to 1, but there are 6 rows"):
        evaluate(lambda one, x, y: layers.linear_chain_crf(one + x, y), one=sequences(x[:1], [1]), x=x, y=y)
