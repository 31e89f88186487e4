"""Code that imports dygraph mode and never enters it."""

import numpy as np
import pytest

from graphcore import fluid
from graphcore.fluid import layers

pytestmark = pytest.mark.cpu_only


class MyLSTMUnit(fluid.dygraph.Layer):
    def __init__(self, size, bias_attr=None):
        super().__init__()
        self.size = size
        self.bias = self.create_parameter([size], bias_attr, is_bias=True)

    def _build_once(self, x):
        self.weight = self.create_parameter([x.shape[1], self.size], fluid.initializer.Constant(2))

    def forward(self, x):
        return layers.matmul(x, self.weight)


def test_a_layer_names_its_parameters_as_fluid_does_and_shares_them_between_calls():
    x, model = fluid.data("x", [None, 2]), fluid.dygraph.Sequential(MyLSTMUnit(2), MyLSTMUnit(2, False))
    loss = layers.mean(model(model(x)))
    assert {path: each.name for path, each in model.named_parameters()} == {
        "0.bias": "my_lstm_unit_0.b_0",
        "0.weight": "my_lstm_unit_0.w_0",
        "1.weight": "my_lstm_unit_1.w_0",
    }
    fluid.optimizer.SGD(1e-4, parameter_list=model.parameters()).minimize(loss)
    exe = fluid.Executor()
    exe.run(fluid.default_startup_program())
    first, second = (exe.run(feed={"x": np.ones((1, 2))}, fetch_list=[loss])[0].item() for _ in range(2))
    assert first == 256 and second < first


def test_lists_hooks_and_modes():
    units = fluid.dygraph.LayerList([MyLSTMUnit(1)]).append(MyLSTMUnit(3)).append(MyLSTMUnit(4))
    del units[0]
    assert [unit.size for unit in units] == [3, 4] and list(units.state_dict()) == ["0.bias", "1.bias"]
    assert not units.eval()[1].training
    handle = units[0].register_forward_post_hook(lambda layer, inputs, output: layers.mean(output))
    x = fluid.data("x", [5, 2])
    assert units[0](x).shape == (1,)
    handle.remove()
    assert units[0](x).shape == (5, 3)
    with pytest.raises(ValueError, match="'bias' must be a Parameter"):
        units[0].bias = 1


def test_what_is_left_out_can_be_subclassed_and_decorate_but_not_run():
    class Dense(fluid.dygraph.nn.Linear):
        @fluid.dygraph.no_grad
        @fluid.dygraph.declarative
        def forward(self):
            return 1

    assert not isinstance(MyLSTMUnit(1), fluid.dygraph.Linear) and fluid.dygraph.parallel.Env().nranks == 1
    for use in (Dense, fluid.dygraph.base.to_variable, fluid.save_dygraph, lambda: Dense.forward(None)):
        with pytest.raises(NotImplementedError, match=r"(?s)dygraph mode.*test_dygraph\.py"):
            use()
