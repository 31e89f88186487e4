"""`layers.lstm`: a stack of LSTMs over a padded batch, with all its weights in one vector."""

import math

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.sequence.recurrent import shaped
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import keep
from graphcore_ops.primitives.sequence.cells import LSTM
from graphcore_ops.primitives.sequence.recurrent import run_cell
from graphcore_ops.primitives.tensor.creation import arange
from graphcore_ops.primitives.tensor.random import Key, coin_flips, entropy
from graphcore_ops.primitives.tensor.shaping import concatenate, expand_dims, flatten, reshape, split, swap_axes


def weight_shapes(input_size: int, size: int, layers: int, directions: int) -> list[tuple[int, int]]:
    """cuDNN's layout: each LSTM's input and recurrent matrices in turn, and after all those their biases."""
    widths = [input_size if layer == 0 else directions * size for layer in range(layers) for _ in range(directions)]
    return [(4 * size, each) for width in widths for each in (width, size)] + [(1, 4 * size)] * (2 * len(widths))


@fluid_op("cudnn_lstm", inert=["Cache", "max_len"])
def _cudnn_lstm(
    Input: Value,
    InitH: Value,
    InitC: Value,
    W: Value,
    *,
    key: Key,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
    seed: int = 0,
) -> dict[str, Value]:
    require(Input.ndim == 3, "the input must be [steps, batch, features]")
    require(0 <= dropout_prob < 1, f"dropout_prob must be at least 0 and below 1, not {dropout_prob:g}")
    key = Key((entropy(),)) if seed == -1 else key  # Fluid's files say -1 for no seed
    (steps, batch, _), size, directions = Input.shape, hidden_size, 1 + is_bidirec
    count, shapes = num_layers * directions, weight_shapes(input_size, size, num_layers, directions)
    lengths = list(map(math.prod, shapes))
    parts = list(map(reshape, split(shaped("W", W, Input, sum(lengths)), 0, lengths), shapes))
    first_h, first_c = (
        [reshape(state, (batch, size)) for state in split(shaped(name, states, W, count, batch, size), 0, [1] * count)]
        for name, states in (("init_h", InitH), ("init_c", InitC))
    )

    x = flatten(swap_axes(shaped("the input", Input, W, steps, batch, input_size), 0, 1), 2)
    starts, finals = arange(batch + 1, INDEX) * steps, []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            kept = coin_flips(Key((*key, layer)), x.shape, 1 - dropout_prob)
            x = keep(kept, x * (1 / (1 - dropout_prob)))
        outputs = []
        for direction, at in enumerate(range(layer * directions, (layer + 1) * directions)):
            (across, onward), biases = parts[2 * at :][:2], parts[2 * (count + at) :]
            (h, _), final = run_cell(
                LSTM(order="ifgo"),
                x @ swap_axes(across),
                starts,
                [first_h[at], first_c[at]],
                [swap_axes(onward), biases[0] + biases[1]],
                state_widths=(size, size),
                reverse=direction == 1,
            )
            outputs.append(h)
            finals.append([expand_dims(state, 0) for state in final])
        x = concatenate(tuple(outputs), 1)
    last_h, last_c = (concatenate(states, 0) for states in zip(*finals, strict=True))
    return {"Out": swap_axes(reshape(x, (batch, steps, directions * size)), 0, 1), "last_h": last_h, "last_c": last_c}
