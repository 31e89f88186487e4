"""py_func and Print."""

import numpy as np
import pytest
from support import check_gradients, declare, evaluate, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.fluid.core import EnforceNotMet

X = np.arange(6.0).reshape(3, 2)


def output(**properties):
    return (
        fluid.default_main_program().current_block().create_var(**{"shape": [-1, 2], "dtype": "float64"} | properties)
    )


def test_backward_sees_what_is_not_skipped_also_in_a_loop():
    def forward(x, scale):
        return np.exp(np.array(x) * np.array(scale)), np.array(x)

    def backward(scale, y, copy, slope, unused):
        assert unused is None
        return np.array(slope) * np.array(y) * np.array(scale), None

    def model(x, scale):
        def body(i, y):
            return [i + 1, layers.py_func(forward, [y, scale], [output(), output()], backward, y)[0]]

        return layers.while_loop(lambda i, _: i < 2, body, [layers.zeros([1], "int64"), x])[1]

    check_gradients(model, x=X / 10, scale=np.array([-2]))


def test_a_call_without_results_runs_in_order_and_gets_copies_with_their_lod():
    calls, feed = [], {"x": sequences(X, [1, 2])}

    def record(tensor):
        calls.append((np.array(tensor).sum(), tensor.lod()))
        np.asarray(tensor)[:] = 0
        return tensor

    (x,) = declare(**feed)
    layers.py_func(record, x, None)
    layers.cond(layers.reduce_sum(x) < 0.0, lambda: layers.py_func(record, x, None))
    y = layers.py_func(record, x * 2.0, output(lod_level=1))
    (found,) = started().run(fluid.default_main_program().clone(), feed, [y], return_numpy=False)
    assert calls == [(15, [[0, 1, 3]]), (30, [[0, 1, 3]])]
    assert found.lod() == [[0, 1, 3]]


@pytest.mark.parametrize(
    ("result", "message"), [(np.array([["a", "b"]]), "not numbers"), ((X, X), "2 results, not 1"), (None, "None")]
)
def test_a_wrong_result_fails_the_run_and_changes_nothing(result, message):
    layers.increment(layers.create_global_var([1], 0, "int64", persistable=True, name="counter"))
    layers.py_func(lambda: result, None, output())
    with pytest.raises(EnforceNotMet, match=message):
        started().run()
    assert get("counter") == 0


def test_no_file_holds_or_calls_a_function(tmp_path):
    y = layers.py_func(np.array, *declare(x=X), output())
    with pytest.raises(EnforceNotMet, match=r"py_func.*cannot be saved"):
        fluid.io.save_inference_model(tmp_path / "model", ["x"], [y], started())
    assert not list(tmp_path.iterdir())
    with pytest.raises(EnforceNotMet, match="py_func cannot be saved or loaded"):
        fluid.default_main_program().global_block().append_op("py_func", {}, {}, {"forward_callable_id": 0})


def test_print_shows_values_and_gradients(capsys):
    def model(x):
        layers.Print(x, message="unused:", summarize=-1, print_tensor_name=False, print_tensor_lod=False)
        return fluid.gradients(layers.Print(x, summarize=2) * 3.0, x)

    np.testing.assert_array_equal(evaluate(model, x=sequences(X, [1, 2])), [np.full((3, 2), 3)])
    assert capsys.readouterr().out.splitlines() == [
        "unused: float64 shape=[3, 2] [0., 1., 2., 3., 4., 5.]",
        "x float64 shape=[3, 2] lod=[[0, 1, 3]] [0., 1.]",
        "x@GRAD float64 shape=[3, 2] lod=[[0, 1, 3]] [3., 3.]",
    ]


def test_print_in_a_loop_stops_after_first_n(capsys):
    layers.while_loop(lambda i: i < 5, lambda i: layers.Print(i, first_n=3) + 1, [layers.zeros([1], "int64")])
    started().run()
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["[0]", "[1]", "[2]"]


@pytest.mark.parametrize(
    ("result", "dtype"),
    [([[0.25, 1.5]], "int64"), ([[2**40, 0]], "int32"), ([[2, 0]], "bool"), ([[1e99, 0]], "float32")],
)
def test_a_result_that_its_dtype_cannot_hold_is_refused(result, dtype):
    y = layers.py_func(lambda: np.array(result), None, output(dtype=dtype))
    with pytest.raises(EnforceNotMet, match=f"declared as {dtype}"):
        started().run(fetch_list=[y])


def test_a_result_may_have_other_sizes_than_declared():
    def model(x):
        y = layers.py_func(lambda t: np.array(t).reshape(-1, 1), x, output())
        assert y.shape == (-1, 2)
        return [y, layers.reduce_mean(y, 1)]

    column, means = evaluate(model, x=X)
    assert column.shape == (6, 1) and means.tolist() == X.ravel().tolist()


def test_a_gradient_passes_through_a_result_whose_lod_was_not_declared():
    def model(x):
        return layers.fc(layers.py_func(lambda t: t, x, output(), lambda x, y, g: g), 3)

    check_gradients(model, x=sequences(X, [1, 2]))


def test_an_undeclared_lod_is_kept_and_no_call_is_repeated():
    batches = iter([X, 2 * X, 3 * X])
    x = layers.py_func(lambda: next(batches), None, output())
    y = layers.py_func(lambda t: sequences(np.array(t), [1, 2]), x, output())
    fetches, exe = [y, layers.reduce_sum(y)], started()
    for factor in (1, 2, 3):
        found, sums = exe.run(fetch_list=fetches, return_numpy=False)
        assert found.lod() == [[0, 1, 3]] and np.array(sums) == 15 * factor


def test_a_run_that_starts_over_keeps_results_with_their_random_inputs():
    def model(x):
        noisy = x + layers.uniform_random([3, 2], "float64")
        return [noisy, layers.py_func(lambda t: t, noisy, output())]

    np.testing.assert_array_equal(*evaluate(model, x=sequences(X, [1, 2])))


@pytest.mark.parametrize("later", [np.ones(3), sequences(X, [1, 2])])
def test_a_result_that_changes_its_form_between_runs_is_refused(later):
    results = iter([X, later])
    fetches, exe = [layers.py_func(lambda: next(results), None, output())], started()
    exe.run(fetch_list=fetches)
    with pytest.raises(EnforceNotMet, match=r"shape \[3\], not \[-1, 2\]|1 LoD levels, not 0"):
        exe.run(fetch_list=fetches)
