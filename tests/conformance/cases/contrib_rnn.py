"""contrib's recurrent layers. Parameters are seeded by name, so each case checks their names too."""

import numpy as np
from probe import case


def _run(fluid, t, outputs):
    """With a gradient that flows through every output."""
    flat = [fluid.layers.reshape(each, [-1]) for each in outputs]
    result = t.run(fluid.layers.concat(flat), *outputs)
    return {key: value for key, value in result.items() if not key.endswith(":declared")}


def _batch(t, lengths, states=0, count=1):
    x = t.input("x", t.normal(len(lengths), 4, 3))
    first = [t.input("s%d" % n, t.normal(count, len(lengths), 2), shape=[count, -1, 2]) for n in range(states)]
    return x, first, t.input("length", np.array(lengths, "int64"))


@case
def gru_defaults(fluid, t):
    return _run(fluid, t, fluid.contrib.layers.basic_gru(t.input("x", t.normal(2, 3, 4)), None, 5))


@case
def gru_stacked_both_ways_with_lengths(fluid, t):
    x, (h,), length = _batch(t, [4, 0, 2, 9], 1, 4)
    names = {"param_attr": fluid.ParamAttr("w"), "bias_attr": fluid.ParamAttr("b")}
    return _run(fluid, t, fluid.contrib.layers.basic_gru(x, h, 2, 2, length, bidirectional=True, **names))


@case
def gru_time_major_with_relu(fluid, t):
    x = t.input("x", t.normal(4, 2, 3), shape=[4, -1, 3])
    return _run(fluid, t, fluid.contrib.basic_gru(x, None, 2, batch_first=False, activation=fluid.layers.relu))


@case
def gru_with_an_activation_of_its_own(fluid, t):
    x, (h,), length = _batch(t, [3, 0, 1], 1, 2)
    options = {"bidirectional": True, "gate_activation": fluid.layers.softsign}
    return _run(fluid, t, fluid.contrib.layers.basic_gru(x, h, 2, 1, length, **options))


@case
def dropout_at_test_time(fluid, t):
    x, basic = t.input("x", t.normal(2, 3, 4)), fluid.contrib.layers
    outputs = basic.basic_gru(x, None, 2, 2, dropout_prob=0.25) + basic.basic_lstm(x, None, None, 2, 2, None, 0.25)
    t.start()
    results = t.exe.run(fluid.default_main_program().clone(for_test=True), t.feed, list(outputs))
    return {str(n): result for n, result in enumerate(results)}


@case
def lstm_defaults(fluid, t):
    return _run(fluid, t, fluid.contrib.layers.basic_lstm(t.input("x", t.normal(2, 3, 4)), None, None, 5))


@case
def lstm_stacked_both_ways_with_lengths(fluid, t):
    x, (h, c), length = _batch(t, [1, 4, 0], 2, 4)
    return _run(fluid, t, fluid.contrib.layers.basic_lstm(x, h, c, 2, 2, length, bidirectional=True, forget_bias=0.5))


@case
def lstm_names_its_reverse_biases_after_the_weight(fluid, t):
    x, _, length = _batch(t, [2, 3])
    options = {"bidirectional": True, "param_attr": fluid.ParamAttr("w")}
    return _run(fluid, t, fluid.contrib.layers.basic_lstm(x, None, None, 2, 2, length, **options))


@case
def units_called_twice(fluid, t):
    x, h, c = t.input("x", t.normal(2, 3)), t.input("h", t.normal(2, 4)), t.input("c", t.normal(2, 4))
    gru, lstm = fluid.contrib.layers.BasicGRUUnit("g", 4), fluid.contrib.layers.BasicLSTMUnit("l", 4)
    return _run(fluid, t, [gru(x, gru(x, h))] + list(lstm(x, *lstm(x, h, c))))
