"""Stacks of recurrent layers over a padded batch, in one direction or both, with cuDNN's equations and weights."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.sequence.recurrent import shaped
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import keep, sigmoid, tanh
from graphcore_ops.primitives.sequence.cell_graph import split_gates
from graphcore_ops.primitives.sequence.cells import ACTIVATIONS, LSTM
from graphcore_ops.primitives.sequence.offsets import even_offsets, unpadded_rows
from graphcore_ops.primitives.sequence.recurrent import run_cell
from graphcore_ops.primitives.tensor.random import Key, coin_flips, entropy
from graphcore_ops.primitives.tensor.rows import spread_rows, take_rows
from graphcore_ops.primitives.tensor.shaping import concatenate, expand_dims, flatten, reshape, split, swap_axes


def _gru(x: Value, states: Sequence[Value], shared: Sequence[Value]) -> Any:
    """Unlike Fluid's GRU, it applies the reset gate after the product, so one product serves all three blocks."""
    (h,), (weight, bias) = states, shared
    (x_r, x_u, x_c), (h_r, h_u, h_c) = split_gates(x, 3), split_gates(h @ weight + bias, 3)
    candidate = tanh(x_c + sigmoid(x_r + h_r) * h_c)
    return (candidate + sigmoid(x_u + h_u) * (h - candidate),)


@dataclasses.dataclass(frozen=True)
class _Simple:
    activation: str

    def __call__(self, x: Value, states: Sequence[Value], shared: Sequence[Value]) -> Any:
        return (ACTIVATIONS[self.activation](x + shared[1] + states[0] @ shared[0]),)


_CELLS: dict[str, Any] = {
    "LSTM": LSTM(order="ifgo"),
    "GRU": _gru,
    "RNN_RELU": _Simple("relu"),
    "RNN_TANH": _Simple("tanh"),
}


@fluid_op("rnn", inert=["input_size"])
def _rnn(
    Input: Value,
    PreState: list[Value],
    WeightList: list[Value],
    SequenceLength: Value | None = None,
    *,
    key: Key,
    mode: str,
    hidden_size: int,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """The weights are each layer's input and recurrent matrices in turn, and after all those their biases."""
    require(Input.ndim == 3, "the input must be [steps, batch, features]")
    require(mode in _CELLS, f"mode must be one of {', '.join(_CELLS)}, not {mode!r}")
    require(0 <= dropout_prob < 1, f"dropout_prob must be at least 0 and below 1, not {dropout_prob:g}")
    (steps, batch, _), size, directions = Input.shape, hidden_size, 1 + is_bidirec
    count = num_layers * directions
    require(len(WeightList) == 4 * count, f"{count} layers need {4 * count} weights and biases")
    firsts = [split(shaped("an initial state", each, Input, count, batch, size), 0, [1] * count) for each in PreState]

    x, starts, finals = flatten(swap_axes(Input, 0, 1), 2), even_offsets(batch, steps), []
    if SequenceLength is not None:
        real_rows, starts = unpadded_rows(flatten(SequenceLength), batch, steps)
        x = take_rows(x, real_rows)
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            kept = coin_flips(Key((*key, layer)), x.shape, 1 - dropout_prob)
            x = keep(kept, x * (1 / (1 - dropout_prob)))
        outputs = []
        for direction, at in enumerate(range(layer * directions, (layer + 1) * directions)):
            across, onward = map(swap_axes, WeightList[2 * at :][:2])
            input_bias, bias = (reshape(each, (1, across.shape[1])) for each in WeightList[2 * (count + at) :][:2])
            (h, *_), final = run_cell(
                _CELLS[mode],
                x @ across + input_bias,
                starts,
                [reshape(states[at], (batch, size)) for states in firsts],
                [onward, bias],
                state_widths=(size,) * len(PreState),
                reverse=direction == 1,
            )
            outputs.append(h)
            finals.append([expand_dims(state, 0) for state in final])
        x = concatenate(tuple(outputs), 1)
    x = x if SequenceLength is None else spread_rows(x, real_rows, batch * steps)
    lasts = [concatenate(states, 0) for states in zip(*finals, strict=True)]
    return {"Out": swap_axes(reshape(x, (batch, steps, directions * size)), 0, 1), "State": lasts}


def weight_shapes(input_size: int, size: int, layers: int, directions: int) -> list[tuple[int, int]]:
    """Of the parts of `layers.lstm`'s one vector of weights."""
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
    key = Key((entropy(),)) if seed == -1 else key  # Fluid's files say -1 for no seed
    shapes = weight_shapes(input_size, hidden_size, num_layers, 1 + is_bidirec)
    lengths, stack = list(map(math.prod, shapes)), (num_layers * (1 + is_bidirec), Input.shape[1], hidden_size)
    results = _rnn(
        shaped("the input", Input, W, *Input.shape[:2], input_size),
        [shaped("init_h", InitH, W, *stack), shaped("init_c", InitC, W, *stack)],
        list(map(reshape, split(shaped("W", W, Input, sum(lengths)), 0, lengths), shapes)),
        key=key,
        mode="LSTM",
        hidden_size=hidden_size,
        num_layers=num_layers,
        is_bidirec=is_bidirec,
        dropout_prob=dropout_prob,
        is_test=is_test,
    )
    return {"Out": results["Out"], "last_h": results["State"][0], "last_c": results["State"][1]}
