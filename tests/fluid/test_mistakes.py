"""What a newcomer gets wrong, and what the error then says."""

import numpy as np
import pytest
from support import started

from graphcore import fluid, paddle
from graphcore.fluid import layers

Error = fluid.core.EnforceNotMet


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: layers.fc(x, 3, "relu"), "num_flatten_dims, must be an integer, not 'relu'"),
        (lambda x: layers.fc(x, 3, act="Relu"), "closest name is 'relu'"),
        (lambda x: layers.fc(x.astype("int64"), 3), r"floating-point input, not .*int64"),
        (lambda x: layers.embedding(x, 10), r"\[ids, width\], not 10"),
        (lambda x: layers.data("y", 4), "must be a list of integers, not 4"),
        (lambda x: fluid.ParamAttr(initializer=0.1), "initializer must be one such as .*, not 0.1"),
        (lambda x: fluid.ParamAttr(initializer=fluid.initializer.Normal), "initializer must be one such as"),
        (lambda x: layers.fc(x, 3, param_attr=fluid.initializer.Normal), "is not a ParamAttr"),
        (lambda x: x.numpy(), "'x' has no value until a program runs"),
        (lambda x: paddle.batch(iter([1]), 2), "a reader is a function .*, not a list_iterator"),
        (lambda x: fluid.CompiledProgram(x.block.program).with_data_parallel(x), "the name of a variable, not Var"),
        (lambda x: fluid.io.save_params("folder", started()), "dirname, the second argument, .* not Executor"),
        (lambda x: fluid.save("run", x.block.program), "model_path, the second argument, .* not Program"),
        (lambda x: fluid.load("run", x.block.program), "model_path, the second argument, .* not Program"),
    ],
)
def test_a_wrong_argument_is_named(mistake, message):
    x = layers.data("x", [4])
    layers.fc(x, 2)
    with pytest.raises(Error, match=message):
        mistake(x)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (lambda x: {"x": np.ones(4, "float32")}, r"'x' was fed shape \[4\], not \[-1, 4\]"),
        (lambda x: {"x": np.ones((4, 5), "float32")}, r"'x' was fed shape \[4, 5\], not \[-1, 4\]"),
        (lambda x: {"x": np.ones((5, 4), "float32")}, "'x' has lod_level=1, but was fed 0 levels"),
        (lambda x: {"X": np.ones((5, 4), "float32")}, "closest name is 'X'"),
        (lambda x: {x: np.ones((5, 4), "float32")}, "one key is data x"),
    ],
)
def test_a_failure_further_on_points_at_the_feed(feed, message):
    x = layers.data("x", [4], lod_level=1)
    y = layers.sequence_pool(layers.fc(x, 2), "sum")
    with pytest.raises(Error, match=message):
        started().run(feed=feed(x), fetch_list=[y])


def test_fetching_from_the_wrong_program_says_where_the_variable_was_built():
    x = fluid.data("x", [1])
    test = fluid.default_main_program().clone(for_test=True)
    late = layers.tanh(x)
    with pytest.raises(Error, match=r"not in the program that was run. It was built at .*late = layers.tanh\(x\)"):
        started().run(test, {"x": [1.0]}, [late])
