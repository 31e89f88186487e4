"""Cells: objects that add one time step to the program each time they are called, as `rnn` does."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._elementwise.activations import sigmoid, tanh
from graphcore.fluid.layers._matmul.dense import matmul
from graphcore.fluid.layers._tensor.creation import fill_constant_batch_size_like
from graphcore.fluid.layers._tensor.joining import concat, split
from graphcore.fluid.param_attr import AttrSpec, ParamAttr, changed, to_attr
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.sequence.recurrent import GRU, LSTM
from graphcore.program import names
from graphcore.program.rollback import all_or_nothing
from graphcore.program.variable import Variable

Activation = Callable[[Variable], Variable]


class RNNCell:
    """Subclasses define `call`, and `state_shape` if their first states are to be made for them."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """One step's outputs and new states. Each argument and result is a Variable, or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs, states)")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return all_or_nothing(self.call)(inputs, states, **kwargs)

    @property
    def state_shape(self) -> Any:
        """The states' shapes without the batch axis, nested as the states are."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape, or be given initial states")

    @property
    def state_dtype(self) -> Any:
        """One dtype for all the states, or a nest of them."""
        return "float32"

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = None, init_value: float = 0, batch_dim_idx: int = 0
    ) -> Any:
        """States that hold `init_value`, for a batch as large as axis `batch_dim_idx` of `batch_ref`.

        `shape` and `dtype` default to `state_shape` and `state_dtype`.
        """
        while isinstance(batch_ref, list | tuple | dict):
            batch_ref = batch_ref[min(batch_ref) if isinstance(batch_ref, dict) else 0]

        def states(shape: Any, dtype: Any) -> Any:
            def part(key: Any) -> Any:
                return states(shape[key], dtype[key] if isinstance(dtype, list | tuple | dict) else dtype)

            if isinstance(shape, dict):
                return {key: part(key) for key in shape}
            shape = [shape] if isinstance(shape, int) else shape
            if all(isinstance(dim, int) for dim in shape):
                batched = list(shape) if list(shape[:1]) == [-1] else [-1, *shape]
                return fill_constant_batch_size_like(batch_ref, batched, dtype, init_value, batch_dim_idx)
            parts = map(part, range(len(shape)))
            return shape._make(parts) if hasattr(shape, "_make") else type(shape)(parts)

        return states(self.state_shape if shape is None else shape, self.state_dtype if dtype is None else dtype)


class _GatedCell(RNNCell):
    """A cell whose projections are made when it is first called, and shared by later calls."""

    def __init__(
        self, scope: str, hidden_size: int, param_attr: AttrSpec, bias_attr: AttrSpec, dtype: DTypeSpec
    ) -> None:
        if not isinstance(hidden_size, int) or hidden_size < 1:
            raise fail(f"hidden_size must be a positive integer, not {hidden_size!r}")
        self.hidden_size, self._dtype, self._name = hidden_size, dtype, names.generate(scope)
        self._attrs = {".w": to_attr(param_attr), ".b": to_attr(bias_attr)}

    @property
    def state_dtype(self) -> Any:
        return self._dtype

    def _name_projection(self, suffix: str = "") -> list[ParamAttr]:
        """The attributes of one more weight and its bias."""
        return [
            changed(attr, name=attr.name + suffix if attr.name else names.generate(self._name + kind))
            for kind, attr in self._attrs.items()
        ]

    def _project(self, attrs: Sequence[ParamAttr], inputs: Variable, state: Variable, gates: int) -> Variable:
        require_variable(type(self).__name__, inputs=inputs, states=state)
        if len(inputs.shape) != 2 or inputs.shape[1] < 0:
            raise fail(f"a cell's inputs must be [batch, features] with known features, not {inputs.describe()}")
        layer, width = LayerCall("cell", self._name), gates * self.hidden_size
        weight = layer.parameter(attrs[0], [inputs.shape[1] + self.hidden_size, width], self._dtype)
        return layer.add_bias(matmul(concat([inputs, state], 1), weight), attrs[1])


class GRUCell(_GatedCell):
    """A GRU step. Its gates are reset and update, and the update gate weighs the old state."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: AttrSpec = None,
        bias_attr: AttrSpec = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: DTypeSpec = "float32",
        name: str = "GRUCell",
    ) -> None:
        super().__init__(name + "/BasicGRUUnit", hidden_size, param_attr, bias_attr, dtype)
        self._equations = GRU(gate_activation or sigmoid, activation or tanh, origin_mode=True)
        self._gates, self._candidate = self._name_projection("_gate"), self._name_projection("_candidate")

    def call(self, inputs: Variable, states: Variable) -> tuple[Variable, Variable]:  # type: ignore[override]
        """The new state, [batch, hidden_size], as both the output and the state."""
        r, u = split(self._project(self._gates, inputs, states, 2), 2, dim=1)
        h, *_ = self._equations.update(u, r, states, lambda reset: self._project(self._candidate, inputs, reset, 1))
        return h, h

    @property
    def state_shape(self) -> list[int]:
        return [self.hidden_size]


class LSTMCell(_GatedCell):
    """An LSTM step without peepholes. Its blocks are the input gate, the candidate, and the forget and output gates."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: AttrSpec = None,
        bias_attr: AttrSpec = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeSpec = "float32",
        name: str = "LSTMCell",
    ) -> None:
        super().__init__(name + "/BasicLSTMUnit", hidden_size, param_attr, bias_attr, dtype)
        self._equations = LSTM(gate_activation or sigmoid, activation or tanh, activation or tanh, order="igfo")
        self._forget_bias, self._gates = forget_bias, self._name_projection()

    def call(self, inputs: Variable, states: Sequence[Variable]) -> tuple[Variable, list[Variable]]:  # type: ignore[override]
        """The new hidden state, and the new `[hidden, cell]` states. Each is [batch, hidden_size]."""
        if not isinstance(states, list | tuple) or len(states) != 2:
            raise fail("an LSTMCell's states are a list of two Variables: [hidden, cell]")
        blocks = split(self._project(self._gates, inputs, states[0], 4), 4, dim=1)
        equations = self._equations
        is_usual = (inspect.unwrap(equations.gate), inspect.unwrap(equations.cell)) == (sigmoid, tanh)
        if not is_usual and follows_fluid("ignores the activation and gate_activation of LSTMCell"):
            equations = LSTM(sigmoid, tanh, tanh, order="igfo")
        h, c = equations.update(blocks, states[1], forget_bias=self._forget_bias)
        return h, [h, c]

    @property
    def state_shape(self) -> list[list[int]]:
        return [[self.hidden_size], [self.hidden_size]]
