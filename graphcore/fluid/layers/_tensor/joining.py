"""Joining tensors, and splitting them."""

from collections.abc import Sequence
from numbers import Integral

from graphcore.arguments import listed
from graphcore.errors import fail, unsupported
from graphcore.fluid.layer_helper import Layer, require_variable
from graphcore.fluid.layers._tensor.runtime_integers import pass_integers
from graphcore.program.variable import Variable


def _fixed_axis(layer: str, axis: int | Variable) -> int:
    if isinstance(axis, Variable):
        raise unsupported(f"{layer} along an axis that is a variable")
    return axis


def concat(input: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    """Join tensors along an axis that they already have. Along axis 0, their sequences follow one another."""
    return Layer("concat", name).op("concat", {"X": listed(input)}, axis=_fixed_axis("concat", axis))


def stack(x: Sequence[Variable], axis: int = 0) -> Variable:
    """Join tensors of one shape along a new axis."""
    return Layer("stack").op("stack", {"X": listed(x)}, output="Y", axis=axis)


def split(
    input: Variable, num_or_sections: int | Sequence[int | Variable], dim: int = -1, name: str | None = None
) -> list[Variable]:
    """Cut an axis into that many equal pieces, or into pieces of those sizes. One size of -1 takes the rest."""
    layer, axis = Layer("split", name), _fixed_axis("split", dim)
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
    return Layer("unstack").multi_op("unstack", {"X": x}, {"Y": num}, axis=axis, num=num)
