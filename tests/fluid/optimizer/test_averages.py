"""Averages of a parameter that each step raises by one: it is 1, 2, 3, ... after its steps."""

import numpy as np
import pytest
from support import get, put, started
from support.training import linear_loss, parameter, persistables, step

from graphcore import fluid
from graphcore.fluid import layers, optimizer


def climbing(dtype="float64", start=0, **attr):
    optimizer.SGD(1).minimize(linear_loss(parameter("w", np.array([start], dtype), **attr)))


def moving_average(*args):
    average = optimizer.ExponentialMovingAverage(*args)
    average.update()
    return average


def averages(average, steps):
    """The average after each step. Applying it must disturb neither training nor itself."""
    exe, seen = started(), []
    for count in range(1, steps + 1):
        step(exe, w=[-1.0])
        with average.apply(exe):
            seen.append(get("w").item())
        assert get("w") == count
    return pytest.approx(seen)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponential_average_is_a_weighted_mean_however_often_it_is_applied(dtype):
    climbing(dtype)
    expected = [np.average(np.arange(n) + 1, weights=0.75 ** -np.arange(n)) for n in range(1, 6)]
    assert expected == averages(moving_average(0.75), 5)
    assert persistables() == {"w", "learning_rate_0", "w_ema_0", "scheduled_ema_decay_rate", "@EMA_STEP_COUNTER@"}


def test_thres_steps_limits_the_decay():
    climbing()
    total, expected = 0, []
    for t in range(1, 6):
        decay = min(0.3, (1 + t) / (10 + t))
        total = decay * total + (1 - decay) * t
        expected.append(total / (1 - decay**t))
    assert expected == averages(moving_average(0.3, layers.autoincreased_step_counter()), 5)


def test_two_exponential_averages_keep_their_own_decay():
    climbing()
    slow, _ = moving_average(0.5), moving_average(0.0)
    assert averages(slow, 2) == [1, 2.5 / 1.5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_model_average_covers_the_open_window_and_the_last_one(dtype):
    """The windows close after steps 2, 4, 7 and 10."""
    climbing(dtype)
    firsts = [1, 1, 1, 3, 3, 3, 5, 5, 5, 8, 8]
    assert [(first + last) / 2 for last, first in enumerate(firsts, 1)] == averages(
        optimizer.ModelAverage(0.6, 2, 3), 11
    )


def test_model_average_sets_a_long_sum_aside():
    climbing()
    optimizer.ModelAverage(1, 20000, 20000)
    exe = started()
    put("w_num_updates_0", np.array([16382]))
    for _ in range(3):
        step(exe, w=[-1.0])
    assert (get("w_sum_1_0"), get("w_sum_2_0"), get("w_sum_3_0")) == (3, 1 + 2, 0)


BOTH = pytest.mark.parametrize("make", [lambda: moving_average(0.5), lambda: optimizer.ModelAverage(0.5)])


@BOTH
def test_a_test_clone_averages_nothing_and_an_empty_average_is_the_parameter(make):
    climbing(start=7)
    average, exe = make(), started()
    before = {name: get(name) for name in persistables()}
    exe.run(fluid.default_main_program().clone(for_test=True), {"w_slope": [1.0]})
    with average.apply(exe):
        assert {name: get(name) for name in before} == before


@BOTH
def test_restore_after_an_error_or_on_request(make):
    climbing()
    average, exe = make(), started()
    for _ in range(2):
        step(exe, w=[-1.0])
    with pytest.raises(KeyError), average.apply(exe):
        raise KeyError
    with average.apply(exe, need_restore=False):
        pass
    assert 1 < get("w") < 2
    average.restore(exe)
    assert get("w") == 2


@BOTH
def test_a_parameter_can_opt_out(make):
    climbing(do_model_average=False)
    assert averages(make(), 3) == [1, 2, 3]


def test_lookahead_keeps_a_share_of_every_k_steps():
    optimizer.LookaheadOptimizer(optimizer.SGD(1), 0.25, 2).minimize(linear_loss(parameter("w", [10.0])))
    exe, testing, seen = started(), fluid.default_main_program().clone(for_test=True), []
    for _ in range(5):
        step(exe, w=[-1.0])
        exe.run(testing, {"w_slope": [1.0]})
        seen.append(get("w").item())
    assert (seen, get("w@SLOW")) == ([11, 10.5, 11.5, 11, 12], 11)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optimizer.ExponentialMovingAverage(2), "decay must be a number from 0 to 1"),
        (lambda: optimizer.ExponentialMovingAverage(0.5, 100), "thres_steps must be a Variable"),
        (lambda: optimizer.ModelAverage(0.1, 10, 5), "max_average_window must be a number of at least 10"),
        (lambda: optimizer.LookaheadOptimizer(optimizer.SGD(1), k=0), "k must be a number of at least 1"),
    ],
)
def test_bad_arguments_change_nothing(make, message):
    climbing()
    before = str(fluid.default_main_program())
    with pytest.raises(ValueError, match=message):
        make()
    assert str(fluid.default_main_program()) == before
