"""contrib's LSTM and GRU: single steps, and stacks over a padded batch. Their parameters have Fluid's names."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail
from graphcore.fluid import layer_class, layers
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._sequence.cells import Activation
from graphcore.fluid.param_attr import AttrSpec, ParamAttr, changed, to_attr
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.rollback import all_or_nothing
from graphcore.program.variable import Variable

# The activations that the compiled recurrence has.
_COMPILED = {inspect.unwrap(getattr(layers, name)): name for name in ("sigmoid", "tanh", "relu")}


class _Unit(layer_class.Layer):
    """A cell under contrib's calling convention. Its parameters exist from the first call on."""

    def __init__(self, cell: layers.GRUCell | layers.LSTMCell, name_scope: str, dtype: DTypeSpec) -> None:
        super().__init__(name_scope, dtype)
        self._cell = cell

    def _step(self, x: Variable, states: Any) -> Any:
        _, states = self._cell(x, states)
        for weight, bias, _, role in _projections(self._cell):
            for attr, kind in ((weight, "weight"), (bias, "bias")):
                setattr(self, f"{role}_{kind}", x.block.program.global_block().find(attr.name))
        return states


def _projections(cell: Any) -> list[tuple[Any, ...]]:
    """For each of a cell's products: its weight's and bias's attributes, how many gates it gives, and its role."""
    if isinstance(cell, layers.LSTMCell):
        return [(*cell._gates, 4, "")]
    return [(*cell._gates, 2, "_gate"), (*cell._candidate, 1, "_candidate")]


class BasicGRUUnit(_Unit):
    """`layers.GRUCell`, called as `unit(input, pre_hidden)`."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: AttrSpec = None,
        bias_attr: AttrSpec = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: DTypeSpec = "float32",
    ) -> None:
        cell = layers.GRUCell(hidden_size, param_attr, bias_attr, gate_activation, activation, dtype, name_scope)
        super().__init__(cell, name_scope, dtype)

    def forward(self, input: Variable, pre_hidden: Variable) -> Variable:
        """The new state, [batch, hidden_size]."""
        hidden: Variable = self._step(input, pre_hidden)
        return hidden


class BasicLSTMUnit(_Unit):
    """`layers.LSTMCell`, called as `unit(input, pre_hidden, pre_cell)`."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: AttrSpec = None,
        bias_attr: AttrSpec = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeSpec = "float32",
    ) -> None:
        cell = layers.LSTMCell(
            hidden_size, param_attr, bias_attr, gate_activation, activation, forget_bias, dtype, name_scope
        )
        super().__init__(cell, name_scope, dtype)

    def forward(self, input: Variable, pre_hidden: Variable, pre_cell: Variable) -> tuple[Variable, Variable]:
        """The new hidden and cell states, each [batch, hidden_size]."""
        hidden, cell = self._step(input, [pre_hidden, pre_cell])
        return hidden, cell


@dataclasses.dataclass
class _Stack:
    """What `basic_gru` and `basic_lstm` share. Each direction is a stack of its own; they meet only at the top."""

    kind: str
    hidden_size: int
    length: Variable | None
    gate_activation: Activation
    activation: Activation
    dtype: DTypeSpec
    options: dict[str, Any]

    def build(
        self,
        x: Variable,
        initial: Sequence[Variable],
        attrs: Sequence[Sequence[tuple[ParamAttr, ParamAttr]]],
        dropout_prob: float | None,
        batch_first: bool,
        name: str,
    ) -> list[Variable]:
        """The outputs, then each kind of last state. `attrs` has a weight and a bias for each direction and layer."""
        require_variable(self.kind, input=x)
        if len(x.shape) != 3 or x.shape[2] < 1:
            raise fail(f"{self.kind}: the input must have a batch, steps and known features, not {x.describe()}")
        if not attrs[0]:
            raise fail(f"{self.kind}: num_layers must be at least 1")
        is_lstm, depth = self.kind == "basic_lstm", len(attrs[0])
        x = x if batch_first else layers.transpose(x, [1, 0, 2])
        firsts = [layers.reshape(each, [depth, len(attrs), -1, self.hidden_size]) for each in initial]
        tops, lasts = [], {}
        for direction, stack in enumerate(attrs):
            h = x
            for level, (weight, bias) in enumerate(stack):
                cell = (layers.LSTMCell if is_lstm else layers.GRUCell)(
                    self.hidden_size,
                    weight,
                    bias,
                    self.gate_activation,
                    self.activation,
                    dtype=self.dtype,
                    name=f"{name}{'_reverse' * direction}_layers_{level}",
                    **self.options,
                )
                states = [each[level, direction] for each in firsts]
                h, *lasts[level, direction] = self._layer(cell, h, states, reverse=bool(direction))
                if dropout_prob:
                    scaling = "upscale_in_train" if is_lstm else "downgrade_in_infer"
                    h = layers.dropout(h, dropout_prob, dropout_implementation=scaling)
            tops.append(h)
        out = layers.concat(tops, 2) if len(tops) > 1 else tops[0]
        by_kind = zip(*(lasts[place] for place in sorted(lasts)), strict=True)
        return [
            out if batch_first else layers.transpose(out, [1, 0, 2]),
            *(layers.stack(list(each)) for each in by_kind),
        ]

    def _layer(self, cell: Any, x: Variable, initial: list[Variable], reverse: bool) -> list[Variable]:
        gate, squash = (_COMPILED.get(inspect.unwrap(each)) for each in (self.gate_activation, self.activation))
        if gate is None or squash is None:
            return self._step_by_step(cell, x, initial, reverse)
        is_lstm, layer, size = self.kind == "basic_lstm", LayerCall(self.kind), self.hidden_size
        blocks = _projections(cell)
        weights = [layer.parameter(attr, [x.shape[2] + size, n * size], self.dtype) for attr, _, n, _ in blocks]
        biases = [layer.parameter(attr, [n * size], self.dtype, is_bias=True) for _, attr, n, _ in blocks]
        return layer.multi_op(
            self.kind,
            {"Input": x, "Weight": weights, "Bias": biases, "Initial": initial, "Length": self.length},
            {"Out": 1, "Last": 1 + is_lstm},
            hidden_size=size,
            is_reverse=reverse,
            gate_activation=gate,
            activation=squash,
            **self.options,
        )

    def _step_by_step(self, cell: Any, x: Variable, initial: list[Variable], reverse: bool) -> list[Variable]:
        """For an activation of the user's own, which may be any layers at all."""
        is_lstm = self.kind == "basic_lstm"
        first = (initial if is_lstm else initial[0]) if initial else cell.get_initial_states(x)
        out, last = layers.rnn(cell, x, first, self.length, is_reverse=reverse)
        if self.length is not None:
            idle: Any = first if reverse else last
            is_real = layers.unsqueeze(layers.sequence_mask(self.length, layers.shape(x)[1], self.dtype), [2])
            out = out * is_real + layers.matmul(1 - is_real, layers.unsqueeze(idle[0] if is_lstm else idle, [1]))
        return [out, *(last if is_lstm else [last])]


def _layer_attrs(
    param_attr: AttrSpec, bias_attr: AttrSpec, num_layers: int, bidirectional: bool
) -> list[list[tuple[ParamAttr, ParamAttr]]]:
    def numbered(spec: AttrSpec, suffix: str) -> ParamAttr:
        attr = to_attr(spec)
        return changed(attr, name=attr.name and attr.name + suffix)

    return [
        [(numbered(param_attr, f"_{way}_w_{n}"), numbered(bias_attr, f"_{way}_b_{n}")) for n in range(num_layers)]
        for way in ("fw", "bw")[: 1 + bool(bidirectional)]
    ]


@all_or_nothing
def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    dtype: DTypeSpec = "float32",
    name: str = "basic_gru",
) -> tuple[Variable, Variable]:
    """The top layer's outputs, [batch, steps, directions * hidden_size], and the last states.

    States are [num_layers * directions, batch, hidden_size]. Past a sequence's length, its state stays as it is.
    Dropout acts after every layer, and scales at test time.
    """
    activations = gate_activation or layers.sigmoid, activation or layers.tanh
    stack = _Stack("basic_gru", hidden_size, sequence_length, *activations, dtype, {})
    attrs = _layer_attrs(param_attr, bias_attr, num_layers, bidirectional)
    out, last = stack.build(input, [] if init_hidden is None else [init_hidden], attrs, dropout_prob, batch_first, name)
    return out, last


@all_or_nothing
def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    forget_bias: float = 1.0,
    dtype: DTypeSpec = "float32",
    name: str = "basic_lstm",
) -> tuple[Variable, Variable, Variable]:
    """Like `basic_gru`, with last hidden and cell states. Its dropout scales in training."""
    if (init_hidden is None) != (init_cell is None):
        raise fail("basic_lstm takes both init_hidden and init_cell, or neither")
    usual = layers.sigmoid, layers.tanh
    activations = gate_activation or usual[0], activation or usual[1]
    if activations != usual and follows_fluid("ignores the activation and gate_activation of basic_lstm"):
        activations = usual
    attrs = _layer_attrs(param_attr, bias_attr, num_layers, bidirectional)
    if bidirectional and not to_attr(bias_attr).name:
        # Fluid makes these biases from param_attr. If that has a name, its checkpoints hold one bias for all layers.
        bias = changed(bias_attr or param_attr, name=to_attr(param_attr).name)
        attrs[1] = [(weight, bias) for weight, _ in attrs[1]]
    stack = _Stack("basic_lstm", hidden_size, sequence_length, *activations, dtype, {"forget_bias": float(forget_bias)})
    initial = [state for state in (init_hidden, init_cell) if state is not None]
    out, hidden, cell = stack.build(input, initial, attrs, dropout_prob, batch_first, name)
    return out, hidden, cell
