"""The equations of the LSTM and the GRU.

They use only arithmetic and the activations that they are given, so the same lines serve the values
of a fused recurrence, those of a single step, and the Variables of a cell.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphcore_ops.ir.graph import Value
from graphcore_ops.primitives.elementwise.basic import maximum, minimum, sigmoid, tanh
from graphcore_ops.primitives.sequence.cell_graph import split_gates

Activation: TypeAlias = Callable[[Any], Any]

# In the order in which Fluid's gru_unit numbers them.
ACTIVATIONS: dict[str, Activation] = {
    "identity": lambda x: x,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "relu": lambda x: maximum(x, 0),
}


def _clipped(x: Any, limit: float) -> Any:
    return minimum(maximum(x, -limit), limit) if limit else x


@dataclasses.dataclass(frozen=True)
class LSTM:
    gate: Activation = sigmoid
    candidate: Activation = tanh
    cell: Activation = tanh
    # The order of the blocks of columns: g is the candidate, and i, f and o are the gates.
    order: str = "gifo"
    cell_clip: float = 0.0

    def update(self, blocks: Sequence[Any], c: Any, peepholes: Sequence[Any] = (), forget_bias: float = 0.0) -> Any:
        """The next hidden and cell states, from the four blocks before their activations."""
        g, i, f, o = (blocks[self.order.index(name)] for name in "gifo")
        if peepholes:
            i, f = i + c * peepholes[0], f + c * peepholes[1]
        kept = self.gate(f + forget_bias if forget_bias else f) * c
        c = _clipped(kept + self.gate(i) * self.candidate(g), self.cell_clip)
        return self.gate(o + c * peepholes[2] if peepholes else o) * self.cell(c), c

    def __call__(self, x: Value, states: Sequence[Value], shared: Sequence[Value]) -> Any:
        (h, c), (weight, bias, *peepholes) = states, shared
        return self.update(split_gates(x + bias + h @ weight, 4), c, peepholes)


@dataclasses.dataclass(frozen=True)
class ProjectedLSTM:
    """An LSTM whose hidden state passes through one more matrix, which comes first among the shared operands."""

    lstm: LSTM
    activation: Activation
    clip: float

    def __call__(self, x: Value, states: Sequence[Value], shared: Sequence[Value]) -> Any:
        h, c = self.lstm(x, states, shared[1:])
        return _clipped(self.activation(h @ shared[0]), self.clip), c


@dataclasses.dataclass(frozen=True)
class GRU:
    gate: Activation = sigmoid
    candidate: Activation = tanh
    # Whether the update gate weighs the old state, and not the candidate.
    origin_mode: bool = False

    def update(self, u: Any, r: Any, h: Any, propose: Callable[[Any], Any]) -> tuple[Any, Any, tuple[Any, Any, Any]]:
        """The next state, the reset state, and the activated gates and candidate.

        `u` and `r` come before their activation, and so does the candidate, `propose(reset state)`.
        """
        u, r = self.gate(u), self.gate(r)
        reset = r * h
        candidate = self.candidate(propose(reset))
        chosen, other = (h, candidate) if self.origin_mode else (candidate, h)
        return u * chosen + (1 - u) * other, reset, (u, r, candidate)

    def step(self, x: Value, h: Value, gate_weight: Value, weight: Value, bias: Value | None = None) -> Any:
        """`update` for an input whose blocks are update, reset and candidate."""
        (x_u, x_r, x_c), (h_u, h_r) = split_gates(x if bias is None else x + bias, 3), split_gates(h @ gate_weight, 2)
        return self.update(x_u + h_u, x_r + h_r, h, lambda reset: x_c + reset @ weight)

    def __call__(self, x: Value, states: Sequence[Value], shared: Sequence[Value]) -> Any:
        return self.step(x, *states, *shared)[:1]
