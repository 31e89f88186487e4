"""Gradient clipping, seen through one step of SGD at rate 1 from zero."""

import re

import numpy as np
import pytest
from support import get, started
from support.training import linear_loss, parameter, step, train_table

from graphcore import fluid
from graphcore.fluid import clip, optimizer

SLOPES = {"a": [3.0, -4.0], "b": [12.0, 0.0], "c": [0.0, 0.0]}


def model(dtypes=("float64",) * 3):
    return linear_loss(*[parameter(name, np.zeros(2, dtype)) for name, dtype in zip(SLOPES, dtypes, strict=True)])


def clipped():
    step(started(), **SLOPES)
    return pytest.approx(-np.concatenate([get(name) for name in SLOPES]))


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (clip.GradientClipByValue(3.5), [3, -3.5, 3.5, 0, 0, 0]),
        (clip.GradientClipByValue(5, 1), [3, 1, 5, 1, 1, 1]),
        (clip.GradientClipByNorm(6), [3, -4, 6, 0, 0, 0]),
        (clip.GradientClipByGlobalNorm(6.5), [1.5, -2, 6, 0, 0, 0]),
        (clip.GradientClipByGlobalNorm(14), [3, -4, 12, 0, 0, 0]),
        (clip.GradientClipByGlobalNorm(float("inf")), [3, -4, 12, 0, 0, 0]),
        (clip.GradientClipByGlobalNorm(2.5, need_clip=lambda p: p.name != "b"), [1.5, -2, 12, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("dtypes", [("float32",) * 3, ("float32", "float64", "float32")])
@pytest.mark.parametrize("as_argument", [True, False])
def test_clip(how, expected, dtypes, as_argument):
    loss = model(dtypes)
    clip.set_gradient_clip(clip.GradientClipByValue(1e-3) if as_argument else how)
    optimizer.SGD(1, grad_clip=how if as_argument else None).minimize(loss)
    assert expected == clipped()


def test_each_parameter_keeps_its_own_clip_and_group():
    loss = model()
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(2.5, "first"), ["a"])
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(4, "second"), ["b"])
    clip.set_gradient_clip(clip.GradientClipByValue(2, 1), ["c"])
    optimizer.SGD(1).minimize(loss)
    assert clipped() == [1.5, -2, 4, 0, 1, 1]


def test_some_parameters_may_be_left_unclipped():
    loss = model()
    clip.set_gradient_clip(clip.GradientClipByValue(1), ["a"])
    optimizer.SGD(1).minimize(loss)
    assert clipped() == [1, -1, 12, 0, 0, 0]


def test_one_group_has_one_norm():
    loss = model()
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(1))
    clip.set_gradient_clip(clip.GradientClipByGlobalNorm(2), ["b"])
    before = str(fluid.default_main_program())
    with pytest.raises(ValueError, match="need one clip_norm"):
        optimizer.SGD(1).minimize(loss)
    assert str(fluid.default_main_program()) == before


def test_clipping_by_hand_stays_out_of_a_test_clone():
    loss = model()
    forward = len(loss.block.ops)
    clip.set_gradient_clip(clip.GradientClipByNorm(6))
    pairs = clip.append_gradient_clip_ops(fluid.backward.append_backward(loss))
    feed = {name + "_slope": slope for name, slope in SLOPES.items()}
    assert started().run(feed=feed, fetch_list=[pairs[1][1]])[0].tolist() == [6, 0]
    assert len(loss.block.program.clone(for_test=True).global_block().ops) == forward


def test_decay_is_added_after_clipping():
    sgd = optimizer.SGD(1, regularization=fluid.regularizer.L2Decay(0.5), grad_clip=clip.GradientClipByValue(1))
    sgd.minimize(linear_loss(parameter("w", [8.0])))
    step(started(), w=[100.0])
    assert get("w") == 8 - 1 - 4


KEEP_ZERO = [clip.GradientClipByValue(0.75, -0.5), clip.GradientClipByNorm(1), clip.GradientClipByGlobalNorm(1)]


@pytest.mark.parametrize("how", [*KEEP_ZERO, clip.GradientClipByValue(2, 1), clip.GradientClipByValue(-1, -2)])
def test_sparse_gradients_clip_as_dense_ones(how):
    sparse, dense = (train_table(lambda: optimizer.SGD(0.5, grad_clip=how), way, 4)[0] for way in ("sparse", "product"))
    np.testing.assert_allclose(sparse, dense, atol=1e-12)


@pytest.mark.parametrize("how", KEEP_ZERO)
def test_clipped_gradients_stay_sparse(how):
    history, source = train_table(lambda: optimizer.Adam(0.5, grad_clip=how, lazy_mode=True))
    np.testing.assert_array_equal(history[1, :3], history[0, :3])
    assert source.count("partial(put_rows") == 3
    assert not re.search(r"spread_rows\w*\(\w+, \w+, 7", source)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: clip.GradientClipByValue(-1), "max must be above 0"),
        (lambda: clip.GradientClipByValue(-1, 1), "max must be a number of at least 1"),
        (lambda: clip.GradientClipByNorm(0), "clip_norm must be above 0"),
        (lambda: clip.GradientClipByGlobalNorm(1, need_clip=True), "need_clip must be a function"),
        (lambda: clip.set_gradient_clip(1.0), "clip must be a clip"),
        (lambda: clip.set_gradient_clip(KEEP_ZERO[0], ["absent"]), "no variable 'absent'"),
        (lambda: clip.set_gradient_clip(KEEP_ZERO[0], [fluid.data("x", [1])]), "param_list holds parameters"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_error_clip_inside_a_branch_is_refused():
    x = fluid.layers.fc(fluid.data("x", [1, 1]), 1)

    def clipped():
        (inner := x * 2).error_clip = fluid.clip.ErrorClipByValue(1.0)
        return inner

    with pytest.raises(NotImplementedError, match="error_clip inside a loop or branch"):
        fluid.optimizer.SGD(0.1).minimize(fluid.layers.cond(x > 0, clipped, lambda: x))


def test_a_frozen_parameter_in_the_list_does_not_count_towards_the_global_norm():
    frozen, trained = parameter("frozen", [1.0], trainable=False), parameter("trained", [0.0])
    optimizer = fluid.optimizer.SGD(1.0, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.5))
    optimizer.minimize(frozen * 100 + trained, parameter_list=[frozen, trained])
    started().run()
    assert (get("frozen").item(), get("trained").item()) == (1, -0.5)
