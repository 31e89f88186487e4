"""Each update rule against NumPy, sparse against dense, and what a bad call leaves behind."""

import collections
import re

import numpy as np
import pytest
from numpy.linalg import norm
from support import fresh, get, sequences, started
from support.training import TABLE, linear_loss, parameter, persistables, step, train_table

from graphcore import fluid
from graphcore.fluid import layers, optimizer, regularizer
from graphcore_runtime.execute import plan

RATE = 0.125

# Each reference takes the parameter, its gradient, its state and the step from 1, and gives the new parameter.


def sgd(p, g, s, t):
    return p - RATE * g


def momentum(p, g, s, t):
    s["velocity"] = 0.75 * s["velocity"] + g
    return p - RATE * s["velocity"]


def nesterov(p, g, s, t):
    s["velocity"] = 0.75 * s["velocity"] + g
    return p - RATE * (g + 0.75 * s["velocity"])


def lars(p, g, s, t):
    rate = RATE * 0.5 * norm(p) / (norm(g) + 0.25 * norm(p))
    s["velocity"] = 0.75 * s["velocity"] + rate * (g + 0.25 * p)
    return p - s["velocity"]


def adagrad(p, g, s, t):
    s["moment"] = s.get("moment", 0.5) + g**2
    return p - RATE * g / (np.sqrt(s["moment"]) + 0.25)


def decayed_adagrad(p, g, s, t):
    s["moment"] = 0.75 * s["moment"] + 0.25 * g**2
    return p - RATE * g / (np.sqrt(s["moment"]) + 0.5)


def adadelta(p, g, s, t):
    s["_avg_squared_grad"] = 0.75 * s["_avg_squared_grad"] + 0.25 * g**2
    change = g * np.sqrt((s["_avg_squared_update"] + 0.5) / (s["_avg_squared_grad"] + 0.5))
    s["_avg_squared_update"] = 0.75 * s["_avg_squared_update"] + 0.25 * change**2
    return p - g * np.sqrt((s["_avg_squared_update"] + 0.5) / (s["_avg_squared_grad"] + 0.5))


def rmsprop(p, g, s, t):
    s["mean_square"] = 0.75 * s["mean_square"] + 0.25 * g**2
    s["momentum"] = 0.5 * s["momentum"] + RATE * g / np.sqrt(s["mean_square"] - s["mean_grad"] ** 2 + 0.125)
    return p - s["momentum"]


def centered_rmsprop(p, g, s, t):
    s["mean_grad"] = 0.75 * s["mean_grad"] + 0.25 * g
    return rmsprop(p, g, s, t)


def ftrl(p, g, s, t):
    s["linear"] = s["linear"] + g - ((s["squared"] + g**2) ** 0.75 - s["squared"] ** 0.75) / RATE * p
    s["squared"] = s["squared"] + g**2
    shrunk = np.sign(s["linear"]) * np.maximum(abs(s["linear"]) - 0.5, 0)
    return -shrunk / (s["squared"] ** 0.75 / RATE + 2 * 0.25)


def moments(g, s):
    s["moment1"], s["moment2"] = 0.5 * s["moment1"] + 0.5 * g, 0.75 * s["moment2"] + 0.25 * g**2
    return s["moment1"] / (np.sqrt(s["moment2"]) + 0.125)


def adam(p, g, s, t):
    s["beta1_pow_acc"], s["beta2_pow_acc"] = 0.5 ** (t + 1), 0.75 ** (t + 1)
    return p - RATE * np.sqrt(1 - 0.75**t) / (1 - 0.5**t) * moments(g, s)


def adamax(p, g, s, t):
    s["moment"], s["inf_norm"] = 0.5 * s["moment"] + 0.5 * g, np.maximum(0.75 * s["inf_norm"] + 0.125, abs(g))
    s["beta1_pow_acc"] = 0.5 ** (t + 1)
    return p - RATE / (1 - 0.5**t) * s["moment"] / s["inf_norm"]


def lamb(p, g, s, t):
    s["beta1_pow_acc"], s["beta2_pow_acc"] = 0.5, 0.75
    direction = moments(g, s) + 0.25 * p
    return p - RATE * norm(p) / norm(direction) * direction


RULES = {
    sgd: lambda: optimizer.SGD(RATE),
    momentum: lambda: optimizer.Momentum(RATE, 0.75),
    nesterov: lambda: optimizer.Momentum(RATE, 0.75, use_nesterov=True),
    lars: lambda: optimizer.LarsMomentum(RATE, 0.75, 0.5, 0.25),
    adagrad: lambda: optimizer.Adagrad(RATE, 0.25, initial_accumulator_value=0.5),
    decayed_adagrad: lambda: optimizer.DecayedAdagrad(RATE, 0.75, 0.5),
    adadelta: lambda: optimizer.Adadelta(RATE, 0.5, 0.75),
    rmsprop: lambda: optimizer.RMSProp(RATE, 0.75, 0.125, 0.5),
    centered_rmsprop: lambda: optimizer.RMSProp(RATE, 0.75, 0.125, 0.5, centered=True),
    ftrl: lambda: optimizer.Ftrl(RATE, 0.5, 0.25, -0.75),
    adam: lambda: optimizer.Adam(RATE, 0.5, 0.75, 0.125),
    adamax: lambda: optimizer.Adamax(RATE, 0.5, 0.75, 0.125),
    lamb: lambda: optimizer.Lamb(RATE, 0.25, 0.5, 0.75, 0.125),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("rule", RULES)
def test_rule_and_the_names_of_its_state(rule, dtype, tolerance):
    expected, *slopes = np.random.default_rng(0).standard_normal((6, 3, 4)).astype(dtype)
    RULES[rule]().minimize(linear_loss(parameter("w", expected)))
    exe, state = started(), collections.defaultdict(float)
    for t, slope in enumerate(slopes, 1):
        step(exe, w=slope)
        expected = rule(expected, slope, state, t)
    named = {f"w_{kind}_0": value for kind, value in state.items()} | {"w": expected, "learning_rate_0": RATE}
    assert persistables() == set(named)
    for name, value in named.items():
        assert get(name).dtype == dtype
        np.testing.assert_allclose(get(name), value, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("rule", RULES)
def test_sparse_and_dense_train_alike(rule, padding_idx):
    sparse, dense = (train_table(RULES[rule], lookup, padding_idx)[0] for lookup in ("sparse", "product"))
    np.testing.assert_allclose(sparse, dense, atol=1e-12)


@pytest.mark.parametrize("lazy_mode", [False, True])
def test_first_step_of_sparse_adam_has_the_length_of_the_rate(lazy_mode):
    """With the next step's bias correction it would be 0.74 of that."""
    history, _ = train_table(lambda: optimizer.Adam(RATE, lazy_mode=lazy_mode))
    np.testing.assert_allclose(abs(history[0] - TABLE)[:3], RATE, rtol=1e-4)


@pytest.mark.parametrize("lookup", ["sparse", "dense"])
def test_lazy_adam_skips_only_the_absent_rows_of_a_sparse_table(lookup):
    history, _ = train_table(lambda: optimizer.Adam(RATE, lazy_mode=True), lookup)
    assert np.array_equal(history[1, :3], history[0, :3]) == (lookup == "sparse")


@pytest.mark.parametrize("rule", [sgd, adagrad])
def test_a_step_builds_no_gradient_of_the_whole_table(rule):
    _, source = train_table(RULES[rule])
    assert re.search(r"partial\(put_rows|add_to_rows.*, at the commit", source)
    assert not re.search(r"spread_rows\w*\(\w+, \w+, 7|spread_rows -> \w+\[7", source)


def test_adam_reads_variable_betas_on_each_step():
    beta1, beta2 = fluid.data("beta1", [1]), fluid.data("beta2", [1])
    optimizer.Adam(RATE, beta1, beta2).minimize(linear_loss(parameter("w", [1.0])))
    exe = started()
    exe.run(feed={"w_slope": [2.0], "beta1": [0.5], "beta2": [0.75]})
    exe.run(feed={"w_slope": [4.0], "beta1": [0.25], "beta2": [0.5]})
    state = [get(f"w_{kind}_0").item() for kind in ("moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc")]
    assert state == pytest.approx([3.25, 8.5, 0.9 * 0.5 * 0.25, 0.999 * 0.75 * 0.5])


def test_lamb_excludes_parameters_from_decay():
    lamb = optimizer.Lamb(RATE, 0.5, exclude_from_weight_decay_fn=lambda p: p.name == "b")
    lamb.minimize(linear_loss(parameter("w", [2.0]), parameter("b", [2.0])))
    step(started(), w=[0.0], b=[0.0])
    assert (get("w"), get("b")) == (2 - RATE * 2, 2)


@pytest.mark.parametrize("rule", [lars, lamb])
def test_a_parameter_that_starts_at_zero_still_moves(rule):
    RULES[rule]().minimize(linear_loss(parameter("w", [0.0])))
    step(started(), w=[1.0])
    assert -1 < get("w") < 0


def test_a_parameters_own_regularizer_and_rate_win():
    own = parameter("own", [2.0, -3.0, 0.0], regularizer=regularizer.L1Decay(0.25), learning_rate=2.0)
    optimizer.SGD(1, regularization=regularizer.L2Decay(0.5)).minimize(linear_loss(own, parameter("w", [4.0])))
    step(started(), own=[1.0, 1.0, 1.0], w=[1.0])
    assert (list(get("own")), get("w")) == ([-0.5, -4.5, -2.0], 1.0)


def test_decay_reaches_the_rows_that_a_batch_lacks():
    history, _ = train_table(lambda: optimizer.SGD(0.5, regularization=regularizer.L2Decay(0.5)))
    np.testing.assert_allclose(history[-1, 6], TABLE[6] * 0.75**4)


def test_a_fed_rate_keeps_the_parameters_shape():
    optimizer.SGD(layers.data("rate", [1])).minimize(linear_loss(parameter("w", [1.0, 2.0])))
    started().run(feed={"rate": np.float32([[0.5]]), "w_slope": [1.0, 1.0]})
    assert get("w").tolist() == [0.5, 1.5]


def test_minimize_adds_to_the_losss_program_and_to_the_startup_given():
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup):
        loss = linear_loss(parameter("w", [1.0]))
    optimizer.Momentum(RATE, 0.5, name="own").minimize(loss, startup)
    assert set(startup.global_block().vars) == {"w", "w_own_velocity_0", "learning_rate_0"}
    assert not fluid.default_main_program().global_block().ops


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optimizer.SGD("fast"), "learning_rate must be a number"),
        (lambda: optimizer.SGD(float("nan")), "learning_rate must be a number"),
        (lambda: optimizer.Momentum(0.1, None), "momentum must be a number"),
        (lambda: optimizer.Adam(beta1=1), "beta1 must be at least 0 and below 1"),
        (lambda: optimizer.RMSProp(0.1, epsilon=-1), "epsilon must be a number of at least 0"),
        (lambda: optimizer.SGD(0.1, regularization=0.01), "regularization must be a regularizer"),
        (lambda: optimizer.SGD(0.1, grad_clip=5.0), "grad_clip must be a clip"),
        (lambda: optimizer.Lamb(exclude_from_weight_decay_fn=["b"]), "must be a function"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_failed_minimize_changes_nothing():
    def programs():
        return str(fluid.default_main_program()), str(fluid.default_startup_program())

    def build():
        return linear_loss(parameter("a", [1.0]), parameter("b", [1.0])), fluid.data("pair", [2])

    loss, pair = build()
    before, adam = programs(), optimizer.Adam()
    with pytest.raises(ValueError, match="the learning rate must be a single number"):
        optimizer.Adam(pair).minimize(loss)
    loss.block.var("b").optimize_attr["learning_rate"] = "half"
    with pytest.raises(ValueError, match="the learning_rate of 'b'"):
        adam.minimize(loss)
    assert programs() == before
    loss.block.var("b").optimize_attr["learning_rate"] = 1.0
    adam.minimize(loss)
    retried = programs()
    with fresh():
        optimizer.Adam().minimize(build()[0])
        assert programs() == retried


def test_unsupported_optimizers_are_named():
    with pytest.raises(NotImplementedError, match="DGCMomentumOptimizer"):
        optimizer.DGCMomentumOptimizer(0.1, 0.9, 0)


@pytest.mark.cpu_only
def test_a_sparse_descent_is_applied_once_however_often_it_is_committed(monkeypatch):
    expected, commit = train_table(RULES[sgd])[0], plan._commit
    monkeypatch.setattr(plan, "_commit", lambda *given: [commit(*given) for _ in range(2)])
    np.testing.assert_array_equal(train_table(RULES[sgd])[0], expected)


def test_a_second_minimize_does_not_reach_through_the_first_update():
    x = fluid.data("x", [None, 2])
    for head in ("first", "second"):
        shared = layers.fc(x, 2, act="tanh", param_attr="shared", bias_attr=False)
        loss = layers.mean(layers.square(layers.fc(shared, 2, param_attr=head, bias_attr=False)))
        trained = [each.name for each, _ in optimizer.SGD(0.1).minimize(loss)[1]]
    assert sorted(trained) == ["second", "shared"]


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_uses_before_and_after_an_update_add_up_to_one_gradient(in_a_branch):
    w, other = (layers.create_parameter([1], "float64", attr=name, is_bias=True) for name in "wv")
    before = w * 3.0

    def train():
        optimizer.SGD(0.5).minimize(layers.square(w + other - 1.0))  # takes w from 0 to 1

    layers.cond(layers.ones([1], "bool"), train) if in_a_branch else train()
    ((trained, gradient),) = fluid.backward.append_backward(before + layers.square(w))
    assert trained is w and started().run(fetch_list=[gradient])[0].item() == 3 + 2


def test_a_notebook_cell_that_builds_a_crf_runs_twice():
    feed = {"scores": sequences(np.eye(3, dtype="float32"), [3]), "tags": sequences(np.arange(3)[:, None], [3])}
    for _ in range(2):
        scores, tags = fluid.data("scores", [None, 3], lod_level=1), fluid.data("tags", [None, 1], "int64", 1)
        loss = layers.mean(layers.linear_chain_crf(layers.fc(scores, 3), tags, param_attr="crfw"))
        optimizer.Adam(0.1).minimize(loss)
        exe = started()
        losses = [exe.run(feed=feed, fetch_list=[loss])[0].item() for _ in range(10)]
        assert losses[-1] < losses[0]
