"""LSTMs and GRUs over sequences with a LoD, and their single steps."""

from graphcore.optypes.registry import fluid_op, offsets
from graphcore_ops.ir.errors import OperandError, require
from graphcore_ops.ir.graph import Dim, Value
from graphcore_ops.ir.sizes import may_match, require_dtype
from graphcore_ops.primitives.sequence.cell_graph import join_gates, split_gates
from graphcore_ops.primitives.sequence.cells import ACTIVATIONS as ACTIVATIONS
from graphcore_ops.primitives.sequence.cells import GRU as GRU
from graphcore_ops.primitives.sequence.cells import LSTM as LSTM
from graphcore_ops.primitives.sequence.cells import Activation, ProjectedLSTM
from graphcore_ops.primitives.sequence.offsets import sequence_count
from graphcore_ops.primitives.sequence.recurrent import run_cell
from graphcore_ops.primitives.tensor.shaping import expect_shape, flatten, reshape, split
from graphcore_runtime.computation import LoDValue


def _activation(name: str) -> Activation:
    require(name in list(ACTIVATIONS), f"an activation must be one of {', '.join(ACTIVATIONS)}, not {name!r}")
    return ACTIVATIONS[name]


def shaped(name: str, operand: Value, like: Value, *shape: Dim) -> Value:
    """`operand`, which must have this shape and the dtype of `like`."""
    require_dtype("f", like, operand)
    require(like.dtype.itemsize >= 4, f"{name} must be float32 or float64, not {like.dtype}")
    require(may_match(operand.shape, shape), f"{name} must have shape {list(shape)}, not {list(operand.shape)}")
    return expect_shape(operand, shape)


def _state(name: str, state: Value | None, like: Value, starts: Value, width: int) -> Value | None:
    return None if state is None else shaped(name, state, like, sequence_count(starts), width)


def _extent(weight: Value, axis: int) -> int:
    size = weight.shape[axis] if weight.ndim == 2 else None
    if not isinstance(size, int) or not size:
        raise OperandError(f"a weight must be a matrix of known size, not {weight}")
    return size


def _lstm_parameters(x: Value, weight: Value, bias: Value, size: int, width: int, peepholes: bool) -> list[Value]:
    """The recurrent weight, the gates' bias, and the peepholes, which are the end of the Bias."""
    bias = shaped("Bias", bias, x, 1, (7 if peepholes else 4) * size)
    parts = split(bias, 1, [4 * size, size, size, size]) if peepholes else [bias]
    return [shaped("Weight", weight, x, width, 4 * size), *parts]


@fluid_op("lstm", lod="Input")
def _lstm(
    Input: LoDValue,
    Weight: Value,
    Bias: Value,
    H0: Value | None = None,
    C0: Value | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> dict[str, Value]:
    size, starts = _extent(Weight, 0), offsets(Input)
    x = shaped("the input", Input.value, Weight, Input.value.shape[0], 4 * size)
    cell = LSTM(_activation(gate_activation), _activation(candidate_activation), _activation(cell_activation))
    initial = [_state("h_0", H0, x, starts, size), _state("c_0", C0, x, starts, size)]
    shared = _lstm_parameters(x, Weight, Bias, size, size, use_peepholes)
    (h, c), _ = run_cell(cell, x, starts, initial, shared, state_widths=(size, size), reverse=is_reverse)
    return {"Hidden": h, "Cell": c}


@fluid_op("lstmp", lod="Input")
def _lstmp(
    Input: LoDValue,
    Weight: Value,
    ProjWeight: Value,
    Bias: Value,
    H0: Value | None = None,
    C0: Value | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
) -> dict[str, Value]:
    require(cell_clip >= 0 and proj_clip >= 0, f"clips cannot be negative, but are {cell_clip:g} and {proj_clip:g}")
    size, width, starts = _extent(ProjWeight, 0), _extent(ProjWeight, 1), offsets(Input)
    x = shaped("the input", Input.value, ProjWeight, Input.value.shape[0], 4 * size)
    gate, candidate, squash = map(_activation, (gate_activation, candidate_activation, cell_activation))
    cell = ProjectedLSTM(LSTM(gate, candidate, squash, cell_clip=cell_clip), _activation(proj_activation), proj_clip)
    initial = [_state("h_0", H0, x, starts, width), _state("c_0", C0, x, starts, size)]
    shared = [ProjWeight, *_lstm_parameters(x, Weight, Bias, size, width, use_peepholes)]
    (projection, c), _ = run_cell(cell, x, starts, initial, shared, state_widths=(width, size), reverse=is_reverse)
    return {"Projection": projection, "Cell": c}


def _gru_operands(x: Value, weight: Value, bias: Value | None) -> tuple[int, Value, list[Value]]:
    """The hidden size, the input, and the parameters. The weight's memory holds [D, 2 D] and then [D, D]."""
    size = _extent(weight, 0)
    x = shaped("the input", x, weight, x.shape[0], 3 * size)
    gates, candidate = split(flatten(shaped("Weight", weight, x, size, 3 * size)), 0, [2 * size * size, size * size])
    biases = [] if bias is None else [shaped("Bias", bias, x, 1, 3 * size)]
    return size, x, [reshape(gates, (size, 2 * size)), reshape(candidate, (size, size)), *biases]


@fluid_op("gru", output="Hidden", lod="Input")
def _gru(
    Input: LoDValue,
    Weight: Value,
    Bias: Value | None = None,
    H0: Value | None = None,
    *,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
) -> Value:
    (size, x, shared), starts = _gru_operands(Input.value, Weight, Bias), offsets(Input)
    cell = GRU(_activation(gate_activation), _activation(activation), origin_mode)
    initial = _state("h_0", H0, x, starts, size)
    return run_cell(cell, x, starts, [initial], shared, state_widths=(size,), reverse=is_reverse)[0][0]


@fluid_op("gru_unit")
def _gru_unit(
    Input: Value,
    HiddenPrev: Value,
    Weight: Value,
    Bias: Value | None = None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> dict[str, Value]:
    size, x, shared = _gru_operands(Input, Weight, Bias)
    gate, candidate = (dict(enumerate(ACTIVATIONS)).get(code, str(code)) for code in (gate_activation, activation))
    cell = GRU(_activation(gate), _activation(candidate), origin_mode)
    hidden, reset, gates = cell.step(x, shaped("hidden", HiddenPrev, x, x.shape[0], size), *shared)
    return {"Gate": join_gates(gates), "ResetHiddenPrev": reset, "Hidden": hidden}


@fluid_op("lstm_unit")
def _lstm_unit(X: Value, C_prev: Value, *, forget_bias: float = 0.0) -> dict[str, Value]:
    require(X.ndim == C_prev.ndim == 2, "the gates and the cell state must be matrices")
    gates = split_gates(shaped("X", X, C_prev, C_prev.shape[0], 4 * C_prev.shape[1]), 4)
    h, c = LSTM(order="ifog").update(gates, C_prev, forget_bias=forget_bias)
    return {"C": c, "H": h}
