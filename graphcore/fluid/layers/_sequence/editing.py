"""Layers that repeat, join, cut and reorder sequences. They work on the innermost level, and keep the others."""

from collections.abc import Sequence

from graphcore.arguments import listed
from graphcore.fluid._layer_call import LayerCall
from graphcore.program.variable import Variable


def sequence_expand(x: Variable, y: Variable, ref_level: int = -1, name: str | None = None) -> Variable:
    """Repeat the i-th sequence of `x` as often as the i-th length on level `ref_level` of `y` says.

    If `x` has no LoD, its rows are repeated, and the result has none.
    """
    return LayerCall("sequence_expand", name).op("sequence_expand", {"X": x, "Y": y}, ref_level=ref_level)


def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Repeat row i of `x` for each row in sequence i of `y`. The result has the LoD of `y`."""
    return LayerCall("sequence_expand_as", name).op("sequence_expand_as", {"X": x, "Y": y})


def sequence_concat(input: Sequence[Variable], name: str | None = None) -> Variable:
    """Sequence i of the result is sequence i of each input, one after another."""
    return LayerCall("sequence_concat", name).op("sequence_concat", {"X": listed(input)})


def sequence_slice(input: Variable, offset: Variable, length: Variable, name: str | None = None) -> Variable:
    """From each sequence, `length[i]` rows starting at its row `offset[i]`."""
    return LayerCall("sequence_slice", name).op("sequence_slice", {"X": input, "Offset": offset, "Length": length})


def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    """Each sequence with its rows in the opposite order."""
    return LayerCall("sequence_reverse", name).op("sequence_reverse", {"X": x}, output="Y")


def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """Recut each sequence's elements into rows of `new_dim`, which they must fill exactly."""
    return LayerCall("sequence_reshape").op("sequence_reshape", {"X": input}, new_dim=new_dim)


def sequence_scatter(input: Variable, index: Variable, updates: Variable, name: str | None = None) -> Variable:
    """`input`, with the numbers in sequence i of `updates` added to row i, at the columns that `index` gives."""
    return LayerCall("sequence_scatter", name).op("sequence_scatter", {"X": input, "Ids": index, "Updates": updates})
