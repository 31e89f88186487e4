"""Learning-rate schedules against their formulas."""

import numpy as np
import pytest
from support import get, started
from support.training import linear_loss, parameter, persistables

from graphcore import fluid
from graphcore.fluid import layers

T = np.arange(10)


def series(*rates):
    exe = started()
    return np.array([exe.run(fetch_list=list(rates)) for _ in T])[..., 0].T


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: layers.exponential_decay(0.3, 3, 0.5), 0.3 * 0.5 ** (T / 3)),
        (lambda: layers.exponential_decay(0.3, 3, 0.5, True), 0.3 * 0.5 ** (T // 3)),
        (lambda: layers.exponential_decay(layers.fill_constant([1], "float64", 0.3), 1, 0.5), 0.3 * 0.5**T),
        (lambda: layers.natural_exp_decay(0.3, 3, 0.5), 0.3 * np.exp(-0.5 * T / 3)),
        (lambda: layers.natural_exp_decay(0.3, 3, 0.5, True), 0.3 * np.exp(-0.5 * (T // 3))),
        (lambda: layers.inverse_time_decay(0.3, 3, 0.5), 0.3 / (1 + 0.5 * T / 3)),
        (lambda: layers.inverse_time_decay(0.3, 3, 0.5, True), 0.3 / (1 + 0.5 * (T // 3))),
        (lambda: layers.polynomial_decay(0.3, 5, 0.1, 0.5), 0.2 * (1 - np.minimum(T, 5) / 5) ** 0.5 + 0.1),
        (lambda: layers.polynomial_decay(1, 4, 0, cycle=True), 1 - T / np.array([4] * 5 + [8] * 4 + [12])),
        (lambda: layers.piecewise_decay([2, 5], [1, 1e-3, 1e-9]), [1] * 2 + [1e-3] * 3 + [1e-9] * 5),
        (lambda: layers.piecewise_decay([], [0.5]), [0.5] * 10),
        (lambda: layers.noam_decay(16, 4, 2.0), 0.5 * np.minimum((T + 1) ** -0.5, (T + 1) / 8)),
        (lambda: layers.cosine_decay(0.3, 2, 5), 0.15 * (np.cos(T // 2 * np.pi / 5) + 1)),
        (lambda: layers.linear_lr_warmup(0.3, 4, 0.1, 0.2), np.where(T < 4, 0.1 + 0.025 * T, 0.3)),
        (lambda: layers.linear_lr_warmup(0.3, 0, 0.1, 0.2), [0.3] * 10),
        (lambda: layers.learning_rate_scheduler._decay_step_counter(5), T + 5),
        (lambda: layers.autoincreased_step_counter(), T + 1),
        (lambda: layers.autoincreased_step_counter("mine", begin=3, step=2), 4 + 2 * T),
    ],
)
def test_schedule(build, expected):
    np.testing.assert_allclose(series(build())[0], expected, rtol=1e-5)


def test_schedules_share_one_counter_and_no_rate():
    first, second = layers.piecewise_decay([2], [4, 3]), layers.piecewise_decay([5], [2, 1])
    rates = series(first, second, layers.linear_lr_warmup(second, 2, 0, 2))
    assert rates.tolist() == [[4] * 2 + [3] * 8, [2] * 5 + [1] * 5, [0, 1, 2, 2, 2] + [1] * 5]
    assert persistables() == {"@LR_DECAY_COUNTER@", "learning_rate", "learning_rate@1", "learning_rate_warmup"}
    assert get("@LR_DECAY_COUNTER@") == 9


def test_a_test_clone_reads_the_rate_without_advancing_it():
    decayed, loss = layers.exponential_decay(1.0, 1, 0.5), linear_loss(parameter("w", [1.0]))
    fluid.optimizer.SGD(layers.linear_lr_warmup(decayed, 1, 0, 1)).minimize(loss)
    testing, exe, feed = fluid.default_main_program().clone(for_test=True), started(), {"w_slope": [1.0]}
    for _ in range(2):
        exe.run(feed=feed)
    for _ in range(2):
        assert exe.run(testing, feed, [loss, decayed]) == [0.5, 0.5]
    assert get("@LR_DECAY_COUNTER@") == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.piecewise_decay([1, 2], [0.1, 0.2]), "2 boundaries need 3 values"),
        (lambda: layers.piecewise_decay([1], [0.1, None]), "a value must be a number"),
        (lambda: layers.exponential_decay(0.1, 0, 0.5), "decay_steps must be above 0"),
        (lambda: layers.cosine_decay("0.1", 1, 1), "learning_rate must be a number"),
        (lambda: layers.noam_decay(16, 0), "warmup_steps must be above 0"),
        (lambda: layers.autoincreased_step_counter(step=0.5), "whole numbers"),
    ],
)
def test_bad_arguments_change_nothing(build, message):
    with pytest.raises(ValueError, match=message):
        build()
    assert not fluid.default_main_program().global_block().vars
