"""Conditionals, on a flag and on each row."""

import numpy as np
import pytest
from support import check_gradients, declare, evaluate, get, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.fluid.core import EnforceNotMet

X = np.random.default_rng(0).standard_normal((4, 3))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("flag", [True, False])
def test_gradients_of_branches_that_differ_in_shape(flag, order):
    def model(x, flag):
        return layers.cond(flag, lambda: layers.fc(x, 2, act="tanh"), lambda: layers.sin(x[1:]) * x[:1])

    check_gradients(model, order=order, x=X, flag=np.array([flag]))


def test_a_branch_not_taken_cannot_fail_or_poison_the_gradient():
    def model(x, flag):
        def wrong():
            return layers.sqrt(layers.gather(-x * x, layers.fill_constant([1], "int64", 99)))

        y = layers.cond(flag, wrong, lambda: x * 2.0)
        return [y, *fluid.gradients(y, x)]

    np.testing.assert_array_equal(evaluate(model, x=X, flag=np.array([False])), [2 * X, np.full(X.shape, 2)])
    with pytest.raises(EnforceNotMet, match="index 99"):
        evaluate(model, x=X, flag=np.array([True]))


def test_a_constant_mistake_waits_for_its_branch():
    def model(flag):
        def one_hot(number):
            return lambda: layers.one_hot(layers.fill_constant([1, 1], "int64", number), 2)

        return layers.cond(flag, one_hot(9), one_hot(1))

    assert evaluate(model, flag=np.array([False])).tolist() == [[0, 1]]
    with pytest.raises(EnforceNotMet, match="id 9 is outside"):
        evaluate(model, flag=np.array([True]))


def test_state_changes_only_in_the_branch_taken():
    x, flag = declare(x=X, flag=np.array([True]))
    counter = layers.create_global_var([1], 0, "int64", persistable=True, name="counter")

    def normalized():
        layers.increment(counter)
        return layers.batch_norm(x, momentum=0.5, moving_mean_name="mean")

    layers.cond(flag, normalized, lambda: x)
    exe = started()
    for taken in (False, True, False):
        exe.run(feed={"x": X, "flag": [taken]})
    assert get("counter") == 1
    np.testing.assert_allclose(get("mean"), X.mean(0) / 2)


def test_each_branch_may_have_its_own_optimizer():
    flag = fluid.data("flag", [1], "bool")
    w = layers.create_parameter([2], "float32", "w", default_initializer=fluid.initializer.Constant(1))
    loss = layers.reduce_sum(w * w)

    def training(optimizer):
        return lambda: optimizer.minimize(loss) and None

    layers.cond(flag, training(fluid.optimizer.SGD(0.25)), training(fluid.optimizer.Adam(0.125)))
    exe, seen = started(), []
    for taken in (True, False, True):
        exe.run(feed={"flag": [taken]})
        seen.append(get("w")[0])
    np.testing.assert_allclose(seen, [0.5, 0.375, 0.1875], rtol=1e-5)
    test = fluid.default_main_program().clone(for_test=True)
    exe.run(test, {"flag": [True]}, [loss])
    assert get("w")[0] == seen[-1]


def test_a_switch_sets_the_learning_rate():
    rate = layers.create_global_var([1], 0, "float32", persistable=True)
    step = layers.autoincreased_step_counter()
    with layers.Switch() as switch:
        with switch.case(step < 3):
            layers.fill_constant([1], "float32", 1, out=rate)
        with switch.default():
            layers.assign(rate * 0.5, rate)
    w = layers.create_parameter([1], "float32", "w", default_initializer=fluid.initializer.Constant(0))
    fluid.optimizer.SGD(rate).minimize(layers.mean(w))
    exe = started()
    assert [exe.run(fetch_list=[w])[0].item() for _ in range(4)] == [-1, -2, -2.5, -2.75]


def test_a_hundred_branches():
    x, index = declare(x=X, index=np.array([0]))
    y = layers.switch_case(index, [lambda k=k: x * float(k) for k in range(100)])
    fetches, exe = [y, *fluid.gradients(y, x)], started()
    for asked, taken in [(0, 0), (57, 57), (-3, 99)]:
        found = exe.run(feed={"x": X, "index": [asked]}, fetch_list=fetches)
        np.testing.assert_allclose(found, [X * taken, np.full(X.shape, taken)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, flag: layers.cond(x, lambda: x, lambda: x), "holds one bool"),
        (lambda x, flag: layers.cond(flag, x, x), "must be a function"),
        (lambda x, flag: layers.cond(flag, lambda: x), "returns None"),
        (lambda x, flag: layers.cond(flag, lambda: [x, x], lambda: [x]), "nested alike"),
        (lambda x, flag: layers.switch_case(layers.cast(flag, "int32"), [(1, x), (1, x)]), "not all different"),
        (lambda x, flag: layers.IfElse(flag).input(x), "inside true_block"),
        (lambda x, flag: layers.IfElse(flag)(), "only after its blocks"),
    ],
)
def test_misuses_are_named(build, message):
    with pytest.raises(EnforceNotMet, match=message):
        build(*declare(x=X, flag=np.array([True])))
    assert fluid.default_main_program().num_blocks == 1


def routed(x, mask):
    branch = layers.IfElse(mask)
    with branch.true_block():
        branch.output(layers.sin(branch.input(x)))
    with branch.false_block():
        branch.output(layers.square(branch.input(x)))
    return branch()[0]


@pytest.mark.parametrize("mask", [[1, 0, 0, 1], [1] * 4, [0] * 4, []], ids=str)
def test_if_else_keeps_the_order_of_rows(mask):
    x, mask = X[: len(mask)], np.array(mask, bool)[:, None]
    np.testing.assert_allclose(evaluate(routed, x=x, mask=mask), np.where(mask, np.sin(x), x * x))
    check_gradients(routed, order=2, x=x, mask=mask)


def test_if_else_routes_whole_sequences():
    found = evaluate(routed, x=sequences(X, [1, 0, 3]), mask=np.array([[False], [True], [True]]))
    np.testing.assert_allclose(found, [X[0] ** 2, *np.sin(X[1:])])
    with pytest.raises(EnforceNotMet, match="expected 2 rows or sequences, not 4"):
        evaluate(routed, x=X, mask=np.array([[False], [True]]))
