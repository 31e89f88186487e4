"""Layers that read or change a tensor's shape."""

from collections.abc import Sequence
from typing import Any

from graphcore.arguments import listed
from graphcore.dtypes import VarType
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._tensor.runtime_integers import Integers, pass_integers
from graphcore.formats.paddle.provenance import follows_fluid
from graphcore.program.variable import Variable


def shape(input: Variable) -> Variable:
    """The shape that `input` has when the program runs, as an int32 vector."""
    return LayerCall("shape").op("shape", {"Input": input})


def size(input: Variable) -> Variable:
    """The number of elements."""
    return LayerCall("size").op("size", {"Input": input})


def rank(input: Variable) -> Variable:
    """The number of axes."""
    require_variable("rank", input=input)
    return LayerCall("assign").op("fill_constant", {}, shape=[1], dtype=VarType.INT32, value=len(input.shape))


def _append(layer: LayerCall, op_type: str, inputs: dict[str, Any], **attrs: Any) -> Variable:
    """Paddle keeps the input's shape in a second output. Nothing here computes it, but saved models name it."""
    return layer.multi_op(op_type, inputs, {"Out": 1, "XShape": 1}, **attrs)[0]


def reshape(
    x: Variable,
    shape: Integers,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """The same elements in another shape. A size of 0 copies that of `x`, and one -1 takes what is left.

    `actual_shape` replaces `shape` when the program runs. With `inplace`, `x` itself names the result.
    """
    layer = LayerCall("reshape2", name)
    inputs, attrs = pass_integers(layer, shape, "shape", "Shape", "ShapeTensor")
    inputs = {"X": x, **(inputs or {"Shape": actual_shape})}
    result = layer.multi_op("reshape2", inputs, {"Out": x if inplace else 1, "XShape": 1}, **attrs)[0]
    return layer.activate(result, act)


def squeeze(input: Variable, axes: Sequence[int], name: str | None = None) -> Variable:
    """Drop `axes`, which must have size 1. With no `axes`, drop each axis that is declared with size 1."""
    require_variable("squeeze", input=input)
    is_open = isinstance(axes, Sequence) and not axes and -1 in input.shape
    exact = is_open and follows_fluid("also drops a batch of 1 in squeeze without axes")
    return _append(LayerCall("squeeze", name), "squeeze2", {"X": input}, axes=axes, needs_exact_shapes=exact or None)


def unsqueeze(input: Variable, axes: int | Sequence[int], name: str | None = None) -> Variable:
    """Insert an axis of size 1 at each of `axes`, one after the other."""
    layer = LayerCall("unsqueeze2", name)
    inputs, attrs = pass_integers(layer, listed(axes), "axes", "AxesTensor")
    return _append(layer, "unsqueeze2", {"X": input, **inputs}, **attrs)


def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix whose rows span the axes before `axis`, and whose columns span the others."""
    return _append(LayerCall("flatten", name), "flatten2", {"X": x}, axis=axis)


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """Reorder the axes: axis `i` of the result is axis `perm[i]` of `x`."""
    return _append(LayerCall("transpose", name), "transpose2", {"X": x}, axis=perm)


def expand(x: Variable, expand_times: Integers, name: str | None = None) -> Variable:
    """Tile `x`, with `expand_times[i]` copies along axis `i`."""
    layer = LayerCall("expand", name)
    inputs, attrs = pass_integers(layer, expand_times, "expand_times", "ExpandTimes", "expand_times_tensor")
    return layer.op("expand", {"X": x, **inputs}, **attrs)


def expand_as(x: Variable, target_tensor: Variable, name: str | None = None) -> Variable:
    """Tile `x` to the shape of `target_tensor`, whose sizes must be multiples of its own."""
    return LayerCall("expand_as", name).op("expand_as", {"X": x, "target_tensor": target_tensor})
