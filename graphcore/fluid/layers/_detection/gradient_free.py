"""Most detection ops pick or arrange boxes, and as in Fluid no gradient flows back through their results."""

from typing import Any

from graphcore.fluid._layer_call import LayerCall, no_gradient
from graphcore.program.block import Arguments
from graphcore.program.variable import Variable


def without_gradients(layer: LayerCall, op_type: str, inputs: Arguments, outputs: str, **attrs: Any) -> list[Variable]:
    """Append an op with one output in each of the slots that `outputs` names, separated by spaces."""
    return list(map(no_gradient, layer.multi_op(op_type, inputs, dict.fromkeys(outputs.split(), 1), **attrs)))
