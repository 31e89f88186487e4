"""One layer and direction of `basic_lstm` or `basic_gru`: a recurrence over a padded batch, [batch, steps, features].

Each weight multiplies the input joined to the state. Its input rows are applied to all steps at once, before the loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

from graphcore.optypes.registry import fluid_op
from graphcore.optypes.sequence.padding import pack
from graphcore.optypes.sequence.recurrent import ACTIVATIONS, GRU, LSTM, shaped
from graphcore_ops.ir.dtypes import INDEX
from graphcore_ops.ir.errors import require
from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import cast, maximum, minimum, where
from graphcore_ops.primitives.sequence.cell_graph import Cell
from graphcore_ops.primitives.sequence.offsets import even_offsets
from graphcore_ops.primitives.sequence.recurrent import run_cell
from graphcore_ops.primitives.sequence.row_indices import padded_rows
from graphcore_ops.primitives.sequence.segments import copy_rows
from graphcore_ops.primitives.tensor.creation import arange, constant, from_sizes
from graphcore_ops.primitives.tensor.shaping import concatenate, expand_dims, flatten, reshape, split
from graphcore_runtime.computation import LoDValue


class _ResetFirstGRU(GRU):
    """A GRU whose first block of columns is the reset gate."""

    def update(self, u: Any, r: Any, h: Any, propose: Callable[[Any], Any]) -> tuple[Any, Any, tuple[Any, Any, Any]]:
        return super().update(r, u, h, propose)


def _halves(weight: Value, x: Value, size: int, gates: int) -> tuple[Value, ...]:
    """The rows of a weight that multiply the input, and those that multiply the state."""
    require(x.ndim == 3, f"the input must have a batch, steps and features, not {x}")
    return split(shaped("the weight", weight, x, x.shape[2] + size, gates * size), 0, (x.shape[2], size))


def _run(
    cell: Cell,
    x: Value,
    length: Value | None,
    initial: Sequence[Value | None],
    across: Value,
    shared: Sequence[Value],
    reverse: bool,
) -> dict[str, Any]:
    (batch, steps, _), size = x.shape, shared[0].shape[0]
    assert isinstance(size, int)
    initial = [None if state is None else shaped("a first state", state, x, batch, size) for state in initial]
    if length is None:
        rows, starts = flatten(x, 2), even_offsets(batch, steps)
    else:
        length = minimum(maximum(cast(flatten(length), INDEX), 0), from_sizes((steps,), INDEX))
        rows, starts = pack(LoDValue(x), length)
    widths = (size,) * len(initial)
    (h, *_), last = run_cell(cell, rows @ across, starts, initial, shared, state_widths=widths, reverse=reverse)
    if length is None:
        return {"Out": reshape(h, (batch, steps, size)), "Last": list(last)}
    # Padding leaves the state as it is: going forward that is the last one, and going backward the first.
    out, idle = copy_rows(h, padded_rows(starts, steps)), initial[0] if reverse else last[0]
    if idle is not None:
        is_real = arange(steps, INDEX) < expand_dims(length, 1)
        out = where(expand_dims(is_real, 2), out, expand_dims(idle, 1))
    return {"Out": out, "Last": list(last)}


@fluid_op("basic_lstm")
def _basic_lstm(
    Input: Value,
    Weight: list[Value],
    Bias: list[Value],
    Initial: Sequence[Value | None] = (None, None),
    Length: Value | None = None,
    *,
    hidden_size: int,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    forget_bias: float = 1.0,
) -> dict[str, Any]:
    across, onward = _halves(Weight[0], Input, hidden_size, 4)
    cell = LSTM(ACTIVATIONS[gate_activation], ACTIVATIONS[activation], ACTIVATIONS[activation], order="igfo")
    by_gate = reshape(shaped("the bias", Bias[0], Input, 4 * hidden_size), (4, hidden_size))
    bias = reshape(by_gate + constant([[0.0], [0.0], [forget_bias], [0.0]], Input.dtype), (1, 4 * hidden_size))
    return _run(cell, Input, Length, Initial, across, [onward, bias], is_reverse)


@fluid_op("basic_gru")
def _basic_gru(
    Input: Value,
    Weight: list[Value],
    Bias: list[Value],
    Initial: Sequence[Value | None] = (None,),
    Length: Value | None = None,
    *,
    hidden_size: int,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
) -> dict[str, Any]:
    across, onward = zip(
        _halves(Weight[0], Input, hidden_size, 2), _halves(Weight[1], Input, hidden_size, 1), strict=True
    )
    cell = _ResetFirstGRU(ACTIVATIONS[gate_activation], ACTIVATIONS[activation], origin_mode=True)
    bias = expand_dims(shaped("the biases", concatenate(tuple(Bias), 0), Input, 3 * hidden_size), 0)
    return _run(cell, Input, Length, Initial, concatenate(across, 1), [*onward, bias], is_reverse)
