"""LSTMs and GRUs over sequences with a LoD, and their single steps."""

from typing import Any

from graphcore.dtypes import DTypeSpec
from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._matmul.dense import fc
from graphcore.fluid.param_attr import AttrSpec
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.optypes.sequence.recurrent import ACTIVATIONS
from graphcore.program.variable import Variable


def _gate_width(layer: str, size: int, gates: int) -> int:
    if size < gates or size % gates:
        raise fail(f"{layer}: size must be {gates} times the hidden size, not {size}")
    return size // gates


def _lstm_bias(layer: LayerCall, attr: AttrSpec, width: int, peepholes: bool, dtype: DTypeSpec) -> Variable:
    if attr is False:
        raise fail("an LSTM needs its bias, so bias_attr cannot be False")
    return layer.parameter(attr, [1, (7 if peepholes else 4) * width], dtype, is_bias=True)


def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: DTypeSpec = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """An LSTM's hidden and cell states at every row, each [rows, D], where `size` is 4 D.

    `input` is [rows, 4 D] with a LoD, and already projected, as by `fc`. Its blocks are the candidate
    and the input, forget and output gates. `h_0` and `c_0` are [sequences, D], and zero by default.
    """
    layer, width = LayerCall("lstm", name), _gate_width("dynamic_lstm", size, 4)
    weight = layer.parameter(param_attr, [width, size], dtype)
    bias = _lstm_bias(layer, bias_attr, width, use_peepholes, dtype)
    hidden, cell, *_ = layer.multi_op(
        "lstm",
        {"Input": input, "Weight": weight, "Bias": bias, "H0": h_0, "C0": c_0},
        {"Hidden": 1, "Cell": 1, "BatchGate": 1, "BatchCellPreAct": 1},
        use_peepholes=bool(use_peepholes),
        is_reverse=bool(is_reverse),
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )
    return hidden, cell


def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: DTypeSpec = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Variable, Variable]:
    """`dynamic_lstm` with its hidden state projected to `proj_size` columns: the projections and the cell states.

    `h_0` is [sequences, proj_size]. A clip other than zero bounds the size of each element.
    """
    quirk = "uses the cell_activation of dynamic_lstmp in place of its proj_activation"
    if proj_activation in ACTIVATIONS.keys() - {"identity", cell_activation} and follows_fluid(quirk):
        proj_activation = cell_activation
    layer, width = LayerCall("lstmp", name), _gate_width("dynamic_lstmp", size, 4)
    weight = layer.parameter(param_attr, [proj_size, size], dtype)
    proj_weight = layer.parameter(param_attr, [width, proj_size], dtype)
    bias = _lstm_bias(layer, bias_attr, width, use_peepholes, dtype)
    projection, cell, *_ = layer.multi_op(
        "lstmp",
        {"Input": input, "Weight": weight, "ProjWeight": proj_weight, "Bias": bias, "H0": h_0, "C0": c_0},
        {"Projection": 1, "Cell": 1, "BatchHidden": 1, "BatchGate": 1, "BatchCellPreAct": 1},
        use_peepholes=bool(use_peepholes),
        is_reverse=bool(is_reverse),
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
        proj_activation=proj_activation,
        cell_clip=float(cell_clip or 0),
        proj_clip=float(proj_clip or 0),
    )
    return projection, cell


def _gru_parameters(
    layer: LayerCall, x: Variable, width: int, param_attr: AttrSpec, bias_attr: AttrSpec
) -> dict[str, Any]:
    weight = layer.parameter(param_attr, [width, 3 * width], x.dtype)
    bias = None if bias_attr is False else layer.parameter(bias_attr, [1, 3 * width], x.dtype, is_bias=True)
    return {"Input": x, "Weight": weight, "Bias": bias}


def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """A GRU's state at every row, [rows, size].

    `input` is [rows, 3 size] with a LoD, and already projected, as by `fc`. Its blocks are the update
    gate u, the reset gate and the candidate. u weighs the candidate, or with `origin_mode` the old state.
    """
    require_variable("dynamic_gru", input=input)
    layer = LayerCall("gru")
    return layer.multi_op(
        "gru",
        _gru_parameters(layer, input, size, param_attr, bias_attr) | {"H0": h_0},
        {"Hidden": 1, "BatchGate": 1, "BatchResetHiddenPrev": 1, "BatchHidden": 1},
        is_reverse=bool(is_reverse),
        gate_activation=gate_activation,
        activation=candidate_activation,
        origin_mode=bool(origin_mode),
    )[0]


def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, Variable, Variable]:
    """One step of `dynamic_gru`, where `size` is 3 D: the new state, the reset old state, and the gates."""
    require_variable("gru_unit", input=input)
    if not {activation, gate_activation} <= ACTIVATIONS.keys():
        raise fail(f"gru_unit: {activation!r} and {gate_activation!r} must be among {', '.join(ACTIVATIONS)}")
    quirk = "ignores the activation and gate_activation of gru_unit"
    if (activation, gate_activation) != ("tanh", "sigmoid") and follows_fluid(quirk):
        activation, gate_activation = "tanh", "sigmoid"
    layer = LayerCall("gru_unit")
    inputs = _gru_parameters(layer, input, _gate_width("gru_unit", size, 3), param_attr, bias_attr)
    gates, reset, updated = layer.multi_op(
        "gru_unit",
        inputs | {"HiddenPrev": hidden},
        {"Gate": 1, "ResetHiddenPrev": 1, "Hidden": 1},
        activation=list(ACTIVATIONS).index(activation),
        gate_activation=list(ACTIVATIONS).index(gate_activation),
        origin_mode=bool(origin_mode),
    )
    return updated, reset, gates


def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: AttrSpec = None,
    bias_attr: AttrSpec = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """One LSTM step, with its own projection of `x_t` and no peepholes: the new hidden and cell states."""
    require_variable("lstm_unit", x_t=x_t, hidden_t_prev=hidden_t_prev, cell_t_prev=cell_t_prev)
    if len(cell_t_prev.shape) != 2 or hidden_t_prev.shape[1:] != cell_t_prev.shape[1:]:
        raise fail(f"lstm_unit: {hidden_t_prev.describe()} and {cell_t_prev.describe()} must both be [batch, D]")
    layer = LayerCall("lstm_unit", name)
    both = LayerCall("concat").op("concat", {"X": [x_t, hidden_t_prev]}, axis=1)
    gates = fc(both, 4 * cell_t_prev.shape[1], param_attr=param_attr, bias_attr=bias_attr)
    inputs = {"X": gates, "C_prev": cell_t_prev}
    cell, hidden = layer.multi_op("lstm_unit", inputs, {"C": 1, "H": 1}, forget_bias=float(forget_bias))
    return hidden, cell
