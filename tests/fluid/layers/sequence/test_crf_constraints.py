"""Constraints stay with the weights that were trained under them."""

import numpy as np
import pytest
from support import declare, fresh, get, put, sequences, started

from graphcore import fluid
from graphcore.fluid import io, layers, optimizer

LEGAL = layers.crf_allowed_transitions(["O", "B-X", "I-X"], "IOB2")
FEED = {"scores": sequences(np.array([[0.0, 4, 9], [0, 0, 9]]), [2]), "tags": sequences(np.array([[1], [2]]), [2])}


def cost(allowed=None):
    attr = fluid.ParamAttr("crfw", fluid.initializer.Constant(0.1))
    return layers.mean(layers.linear_chain_crf(*declare(**FEED), attr, allowed_transitions=allowed))


def decoded(exe, **options):
    """The best path, which the marginals and the n-best list must agree with."""
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        layers.create_parameter([5, 3], "float64", attr="crfw")
        scores = declare(**FEED)[0]
        readers = [layers.crf_decoding(scores, "crfw", **options), layers.crf_marginals(scores, "crfw", **options)]
        readers += layers.crf_nbest(scores, "crfw", 9, **options)
        path, marginals, paths, logs = map(np.array, exe.run(feed=FEED, fetch_list=readers, return_numpy=False))
    assert path.ravel().tolist() == paths[:, 0].tolist() == marginals.argmax(1).tolist()
    assert np.isfinite(logs).sum() == (5 if path[0] == 1 else 9)
    return path.ravel().tolist()


main = fluid.default_main_program
CHECKPOINTS = {
    "params": (io.save_params, io.load_params),
    "combined": (lambda exe, to: io.save_params(exe, to, filename="w"), lambda e, at: io.load_params(e, at, None, "w")),
    "persistables": (io.save_persistables, io.load_persistables),
    "pickles": (lambda exe, to: fluid.save(main(), to), lambda exe, at: fluid.load(main(), at)),
    "state": (io.save_params, lambda exe, at: io.set_program_state(main(), io.load_program_state(at))),
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_constraints_go_through_a_checkpoint_unless_others_are_given(kind, tmp_path):
    save, load = CHECKPOINTS[kind]
    optimizer.SGD(0.1).minimize(cost(LEGAL))
    (exe := started()).run(feed=FEED)
    save(exe, str(tmp_path / "saved"))
    with fresh():
        layers.create_parameter([5, 3], "float64", attr="crfw")
        load(exe, str(tmp_path / "saved"))
        assert decoded(exe) == [1, 2]
        assert decoded(exe, allowed_transitions=np.ones((5, 3), bool)) == [2, 2]


def test_unmarked_weights_take_the_constraints_of_the_program(tmp_path):
    cost(LEGAL)
    path, exe = layers.crf_decoding(declare(**FEED)[0], "crfw"), started()
    assert decoded(exe) == [1, 2]
    put("crfw", np.zeros((5, 3)))
    io.save_inference_model(tmp_path, ["scores"], [path], exe)
    program, _, fetches = io.load_inference_model(tmp_path, exe)
    (found,) = exe.run(program, {"scores": FEED["scores"]}, fetches, return_numpy=False)
    assert np.array(found).ravel().tolist() == [1, 2]


def penalised(loss):
    optimizer.SGD(0.1).minimize(loss + layers.reduce_sum(layers.square(main().all_parameters()[0])))


TRAINING = {
    "adam": lambda loss: optimizer.Adam(0.1).minimize(loss),
    "lamb": lambda loss: optimizer.Lamb(0.1).minimize(loss),
    "lars": lambda loss: optimizer.LarsMomentum(0.1, 0.9).minimize(loss),
    "ftrl": lambda loss: optimizer.Ftrl(0.1, l1=0.01).minimize(loss),
    "decay": lambda loss: optimizer.Adam(
        0.1, regularization=fluid.regularizer.L2Decay(0.5), grad_clip=fluid.clip.GradientClipByGlobalNorm(0.01)
    ).minimize(loss),
    "lookahead": lambda loss: optimizer.LookaheadOptimizer(optimizer.SGD(0.1), k=2).minimize(loss),
    "penalty": penalised,
}


@pytest.mark.parametrize("kind", TRAINING)
def test_training_goes_on_under_the_constraints_that_the_weights_came_with(kind):
    results = []
    for allowed in (LEGAL, None):
        with fresh():
            TRAINING[kind](cost(allowed))
            exe = started()
            if results:
                put("crfw", np.where(LEGAL, 0.1, results[0]))
            for _ in range(3):
                exe.run(feed=FEED)
            assert decoded(exe) == [1, 2]
            results.append(get("crfw"))
    assert np.abs(results[0][LEGAL]).max() < 1 and (results[0][LEGAL] != 0.1).any()
    np.testing.assert_allclose(*results)


@pytest.mark.parametrize("kind", ["moving", "windowed"])
def test_averaged_weights_keep_their_constraints(kind):
    optimizer.SGD(0.1).minimize(cost(LEGAL))
    average = optimizer.ExponentialMovingAverage(0.5) if kind == "moving" else optimizer.ModelAverage(0.5)
    if kind == "moving":
        average.update()
    (exe := started()).run(feed=FEED)
    trained = get("crfw")
    with average.apply(exe):
        assert decoded(exe) == [1, 2]
        np.testing.assert_allclose(get("crfw"), trained)
    np.testing.assert_array_equal(get("crfw"), trained)
