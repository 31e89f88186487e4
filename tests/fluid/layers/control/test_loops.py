"""While loops and tensor arrays."""

import random

import numpy as np
import pytest
from support import check_gradients, declare, evaluate, fresh, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.fluid.core import EnforceNotMet

X, W = np.random.default_rng(0).standard_normal((2, 3, 3))
both_orders = pytest.mark.parametrize("order", [1, 2])


def integer(value):
    return layers.fill_constant([1], "int64", value)


def repeat(count, body, start):
    return layers.while_loop(lambda i, _: i < count, lambda i, y: [i + 1, body(i, y)], [integer(0), start])[1]


def through_array(x, w):
    history = layers.array_write(x, integer(0))

    def body(i, y):
        layers.array_write(layers.sin(layers.array_read(history, i // 2) * w + y), i + 1, history)
        return y * 0.5

    repeat(3, body, x)
    return layers.tensor_array_to_tensor(history, axis=1)[0]


def swapped(x, w):
    return layers.while_loop(lambda i, *_: i < 3, lambda i, a, b: [i + 1, b * a, a], [integer(0), x, w])[1]


LOOPS = {
    "plain": lambda x, w: repeat(3, lambda i, y: layers.tanh(y * w + x), x),
    "no step": lambda x, w: repeat(0, lambda i, y: layers.matmul(y, w), x * w),
    "constant start": lambda x, w: repeat(2, lambda i, y: y * w + x, layers.ones([3, 3], "float64")),
    "weights": lambda x, w: repeat(3, lambda i, y: layers.matmul(layers.fc(y, 3, act="tanh"), w, False, True), x),
    "constant factor": lambda x, w: repeat(2, lambda i, y: layers.sin(y * layers.matmul(x, w)), x),
    "nested": lambda x, w: repeat(3, lambda i, y: repeat(i, lambda j, z: layers.sin(layers.matmul(z, w)), y + x), x),
    "branch inside": lambda x, w: repeat(3, lambda i, y: layers.cond(i == 1, lambda: y * w, lambda: layers.sin(y)), x),
    "growing": lambda x, w: repeat(3, lambda i, y: layers.concat([layers.sin(layers.matmul(y, w)), x]), x),
    "shrinking": lambda x, w: repeat(2, lambda i, y: layers.matmul(y[1:], w), x),
    "rows": lambda x, w: repeat(3, lambda i, y: layers.sin(y) * layers.gather(w, i % 2), x),
    "through an array": through_array,
    "swapped": swapped,
}


@both_orders
@pytest.mark.parametrize("name", LOOPS)
def test_gradients(name, order):
    check_gradients(LOOPS[name], order=order, x=X, w=W)


def random_program(rng, depth):
    """A function of (y, x, step) that builds either loops and branches or, for an integer step, their unrolling."""
    kind = rng.choice(["loop", "branch", "both"]) if depth else rng.choice(["sin", "product", "mix", "same", "stop"])
    first, second = (random_program(rng, rng.randrange(depth)) for _ in range(2)) if depth else (None, None)
    first, number = random_program(rng, depth - 1) if depth else first, rng.randrange(3)

    def build(y, x, step):
        unrolled = isinstance(step, int)
        if kind == "loop" and unrolled:
            for i in range(number + step % 2):
                y = first(y, x, i)
            return y
        if kind == "loop":
            return repeat(step % 2 + number, lambda i, z: first(z, x, i), layers.assign(y))
        if kind == "branch":
            ways = [lambda: first(y, x, step), lambda: second(x, y, step)]
            return ways[step == number]() if unrolled else layers.cond(step != number, *ways)
        if kind == "both":
            return second(first(y, x, step), y, step + 1)
        if kind == "stop":
            x = layers.assign(x)
            x.stop_gradient = True
        return {"sin": layers.sin(y), "product": layers.tanh(layers.matmul(y, x)), "same": y}.get(kind, y * x * 0.5)

    return build


@pytest.mark.parametrize("seed", range(12))
def test_nested_programs_equal_their_unrolling(seed):
    build = random_program(random.Random(seed), 3)

    def with_gradients(step):
        def model(x, w):
            y = build(x, w, step()) + x * w
            first = fluid.gradients(layers.sin(y), [x, w])
            return [y, *first, *fluid.gradients(first[0] * first[1], [x, w])]

        return evaluate(model, x=X, w=W)

    np.testing.assert_allclose(with_gradients(lambda: integer(1)), with_gradients(lambda: 1), rtol=1e-9, atol=1e-11)


def test_a_stopped_start_takes_no_gradient_but_later_steps_do():
    def model(x, w):
        start = x * 2.0
        start.stop_gradient = True
        return fluid.gradients(repeat(2, lambda i, y: y * w, start) + x, [x, w])

    np.testing.assert_allclose(evaluate(model, x=X, w=W), [np.ones((3, 3)), 4 * X * W])


def test_a_shape_that_changes_is_declared_unknown():
    grown = repeat(3, lambda i, y: layers.concat([y, y], 1), layers.ones([2, 1], "float32"))
    assert grown.shape == (2, -1)
    assert started().run(fetch_list=[layers.reshape(grown, [16])])[0].sum() == 16


@pytest.mark.parametrize("steps", [0, 3])
def test_a_sparse_embedding_inside_moves_only_its_rows(steps):
    def embed(ids):
        return layers.embedding(layers.reshape(ids, [1, 1]), [6, 2], is_sparse=True, param_attr="table")

    first = fluid.data("first", [1], "int64")
    total = repeat(steps, lambda i, y: y + embed(first + i // 2), layers.zeros([1, 2], "float32"))
    fluid.optimizer.Adam(0.1, lazy_mode=True).minimize(layers.mean(total))
    exe = started()
    exe.run(feed={"first": [0]})
    before = get("table")
    exe.run(feed={"first": [3]})
    assert np.flatnonzero((get("table") != before).any(1)).tolist() == ([3, 4] if steps else [])


@pytest.mark.parametrize("seeds", [(7, None), (0, 7)], ids=["program", "op"])
def test_dropout_differs_between_steps_and_repeats_with_a_seed(seeds):
    def model(x):
        fluid.default_main_program().random_seed, masks = seeds[0], layers.create_array("float64")

        def body(i, y):
            dropped = layers.dropout(x, 0.5, seed=seeds[1])
            layers.array_write(dropped, i, masks)
            return y + dropped

        total = repeat(3, body, layers.zeros_like(x))
        return [layers.tensor_array_to_tensor(masks, axis=0)[0], *fluid.gradients(total, x)]

    masks, gradient = evaluate(model, x=np.ones((1, 64)))
    assert len(np.unique(masks, axis=0)) == 3
    np.testing.assert_array_equal(gradient[0], masks.sum(0))
    np.testing.assert_array_equal(masks, evaluate(model, x=np.ones((1, 64)))[0])


def test_a_clone_for_test_reaches_into_the_body():
    y = repeat(2, lambda i, y: layers.dropout(y, 0.5), *declare(x=X))
    result = started().run(fluid.default_main_program().clone(for_test=True), {"x": X}, [y])
    np.testing.assert_allclose(result[0], X / 4)


def test_a_failing_step_names_its_line_and_changes_nothing():
    counter = layers.create_global_var([1], 0, "float32", persistable=True, name="counter")

    def body(i, y):
        layers.increment(counter)
        return y + layers.gather(y, i)  # the culprit

    y, exe = repeat(4, body, *declare(x=X)), started()
    with pytest.raises(EnforceNotMet, match=r"index 3 is outside(?s:.*)the culprit"):
        exe.run(feed={"x": X}, fetch_list=[y])
    assert get("counter") == 0
    exe.run(feed={"x": np.ones((4, 3))})
    assert get("counter") == 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, y: [i + 1, layers.fc(y, 2), y], "3 values for 2"),
        (lambda i, y: [i + 1, [y, y]], "nested alike"),
        (lambda i, y: [i + 1, 2.0], "must be a Variable"),
    ],
)
def test_a_faulty_body_leaves_nothing_behind(body, message):
    start = [integer(0), *declare(x=X)]
    before = [str(fluid.default_main_program()), str(fluid.default_startup_program())]
    with pytest.raises(EnforceNotMet, match=message):
        layers.while_loop(lambda i, y: i < 2, body, start)
    assert [str(fluid.default_main_program()), str(fluid.default_startup_program())] == before


def test_misuses_are_named():
    inside = []
    y = repeat(2, lambda i, y: inside.append(y * 2.0) or layers.cast(y, "int32"), *declare(x=X))
    with pytest.raises(EnforceNotMet, match="exists only there"):
        layers.tanh(inside[0])
    with pytest.raises(EnforceNotMet, match="changes the type"):
        started().run(feed={"x": X}, fetch_list=[y])
    with pytest.raises(EnforceNotMet, match="would not end"), layers.While(integer(0) < 1).block():
        integer(1)
    with fresh(), pytest.raises(EnforceNotMet, match="nothing was written at index 0"):
        started().run(fetch_list=[layers.array_read(layers.array_write(integer(5), integer(1)), integer(0))])


def test_an_array_is_fetched_as_a_list_of_copies():
    feed = {"x": sequences(X, [1, 2])}
    (x,), unused = declare(**feed), layers.create_array("float32")
    array = layers.array_write(x * 2.0, integer(2), layers.array_write(x, integer(0)))
    array.persistable = True
    (first, hole, last), nothing = started().run(feed=feed, fetch_list=[array, unused], return_numpy=False)
    assert (hole, nothing, last.lod()) == (None, [], [[0, 1, 3]])
    np.testing.assert_array_equal([np.array(first), np.array(last)], [X, 2 * X])
    first, _, _ = started().run(feed={"x": X}, fetch_list=[array])[0]
    assert type(first) is np.ndarray and not np.shares_memory(first, X)


def test_nests():
    utils, nest = layers.utils, {"b": [1, (2, 3)], "a": 0}
    assert utils.flatten(nest) == [0, 1, 2, 3]
    assert utils.pack_sequence_as(nest, "wxyz") == {"b": ["x", ("y", "z")], "a": "w"}
    assert utils.map_structure(lambda a, b: a + b, nest, nest) == {"b": [2, (4, 6)], "a": 0}
    assert utils.convert_to_list(2, 3, "size") == [2, 2, 2] and not utils.is_sequence("text")
    utils.assert_same_structure([1], (2,), check_types=False)
    with pytest.raises(TypeError, match="different types"):
        utils.assert_same_structure([1], (2,))
    with pytest.raises(ValueError, match="2 values for the 4 leaves"):
        utils.pack_sequence_as(nest, [1, 2])


@pytest.mark.parametrize("start", [lambda x: layers.zeros([1], "float64"), layers.zeros_like])
def test_a_while_loop_carries_the_gradient_of_a_sum_that_starts_as_a_constant(start):
    def model(x):
        total, step, count = start(x), integer(0), integer(3)
        going = layers.less_than(step, count)
        with layers.While(going).block():
            layers.assign(total + x, total)
            layers.less_than(layers.increment(step), count, cond=going)
        return fluid.gradients(total + x, x)

    assert evaluate(model, x=np.ones(1))[0].item() == 4


def test_a_switch_carries_the_gradient_of_what_it_writes_over_a_constant():
    def model(x):
        chosen = layers.ones([3, 3], "float64")
        with layers.Switch() as switch, switch.case(integer(1) > 0):
            layers.assign(chosen * x * x, chosen)
        return fluid.gradients(chosen, x)

    np.testing.assert_allclose(evaluate(model, x=X)[0], 2 * X)


def test_an_array_takes_any_index_up_to_its_limit():
    index, x = fluid.data("index", [1], "int64"), fluid.data("x", [3, 3], "float64")
    items = layers.array_write(x, index, layers.array_write(x * 2, integer(1)))
    fetches, exe = [layers.array_read(items, index), layers.array_length(items)], started()
    for place in (0, 63, 64, 4097, 2**24 - 1):
        item, count = exe.run(feed={"index": np.array([place]), "x": X}, fetch_list=fetches)
        assert (item == X).all() and count == max(2, place + 1)
    with pytest.raises(EnforceNotMet, match="index 100000000000 is too large"):
        exe.run(feed={"index": np.array([10**11]), "x": X}, fetch_list=fetches)


@pytest.mark.cpu_only
@both_orders
def test_a_projection_of_outer_values_is_done_once(order):
    def build(x, w):
        keys, w = layers.stack([x * 0.1, x * 0.3]), layers.reshape(w, [3, 3])
        return repeat(
            3, lambda i, y: layers.sin(layers.reduce_sum(layers.elementwise_mul(layers.matmul(keys, w), y), 0)), x
        )

    check_gradients(build, order=order, x=X, w=W)
    with fresh():
        result = build(fluid.data("x", [-1, 3], "float64"), fluid.data("w", [3, 3], "float64"))
        body, _, rest = started().plan_source(feed={"x": X, "w": W}, fetch_list=[result]).partition("def run(")
    assert "matmul ->" in rest and "matmul ->" not in body
