"""The gradients of the op types that only files of Paddle 2 have, against finite differences."""

import numpy as np
import pytest
from support import check_gradients

from graphcore import fluid
from graphcore.fluid import layers
from graphcore.optypes.registry import OP_TYPES

X, Y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 3, 4)) * [1, -1, 1, -1]


def op(op_type, inputs, output=None, **attrs):
    block = fluid.default_main_program().global_block()
    block.append_op(op_type, inputs, {output or OP_TYPES[op_type].output: (result := block.create_var())}, attrs)
    return result


def ids(*shape):
    return layers.assign(np.resize([2, 0, 1, 2], shape))


def recurrence(mode, gates):
    def build(x, y):
        weight = layers.expand(layers.reshape(y, [6, 4])[:4], [gates, 1])
        inputs = {"Input": x, "PreState": [y[:1]], "WeightList": [weight, weight * 2, weight[:, 0], weight[:, 1]]}
        return op("rnn", inputs | {"SequenceLength": ids(3)}, mode=mode, hidden_size=4)

    return build


CASES = {
    "unary": lambda x, y: (
        layers.sums([op(name, {"X": x}) for name in ("asinh", "atanh", "cosh", "expm1", "sinh", "tan")]) * y
    ),
    "positive": lambda x, y: layers.sums([op(name, {"X": x * x + 1}) for name in ("acosh", "log2", "log10")]) * y,
    "binary": lambda x, y: layers.sums(
        [op(name, {"X": x, "Y": layers.reverse(y, 2)}) for name in ("atan2", "elementwise_fmax", "floored_remainder")]
    ),
    "activations": lambda x, y: op("celu", {"X": x}, alpha=0.5) + op("sharp_softplus", {"X": y}, beta=2.0),
    "logit": lambda x, y: op("lerp", {"X": op("logit", {"X": x * x}), "Y": y, "Weight": x}),
    "norm": lambda x, y: op("p_norm", {"X": x * y}, porder=3.0, axis=1),
    "cumprod": lambda x, y: op("cumprod", {"X": x + y}, dim=1),
    "einsum": lambda x, y: op("einsum", {"Operands": [x, y]}, equation="b...k,bjk->j..."),
    "take": lambda x, y: op("take_along_axis", {"X": x * y, "Index": ids(2, 5, 4)}, axis=1),
    "put": lambda x, y: op("put_along_axis", {"X": x, "Index": ids(2, 3, 4), "Updates": y}, axis=1, reduce="add"),
    "mask": lambda x, y: op("masked_select", {"X": x * y, "Mask": x > 0}),
    "set": lambda x, y: op(
        "set_value", {"Input": x, "ValueTensor": y[0, :2]}, axes=[1], starts=[2], ends=[0], steps=[-1]
    ),
    "tile": lambda x, y: op("tile", {"X": x}, repeat_times=[2, 1]) * op("expand_v2", {"X": y[:, :1]}, shape=[-1, 6, 4]),
    "diagonal": lambda x, y: op("diag_v2", {"X": op("diagonal", {"Input": x[0] * y[1]}, offset=1)}, offset=-1),
    "pad": lambda x, y: op(
        "pad3d", {"X": layers.unsqueeze(x * y, [0, 1])}, paddings=[1, 2, 0, 1, 1, 0], mode="circular"
    ),
    "resize": lambda x, y: op("linear_interp", {"X": x * y}, scales=[1.7], align_corners=False, align_mode=0),
    "losses": lambda x, y: op(
        "nll_loss", {"X": op("bce_loss", {"X": x * x * y * y, "Label": layers.ones_like(x)}), "Label": ids(2, 4)}
    ),
    "gru": recurrence("GRU", 3),
    "simple": recurrence("RNN_TANH", 1),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    check_gradients(CASES[name], x=X, y=Y)
