"""StaticRNN, `rnn` and DynamicRNN, against recurrences written out in NumPy."""

import numpy as np
import pytest
from support import PLACE, check_gradients, declare, evaluate, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.fluid.core import EnforceNotMet

RNG = np.random.default_rng(0)
X, H, W = RNG.standard_normal((4, 3, 2)), RNG.standard_normal((3, 2)), RNG.standard_normal((2, 2))
ROWS = X.reshape(-1, 2)


def unrolled(steps, h):
    return [h := np.tanh(h @ W + x) for x in steps]


class Cell(layers.RNNCell):
    def call(self, inputs, states, w):
        hidden = layers.tanh(layers.matmul(states, w) + inputs)
        return {"hidden": hidden}, hidden


def static(x, h, w):
    rnn = layers.StaticRNN()
    with rnn.step():
        state = rnn.memory(h)
        hidden = Cell()(rnn.step_input(x), state, w=w)[1]
        rnn.update_memory(state, hidden)
        rnn.output(hidden + layers.reduce_sum(x, 0))  # the whole input is still in sight
    return rnn()


def dynamic(x, h, w):
    rnn = layers.DynamicRNN()
    with rnn.block():
        row, whole = rnn.step_input(x), rnn.static_input(x)
        state, count = rnn.memory(h, need_reorder=True), rnn.memory(shape=[1], dtype="float64")
        hidden = Cell()(row, state, w=w)[1]
        rnn.update_memory(state, hidden)
        rnn.update_memory(count, count + 1)
        rnn.output(hidden + layers.sequence_pool(whole, "sum") * count)
    return rnn()


def test_static_rnn():
    np.testing.assert_allclose(evaluate(static, x=X, h=H, w=W), unrolled(X, H) + X.sum(0))


@pytest.mark.parametrize("order", [1, 2])
def test_gradients(order):
    check_gradients(static, order=order, x=X, h=H, w=W)
    check_gradients(dynamic, order=order, x=sequences(ROWS[:5], [2, 0, 3]), h=H, w=W)


def test_a_gradient_needs_no_lod_of_its_own():
    def model(x, h, w):
        return layers.row_conv(layers.clip(layers.sequence_reverse(dynamic(x, h, w)), -9, 9), 2)

    check_gradients(model, x=sequences(ROWS[:5], [2, 0, 3]), h=H, w=W)


def test_a_static_step_may_change_outer_state():
    counter, rnn = layers.create_global_var([1], 0, "int64", persistable=True, name="counter"), layers.StaticRNN()
    (x,) = declare(x=X)
    with rnn.step():
        layers.increment(counter)
        rnn.output(layers.batch_norm(rnn.step_input(x), momentum=0.0, moving_mean_name="mean"))
    started().run(feed={"x": X})
    assert get("counter") == 4
    np.testing.assert_allclose(get("mean"), X[-1].mean(0))


@pytest.mark.parametrize("is_reverse", [False, True])
def test_rnn_keeps_states_past_each_length(is_reverse):
    def model(x, h, w, lengths):
        return layers.rnn(Cell(), x, h, lengths, time_major=True, is_reverse=is_reverse, w=w)[1]

    feed = {"x": X, "h": H, "w": W, "lengths": np.array([2, 0, 4])}
    order = slice(None, None, -1 if is_reverse else 1)
    expected = [[h, *unrolled(X[:n, row][order], h)][-1] for row, (h, n) in enumerate(zip(H, [2, 0, 4], strict=True))]
    np.testing.assert_allclose(evaluate(model, **feed), expected)
    check_gradients(model, **feed)


@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2)], ids=["no rows", "no steps"])
def test_rnn_of_nothing(shape):
    x = fluid.data("x", [None, None, 2])
    outputs, (h, c) = layers.rnn(layers.LSTMCell(5), x)
    ((_, slope), _) = fluid.backward.append_backward(layers.reduce_sum(outputs) + layers.reduce_sum(c))
    found = started().run(feed={"x": np.zeros(shape)}, fetch_list=[outputs, h, slope])
    assert [each.shape for each in found] == [(*shape[:2], 5), (shape[0], 5), (7, 20)]
    assert not any(each.any() for each in found)


@pytest.mark.parametrize("lengths", [[2, 5, 5], [0, 3, 0], [0, 0, 0], []], ids=str)
def test_dynamic_rnn(lengths):
    rows, h = ROWS[: sum(lengths)], H[: len(lengths)]
    parts = zip(np.split(rows, np.cumsum(lengths, dtype=int))[:-1], h, strict=True)
    expected = [y + part.sum(0) * t for part, start in parts for t, y in enumerate(unrolled(part, start))]
    feed = {"x": sequences(rows, lengths), "h": h, "w": W}
    np.testing.assert_allclose(evaluate(dynamic, **feed), np.reshape(expected, (-1, 2)))
    check_gradients(dynamic, **feed)


def test_a_dynamic_rnn_inside_another_walks_nested_sequences():
    def model(x, w):
        outer = layers.DynamicRNN()
        with outer.block():
            sentences = outer.step_input(x)
            outer.output(dynamic(sentences, layers.sequence_pool(sentences, "sum"), w))
        return outer()

    def flat(x, w):
        return dynamic(x, layers.sequence_pool(x, "sum"), w)

    lod = [[2, 0, 3], [1, 3, 2, 0, 2]]
    feed = {"x": fluid.create_lod_tensor(ROWS[:8], lod, PLACE), "w": W}
    y = model(*declare(**feed))
    (found,) = started().run(feed=feed, fetch_list=[y], return_numpy=False)
    assert found.recursive_sequence_lengths() == lod
    np.testing.assert_allclose(np.array(found), evaluate(flat, x=sequences(ROWS[:8], lod[1]), w=W))
    check_gradients(model, **feed)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda rnn, row, y: rnn.step_input(y), "sequence lengths differ"),
        (lambda rnn, row, y: rnn.static_input(y[:1]), "expected 2 rows or sequences, not"),
        (lambda rnn, row, y: layers.reduce_sum(row, 0, keep_dim=True), r"give \[1, 1\] rows, but \[2, 1\]"),
        (lambda rnn, row, y: rnn.memory(shape=[2]), "needs a call of update_memory"),
        (lambda rnn, row, y: rnn.update_memory(row, row), "did not come from its memory"),
        (lambda rnn, row, y: rnn(), "only after a block"),
    ],
)
def test_misuses_are_named(step, message):
    def model(x, y):
        rnn = layers.DynamicRNN()
        with rnn.block():
            rnn.output(step(rnn, rnn.step_input(x), y))
        return rnn()

    with pytest.raises(EnforceNotMet, match=message):
        evaluate(model, x=sequences(H, [1, 2]), y=sequences(H, [2, 1]))


def test_a_failed_step_leaves_nothing_behind():
    (x, h), w = declare(x=sequences(H, [3]), h=H), fluid.data("w", [1, 1], "float64")
    before = str(fluid.default_main_program())
    for build, inputs in [(dynamic, x), (static, fluid.data("steps", [4, 3, 2], "float64"))]:
        with pytest.raises(EnforceNotMet, match="cannot multiply"):
            build(inputs, h, w)
    assert str(fluid.default_main_program()).splitlines()[:-1] == before.splitlines()


def sorted_by_hand(first, x):
    return layers.reorder_lod_tensor_by_rank(first, layers.lod_rank_table(x)) * 1.0


@pytest.mark.parametrize(
    ("start", "options", "expected"),
    [
        (lambda first, x: first, {}, [10, 20, 20]),
        (lambda first, x: first + layers.sequence_pool(x, "sum"), {}, [10, 20, 20]),
        (sorted_by_hand, {}, [10, 20, 20]),
        (lambda first, x: layers.ones([32, 1], "float32"), {}, [1, 1, 1]),
        (lambda first, x: first, {"need_reorder": False}, [20, 10, 10]),
    ],
)
def test_each_sequence_gets_its_own_initial_state(start, options, expected):
    def model(x, first):
        init, rnn = start(first, x), layers.DynamicRNN()
        with rnn.block():
            step, memory = rnn.step_input(x), rnn.memory(init=init, **options)
            rnn.update_memory(memory, memory + step)
            rnn.output(memory + step)
        return rnn()

    x, first = sequences(np.zeros((3, 1), "float32"), [1, 2]), np.array([[10], [20]], "float32")
    assert evaluate(model, x=x, first=first).ravel().tolist() == expected


def test_a_decoder_starts_from_its_own_encoders_state():
    def totals(x, init):
        rnn = layers.DynamicRNN()
        with rnn.block():
            step, memory = rnn.step_input(x), rnn.memory(init=init)
            rnn.update_memory(memory, memory + step)
            rnn.output(memory + step)
        return layers.sequence_last_step(rnn())

    x, y = sequences(np.ones((6, 1)), [1, 3, 2]), sequences(np.ones((7, 1)), [2, 1, 4])
    found = evaluate(lambda x, y, first: totals(y, totals(x, first)), x=x, y=y, first=np.array([[10.0], [20], [30]]))
    assert found.ravel().tolist() == [13, 24, 36]
