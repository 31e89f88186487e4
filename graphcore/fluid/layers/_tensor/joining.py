"""Joining tensors, and splitting them."""

from collections.abc import Sequence
from numbers import Integral

from graphcore.arguments import listed
from graphcore.errors import fail, unsupported
from graphcore.fluid._layer_call import LayerCall, require_variable
from graphcore.fluid.layers._tensor.runtime_integers import pass_integers
from graphcore.program.variable import Variable

Tensors = Variable | Sequence[Variable]


def _fixed_axis(layer: str, axis: int | Variable) -> int:
    if isinstance(axis, Variable):
        raise unsupported(f"{layer} along an axis that is a variable")
    return axis


def _join(kind: str, given: Tensors, axis: int, name: str | None, output: str) -> Variable:
    inputs, axis = listed(given), _fixed_axis(kind, axis)
    layer = LayerCall(kind, name)
    if len(inputs) == 1 and isinstance(inputs[0], Variable) and inputs[0].layout.is_list:
        outputs = {"Out": 1, "OutIndex": 1}
        return layer.multi_op("tensor_array_to_tensor", {"X": inputs}, outputs, axis=axis, use_stack=kind == "stack")[0]
    return layer.op(kind, {"X": inputs}, output=output, axis=axis)


def concat(input: Tensors, axis: int = 0, name: str | None = None) -> Variable:
    """Join tensors, or a tensor array's items, along an axis that they already have.

    Along axis 0, the sequences of tensors follow one another.
    """
    return _join("concat", input, axis, name, "Out")


def stack(x: Tensors, axis: int = 0) -> Variable:
    """Join tensors of one shape, or a tensor array's items, along a new axis."""
    return _join("stack", x, axis, None, "Y")


def split(
    input: Variable, num_or_sections: int | Sequence[int | Variable], dim: int = -1, name: str | None = None
) -> list[Variable]:
    """Cut an axis into that many equal pieces, or into pieces of those sizes. One size of -1 takes the rest."""
    layer, axis = LayerCall("split", name), _fixed_axis("split", dim)
    if isinstance(num_or_sections, Integral):
        return layer.multi_op("split", {"X": input}, {"Out": int(num_or_sections)}, num=num_or_sections, axis=axis)
    sections = listed(num_or_sections)
    inputs, attrs = pass_integers(layer, sections, "sections", "SectionsTensor")
    return layer.multi_op("split", {"X": input, **inputs}, {"Out": len(sections)}, axis=axis, **attrs)


def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    """The slices of `x` along an axis, without that axis. Give their number as `num` if it is not declared."""
    require_variable("unstack", x=x)
    if num is None:
        if not -len(x.shape) <= axis < len(x.shape) or x.shape[axis] < 0:
            raise fail(f"unstack: the size of axis {axis} of {x.describe()} is unknown; give it as num")
        num = x.shape[axis]
    return LayerCall("unstack").multi_op("unstack", {"X": x}, {"Y": num}, axis=axis, num=num)
