import numpy as np
import pytest
from support import check_gradients, declare, evaluate, fresh, get, put, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.tables import cores, threads

rng = np.random.default_rng(3)
FUNCTIONS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
}
sigmoid = FUNCTIONS["sigmoid"]


@pytest.fixture(autouse=True)
def reseeded():
    rng.bit_generator.state = np.random.default_rng(3).bit_generator.state


def batch(lengths, width, dtype="float64"):
    return sequences(rng.standard_normal((sum(lengths), width)).astype(dtype), lengths)


def run(build, **feed):
    """The outputs of `build` with random parameters, and those parameters in the order they were made."""
    with fresh():
        outputs = build(*declare(**feed))
        exe, names = started(), [p.name for p in fluid.default_main_program().all_parameters()]
        for name in names:
            put(name, (rng.standard_normal(get(name).shape) / max(get(name).shape) ** 0.5).astype(get(name).dtype))
        results = exe.run(feed=feed, fetch_list=outputs, return_numpy=False)
        return [np.array(result) for result in results], [get(name) for name in names]


def one_by_one(step, x, initial, reverse=False):
    """The slow and obvious recurrence: each state after every row."""
    (offsets,), x = x.lod(), np.array(x)
    records = [np.zeros((len(x), state.shape[1])) for state in initial]
    for index in range(len(offsets) - 1):
        states = [state[index] for state in initial]
        for row in range(offsets[index], offsets[index + 1])[:: -1 if reverse else 1]:
            states = step(x[row], *states)
            for record, state in zip(records, states, strict=True):
                record[row] = state
    return records


def lstm_step(weight, bias, gate="sigmoid", candidate="tanh", cell="tanh", clip=np.inf):
    size, (gate, candidate, cell) = weight.shape[1] // 4, map(FUNCTIONS.get, (gate, candidate, cell))
    peep_i, peep_f, peep_o = bias[0, 4 * size :].reshape(3, size) if bias.size > 4 * size else (0, 0, 0)

    def step(x, h, c):
        g, i, f, o = np.split(x + h @ weight + bias[0, : 4 * size], 4)
        c = np.clip(gate(f + peep_f * c) * c + gate(i + peep_i * c) * candidate(g), -clip, clip)
        return gate(o + peep_o * c) * cell(c), c

    return step


def gru_step(weight, bias, gate="sigmoid", candidate="tanh", origin_mode=False):
    size, memory = len(weight), weight.ravel()

    def step(x, h):
        x = x + bias[0]
        u, r = np.split(FUNCTIONS[gate](x[: 2 * size] + h @ memory[: 2 * size * size].reshape(size, -1)), 2)
        new = FUNCTIONS[candidate](x[2 * size :] + (r * h) @ memory[2 * size * size :].reshape(size, -1))
        return [u * h + (1 - u) * new if origin_mode else (1 - u) * h + u * new]

    return step


def assert_close(actual, expected, dtype="float64"):
    for got, want in zip(actual, expected, strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-12 if dtype == "float64" else 2e-5)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    monkeypatch.setattr(cores, "thread_count", 3)


# One short sequence reads the weights in place. The many are more than three threads advance together.
SHAPES = [([5], 16, "float32"), ([3, 0, 9, 1], 1, "float64"), (rng.integers(0, 7, 130).tolist(), 37, "float32")]


@pytest.mark.parametrize(("lengths", "size", "dtype"), SHAPES, ids=["one", "narrow", "many"])
@pytest.mark.parametrize("reverse", [False, True])
def test_recurrences_match_a_plain_loop(three_threads, lengths, size, dtype, reverse):
    h, c = rng.standard_normal((2, len(lengths), size)).astype(dtype)
    x = batch(lengths, 4 * size, dtype)
    got, weights = run(
        lambda x, h, c: layers.dynamic_lstm(x, 4 * size, h, c, is_reverse=reverse, dtype=dtype), x=x, h=h, c=c
    )
    assert_close(got, one_by_one(lstm_step(*weights), x, [h, c], reverse), dtype)
    x = batch(lengths, 3 * size, dtype)
    got, weights = run(lambda x, h: layers.dynamic_gru(x, size, is_reverse=reverse, h_0=h), x=x, h=h)
    assert_close(got, one_by_one(gru_step(*weights), x, [h], reverse), dtype)


@pytest.mark.parametrize("turn", range(4))
def test_every_activation_works_in_every_place(turn):
    gate, candidate, cell, projection = np.roll(list(FUNCTIONS), turn).tolist()
    options = {"gate_activation": gate, "candidate_activation": candidate}
    x, zeros = sequences(0.5 * rng.standard_normal((5, 12)), [3, 2]), np.zeros((2, 3))

    def projected(x):
        more = {"cell_activation": cell, "proj_activation": projection, "cell_clip": 0.25, "proj_clip": 0.5}
        return layers.dynamic_lstmp(x, 12, 6, dtype="float64", **options, **more)

    got, (weight, matrix, bias) = run(projected, x=x)

    def step(x, r, c):
        h, c = lstm_step(weight, bias, gate, candidate, cell, clip=0.25)(x, r, c)
        return np.clip(FUNCTIONS[projection](h @ matrix), -0.5, 0.5), c

    assert_close(got, one_by_one(step, x, [np.zeros((2, 6)), zeros]))
    check_gradients(lambda x: projected(x)[0], x=x)
    got, weights = run(lambda x: layers.dynamic_gru(x, 4, origin_mode=True, **options), x=x)
    assert_close(got, one_by_one(gru_step(*weights, gate, candidate, True), x, [np.zeros((2, 4))]))


@pytest.mark.parametrize("output", [0, 1], ids=["hidden", "cell"])
def test_lstm_gradients_flow_through_either_output(output):
    def build(x, c):
        return layers.dynamic_lstm(x, 8, c_0=c, is_reverse=True, dtype="float64")[output]

    check_gradients(build, x=batch([2, 0, 4], 8), c=rng.standard_normal((3, 2)))


def test_gradients_of_a_large_batch(three_threads):
    lengths = rng.integers(0, 5, 120).tolist()
    check_gradients(lambda x: layers.dynamic_gru(x, 19), x=batch(lengths, 57))


def test_single_precision_gradients_at_a_width_of_whole_vectors():
    def slope(x):
        fixed = fluid.initializer.NumpyArrayInitializer(np.sin(np.arange(256.0)).reshape(8, 32) / 4)
        return fluid.gradients(layers.dynamic_lstm(x, 32, param_attr=fixed, dtype=x.dtype)[0], x)[0]

    rows = rng.standard_normal((5, 32))
    single, double = (evaluate(slope, x=sequences(rows.astype(dtype), [5])) for dtype in ("float32", "float64"))
    assert_close([single], [double], "float32")


def test_second_derivatives():
    check_gradients(lambda x: layers.dynamic_gru(x, 2, bias_attr=False), order=2, x=batch([3, 2], 6))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_activations_are_exact_to_a_few_ulp(name, dtype):
    """With the update gate at one, a GRU's first state is just its candidate's activation."""
    sizes = np.concatenate([np.logspace(-30, 1.9, 4000), np.linspace(0, 20, 4000), [1e3, 1e30, np.inf]])
    points = np.concatenate([sizes, -sizes, [np.nan, 0]]).astype(dtype).reshape(-1, 8)
    x = sequences(np.hstack([np.ones_like(points), 0 * np.ones_like(points), points]), [1] * len(points))
    got = evaluate(lambda x: layers.dynamic_gru(x, 8, gate_activation="identity", candidate_activation=name), x=x)
    with np.errstate(all="ignore"):
        want = FUNCTIONS[name](points.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(dtype).eps, atol=0)


def test_a_nan_stays_in_its_own_sequence():
    rows = rng.standard_normal((6, 12)).astype("float32")
    rows[1, 0] = np.nan
    (h, _), _ = run(lambda x: layers.dynamic_lstm(x, 12, candidate_activation="relu"), x=sequences(rows, [3, 3]))
    assert np.isnan(h).any(axis=1).tolist() == [False, True, True, False, False, False]


LAYERS = {
    "lstm": lambda x: layers.dynamic_lstm(x, 12)[0],
    "lstmp": lambda x: layers.dynamic_lstmp(x, 12, 3)[0],
    "gru": lambda x: layers.dynamic_gru(layers.fc(x, 9), 3),
}


@pytest.mark.parametrize("lengths", [[], [0, 0]])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_batch_with_no_rows_has_zero_gradients(kind, lengths):
    feed = {"x": batch(lengths, 12, "float32")}
    out = LAYERS[kind](*declare(**feed))
    gradients = [gradient for _, gradient in fluid.backward.append_backward(layers.reduce_sum(out))]
    got, *slopes = started().run(feed=feed, fetch_list=[out, *gradients], return_numpy=False)
    assert (np.array(got).shape, got.recursive_sequence_lengths()) == ((0, 3), [lengths])
    assert slopes and not any(np.array(slope).any() for slope in slopes)


def test_nested_sequences_run_at_their_innermost_level():
    rows = rng.standard_normal((5, 12)).astype("float32")
    nested, flat = sequences(rows, [2, 1, 2]), sequences(rows, [2, 1, 2])
    nested.set_recursive_sequence_lengths([[2, 1], [2, 1, 2]])
    got, _ = run(lambda *both: [layers.dynamic_gru(x, 4, "w", "b") for x in both], x=nested, y=flat)
    np.testing.assert_array_equal(*got)


def test_mistakes_are_named():
    x, h = fluid.data("x", [-1, 12], lod_level=1), fluid.data("h", [-1, 3])
    for build, message in [
        (lambda: layers.dynamic_lstm(x, 16), r"the input must have shape \[-1, 16\], not \[-1, 12\]"),
        (lambda: layers.dynamic_lstm(x, 13), "size must be 4 times the hidden size, not 13"),
        (lambda: layers.dynamic_lstm(x, 12, cell_activation="gelu"), "must be one of identity, .* not 'gelu'"),
        (lambda: layers.dynamic_lstm(x, 12, bias_attr=False), "bias_attr cannot be False"),
        (lambda: layers.dynamic_lstm(x, 12, dtype="float64"), "do not mix"),
        (lambda: layers.dynamic_lstmp(x, 12, 2, h_0=h), r"h_0 must have shape \[-1, 2\]"),
        (lambda: layers.dynamic_lstmp(x, 12, 2, cell_clip=-1), "cannot be negative"),
        (lambda: layers.dynamic_lstmp(x, 12, 2, param_attr="w"), "clashes"),
        (lambda: layers.gru_unit(x, h, 12), r"hidden must have shape \[-1, 4\]"),
        (lambda: layers.LSTMCell(3)(x, h), "a list of two Variables"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
    out, exe = layers.dynamic_lstm(x, 12, h, h)[0], started()
    rows, states = np.zeros((4, 12), "float32"), np.zeros((3, 3), "float32")
    with pytest.raises(ValueError, match=r"H0=h.*expected shape \[2, 3\], not \[3, 3\]"):
        exe.run(feed={"x": sequences(rows, [1, 3]), "h": states}, fetch_list=[out], return_numpy=False)
    with pytest.raises(ValueError, match="LoD"):
        exe.run(feed={"x": rows, "h": states}, fetch_list=[out], return_numpy=False)


def test_gru_unit_uses_its_activations_as_dynamic_gru_does():
    def build(x, h):
        shared = {"param_attr": "w", "bias_attr": "b", "gate_activation": "tanh"}
        step = layers.gru_unit(x, h, 6, activation="relu", **shared)[0]
        return step, layers.dynamic_gru(x, 2, candidate_activation="relu", h_0=h, **shared)

    step, whole = evaluate(build, x=sequences(rng.standard_normal((4, 6)), [1] * 4), h=rng.standard_normal((4, 2)))
    np.testing.assert_allclose(step, whole, atol=1e-12)


def test_unit_gradients():
    x, h, c = rng.standard_normal((4, 6)), *rng.standard_normal((2, 4, 2))
    check_gradients(lambda x, h: layers.concat(layers.gru_unit(x, h, 6), 1), x=x, h=h)
    check_gradients(lambda x, h, c: layers.concat(layers.lstm_unit(x, h, c, 0.5), 1), x=x, h=h, c=c)


def test_lstm_cell_uses_its_activations_and_shares_its_weights():
    def build(x, h, c):
        cell = layers.LSTMCell(2, gate_activation=layers.tanh, activation=layers.relu, forget_bias=0.5, dtype="float64")
        return cell(x, cell(x, [h, c])[1])[1]

    x, h, c = rng.standard_normal((8, 3)), *rng.standard_normal((2, 8, 2))
    got, (weight, bias) = run(build, x=x, h=h, c=c)
    for _ in range(2):
        i, g, f, o = np.split(np.hstack([x, h]) @ weight + bias, 4, axis=1)
        c = np.tanh(f + 0.5) * c + np.tanh(i) * np.maximum(g, 0)
        h = np.tanh(o) * np.maximum(c, 0)
    assert_close(got, [h, c])


def test_gru_cell_from_its_own_first_state():
    def build(x):
        cell = layers.GRUCell(2, dtype="float64")
        return cell(x, cell.get_initial_states(x, init_value=0.5))[0]

    x, h = rng.standard_normal((4, 3)), np.full((4, 2), 0.5)
    got, (gate_weight, gate_bias, weight, bias) = run(build, x=x)
    r, u = np.split(sigmoid(np.hstack([x, h]) @ gate_weight + gate_bias), 2, axis=1)
    assert_close(got, [u * h + (1 - u) * np.tanh(np.hstack([x, r * h]) @ weight + bias)])


def test_cells_name_their_parameters_as_fluid_does():
    x, h = fluid.data("x", [-1, 5]), fluid.data("h", [-1, 3])
    layers.GRUCell(3)(x, h)
    layers.GRUCell(3, fluid.ParamAttr("w"), fluid.ParamAttr("b"))(x, h)
    layers.LSTMCell(3, name="q")(x, [h, h])
    assert {parameter.name for parameter in fluid.default_main_program().all_parameters()} == {
        *(f"GRUCell/BasicGRUUnit_0.{name}" for name in ("w_0", "w_1", "b_0", "b_1")),
        *("w_gate", "w_candidate", "b_gate", "b_candidate", "q/BasicLSTMUnit_0.w_0", "q/BasicLSTMUnit_0.b_0"),
    }


def test_initial_states_follow_any_nest_of_shapes():
    x = fluid.data("x", [7, -1, 5])
    shapes, dtypes = {"a": [[2], (3, 4)], "b": [-1, 1]}, {"a": "float64", "b": "float32"}
    states = layers.RNNCell().get_initial_states([x], shapes, dtypes, 2, batch_dim_idx=1)
    got = started().run(feed={"x": np.zeros((7, 6, 5), "float32")}, fetch_list=[*states["a"], states["b"]])
    assert [(a.shape, a.dtype.itemsize) for a in got] == [((6, 2), 8), ((6, 3, 4), 8), ((6, 1), 4)]
    assert all((a == 2).all() for a in got)


def stacked_feed(steps=4, count=3):
    h, c = rng.standard_normal((2, 4, count, 2))
    return {"x": rng.standard_normal((steps, count, 5)), "h": h, "c": c}


def stacked(x, h, c, **options):
    return layers.lstm(x, h, c, 4, 2, 2, is_bidirec=True, **options)


def test_stacked_lstm_matches_a_plain_loop():
    feed = stacked_feed()
    got, (flat,) = run(stacked, **feed)
    matrices = iter(np.split(flat[:-64], np.cumsum([40, 16, 40, 16, 32, 16, 32])))
    x, last = feed["x"], []
    for layer in range(2):
        outputs = np.zeros((4, 3, 2, 2))
        for direction in range(2):
            at, across, onward = 2 * layer + direction, next(matrices).reshape(8, -1), next(matrices).reshape(8, 2)
            h, c, bias = feed["h"][at], feed["c"][at], flat[-64:].reshape(4, 2, 8)[at].sum(0)
            for t in range(4)[:: 1 - 2 * direction]:
                i, f, g, o = np.split(x[t] @ across.T + h @ onward.T + bias, 4, axis=1)
                c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
                h = outputs[t, :, direction] = sigmoid(o) * np.tanh(c)
            last.append((h, c))
        x = outputs.reshape(4, 3, 4)
    assert_close(got, [x, *np.swapaxes(last, 0, 1)])


@pytest.mark.parametrize("output", range(3))
def test_stacked_lstm_gradients(output):
    check_gradients(lambda *inputs: stacked(*inputs, dropout_prob=0.3, seed=5)[output], **stacked_feed())


def test_stacked_lstm_with_no_steps_keeps_its_states():
    feed = stacked_feed(steps=0)
    out, *last = evaluate(stacked, **feed)
    assert out.shape == (0, 3, 4)
    assert_close(last, [feed["h"], feed["c"]])


def test_stacked_lstm_drops_out_between_layers_in_training_only():
    feed = stacked_feed()
    _, h, _ = stacked(*declare(**feed), dropout_prob=0.5)
    exe, training = started(), fluid.default_main_program()
    testing = training.clone(for_test=True)
    first, second, third, fourth = (exe.run(p, feed, [h])[0] for p in (training, training, testing, testing))
    np.testing.assert_array_equal(first[:2], third[:2])
    np.testing.assert_array_equal(third, fourth)
    assert not np.allclose(first[2:], second[2:])
