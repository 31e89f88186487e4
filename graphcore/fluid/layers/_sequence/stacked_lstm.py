"""`layers.lstm`: a stack of LSTMs over a padded batch, with all its weights in one vector."""

import math

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.initializer import Initializer
from graphcore.optypes.sequence.stacked import weight_shapes
from graphcore.program.variable import Variable


def lstm(
    input: Variable,
    init_h: Variable,
    init_c: Variable,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Initializer | None = None,
    seed: int = -1,
) -> tuple[Variable, Variable, Variable]:
    """The top layer's outputs, [steps, batch, directions * hidden_size], and the last hidden and cell states.

    `input` is [steps, batch, features], and may have more steps than `max_len`. States are
    [num_layers * directions, batch, hidden_size]. Dropout acts between layers.
    """
    require_variable("lstm", input=input)
    if min(input.shape[-1], hidden_size, num_layers) < 1:
        raise fail(f"lstm needs a positive hidden_size and num_layers, and known features in {input.describe()}")
    layer = LayerCall("cudnn_lstm", name)
    shapes = weight_shapes(input.shape[-1], hidden_size, num_layers, 1 + bool(is_bidirec))
    weight = layer.parameter(None, [sum(map(math.prod, shapes))], input.dtype, default_initializer)
    out, last_h, last_c = layer.multi_op(
        "cudnn_lstm",
        {"Input": input, "InitH": init_h, "InitC": init_c, "W": weight},
        {"Out": 1, "last_h": 1, "last_c": 1},
        max_len=max_len,
        input_size=input.shape[-1],
        hidden_size=hidden_size,
        num_layers=num_layers,
        is_bidirec=bool(is_bidirec),
        dropout_prob=float(dropout_prob),
        is_test=is_test,
        seed=None if seed == -1 else seed,
    )
    return out, last_h, last_c
