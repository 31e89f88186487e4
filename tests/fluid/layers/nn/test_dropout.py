import numpy as np
import pytest
from support import check_gradients, evaluate, fresh, started

from graphcore import fluid
from graphcore.errors import ProgramError
from graphcore.fluid import layers

ONES = np.ones((100, 100), "float32")


@pytest.mark.parametrize(("mode", "kept", "at_test"), [("downgrade_in_infer", 1, 0.75), ("upscale_in_train", 4 / 3, 1)])
def test_scaling_and_the_gradient_share_one_mask(mode, kept, at_test):
    def build(x):
        y = layers.dropout(x, 0.25, dropout_implementation=mode)
        return [y, *fluid.gradients(y, x), layers.dropout(x, 0.25, is_test=True, dropout_implementation=mode)]

    y, d_x, tested = evaluate(build, x=ONES)
    np.testing.assert_allclose(np.unique(y), [0, kept])
    assert abs((y == 0).mean() - 0.25) < 0.03
    np.testing.assert_array_equal(d_x, y)
    np.testing.assert_array_equal(tested, ONES * at_test)


def two_runs(program_seed=0, seed=None):
    with fresh():
        fluid.default_main_program().random_seed = program_seed
        x = fluid.data("x", ONES.shape)
        outputs, exe = [layers.dropout(x, 0.5, seed=seed) for _ in range(2)], started()
        return [y.tobytes() for _ in range(2) for y in exe.run(feed={"x": ONES}, fetch_list=outputs)]


def test_a_program_seed_fixes_the_series_but_repeats_no_mask():
    assert two_runs(program_seed=3) == two_runs(program_seed=3)
    assert len(set(two_runs(program_seed=3))) == 4
    assert len({*two_runs(), *two_runs()}) == 8


@pytest.mark.parametrize("seed", [0, 5])
def test_a_layer_seed_fixes_the_mask(seed):
    assert len(set(two_runs(seed=seed))) == 1


def test_second_derivative():
    check_gradients(lambda x: layers.dropout(x, 0.5, seed=1), order=2, x=np.linspace(-1, 1, 12).reshape(3, 4))


def test_the_probability_is_checked():
    with pytest.raises(ProgramError, match=r"between 0 and 1, not 1\.5"):
        layers.dropout(fluid.data("x", [2]), 1.5)


def test_the_gradient_of_a_mask_in_a_fused_loop():
    check_gradients(lambda x: layers.dropout(x * x, 0.5, seed=1), x=np.linspace(-1, 1, 12).reshape(3, 4))
