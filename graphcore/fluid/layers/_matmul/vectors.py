"""Small operations on vectors and matrices."""

from typing import Any

import numpy as np

from graphcore.errors import fail
from graphcore.fluid._layer_call import LayerCall, no_gradient, require_variable
from graphcore.fluid.initializer import Normal
from graphcore.fluid.layers._tensor.creation import assign
from graphcore.fluid.param_attr import ParamAttr
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def cross(input: Variable, other: Variable, dim: int | None = None) -> Variable:
    """The cross product of the vectors on axis `dim`, by default the first of size 3."""
    require_variable("cross", input=input)
    is_open = dim is None and next((size for size in input.shape if size in (-1, 3)), None) == -1
    exact = is_open and follows_fluid("takes a batch of 3 for the vectors' axis in cross without dim")
    return LayerCall("cross").op("cross", {"X": input, "Y": other}, dim=dim, needs_exact_shapes=exact or None)


def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Variable:
    """Matrices in the plane of `dim1` and `dim2`, with the last axis `offset` places above their main diagonal.

    `input` may be a NumPy array. No gradient flows back.
    """
    inputs = {"Input": assign(input) if isinstance(input, np.ndarray) else input}
    return no_gradient(LayerCall("diag_embed").op("diag_embed", inputs, offset=offset, dim1=dim1, dim2=dim2))


def index_sample(x: Variable, index: Variable) -> Variable:
    """`x[i, index[i, j]]`."""
    return LayerCall("index_sample").op("index_sample", {"X": x, "Index": index})


def t(input: Variable, name: str | None = None) -> Variable:
    """The transpose of a matrix. A vector stays as it is."""
    require_variable("t", input=input)
    if len(input.shape) > 2:
        raise fail(f"t takes a vector or a matrix, not {input.describe()}; see transpose")
    return input if len(input.shape) < 2 else LayerCall("t", name).op("transpose2", {"X": input}, axis=[1, 0])


def spectral_norm(
    weight: Variable, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Variable:
    """`weight` divided by its largest singular value, as a matrix whose rows are axis `dim`.

    As in Fluid, each run estimates that value by `power_iters` steps from the same random vector.
    """
    require_variable("spectral_norm", weight=weight)
    if dim not in (0, 1) or len(weight.shape) < 2 or -1 in weight.shape:
        raise fail(f"spectral_norm needs a known shape of two axes or more, and dim 0 or 1, not {weight.describe()}")
    layer, inputs, rows = LayerCall("spectral_norm", name), {"Weight": weight}, weight.shape[dim]
    for slot, size in (("U", rows), ("V", int(np.prod(weight.shape)) // rows)):
        inputs[slot] = layer.parameter(ParamAttr(trainable=False), [size], weight.dtype, Normal(0.0, 1.0))
        inputs[slot].stop_gradient = True
    return layer.op("spectral_norm", inputs, dim=dim, power_iters=power_iters, eps=eps)


def add_position_encoding(input: Variable, alpha: float, beta: float, name: str | None = None) -> Variable:
    """`alpha * input` plus `beta` times the Transformer's encoding of each step's position: sines, then cosines."""
    layer = LayerCall("add_position_encoding", name)
    return layer.op("add_position_encoding", {"X": input}, alpha=float(alpha), beta=float(beta))
